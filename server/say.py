"""The `stretto say` command. Torch is imported only once it runs, so `--help` is quick."""

from __future__ import annotations

import asyncio
import logging
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stretto.server.options import (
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

    log_at(logging.WARNING)
    kind = ENCODERS.get(output.suffix.lower().removeprefix("."))
    if kind is None:
        fail(f"Cannot tell a format from {output.name!r}. End it in .{', .'.join(ENCODERS)}.")
    settings = settings_from(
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

    with reporting_errors():
        try:
            seconds = asyncio.run(speak())
        except OSError as error:
            fail(f"Cannot write {output}: {error.strerror}.")
    typer.echo(f"Wrote {seconds:.1f} s of speech to {output}")
