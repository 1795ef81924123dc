"""Continuous batching for any model that meets the contract. These names are the Python API."""

from stretto.engine.engine import Engine
from stretto.engine.errors import OverloadedError, SynthesisError
from stretto.engine.scheduling.jobs import Timestamp
from stretto.engine.stream import AudioStream, Speech
from stretto.models.audio.clips import decode_clip
from stretto.models.errors import InputError, LoadError
from stretto.models.recognition import Passage, Transcript
from stretto.models.request import Request
from stretto.models.voice import Voice

__all__ = [
    "AudioStream",
    "Engine",
    "InputError",
    "LoadError",
    "OverloadedError",
    "Passage",
    "Request",
    "Speech",
    "SynthesisError",
    "Timestamp",
    "Transcript",
    "Voice",
    "decode_clip",
]
