"""The voices that have names: uploads, files dropped in their folder, and characters'."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from stretto.engine import Catalog
from stretto.models.audio.clips import decode_clip
from stretto.models.errors import InputError, UnknownNameError
from stretto.models.voice import Voice
from stretto.server.files import replacing
from stretto.server.voices import archive, fields
from stretto.server.voices.cache import CLIP_BYTES, FileCache
from stretto.server.voices.characters import Characters, Member, members, voice_of
from stretto.server.voices.confined import children
from stretto.server.voices.dropped import DroppedFiles, warn_once
from stretto.server.voices.fields import DEFAULT, Entry, voice_id

MAX_UPLOADS = 1000
LOCK_SECONDS = 30


class ConflictError(InputError):
    """The request is well formed, and what the store holds forbids it."""

    def __init__(self, message: str, param: str | None, code: str) -> None:
        super().__init__(message, param)
        self.code = code


class StorageError(RuntimeError):
    """The folder could not be written."""


class VoiceStore:
    """Every method blocks, and takes a voice's name or its id.

    The folder is the only state, so threads and processes see each other's changes at once.
    Writers take a lock. Readers need none, because an upload is one file, renamed into place.
    """

    def __init__(
        self, folder: Path, max_uploads: int = MAX_UPLOADS, catalog: Catalog | None = None
    ) -> None:
        self.catalog = catalog
        self._characters = catalog and Characters(catalog)
        self._uploads = folder / ".uploads"
        self._max_uploads = max_uploads
        self._dropped = DroppedFiles(folder)
        self._records = FileCache(archive.read_record, max_uploads)
        self._voices = FileCache(archive.read_voice, CLIP_BYTES, lambda v: v.clip.samples.nbytes)

    def entries(self) -> list[Entry]:
        """Sorted by name, without the built-in voice.

        An upload hides a file of the same name, and either hides a character's voice.
        """
        listed = {entry.id: entry for entry in self._dropped.entries()}
        for identity in self._upload_ids():
            if hidden := listed.pop(identity, None):
                warn_once(f"The uploaded voice {hidden.name!r} hides a file of the same name.")
            try:
                record = self._records(self._path(identity))
                listed[identity] = Entry(record.name, record.created_at, "upload")
            except FileNotFoundError:  # deleted meanwhile
                continue
            except archive.UnreadableError as problem:
                warn_once(f"The stored voice {identity} {problem}.")
        for entry in self._characters.entries() if self._characters else ():
            if listed.setdefault(entry.id, entry) is not entry:
                warn_once(f"The stored voice {entry.name!r} hides a character of the same name.")
        return sorted(listed.values(), key=lambda entry: (entry.name.casefold(), entry.name))

    def entry(self, name: str) -> Entry:
        identity = voice_id(name)
        for entry in self.entries():
            if entry.id == identity:
                return entry
        raise self._unknown(name)

    def names(self) -> list[str]:
        return [entry.name for entry in self.entries()]

    def __contains__(self, name: str) -> bool:
        """True of a damaged voice too, so that asking for it is an error and not another voice."""
        return self._is_stored(voice_id(name)) or self._character(name) is not None

    def character_like(self, name: str) -> str | None:
        """The one character's voice that differs from a name only in case."""
        return self._characters.like(name) if self._characters else None

    def get(self, name: str) -> Voice:
        identity = voice_id(name)
        try:
            with suppress(FileNotFoundError):
                if self._is_uploaded(identity):
                    return self._voices(self._path(identity))
            if pair := self._dropped.find(identity):
                return self._dropped.voice(pair)
        except archive.UnreadableError as problem:
            raise InputError(f"The stored voice {name!r} {problem}.", "voice") from problem
        except InputError as problem:
            raise InputError(f"The voice {name!r} cannot be used. {problem}", "voice") from None
        if member := self._character(name):
            return voice_of(member)
        raise self._unknown(name)

    def create(
        self,
        name: str,
        audio: bytes,
        text: str | bytes = "",
        language: str = "auto",
        *,
        consent: str = "",
    ) -> Entry:
        """Store a new voice. `text` may be the bytes of a text file."""
        record = archive.Record(
            name=fields.checked_name(name),
            created_at=int(time.time()),
            ref_text=fields.checked_transcript(text),
            ref_language=fields.checked_language(language),
            consent=fields.checked_consent(consent),
        )
        self.require_room_for(record.name)  # before the costly step, and again under the lock
        decode_clip(audio, "audio_sample")
        entry = Entry(record.name, record.created_at, "upload")
        with self._writing():
            self.require_room_for(record.name)
            with replacing(self._path(entry.id)) as file:
                archive.write(file, record, audio)
        return entry

    def correct(
        self, name: str, text: str | None, language: str | None, check: Callable[[Voice], None]
    ) -> None:
        """Change an upload's transcript or its language, unless `check` raises. None keeps one."""
        identity = voice_id(name)
        if self._is_uploaded(identity):
            with self._writing(), suppress(FileNotFoundError):  # deleted meanwhile
                self._require_known_format(identity)
                clip = self.get(name).clip  # which refuses a damaged voice
                record, audio = archive.read(self._path(identity))
                if text is not None:
                    record = replace(record, ref_text=fields.checked_transcript(text))
                if language is not None:
                    record = replace(record, ref_language=fields.checked_language(language))
                check(Voice(clip, record.ref_text, record.ref_language))
                with replacing(self._path(identity)) as file:
                    archive.write(file, record, audio)
                return
        raise self._not_an_upload(name, "changed")

    def delete(self, name: str) -> str:
        """Remove an upload, even a damaged one, and return its id. Other files are kept."""
        identity = voice_id(name)
        if self._is_uploaded(identity):
            with self._writing(), suppress(FileNotFoundError):  # another caller came first
                self._require_known_format(identity)
                self._path(identity).unlink()
                return identity
        raise self._not_an_upload(name, "deleted")

    def require_room_for(self, name: str) -> None:
        if is_uploaded := self._is_uploaded(identity := voice_id(name)):
            self._require_known_format(identity)
        if name in self:
            advice = "Delete it, or choose" if is_uploaded else "Choose"
            message = f"There is already a voice {name!r}. {advice} another name."
            raise ConflictError(message, "name", "voice_exists")
        if len(self._upload_ids()) >= self._max_uploads:
            message = f"The limit of {self._max_uploads} uploaded voices is reached. Delete one."
            raise ConflictError(message, None, "voice_limit_reached")

    def _is_stored(self, identity: str) -> bool:
        return self._is_uploaded(identity) or self._dropped.find(identity) is not None

    def _character(self, name: str) -> Member | None:
        return self._characters.find(name) if self._characters else None

    def _path(self, identity: str) -> Path:
        return self._uploads / f"{identity}.zip"

    def _upload_ids(self) -> list[str]:
        stems = (file[:-4] for file in children(self._uploads) if file.endswith(".zip"))
        return [stem for stem in stems if fields.ID.fullmatch(stem)]

    def _is_uploaded(self, identity: str) -> bool:
        return os.path.lexists(self._path(identity))

    def _require_known_format(self, identity: str) -> None:
        """What a later release wrote, or this one may not read, is left as it is."""
        try:
            with suppress(archive.DamagedError, FileNotFoundError):
                archive.read_record(self._path(identity))
        except archive.UnreadableError as problem:
            raise ConflictError(
                f"The stored voice {problem}.", "voice", "voice_protected"
            ) from None

    def _not_an_upload(self, name: str, done: str) -> InputError:
        only = f"Only uploads can be {done} here"
        if name == DEFAULT:
            message = f"The built-in voice cannot be {done}."
        elif pair := self._dropped.find(voice_id(name)):
            place = f"the file {pair.clip.name!r} in the server's voices folder"
            message = f"This voice is {place}. {only}: edit or remove its files instead."
        elif member := self._character(name):
            message = f"This voice is a clip of the model {member.model!r}. {only}."
        else:
            return self._unknown(name)
        return ConflictError(message, "voice", "voice_protected")

    def _unknown(self, name: str) -> UnknownNameError:
        if member := self._character(name.partition("/")[0]):  # a character's unknown emotion
            own = members(member.model, member.entry)
            return UnknownNameError.among("voice", name, (each.name for each in own))
        return UnknownNameError.among("voice", name, [DEFAULT, *self.names()])

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Excludes other threads and processes. The system frees a killed writer's lock."""
        try:
            self._uploads.mkdir(parents=True, exist_ok=True)
            with FileLock(self._uploads / "lock", timeout=LOCK_SECONDS):
                for abandoned in self._uploads.glob(".*.partial"):
                    abandoned.unlink()
                yield
                _sync(self._uploads)
        except OSError as error:
            cause = error.strerror or "another writer holds its lock"
            raise StorageError(f"The voices folder cannot be written: {cause}.") from error


def _sync(folder: Path) -> None:
    """Make a rename outlast a power cut, on the systems that can sync a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
