"""The networks between a segment's tokens and its audio."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from torch import Tensor

from stretto.models.gpt_sovits.flow.dit import DiT
from stretto.models.gpt_sovits.flow.features import FeatureEncoder
from stretto.models.gpt_sovits.flow.formats import Format
from stretto.models.gpt_sovits.prior import PriorEncoder


class MelVocoder(Protocol):
    """It keeps no state. Nearly every segment is one window, so little context is ever redone."""

    reach: int  # frames on each side that a frame's audio depends on
    spare: int  # frames of zeros that must follow each signal
    lag: int  # samples by which a signal's audio trails its frames

    def vocode(self, mel: Tensor, lengths: Tensor) -> Tensor:
        """Log mels of these lengths, end to end, to float32 [frames, hop]."""


class Networks(NamedTuple):
    format: Format
    encoder: PriorEncoder  # with upstream's `bridge` as its last layer
    features: FeatureEncoder
    dit: DiT
    vocoder: MelVocoder
