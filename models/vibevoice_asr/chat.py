"""What the model is asked, and how its answer, a JSON array of passages, is read."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from math import isfinite
from typing import Any

from stretto.models.errors import LoadError
from stretto.models.recognition import Passage, Transcript

SYSTEM = "You are a helpful assistant that transcribes audio input into text output in JSON format."
KEYS = "Start time, End time, Speaker ID, Content"
MARKS = ("im_start", "im_end", "endoftext", "object_ref_start", "object_ref_end")
HEADER = re.compile(r"\s*(assistant\s*)?(```(json)?\s*)?")  # which the model writes itself
BETWEEN = re.compile(r"[\s,\[\]`]*")
OPEN_CONTENT = re.compile(r'(\{[^{}]*"Content"\s*:\s*"(?:[^"\\]|\\[^u]|\\u[0-9a-fA-F]{4})*)')
UNSPACED = re.compile(r"(?<=[\u3000-\u9fff\uff00-\uffef]) (?=[\u3000-\u9fff\uff00-\uffef])")
SURROGATE = re.compile(r"[\ud800-\udfff]")
JSON = json.JSONDecoder(strict=False)


class Chat:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        tokenizer.encode_special_tokens = True  # a mark in a caller's hotwords is only text
        self.marks = {name: tokenizer.token_to_id(f"<|{name}|>") for name in MARKS}
        if missing := [name for name, token in self.marks.items() if token is None]:
            raise LoadError(f"The tokenizer lacks <|{missing[0]}|>.")
        self.ends = [self.marks["im_end"], self.marks["endoftext"]]

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def decode(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(list(tokens), skip_special_tokens=True)

    def around_audio(self, seconds: float, hotwords: str) -> tuple[list[int], list[int]]:
        marks, text = self.marks, self.encode
        start, end = marks["im_start"], [marks["im_end"], *text("\n")]
        ask = f"with extra info: {hotwords}\n\nPlease" if hotwords else "please"
        task = (
            f"\nThis is a {seconds:.2f} seconds audio, {ask} transcribe it with these keys: {KEYS}"
        )
        before = [start, *text(f"system\n{SYSTEM}"), *end, start, *text("user\n")]
        return [*before, marks["object_ref_start"]], [marks["object_ref_end"], *text(task), *end]


def parse(output: str, seconds: float, *, cut: bool) -> Transcript:
    """Whatever is not a passage is kept as it was written, with a warning."""
    passages: list[Passage] = []
    place, reached, malformed = _skip(HEADER, output, 0), 0.0, False
    while (place := _skip(BETWEEN, output, place)) < len(output):
        try:
            entry, stop = JSON.raw_decode(output, place)
            passage = _passage(entry, reached, seconds)
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            if (stop := output.find("{", place + 1)) < 0:
                stop = len(output)
            raw = output[place:stop]
            if cut and stop == len(output) and raw.startswith("{"):
                passage = _unfinished(raw, reached, seconds)
            else:
                passage, malformed = Passage(reached, reached, raw.strip()), True
        if passage.text:
            passages.append(passage)
        place, reached = stop, passage.end

    warnings = []
    if cut:
        where = f"{passages[-1].start if passages else 0:.1f} of {seconds:.1f} s"
        warnings.append(f"The transcript was cut off by the token limit, after {where}.")
    if malformed:
        warnings.append("Some of the model's output was not a passage, and is given as written.")
    text = UNSPACED.sub("", " ".join(passage.text for passage in passages))
    return Transcript(text, seconds, tuple(passages), warnings=tuple(warnings))


def _skip(pattern: re.Pattern[str], text: str, place: int) -> int:
    return match.end() if (match := pattern.match(text, place)) else place


def _passage(entry: Any, reached: float, seconds: float) -> Passage:
    """The model has two spellings of its keys."""
    if not isinstance(text := entry["Content"], str):
        raise TypeError
    start = float(entry.get("Start", entry.get("Start time", reached)))
    end = float(entry.get("End", entry.get("End time", start)))
    if not isfinite(start + end):
        raise ValueError
    speaker, start = entry.get("Speaker", entry.get("Speaker ID")), min(max(start, 0), seconds)
    name = None if speaker is None else SURROGATE.sub("\ufffd", str(speaker))
    return Passage(
        start, min(max(end, start), seconds), SURROGATE.sub("\ufffd", text).strip(), name
    )


def _unfinished(raw: str, reached: float, seconds: float) -> Passage:
    """The words of an entry that breaks off."""
    if match := OPEN_CONTENT.match(raw):
        with suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
            return _passage(JSON.decode(match[1] + '"}'), reached, seconds)
    return Passage(reached, reached, "")
