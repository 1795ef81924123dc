"""Which server to ask, and for what."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from stretto.models.errors import InputError

Api = Literal["openai", "api_v2"]
Format = Literal["wav", "pcm"]

ROUTES = {"openai": "/v1/audio/speech", "api_v2": "/tts"}
# About four seconds each, with no comma for a server to split at.
SENTENCES = (
    "The ferry leaves the harbour a little after seven every morning.",
    "Please keep your ticket until you reach the end of the line.",
    "A light rain is expected to reach the coast by late afternoon.",
    "She found the missing letter behind a row of old cookery books.",
    "Your order has been packed and should arrive within three days.",
    "Nobody in the village could remember who had planted the orchard.",
    "Turn left at the second bridge and follow the river to the mill.",
)
_OWN_OPTION = {
    "input": "--texts", "text": "--texts", "response_format": "--format", "media_type": "--format"
}  # fmt: skip


@dataclass(frozen=True)
class Target:
    url: str = "http://127.0.0.1:8000"
    api: Api = "openai"
    stream: bool = True
    model: str | None = None
    voice: str | None = None  # for api_v2, the clip's path on the server
    key: str | None = field(default=None, repr=False)
    texts: Sequence[str] = SENTENCES
    fields: Mapping[str, object] = field(default_factory=dict)  # None removes a field
    format: Format = "wav"
    sample_rate: int | None = None  # of bare PCM, if the answer does not announce it
    timeout: float = 120.0

    def __post_init__(self) -> None:
        self.endpoint()
        if not self.texts:
            raise InputError("There is no text to speak.", "texts")
        if self.key and not (self.key.isascii() and self.key.isprintable()):
            raise InputError("The key must be printable ASCII.", "api-key")
        if self.sample_rate is not None and self.sample_rate < 1:
            raise InputError("The sample rate must be positive.", "sample-rate")
        if not 0 < self.timeout <= 86400:
            raise InputError("The timeout must be over 0 s and at most a day.", "timeout")
        for name in _OWN_OPTION.keys() & self.fields.keys():
            raise InputError(f"Set {name} with {_OWN_OPTION[name]}.", "field")
        if self.api == "api_v2" and "ref_audio_path" not in self.settings():
            raise InputError("api_v2 needs the path of a reference clip on the server.", "voice")

    def endpoint(self) -> str:
        """`url` may be a host, a base URL with or without /v1, or the route itself."""
        try:
            parts = urlsplit(self.url if "://" in self.url else f"http://{self.url}")
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise InputError("Give an HTTP address, such as http://127.0.0.1:8000.", "url")
        if parts.username is not None:
            raise InputError("Keep credentials out of the URL, and use --api-key.", "url")
        route = ROUTES[self.api]
        base = parts.path.rstrip("/").removesuffix(route).removesuffix("/v1")
        return parts._replace(path=base + route, fragment="").geturl()

    def settings(self) -> dict[str, object]:
        """Every field of a request but its text."""
        usual: dict[str, object]
        if self.api == "openai":
            usual = {
                "model": self.model or "tts-1",
                "voice": self.voice or "alloy",
                "response_format": self.format,
                "stream": self.stream,
                "stream_format": "audio" if self.stream else None,  # or some servers send events
            }
        else:
            usual = {
                "model": self.model,
                "ref_audio_path": self.voice,
                "text_lang": "en",
                "prompt_lang": "en",
                "media_type": "wav" if self.format == "wav" else "raw",
                "streaming_mode": 3 if self.stream else 0,
            }
        return {name: v for name, v in {**usual, **self.fields}.items() if v is not None}

    def body(self, number: int) -> bytes:
        """The texts are taken in turn."""
        name = "input" if self.api == "openai" else "text"
        return json.dumps({name: self.texts[number % len(self.texts)], **self.settings()}).encode()
