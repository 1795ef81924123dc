"""`stretto say`: its flags and its files."""

from __future__ import annotations

import asyncio
import glob
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from stretto.server.files import discard_partials, read_text, replacing

if TYPE_CHECKING:
    from stretto.server.books.document import Document
    from stretto.server.books.store import Store

STANDARD_INPUT = "-"
LONG_TEXT = 1000  # characters, about a minute of speech. A longer one has a resume file
TRUE_PEAK = -1.0  # dBTP


def say(
    output: Annotated[
        Path, Option("--output", "-o", help="A .wav, .mp3, .opus, .flac, .m4b, ... file.")
    ],
    text: Annotated[
        str | None, typer.Argument(help="What to say. Absent or -: read standard input.")
    ] = None,
    files: Annotated[
        list[Path] | None,
        Option("--file", "-f", help="A text, Markdown or EPUB file. Repeat it for several."),
    ] = None,
    chapters: Annotated[
        bool, Option("--chapters", help="Write a file for each chapter: NAME-01.mp3, ...")
    ] = False,
    srt: Annotated[
        Path | None, Option(metavar="FILE", help="Also write subtitles: WebVTT if it ends in .vtt.")
    ] = None,
    loudness: Annotated[
        float | None, Option(metavar="LUFS", help="-40 to -10. Default: as the model speaks.")
    ] = None,
    true_peak: Annotated[
        float | None,
        Option(metavar="DBTP", help="The ceiling for --loudness: -9 to 0. Default: -1."),
    ] = None,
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
    """Speak a text or a book into a file, with no server. The same command resumes a long one."""
    from stretto.engine import Request
    from stretto.server import subtitles
    from stretto.server.books import passages, store
    from stretto.server.books.assembly import FORMATS, Recording
    from stretto.server.books.loudness import Level
    from stretto.server.books.narration import narrate
    from stretto.server.voices.fields import plain_language

    log_at(logging.WARNING)
    kind = output.suffix.lower().removeprefix(".")
    if kind not in FORMATS:
        fail(f"Cannot tell a format from {output.name!r}. End it in .{', .'.join(FORMATS)}.")
    _check_level(loudness, true_peak)
    level = Level(loudness, TRUE_PEAK if true_peak is None else true_peak) if loudness else None
    settings = settings_from(
        model=model and [model],
        device=device,
        dtype=dtype,
        no_guard=no_guard,
        voices=voices,
        lexicon=lexicon,
    )
    documents = _documents(text, files or [])
    with reporting_errors():
        book = passages.chapters(section for each in documents for section in each.sections)
    if not book:
        fail("The text is empty, or has nothing to speak: no words or numbers.")
    spoken = [passage for chapter in book for passage in chapter.passages]
    is_long = sum(len(passage.text) for passage in spoken) > LONG_TEXT
    resume = output.with_suffix(".resume") if is_long or chapters else None

    parts = [[chapter] for chapter in book] if chapters else [book]
    outputs = _numbered(output, len(book)) if chapters else [output]
    srts = [] if not srt else _numbered(srt, len(book)) if chapters else [srt]
    series = [output, *filter(None, [srt])] if chapters else []
    _check_paths([*outputs, *srts, *filter(None, [resume])], files or [])

    async def speak(kept: Store) -> dict[str, str]:
        template = Request(
            text=spoken[0].text,
            language=plain_language(language),
            speed=speed,
            seed=kept.seed(seed),
            timestamps="word",
        )
        async with settings.engine() as engine:
            return await narrate(
                engine, settings, template, voice, spoken, kept, show_progress=is_long
            )

    with _noting_interruption(resume), reporting_errors(), store.opened(resume) as kept:
        for path in (*outputs, *srts):
            with _reporting_writes(path):
                discard_partials(path)
        for path in series:
            _surplus(path, len(book), kept)  # for its refusal, before any work
        keys = asyncio.run(speak(kept))
        tags = {"title": documents[0].title, "artist": documents[0].author}
        for index, (part, path) in enumerate(zip(parts, outputs, strict=True)):
            recording = Recording(part, keys, kept, speed)
            with _reporting_writes(path), replacing(path) as file:
                recording.write(file, kind, level, tags)
                if chapters:
                    kept.record_written(path, file)
            if srts:
                with _reporting_writes(srts[index]), replacing(srts[index]) as file:
                    is_vtt, cues = srts[index].suffix.lower() == ".vtt", recording.cues()
                    written = subtitles.vtt(cues, ()) if is_vtt else subtitles.srt(cues)
                    file.write(written.encode(errors="replace"))
                    kept.record_written(srts[index], file)
            typer.echo(f"Wrote {recording.seconds:.1f} s of speech to {path}")
        for path in (each for name in series for each in _surplus(name, len(book), kept)):
            with _reporting_writes(path):
                path.unlink()
            typer.echo(f"Deleted {path}, which an earlier run wrote")
        kept.keep_only(keys.values())


def _check_level(loudness: float | None, true_peak: float | None) -> None:
    if loudness is not None and not -40 <= loudness <= -10:
        fail("--loudness is in LUFS, from -40 to -10: write --loudness -18, for example.")
    if true_peak is not None and loudness is None:
        fail("--true-peak needs --loudness.")
    if true_peak is not None and not -9 <= true_peak <= 0:
        fail("--true-peak is in dBTP, from -9 to 0.")


def _documents(text: str | None, files: list[Path]) -> list[Document]:
    from stretto.server.books import plain

    if text is not None and files:
        fail("Give a text or --file, not both.")
    if text is not None and text != STANDARD_INPUT:
        if Path(text).suffix and os.path.isfile(text):  # noqa: PTH113 - Path refuses a long name
            fail(f"{text} is a file. To read it, write --file {text}.")
        return [plain.read(text)]
    if text is None and not files and sys.stdin.isatty():
        fail("Give a text, a --file, or a text on standard input.")
    return list(map(_read, files or [Path(STANDARD_INPUT)]))


def _read(file: Path) -> Document:
    from stretto.server.books import epub, plain

    name = str(file) if str(file) != STANDARD_INPUT else None
    try:
        if file.suffix.lower() == ".epub":
            return epub.read(file)
        with file.open("rb") if name else nullcontext(sys.stdin.buffer) as source:
            return plain.read(read_text(source), file.stem if name else "")
    except OSError as error:
        fail(f"Cannot read {name or 'standard input'}: {error.strerror}.")
    except ValueError as error:
        fail(f"Cannot read {name or 'standard input'}. {error}")


def _numbered(path: Path, count: int) -> list[Path]:
    """Names that sort in order."""
    width = max(2, len(str(count)))
    return [
        path.parent / f"{path.stem}-{number:0{width}}{path.suffix}"
        for number in range(1, count + 1)
    ]


def _surplus(path: Path, count: int, kept: Store) -> list[Path]:
    """The chapters that earlier runs wrote, and that this one does not replace."""
    pattern = f"{glob.escape(path.stem)}-[0-9]*{glob.escape(path.suffix)}"
    others = set(path.parent.glob(pattern)).difference(_numbered(path, count))
    with _reporting_writes(path):
        ours = set(filter(kept.wrote, others))
    # The next chapter, or the first of a book whose numbers have more or fewer digits.
    marks = {_numbered(path, count + 1)[-1], *(_numbered(path, n)[0] for n in (1, 100, 1000))}
    if strays := (others - ours) & marks:
        fail(
            f"{min(strays)} would pass for a chapter of this book, which has {count}. It is not "
            "known to be as Stretto wrote it, so move it away, with any that follow it."
        )
    return sorted(ours)


def _check_paths(written: list[Path], read: list[Path]) -> None:
    """What cannot be written must not come to light after hours of work."""
    paths = [*(path.resolve() for path in written), *{path.resolve() for path in read}]
    if len(set(paths)) < len(paths):
        fail("--output, --srt and --file must be different files.")
    for path in written:
        with _reporting_writes(path):
            if path.exists() and not path.is_file():
                fail(f"Cannot write {path}: it is not a regular file.")
            tempfile.TemporaryFile(dir=path.resolve().parent).close()


@contextmanager
def _reporting_writes(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fail(f"Cannot write {path}: {error.strerror}.")


@contextmanager
def _noting_interruption(resume: Path | None) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if resume and resume.exists():
            typer.echo(f"Stopped. The same command carries on, from {resume}.", err=True)
        raise
