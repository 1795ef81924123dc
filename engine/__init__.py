"""Continuous batching for any model that meets the contract. docs/python.md is the manual."""

from stretto.engine.catalog import Catalog
from stretto.engine.device.forcing import LOGIT_TOLERANCES, plain_logits, served_logits
from stretto.engine.engine import Engine
from stretto.engine.errors import OverloadedError, SynthesisError
from stretto.engine.memory import DEFAULT_ROWS
from stretto.engine.model_manager import ModelInfo
from stretto.engine.scheduler import READER_TIMEOUT_SECONDS
from stretto.engine.sequence import Timestamp
from stretto.engine.stream import AudioStream, Speech
from stretto.engine.word_times import Word
from stretto.models.audio.clips import decode_clip
from stretto.models.errors import InputError, LoadError
from stretto.models.recognition import Passage, Transcript
from stretto.models.request import Request
from stretto.models.voice import Voice

__all__ = [
    "DEFAULT_ROWS",
    "LOGIT_TOLERANCES",
    "READER_TIMEOUT_SECONDS",
    "AudioStream",
    "Catalog",
    "Engine",
    "InputError",
    "LoadError",
    "ModelInfo",
    "OverloadedError",
    "Passage",
    "Request",
    "Speech",
    "SynthesisError",
    "Timestamp",
    "Transcript",
    "Voice",
    "Word",
    "decode_clip",
    "plain_logits",
    "served_logits",
]
