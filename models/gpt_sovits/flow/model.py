"""GPT-SoVITS v3 and v4 as the contract's `Model`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from stretto.models.contract import Cadence
from stretto.models.errors import InputError
from stretto.models.gpt_sovits.conditioning import Phones, Reference
from stretto.models.gpt_sovits.flow.conditioning import FlowConditioner
from stretto.models.gpt_sovits.flow.loading import Parts
from stretto.models.gpt_sovits.flow.vocoder import FlowPrompt, FlowVocoder, cadence
from stretto.models.gpt_sovits.model import DEFAULTS, GptSovits
from stretto.models.gpt_sovits.vocoder import SovitsPrompt
from stretto.models.layers.t2s import T2S
from stretto.models.request import Request

# The most Euler steps in one plan, by the type of device. A plan cannot be interrupted, and each
# costs a round trip to the scheduler. A step takes seconds on a CPU, and milliseconds on a GPU.
PASS_STEPS = {"cpu": 1, "cuda": 8}


class FlowModel(GptSovits):
    def __init__(self, t2s: T2S, parts: Parts, conditioner: FlowConditioner, **spec: Any) -> None:
        self.parts, self.networks = parts, parts.networks
        super().__init__(
            t2s,
            conditioner,
            parts.own_bytes,
            {id(part): size for part, size in parts.shared.items()},
            sample_rate=self.networks.format.sample_rate,
            sampling=replace(DEFAULTS, noise_scale=1.0),
            slot_bytes=FlowVocoder.slot_bytes(self.networks),
            **spec,
        )

    def prompts(self, request: Request) -> Iterator[SovitsPrompt]:
        if request.super_sampling and self.networks.format.version == "v3":
            raise InputError(
                "super_sampling is not supported: Stretto lacks the network that extends v3's "
                "24 kHz audio. Turn it off, or use v4, which speaks at 48 kHz.",
                "super_sampling",
            )
        return super().prompts(request)

    def prompt(
        self, phones: Phones, reference: Reference, request: Request, *place: Any
    ) -> FlowPrompt:
        assert reference.frames is not None
        common = vars(super().prompt(phones, reference, request, *place))
        return FlowPrompt(**common, frames=reference.frames, steps=self._steps(request))

    def cadence(self, reference: Reference, request: Request) -> Cadence:
        assert reference.frames is not None
        steps = self._steps(request), PASS_STEPS[self.spec.device.type]
        return cadence(self.networks.format, len(reference.frames), request.speed, *steps)

    def vocoder(self, slots: int) -> FlowVocoder:
        return FlowVocoder(self.networks, slots)

    def _steps(self, request: Request) -> int:
        return request.sample_steps or self.networks.format.default_steps
