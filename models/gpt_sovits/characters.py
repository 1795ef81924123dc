"""A character's voices: those in its infer_config.json, and the clips beside its weights."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from stretto.models.catalog import UNPRINTABLE, VoiceFile
from stretto.models.errors import LoadError
from stretto.models.gpt_sovits.configs import LANGUAGES
from stretto.models.gpt_sovits.folders import Home
from stretto.models.gpt_sovits.naming import (
    folded,
    path_parts,
    readable,
    shared_ending,
)
from stretto.models.voice import CLIP_EXTENSIONS

MOST_VOICES = 200  # of one character; more are a training set
DEFAULT_NAMES = ("default", "默认")
NEUTRAL = re.compile(r"neutral|normal|calm|中立|平静|正常|普通|^说话$", re.IGNORECASE)

BRACKETED = re.compile(r"[【\[](?P<name>[^】\]]+)[】\]][\s_-]*(?P<text>.*)")
PREFIXED = re.compile(r"(?P<name>\w{1,12}?)(?:#|—+| - |(?<![A-Za-z])-|-(?![ -~]))(?P<text>.+)")
# A name that has a sentence's punctuation, or its length: a clip lasts at least 3 s.
SENTENCE = re.compile(r"[。！？，…]|[.!?]$|[\u3040-\u30ff\u4e00-\u9fff]{8}|([^\W\d_]+\W* ){4}")


def named_file(home: Home, written: object, files: Iterable[str]) -> str:
    """The one of a character's own files that its config means. No other path is ever opened.

    A config keeps the paths of the machine that it was written on, so only their ends must agree.
    """
    if not isinstance(written, str) or not (theirs := path_parts(written)):
        raise LoadError("is not a path.")
    lengths = {}
    for file in files if ".." not in theirs else ():
        if folded(file.rpartition(os.sep)[2]) == theirs[-1]:
            ours = path_parts(home.relative(file))
            if (length := shared_ending(theirs, ours)) == min(len(theirs), len(ours)):
                lengths[file] = (
                    length,
                    len(ours) == length,
                    written.endswith(file[-len(ours[-1]) :]),
                )
    best = [file for file, length in lengths.items() if length == max(lengths.values())]
    if len(best) != 1:
        fault = "matches several files" if best else "is not a file"
        raise LoadError(f"{written[:200]!r} {fault} in the character's folder.")
    return best[0]


def voices_of(
    home: Home, files: list[str], config: dict[str, Any], problems: list[str]
) -> tuple[tuple[VoiceFile, ...], tuple[VoiceFile, ...]]:
    """All the voices among `files`, and those that the character's name alone may mean."""
    clips = [file for file in files if file.lower().endswith(CLIP_EXTENSIONS)]
    if not clips and not config:
        return (), ()
    texts = {folded(file[:-4]): file for file in files if file.lower().endswith((".txt", ".lab"))}
    folders = (Path(home.path), Path(home.root))

    def voice(clip: str) -> VoiceFile:
        folder, _, stem = clip.rpartition(".")[0].rpartition(os.sep)
        name, text = _name_and_text(readable(stem))
        beside = texts.get(folded(f"{folder}{os.sep}{stem}"))
        stated = (LANGUAGES.get(part) for part in reversed(path_parts(home.relative(folder))))
        language = next(filter(None, stated), "auto")
        return VoiceFile(name, Path(clip), Path(beside) if beside else text, language, folders)

    listed = []
    for name, clip, text, language in _emotions(home, clips, config, problems):
        own = voice(clip)
        listed.append(VoiceFile(name, own.clip, text or own.transcript, language, folders))
    taken = {str(each.clip) for each in listed}
    found = [*listed, *(voice(clip) for clip in clips if clip not in taken)]
    if len(found) > MOST_VOICES:
        problems.append(
            f"{home.path!r} has {len(found)} clips. The first {MOST_VOICES} are voices."
        )
    voices = tuple(_distinct(found[:MOST_VOICES], problems))
    stated = [each for each in voices if each.name.casefold() in DEFAULT_NAMES]
    if listed and not stated:
        stated = [each for each in voices if each.clip == listed[0].clip]
    likeliest = sorted(
        voices, key=lambda each: (not each.transcript, not NEUTRAL.search(each.name))
    )
    return voices, tuple(stated[:1] or likeliest)


def _emotions(
    home: Home, clips: list[str], config: dict[str, Any], problems: list[str]
) -> Iterator[tuple[str, str, str, str]]:
    """Each usable entry's name, clip, transcript and language."""
    place = f"The infer_config.json of {home.path!r}"
    # The earliest configs have one clip, at the top.
    emotions = config.get("emotion_list") or (
        {"default": config} if "ref_wav_path" in config else {}
    )
    if not isinstance(emotions, dict):
        problems.append(f"{place}: emotion_list is not an object of names and clips.")
        return
    for name, fields in list(emotions.items())[:MOST_VOICES]:
        fields = fields if isinstance(fields, dict) else {}
        text, language = (fields.get(key) or "" for key in ("prompt_text", "prompt_language"))
        try:
            clip = named_file(home, fields.get("ref_wav_path"), clips)
        except LoadError as error:
            problems.append(f"{place}, emotion {name[:80]!r}: ref_wav_path {error}")
            continue
        if not isinstance(text, str):
            problems.append(f"{place}, emotion {name[:80]!r}: prompt_text is not text.")
            continue
        if (code := LANGUAGES.get(str(language).strip().casefold())) is None:
            problems.append(
                f"{place}, emotion {name[:80]!r}: prompt_language {str(language)[:40]!r} is "
                "unknown, so the transcript's language is detected."
            )
        yield readable(name), clip, text.strip(), code or "auto"


def _name_and_text(stem: str) -> tuple[str, str]:
    """From `【emotion】transcript`, `emotion-transcript`, a transcript, or any other name."""
    if parts := BRACKETED.fullmatch(stem):
        is_text = re.search(r"[^\W\d_]", parts["text"])
        return parts["name"].strip(), parts["text"] if is_text else ""
    if (parts := PREFIXED.fullmatch(stem)) and SENTENCE.search(parts["text"]):
        return parts["name"], parts["text"].strip()
    return stem, stem if SENTENCE.search(stem) else ""


def _distinct(voices: list[VoiceFile], problems: list[str]) -> Iterator[VoiceFile]:
    """A second clip of an emotion is `happy-2`."""
    names, counts = {each.name for each in voices}, Counter[str]()
    for each in voices:
        if not each.name or UNPRINTABLE.search(each.name):
            problems.append(f"{str(each.clip)!r} has a name that is not printable UTF-8.")
            continue
        counts[each.name] += 1
        while counts[each.name] > 1 and f"{each.name}-{counts[each.name]}" in names:
            counts[each.name] += 1
        name = f"{each.name}-{counts[each.name]}" if counts[each.name] > 1 else each.name
        yield VoiceFile(name, each.clip, each.transcript, each.language, each.folders)
