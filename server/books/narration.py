"""Makes the passages that the resume file lacks, several at once."""

from __future__ import annotations

import asyncio
import hashlib
import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from importlib.metadata import version

from stretto.engine import Engine, InputError, Request, SynthesisError, Voice
from stretto.models.text import markup, scripts
from stretto.models.text.clean import clean, without_markup
from stretto.models.text.lexicon import Lexicon
from stretto.server.books.store import Store
from stretto.server.names import cloning_models
from stretto.server.settings import Settings
from stretto.server.subtitles import clock

# Passages under way, which is what a kill loses. Each has up to three segments in the batch.
AT_ONCE = {"cpu": 4, "cuda": 48}
MOST_FAILURES = 10  # until then, a passage that fails does not stop the others
LANGUAGE_SAMPLE = 50_000  # characters


async def narrate(
    engine: Engine,
    settings: Settings,
    template: Request,
    texts: Iterable[str],
    store: Store,
    *,
    show_progress: bool,
) -> dict[str, str]:
    """Speak each text as `template` says. Returns each text's key in the store."""
    texts = list(dict.fromkeys(texts))
    template = await _settled(engine, template, texts)
    model = await _model_identity(engine, settings, template.model)
    lexicon = Lexicon.load(settings.lexicon) if settings.lexicon else Lexicon()
    keys = {}
    # Reading it all first also brings to light, before hours of work, what cannot be spoken.
    for text in texts:
        request = replace(template, text=text)
        keys[text] = _key(request, model, await _reading(engine, request, lexicon))

    progress = _Progress(sum(map(len, texts)), show_progress)
    missing = [text for text in texts if not store.length(keys[text])]
    if made := len(texts) - len(missing):
        print(f"{made} of {len(texts)} passages are already made.", file=sys.stderr)
    for text in texts:
        if length := store.length(keys[text]):
            progress.add(text, length.samples / length.rate, quietly=True)
    failures: list[SynthesisError] = []

    async def work(queue: Iterator[str]) -> None:
        for text in queue:
            try:
                speech = await engine.synthesize(replace(template, text=text))
            except InputError as error:
                raise InputError(_located(error, text), error.param) from None
            except SynthesisError as error:
                failures.append(SynthesisError(_located(error, text)))
                if len(failures) >= MOST_FAILURES:
                    return
            else:
                store.add(keys[text], speech)
                progress.add(text, len(speech.samples) / speech.sample_rate)

    queue = iter(missing)
    count = AT_ONCE["cpu" if engine.health()["device"] == "cpu" else "cuda"]
    workers = [asyncio.create_task(work(queue)) for _ in range(min(count, settings.max_queue + 1))]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        progress.close()
    if failures:
        raise failures[0]
    return keys


async def _settled(engine: Engine, template: Request, texts: list[str]) -> Request:
    """With one model and one language for the whole book."""
    if template.voice or any((template.voices or {}).values()):
        template = replace(template, model=next(iter(await cloning_models(engine)), None))
    if not template.language.startswith("auto"):
        return template
    # A passage alone, such as a heading in kanji or a bare number, may not show its language.
    sample = clean(markup.without_tags("\n\n".join(texts)[:LANGUAGE_SAMPLE]))
    sizes: Counter[str] = Counter()
    for language, part in scripts.divide(sample, template.language):
        sizes[language] += len(part) * (1 if language == "en" else 3)
    others = sizes.keys() - {"en"}
    if others != {language for language, _ in sizes.most_common(1)} or not others:
        return template
    named = replace(template, text=sample[:1000], language=others.pop())
    try:
        await engine.phonemes(named)
    except InputError:
        return template
    return named


async def _reading(engine: Engine, request: Request, lexicon: Lexicon) -> object:
    """What the model will read, so that a change of the lexicon remakes only what it changes."""
    try:
        return await engine.phonemes(request)
    except InputError as error:
        if error.param != "model":  # which reads no phones
            raise InputError(_located(error, request.text), error.param) from None
    parser = markup.Parser()
    parser.feed(request.text, last=True)
    return lexicon.respell(clean(parser.plain))


async def _model_identity(engine: Engine, settings: Settings, name: str | None) -> object:
    info = next(model for model in await engine.models() if name in (None, model.name))
    health = engine.health()["models"].get(info.name, {})
    files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in info.files]
    options = (settings.dtype, settings.no_guard)
    return version("stretto"), info.name, info.family, health.get("revision"), files, options


def _key(request: Request, model: object, reading: object) -> str:
    """Names everything that a passage's audio depends on. Its place in the book is not that."""
    voices: Mapping[str, Voice | None] = request.voices or {}
    used = [request.voice, *(voices[name] for name in markup.voice_names(request.text))]
    speakers = [voice and (voice.clip.digest, voice.text, voice.language) for voice in used]
    facts = [request.text, reading, request.language, request.speed, request.seed, speakers, model]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def _located(error: Exception, text: str) -> str:
    opening = without_markup(markup.without_tags(text))[:60]
    return f"{error} It is in the passage that begins {opening!r}."


class _Progress:
    """One line that changes on a terminal, and in a log a line for every tenth."""

    def __init__(self, characters: int, shown: bool) -> None:
        self._characters, self._shown = characters, shown
        self._done, self._seconds, self._tenth = 0, 0.0, -1

    def add(self, text: str, seconds: float, *, quietly: bool = False) -> None:
        self._done, self._seconds = self._done + len(text), self._seconds + seconds
        percent, terminal = 100 * self._done // self._characters, sys.stderr.isatty()
        if self._shown and not quietly and (terminal or percent // 10 > self._tenth):
            line = f"{percent:3}% of the text, {clock(self._seconds)[:-4]} of speech"
            print(line, end="\r" if terminal else "\n", file=sys.stderr, flush=True)
            self._tenth = percent // 10

    def close(self) -> None:
        if self._tenth >= 0 and sys.stderr.isatty():
            print(file=sys.stderr)
