"""Continuous batching for any model that meets the contract. These names are the Python API."""

from stretto.engine.engine import Engine
from stretto.engine.errors import OverloadedError, SynthesisError
from stretto.engine.stream import AudioStream, Speech
from stretto.models.errors import InputError, LoadError
from stretto.models.request import Request

__all__ = [
    "AudioStream",
    "Engine",
    "InputError",
    "LoadError",
    "OverloadedError",
    "Request",
    "Speech",
    "SynthesisError",
]
