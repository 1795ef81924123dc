"""A voice as the flow's first prompt: the features of its tokens, beside its clip's mel."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from stretto.kernels import backend
from stretto.models.errors import InputError
from stretto.models.gpt_sovits.conditioning import Conditioner, Reference
from stretto.models.gpt_sovits.flow.networks import Networks
from stretto.models.gpt_sovits.hubert import Hubert
from stretto.models.gpt_sovits.prior import FRAMES_PER_TOKEN
from stretto.models.gpt_sovits.roberta import Roberta
from stretto.models.gpt_sovits.timbre import Timbre
from stretto.models.layers.packing import Layout, Packing
from stretto.models.program import Array, Ints
from stretto.models.text.frontend import FrontEnd, Run
from stretto.models.voice import Voice


class FlowConditioner(Conditioner):
    def __init__(
        self,
        front_end: FrontEnd,
        timbre: Timbre,
        hubert: Hubert,
        roberta: Roberta | None,
        networks: Networks,
    ) -> None:
        super().__init__(front_end, timbre, hubert, None, roberta, v1=False)
        self.networks = networks

    def check(self, voice: Voice) -> list[Run]:
        runs = super().check(voice)
        if not any(run.phones for run in runs):
            version = self.networks.format.version
            raise InputError(f"GPT-SoVITS {version} needs the clip's transcript.", "ref_text")
        return runs

    def prompt_frames(self, reference: Reference, mel: Tensor) -> Array:
        """Float32 [frames, features and mel]: the last that both have."""
        features = self.features(reference.tokens, reference.phones.ids, reference.timbre)
        frames = min(len(features), len(mel))
        both = torch.cat([features[:frames].float().cpu(), mel[:frames]], 1)
        return both[-self.networks.format.most_prompt :].clone().numpy()

    def features(self, tokens: Ints, phones: Ints, timbre: Array) -> Tensor:
        """Of one whole segment at normal speed. A voice needs it once, so there is no graph."""
        format, encoder, features, *_ = self.networks
        like = encoder.codebook.weight

        def tensor(values: object) -> Tensor:
            return torch.tensor(values, device=like.device)

        def whole(size: int) -> Packing:
            return Packing.of(tensor([size]), size)

        frames = whole(int(format.lengths(np.array(len(tokens)), np.array(1.0))[1]))
        timbres, priors = tensor(timbre).to(like), whole(FRAMES_PER_TOKEN * len(tokens))
        with backend.twinning(backend.twins):  # A failed self-test would not reach this thread.
            texts = encoder.read(tensor(phones), whole(len(phones)))
            bridged = encoder(tensor(tokens), priors, texts, tensor([[0, len(phones)]]), timbres)
            upsampled = bridged[format.prior_frames(frames.places)]
            return features(upsampled, Layout.whole(frames), timbres)

    def _encode(self, voice: Voice) -> Reference:
        reference = super()._encode(voice)
        mel = self.networks.format.mel(voice.clip)
        return reference._replace(frames=self.prompt_frames(reference, mel))
