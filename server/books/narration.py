"""Makes the passages that the resume file lacks, several at once."""

from __future__ import annotations

import asyncio
import hashlib
import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib.metadata import version

from stretto.engine import Engine, InputError, ModelInfo, Request, SynthesisError
from stretto.models.text import markup, scripts, segment
from stretto.models.text.clean import clean, without_markup
from stretto.models.text.lexicon import Lexicon
from stretto.models.voice import default_voice
from stretto.server.books.passages import Passage
from stretto.server.books.store import Store
from stretto.server.names import VoiceNames, resolved
from stretto.server.settings import Settings
from stretto.server.subtitles import clock
from stretto.server.voices.store import VoiceStore

# Passages under way, which is what a kill loses. Each has up to three segments in the batch.
AT_ONCE = {"cpu": 4, "cuda": 48}
MOST_FAILURES = 10  # until then, a passage that fails does not stop the others
LANGUAGE_SAMPLE = 50_000  # characters


async def narrate(
    engine: Engine,
    settings: Settings,
    template: Request,
    voice: str,
    passages: Iterable[Passage],
    store: Store,
    *,
    show_progress: bool,
) -> dict[str, str]:
    """Speak as `template` says, in `voice` where no tag names one. Returns each text's key."""
    speakers = {passage.text: passage.voice or voice for passage in passages}
    names = VoiceNames(VoiceStore(settings.voices, catalog=engine.catalog), settings.default_voice)
    lexicon = Lexicon.load(settings.lexicon) if settings.lexicon else Lexicon()
    language = _main_language(list(speakers), template.language)
    requests, keys = {}, {}
    # By voice, so that each model is loaded once. Reading it all before any is spoken also brings
    # to light what cannot be.
    for name in dict.fromkeys(speakers.values()):
        texts = [text for text, speaker in speakers.items() if speaker == name]
        own = replace(template, text=texts[0], voice=await names.voice(name))
        own = await _in_language(engine, await resolved(engine, own), language)
        model = await _model_identity(engine, settings, own.model)  # which is now loaded
        if not own.voice and len(texts) > 1 and (await _info(engine, own.model)).clones:
            own = replace(own, voice=default_voice())  # or Gepard's speaker would keep changing
        for text in texts:
            requests[text] = request = replace(own, text=text)
            keys[text] = _key(request, model, await _reading(engine, request, lexicon))

    texts = list(requests)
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
                speech = await engine.synthesize(requests[text])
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


def _main_language(texts: list[str], mode: str) -> str:
    """A passage alone, such as a heading in kanji or a bare number, may not show its language."""
    if not mode.startswith("auto"):
        return mode
    sample = clean(markup.without_tags("\n\n".join(texts)[:LANGUAGE_SAMPLE]))
    sizes: Counter[str] = Counter()
    for language, part in scripts.divide(sample, mode):
        sizes[language] += segment.size(part)
    main = max(sizes, key=sizes.__getitem__, default=mode)
    return main if sizes.keys() - {"en"} == {main} else mode


async def _in_language(engine: Engine, request: Request, language: str) -> Request:
    """Unless the model has no such mode, or reads no phones and so needs none."""
    try:
        await engine.phonemes(named := replace(request, language=language))
    except InputError:
        return request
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


async def _info(engine: Engine, name: str | None) -> ModelInfo:
    return next(each for each in await engine.models(refresh=False) if name in (None, each.name))


async def _model_identity(engine: Engine, settings: Settings, name: str | None) -> object:
    info = await _info(engine, name)
    health = engine.health()["models"].get(info.name, {})
    files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in info.files]
    options = (settings.dtype, settings.no_guard)
    return version("stretto"), info.name, info.family, health.get("revision"), files, options


def _key(request: Request, model: object, reading: object) -> str:
    """Names everything that a passage's audio depends on. Its place in the book is not that."""
    voice = request.voice
    clips = (voice.clip, *voice.auxiliary) if voice else ()
    speaker = voice and [voice.text, voice.language, *(clip.digest for clip in clips)]
    facts = [request.text, reading, request.language, request.speed, request.seed, speaker, model]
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
