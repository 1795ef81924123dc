"""What a voice's name, id, transcript and language may be."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from stretto.models.catalog import UNPRINTABLE
from stretto.models.errors import InputError
from stretto.models.text.charsets import decode_text

DEFAULT = "default"
MAX_NAME_CHARACTERS = 100
MAX_CONSENT_CHARACTERS = 200
MAX_TRANSCRIPT_CHARACTERS = 1500  # a minute of fast speech
MAX_TRANSCRIPT_BYTES = 2**16

ID = re.compile(r"voice_[0-9a-f]{24}")
NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(frozen=True)
class Entry:
    """A voice as it is listed, without its audio."""

    name: str
    created_at: int  # Unix time
    source: Literal["upload", "file", "character", "built_in"]

    @cached_property
    def id(self) -> str:
        return DEFAULT if self.source == "built_in" else voice_id(self.name)


def plain_name(name: str) -> str:
    """One spelling for names that look the same."""
    return unicodedata.normalize("NFC", name).strip()


def voice_id(name_or_id: str) -> str:
    """A hash of the name: safe as a file's name and in a URL, and found without an index."""
    name = plain_name(name_or_id)
    if ID.fullmatch(name):
        return name
    return "voice_" + hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:24]


def name_problem(name: str) -> str | None:
    if not name:
        return "The name is empty."
    if name.casefold() == DEFAULT:
        return f"The name {DEFAULT!r} is reserved for the built-in voice."
    if ID.fullmatch(name):
        return "The name has the form of a voice's id."
    if UNPRINTABLE.search(name):
        return "The name must be one line of printable Unicode."
    return None


def checked_name(name: str) -> str:
    name = plain_name(name)
    if len(name) > MAX_NAME_CHARACTERS:
        raise InputError(f"The name is longer than {MAX_NAME_CHARACTERS} characters.", "name")
    if problem := name_problem(name):
        raise InputError(problem, "name")
    return name


def checked_transcript(text: str | bytes, param: str = "ref_text") -> str:
    """The transcript on one line. Bytes are a text file's."""
    too_long = f"The transcript is longer than {MAX_TRANSCRIPT_CHARACTERS} characters."
    if isinstance(text, bytes):
        if len(text) > MAX_TRANSCRIPT_BYTES:
            raise InputError(too_long, param)
        try:
            text = decode_text(text)
        except ValueError as error:
            raise InputError(f"The transcript cannot be read: {error}", param) from None
    text = " ".join(text.removeprefix("\ufeff").split())
    if len(text) > MAX_TRANSCRIPT_CHARACTERS:
        raise InputError(too_long, param)
    if NOT_TEXT.search(text):
        raise InputError("The transcript is not plain text: send it as UTF-8.", param)
    return text


def plain_language(language: str | None) -> str:
    """`en` for `en-US`."""
    return (language or "").strip().lower().partition("-")[0] or "auto"


def checked_language(language: str) -> str:
    """Checks only the form, because the languages themselves depend on the model."""
    language = plain_language(language)
    if not re.fullmatch(r"[a-z_]{2,16}", language):
        raise InputError("ref_language must be a code such as auto, en or zh.", "ref_language")
    return language


def checked_consent(consent: str) -> str:
    if len(consent) > MAX_CONSENT_CHARACTERS or UNPRINTABLE.search(consent):
        message = f"consent must be one line of up to {MAX_CONSENT_CHARACTERS} characters."
        raise InputError(message, "consent")
    return consent
