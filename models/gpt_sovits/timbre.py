"""The parts of a SoVITS file that listen to a reference: its tokeniser and its style encoder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.audio.signal import resample_sinc, spectrogram
from stretto.models.checkpoints.weights import load_weights, under
from stretto.models.errors import InputError
from stretto.models.gpt_sovits import hubert
from stretto.models.gpt_sovits.checkpoint import CODEBOOK, FFT_SIZE, HOP, SAMPLE_RATE
from stretto.models.gpt_sovits.speaker import SPEAKER_WIDTH, SpeakerModel
from stretto.models.gpt_sovits.versions import Version
from stretto.models.voice import Clip

CODES = 1024
STYLE_WIDTH, STYLE_HEADS = 128, 2
V1_BINS, V2_BINS = FFT_SIZE // 2 + 1, 704
SHORTEST_SECONDS = 0.025  # a frame of the speaker model; the spectrogram needs a little less

PUBLISHED_NAMES = {
    "codebook": CODEBOOK,
    "style.spectral.0.": "ref_enc.spectral.0.fc.",
    "style.spectral.2.": "ref_enc.spectral.3.fc.",
    "style.temporal.0.": "ref_enc.temporal.0.conv1.conv.",
    "style.temporal.1.": "ref_enc.temporal.1.conv1.conv.",
    "style.query.": "ref_enc.slf_attn.w_qs.",
    "style.key.": "ref_enc.slf_attn.w_ks.",
    "style.value.": "ref_enc.slf_attn.w_vs.",
    "style.out.": "ref_enc.slf_attn.fc.",
    "style.head.": "ref_enc.fc.fc.",
}


class StyleEncoder(nn.Module):
    def __init__(self, bins: int, width: int) -> None:
        super().__init__()
        self.bins, inner = bins, STYLE_WIDTH
        self.spectral = nn.Sequential(
            nn.Linear(bins, inner), nn.Mish(), nn.Linear(inner, inner), nn.Mish()
        )
        self.temporal = nn.ModuleList(nn.Conv1d(inner, 2 * inner, 5, padding=2) for _ in range(2))
        self.query, self.key, self.value, self.out = (nn.Linear(inner, inner) for _ in range(4))
        self.head = nn.Linear(inner, width)

    def forward(self, magnitudes: Tensor) -> Tensor:
        """[frames, bins] to [width]."""
        x = self.spectral(magnitudes[:, : self.bins])
        for conv in self.temporal:
            x = x + F.glu(conv(x.T).T)
        q, k, v = (
            project(x).view(1, len(x), STYLE_HEADS, -1).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        # It was trained with scores scaled by the whole width, not by a head's.
        attended = F.scaled_dot_product_attention(q, k, v, scale=STYLE_WIDTH**-0.5)
        x = x + self.out(attended.transpose(1, 2).reshape_as(x))
        return self.head(x.mean(0))


class Timbre(nn.Module):
    def __init__(self, bins: int, width: int, pro: bool) -> None:
        super().__init__()
        self.ssl_proj = nn.Conv1d(hubert.WIDTH, hubert.WIDTH, 2, stride=2)
        self.codebook = nn.Parameter(torch.zeros(CODES, hubert.WIDTH))
        self.style = StyleEncoder(bins, width)
        if pro:
            self.sv_emb, self.prelu = nn.Linear(SPEAKER_WIDTH, width), nn.PReLU(width)
        self.pro = pro

    @classmethod
    def load(cls, weights: Mapping[str, Tensor], version: Version, width: int) -> Timbre:
        bins, pro = V1_BINS if version == "v1" else V2_BINS, "Pro" in version
        weights = under(weights, "ssl_proj.", CODEBOOK, "ref_enc.", "sv_emb.", "prelu.")
        return load_weights(lambda: cls(bins, width, pro), weights, PUBLISHED_NAMES)

    def prompt_tokens(self, features: Tensor) -> Tensor:
        """The nearest code to each pair of HuBERT's frames, as int64 on the CPU."""
        pairs = self.ssl_proj(features.to(self.codebook).T).T
        return (self.codebook.square().sum(1) - 2 * pairs @ self.codebook.T).argmin(1).cpu()

    def embed(self, clips: Sequence[Clip], speaker: SpeakerModel | None) -> Tensor:
        """Upstream's `ge`, [width]: the mean over the main clip and the auxiliary ones after it."""
        for number, clip in enumerate(clips):
            if clip.seconds < SHORTEST_SECONDS:
                raise InputError(
                    f"{f'Auxiliary clip {number}' if number else 'The clip'} is too short: it "
                    f"lasts under {SHORTEST_SECONDS * 1000:g} ms.",
                    "aux_ref_audio_paths" if number else "ref_audio",
                )
        return torch.stack([self._embed_one(clip, speaker) for clip in clips]).mean(0)

    def _embed_one(self, clip: Clip, speaker: SpeakerModel | None) -> Tensor:
        samples = resample_sinc(torch.tensor(clip.samples), clip.sample_rate, SAMPLE_RATE)
        samples = samples / samples.abs().max().clamp(1, 2)
        style = self.style(spectrogram(samples, FFT_SIZE, HOP).to(self.codebook))
        if not self.pro:
            return style
        assert speaker is not None, "the Pro versions need the speaker model"
        style = style + self.sv_emb(speaker.embed(samples, SAMPLE_RATE).to(style))
        return self.prelu(style[None])[0]
