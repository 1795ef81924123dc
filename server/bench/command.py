"""The `stretto bench` command. The HTTP client is imported only once it runs."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Option

from stretto.models.errors import InputError
from stretto.server.bench import options, report
from stretto.server.bench.listener import Listener
from stretto.server.bench.load import MOST_STREAMS, Load
from stretto.server.bench.plot import plot
from stretto.server.bench.results import Result
from stretto.server.bench.target import SENTENCES, Api, Format, Target
from stretto.server.files import replacing

if sys.platform == "win32":  # which has no uvloop
    from asyncio import run as run_loop
else:
    from uvloop import run as run_loop

RAMP = 4.0  # about a sentence, so that listeners do not all ask at the same moments


def bench(
    url: Annotated[str, Option(help="The server.")] = Target.url,
    api: Annotated[Api, Option(help="Its interface.")] = "openai",
    api_key: Annotated[
        str | None, Option(metavar="KEY", envvar="STRETTO_BENCH_KEY", help="Its bearer key.")
    ] = None,
    model: Annotated[str | None, Option(help="Default: tts-1; none for api_v2.")] = None,
    voice: Annotated[
        str | None, Option(help="Default: alloy. For api_v2, a clip's path on the server.")
    ] = None,
    texts: Annotated[Path | None, Option(metavar="FILE", help="One text a line.")] = None,
    field: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Another JSON field; repeatable.")
    ] = None,
    stream: Annotated[bool, Option(help="Ask for audio as it is made.")] = True,
    audio_format: Annotated[Format, Option("--format", help="What to ask for.")] = "wav",
    sample_rate: Annotated[
        int | None, Option(metavar="HZ", help="Of PCM that does not announce its rate.")
    ] = None,
    streams: Annotated[
        str | None, Option(metavar="N,...", help="Run these numbers of listeners; no search.")
    ] = None,
    rate: Annotated[
        str | None, Option(metavar="R,...", help="Run Poisson arrivals, R a second; no search.")
    ] = None,
    max_streams: Annotated[
        int, Option(metavar="N", min=1, max=MOST_STREAMS, help="Where the search stops.")
    ] = 4096,
    duration: Annotated[float, Option(help="Seconds of sending in each run.")] = Load.duration,
    requests: Annotated[
        int | None, Option(metavar="N", help="Requests in each run, instead of --duration.")
    ] = None,
    ramp: Annotated[
        float | None, Option(help="Seconds over which listeners join. Default: 4; unstreamed, 0.")
    ] = None,
    limit: Annotated[float, Option(help="Seconds in which audio must start.")] = Load.limit,
    buffer: Annotated[float, Option(help="Seconds a listener waits before playing.")] = 0.0,
    timeout: Annotated[float, Option(help="Seconds allowed for an answer.")] = Target.timeout,
    seed: Annotated[int, Option(help="For the Poisson arrivals.")] = 0,
    json_file: Annotated[
        Path | None, Option("--json", metavar="FILE", help="Write every figure here.")
    ] = None,
    plot_file: Annotated[
        Path | None, Option("--plot", metavar="FILE", help="Write an SVG plot here.")
    ] = None,
) -> None:
    """Find the most streams at which a server starts 99% on time and never stalls them."""
    results: list[Result] = []
    status = 0
    try:
        target = Target(
            url=url,
            api=api,
            stream=stream,
            model=model,
            voice=voice,
            key=api_key,
            texts=options.texts(texts) if texts else SENTENCES,
            fields=options.fields(field or ()),
            format=audio_format,
            sample_rate=sample_rate,
            timeout=timeout,
        )
        ramp = RAMP * stream if ramp is None else ramp
        base = Load(1, None, duration, requests, ramp, limit, buffer, seed)
        loads = _chosen_loads(base, streams, rate)
        ceiling = None if loads else replace(base, streams=max_streams)
        options.check_outputs({"json": json_file, "plot": plot_file}, texts)
        run_loop(_run(target, loads, ceiling, results))
    except InputError as error:
        _say(f"Error: --{error.param}: {error}")
        status = 1
    except KeyboardInterrupt:
        _say("Interrupted.")
        status = 130
    if results:  # the finished runs are reported whatever stopped the rest
        _report(target, results, json_file, plot_file)
    raise typer.Exit(status)


def _chosen_loads(base: Load, streams: str | None, rate: str | None) -> list[Load]:
    if streams is not None and rate is not None:
        raise InputError("Give --streams or --rate, not both.", "rate")
    if streams is not None:
        return [replace(base, streams=n) for n in options.numbers(streams, int, "streams")]
    if rate is not None:
        return [replace(base, streams=None, rate=r) for r in options.numbers(rate, float, "rate")]
    if base.requests is not None:
        raise InputError("A search runs by --duration. Add --streams or --rate.", "requests")
    return []


async def _run(
    target: Target, loads: list[Load], ceiling: Load | None, results: list[Result]
) -> None:
    from stretto.server.bench.runs import measure, search, warm_up

    _say(f"Warming up {target.endpoint().partition('?')[0]}")
    if (first := await warm_up(target)).outcome != "ok":
        _fail(f"The first request failed: {first.reason}")
    chosen = (await measure(target, load, _progress) for load in loads)
    async for result in search(target, ceiling, _progress) if ceiling else chosen:
        results.append(result)
        _say(f"{_name(result.load)}: {result.good} of {result.requests} on time with no stall")


def _report(
    target: Target, results: list[Result], json_file: Path | None, plot_file: Path | None
) -> None:
    typer.echo(f"\n{report.table(results)}\n")
    typer.echo("\n".join([*report.notes(results), f"{report.headline(results)}."]))
    for path, text in ((json_file, report.as_json(target, results)), (plot_file, plot(results))):
        if path:
            try:
                with replacing(path) as file:
                    file.write(text.encode())
            except OSError as error:
                _fail(f"Cannot write {path}: {error.strerror}.")


def _name(load: Load) -> str:
    unit = f"stream{'s' * (load.level > 1)}" if load.streams else "a second"
    return f"{load.level:g} {unit}"


def _progress(load: Load, seconds: float, heard: Sequence[Listener]) -> None:
    if sys.stderr.isatty():
        of = f"of {load.requests} " if load.requests else ""
        until = "" if load.requests else f" (sending for {load.sending_ends:g})"
        _say(f"{_name(load)}: {seconds:.0f} s{until}, {len(heard)} {of}answered", end=False)


def _say(words: str, *, end: bool = True) -> None:
    """On a terminal it replaces the progress line."""
    typer.echo(("\r\x1b[K" if sys.stderr.isatty() else "") + words, err=True, nl=end)


def _fail(message: str) -> NoReturn:
    _say(f"Error: {message}")
    raise typer.Exit(1)
