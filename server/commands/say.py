"""`stretto say`: its flags and its files."""

from __future__ import annotations

import asyncio
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Annotated

import typer
from typer import Option

from stretto.server.commands.options import (
    Device,
    Dtype,
    Lexicon,
    Model,
    NoGuard,
    Voices,
    fail,
    log_at,
    reporting_errors,
    settings_from,
)
from stretto.server.files import read_text, replacing

STANDARD_INPUT = "-"


def say(
    output: Annotated[
        Path, Option("--output", "-o", help="A .wav, .mp3, .opus, .aac, .flac, .pcm, ... file.")
    ],
    text: Annotated[
        str | None, typer.Argument(help="What to say. Absent or -: read standard input.")
    ] = None,
    files: Annotated[
        list[Path] | None,
        Option("--file", "-f", help="Read the text from here. Repeat it for several, in order."),
    ] = None,
    srt: Annotated[Path | None, Option(metavar="FILE", help="Also write subtitles.")] = None,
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
    from stretto.engine import AudioStream, Request
    from stretto.server import subtitles
    from stretto.server.commands.narration import cues, narrate, parts
    from stretto.server.encoders import ENCODERS
    from stretto.server.names import VoiceNames
    from stretto.server.voices.fields import plain_language
    from stretto.server.voices.store import VoiceStore

    log_at(logging.WARNING)
    kind = ENCODERS.get(output.suffix.lower().removeprefix("."))
    if kind is None:
        fail(f"Cannot tell a format from {output.name!r}. End it in .{', .'.join(ENCODERS)}.")
    paths = [path.resolve() for path in (output, srt) if path]
    paths += {path.resolve() for path in files or ()}
    if len(set(paths)) < len(paths):
        fail("--output, --srt and --file must be different files.")
    settings = settings_from(
        model=model and [model],
        device=device,
        dtype=dtype,
        no_guard=no_guard,
        voices=voices,
        lexicon=lexicon,
    )
    script = _script(text, files or [])

    async def speak(audio: IO[bytes]) -> AudioStream:
        first, *later = parts(script)
        chosen = await VoiceNames(VoiceStore(settings.voices), settings.default_voice).voice(voice)
        code = plain_language(language)
        request = Request(
            text=first, voice=chosen, language=code, speed=speed, seed=seed, stream=False
        )
        async with settings.engine() as engine:
            return await narrate(engine, request, later, kind, audio)

    # Both are opened before the work starts. The audio, which took the time, is saved first.
    with reporting_errors(), _writing(srt) if srt else nullcontext() as srt_file:
        with _writing(output) as audio:
            stream = asyncio.run(speak(audio))
        if srt_file:
            srt_file.write(subtitles.srt(cues(script, stream.timestamps)).encode(errors="replace"))
    typer.echo(f"Wrote {stream.audio_seconds:.1f} s of speech to {output}")


def _script(text: str | None, files: list[Path]) -> str:
    if text is not None and files:
        fail("Give a text or --file, not both.")
    if text is not None and text != STANDARD_INPUT:
        if Path(text).suffix and os.path.isfile(text):  # noqa: PTH113 - Path refuses a long name
            fail(f"{text} is a file. To read it, write --file {text}.")
        return text
    if text is None and not files and sys.stdin.isatty():
        fail("Give a text, a --file, or a text on standard input.")
    # The blank line ends a file's last sentence, even one with no closing mark.
    return "\n\n".join(map(_read, files or [Path(STANDARD_INPUT)]))


def _read(file: Path) -> str:
    name = str(file) if str(file) != STANDARD_INPUT else None
    try:
        with file.open("rb") if name else nullcontext(sys.stdin.buffer) as source:
            return read_text(source)
    except OSError as error:
        fail(f"Cannot read {name or 'standard input'}: {error.strerror}.")
    except ValueError as error:
        fail(f"Cannot read {name or 'standard input'}. {error}")


@contextmanager
def _writing(path: Path) -> Iterator[IO[bytes]]:
    try:
        if path.exists() and not path.is_file():
            fail(f"Cannot write {path}: it is not a regular file.")
        with replacing(path) as file:
            yield file
    except OSError as error:
        fail(f"Cannot write {path}: {error.strerror}.")
