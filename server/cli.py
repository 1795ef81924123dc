"""The `stretto` command. Torch is imported only once a command runs, so `--help` is quick."""

from __future__ import annotations

import asyncio
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Option

if TYPE_CHECKING:
    from stretto.server.settings import Settings

log = logging.getLogger(__name__)
app = typer.Typer(
    help="A continuous-batching text-to-speech server.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Device = Annotated[str | None, Option(help="auto (default), cpu, cuda or cuda:N.")]
Dtype = Annotated[str | None, Option(help="auto (default), float32, float16 or bfloat16.")]
Model = Annotated[str | None, Option(metavar="SPEC", help="Default: starter.")]
Voices = Annotated[
    Path | None, Option(metavar="DIR", help="Default: ~/.local/share/stretto/voices.")
]
Lexicon = Annotated[Path | None, Option(metavar="FILE", help="Your own pronunciations.")]
NoGuard = Annotated[
    bool | None, Option("--no-guard", help="Let a segment end at the model's length cap.")
]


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
    lexicon: Lexicon = None,
    api_key: Annotated[str | None, Option(metavar="KEY", help="Require this bearer key.")] = None,
    no_guard: NoGuard = None,
) -> None:
    """Serve speech over HTTP. Each option is also a variable: --max-batch is STRETTO_MAX_BATCH."""
    import uvicorn

    from stretto.server.app import create_app

    _log_at(logging.INFO)
    settings = _settings(**context.params)
    listener = _bind(settings.host, settings.port)  # first, so that a taken port fails at once
    with _reporting_errors():
        engine = settings.engine()
    web = create_app(engine, settings)

    class Server(uvicorn.Server):
        async def main_loop(self) -> None:
            address = f"[{settings.host}]" if ":" in settings.host else settings.host
            log.info("Stretto is ready at http://%s:%d", address, listener.getsockname()[1])
            await super().main_loop()

    server = Server(uvicorn.Config(web, log_config=None, lifespan="on"))
    server.run([listener])
    if not server.started:
        raise typer.Exit(1)


@app.command()
def say(
    text: Annotated[str, typer.Argument(help="What to say.")],
    output: Annotated[Path, Option("--output", "-o", help="A .wav, .mp3 or .pcm file.")],
    model: Model = None,
    voice: Annotated[str, Option(help="One of those in --voices.")] = "default",
    voices: Voices = None,
    language: Annotated[str, Option(help="auto, en, zh, ja, ko, yue, ...")] = "auto",
    lexicon: Lexicon = None,
    speed: Annotated[float, Option(help="0.25 to 4.")] = 1.0,
    seed: Annotated[int | None, Option(help="Makes the result repeatable.")] = None,
    device: Device = None,
    dtype: Dtype = None,
    no_guard: NoGuard = None,
) -> None:
    """Speak a text into a file, with no server."""
    from stretto.engine import Request
    from stretto.server.encoders import ENCODERS
    from stretto.server.files import replacing
    from stretto.server.responses import write_whole
    from stretto.server.voices.store import VoiceStore

    _log_at(logging.WARNING)
    kind = ENCODERS.get(output.suffix.lower().removeprefix("."))
    if kind is None:
        _fail(f"Cannot tell a format from {output.name!r}. End it in .{', .'.join(ENCODERS)}.")
    settings = _settings(
        model=model and [model],
        device=device,
        dtype=dtype,
        no_guard=no_guard,
        voices=voices,
        lexicon=lexicon,
    )

    async def speak() -> float:
        chosen = None if voice == "default" else VoiceStore(settings.voices).get(voice)
        request = Request(
            text=text, voice=chosen, language=language, speed=speed, seed=seed, stream=False
        )
        with replacing(output) as file:
            async with settings.engine() as engine:
                stream = await engine.stream(request)
                encoder = kind(stream.sample_rate)
                await write_whole(stream, encoder, file)
        return encoder.samples / encoder.rate

    with _reporting_errors():
        try:
            seconds = asyncio.run(speak())
        except OSError as error:
            _fail(f"Cannot write {output}: {error.strerror}.")
    typer.echo(f"Wrote {seconds:.1f} s of speech to {output}")


@app.command()
def check(model: Model = None, device: Device = None, dtype: Dtype = None) -> None:
    """Check that a model runs correctly here, and print a report for a bug report."""
    from stretto.engine.diagnosis import diagnose
    from stretto.server.settings import name_and_spec

    _log_at(logging.WARNING)
    settings = _settings(model=model and [model], device=device, dtype=dtype)
    passed = True
    with _reporting_errors():
        for finding in diagnose(
            name_and_spec(settings.model[0])[1], settings.device, settings.dtype
        ):
            verdict = {True: "ok", False: "FAILED", None: ""}[finding.passed]
            typer.echo(f"{finding.subject:<24}{verdict:<8}{finding.detail}")
            passed &= finding.passed is not False
    raise typer.Exit(0 if passed else 1)


def _settings(**flags: Any) -> Settings:
    from pydantic import ValidationError

    from stretto.server.settings import Settings

    try:
        return Settings(**{name: v for name, v in flags.items() if v not in (None, (), [])})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        _fail(f"--{name.replace('_', '-')} (STRETTO_{name.upper()}): {problem['msg']}.")


def _bind(host: str, port: int) -> socket.socket:
    """A socket that refuses connections until the server is warm and listens on it."""
    # Asyncio turns Nagle's delay off only for sockets that name their protocol.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        _fail(f"Cannot listen on {host}:{port}: {error.strerror}. Change --host or --port.")
    return listener


def _log_at(level: int) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%X")
    for name in ("stretto", "uvicorn.access"):
        logging.getLogger(name).setLevel(level)
    logging.getLogger("stretto.models.hub").setLevel(logging.INFO)  # a download is worth a line


@contextmanager
def _reporting_errors() -> Iterator[None]:
    from stretto.engine import InputError, LoadError, SynthesisError

    try:
        yield
    except (InputError, LoadError, SynthesisError) as error:
        _fail(str(error))


def _fail(message: str) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(1)
