"""The `stretto` command. Torch is imported only once a command runs, so `--help` is quick."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stretto.server import process
from stretto.server.bench.command import bench
from stretto.server.download import download
from stretto.server.options import (
    Device,
    Dtype,
    Lexicon,
    NoGuard,
    Voices,
    log_at,
    reporting_errors,
    settings_from,
)
from stretto.server.say import say

app = typer.Typer(
    help="A continuous-batching text-to-speech server.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def serve(
    context: typer.Context,
    model: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]SPEC", help="A name, a folder or gpt.ckpt,sovits.pth; repeatable."),
    ] = None,
    host: Annotated[str | None, Option(help="Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, Option(help="Default: 8000.")] = None,
    device: Device = None,
    dtype: Dtype = None,
    max_batch: Annotated[
        int | None, Option(help="Segments decoded at once. Default: 32 on a CPU, 256 on a GPU.")
    ] = None,
    max_queue: Annotated[int | None, Option(help="Requests that may wait. Default: 256.")] = None,
    max_connections: Annotated[int | None, Option(help="Open sockets. Default: 4096.")] = None,
    memory: Annotated[
        str | None,
        Option(metavar="SIZE", help="Budget, such as 6GiB. Default: 80% of the device's."),
    ] = None,
    models_dir: Annotated[
        Path | None, Option(metavar="DIR", help="Fine-tunes to load when they are asked for.")
    ] = None,
    voices: Voices = None,
    clip_dir: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="Another folder that ref_audio_path may name; repeatable."),
    ] = None,
    default_voice: Annotated[
        str | None, Option(metavar="NAME", help="The stored voice for requests that name none.")
    ] = None,
    lexicon: Lexicon = None,
    api_key: Annotated[str | None, Option(metavar="KEY", help="Require this bearer key.")] = None,
    cors_origin: Annotated[
        list[str] | None,
        Option(metavar="ORIGIN", help="Let this site's pages call the server; repeatable."),
    ] = None,
    grace: Annotated[
        float | None, Option(metavar="SECONDS", help="For live streams at shutdown. Default: 25.")
    ] = None,
    no_guard: NoGuard = None,
) -> None:
    """Serve speech over HTTP. Each option is also a variable: --max-batch is STRETTO_MAX_BATCH."""
    process.run(**context.params)


app.command()(say)
app.command()(bench)
app.command()(download)


@app.command()
def check(
    model: Annotated[
        list[str] | None,
        Option(metavar="SPEC", help="Default: starter. Add a recogniser for a word error rate."),
    ] = None,
    device: Device = None,
    dtype: Dtype = None,
) -> None:
    """Check that a model runs correctly here, and print a report for a bug report."""
    from stretto.engine.diagnosis import diagnose
    from stretto.server.settings import name_and_spec

    log_at(logging.WARNING)
    settings = settings_from(model=model, device=device, dtype=dtype)
    first, *others = (name_and_spec(entry)[1] for entry in settings.model)
    passed = True
    with reporting_errors():
        for finding in diagnose(first, settings.device, settings.dtype, others):
            verdict = {True: "ok", False: "FAILED", None: ""}[finding.passed]
            typer.echo(f"{finding.subject:<24}{verdict:<8}{finding.detail}")
            passed &= finding.passed is not False
    raise typer.Exit(0 if passed else 1)
