"""The clips that lie beside a model's weights, as the voices `name` and `name/emotion`."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from stretto.engine import Catalog
from stretto.models.audio.clips import MAX_BYTES, decode_clip
from stretto.models.catalog import Collection, Entry, VoiceFile
from stretto.models.errors import InputError
from stretto.models.voice import Clip, Voice
from stretto.server.voices import fields
from stretto.server.voices.cache import CLIP_BYTES, FileCache
from stretto.server.voices.confined import file_inside, folded, read_file
from stretto.server.voices.dropped import read_transcript

MOST_TRIED = 10  # clips, in looking for a default one of a usable length


@dataclass(frozen=True, eq=False)
class CharacterClip(Clip):
    """It chooses its model, whatever transcript or other clips a request adds to it."""

    model: str


class Member(NamedTuple):
    """One voice of a character."""

    name: str
    model: str
    entry: Entry
    files: tuple[VoiceFile, ...]  # the first that can be used is meant


class Index(NamedTuple):
    collection: Collection
    entries: list[fields.Entry]
    by_id: dict[str, Member]
    by_folded_name: dict[str, list[Member]]


def _decode(real: Path) -> tuple[Clip, dict[str, CharacterClip]]:
    """With room for its `CharacterClip`s, which keep a digest and so are made once."""
    return decode_clip(read_file(real, MAX_BYTES)), {}


_clips = FileCache(_decode, CLIP_BYTES, lambda decoded: decoded[0].samples.nbytes)
_transcripts = FileCache(read_transcript, 1024)


class Characters:
    """Blocking and thread-safe. It sees the catalog's last scan, and never starts one."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._lock = catalog, threading.Lock()
        self._index = Index(Collection(), [], {}, {})

    def entries(self) -> list[fields.Entry]:
        return self._indexed().entries

    def find(self, name: str) -> Member | None:
        """By its name or its id."""
        return self._indexed().by_id.get(fields.voice_id(name))

    def like(self, name: str) -> str | None:
        alike = self._indexed().by_folded_name.get(folded(name), [])
        return alike[0].name if len(alike) == 1 else None

    def _indexed(self) -> Index:
        with self._lock:
            if (collection := self._catalog.collection) is not self._index.collection:
                self._index = _index(collection)
            return self._index


def _index(collection: Collection) -> Index:
    index = Index(collection, [], {}, defaultdict(list))
    for model, entry in collection.models.items():
        for member in members(model, entry):
            if not fields.name_problem(member.name):
                index.entries.append(listed := fields.Entry(member.name, 0, "character"))
                index.by_id[listed.id] = member
                index.by_folded_name[folded(member.name)].append(member)
    return index


def members(model: str, entry: Entry) -> Iterator[Member]:
    """The default voice comes first."""
    if entry.default_voices:
        yield Member(model, model, entry, entry.default_voices[:MOST_TRIED])
    for file in entry.voices:
        yield Member(f"{model}/{file.name}", model, entry, (file,))


def voice_of(member: Member) -> Voice:
    (shortest, longest), outcomes = member.entry.clip_seconds, list[Voice | InputError]()
    for file in member.files:
        try:
            outcomes.append(voice := _read(member.model, file))
        except InputError as error:
            outcomes.append(error)
        else:
            if shortest <= voice.clip.seconds <= longest:
                return voice
    if isinstance(first := outcomes[0], InputError):
        raise InputError(f"The voice {member.name!r} cannot be used. {first}", "voice")
    return first  # for its model to refuse, or for another model that was named


def _read(model: str, file: VoiceFile) -> Voice:
    def confined(path: Path) -> Path:
        if real := file_inside(path, file.folders):
            return real
        raise InputError(f"{path.name!r} is not a regular file inside the models folder.")

    text, (clip, owned) = file.transcript, _clips(confined(file.clip))
    text = (
        fields.checked_transcript(text) if isinstance(text, str) else _transcripts(confined(text))
    )
    own = owned.setdefault(model, CharacterClip(clip.samples, clip.sample_rate, model))
    return Voice(own, text, file.language)
