"""CosyVoice's flow, which takes chunks of speech tokens from noise to mel in ten Euler steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from stretto.models.checkpoints.weights import load_weights, rename, under
from stretto.models.cosyvoice.flow.dit import DiT
from stretto.models.cosyvoice.flow.encoders import LOOKAHEAD, PlainEncoder, TransformerEncoder
from stretto.models.cosyvoice.flow.layers import (
    CHUNK_FRAMES,
    MOST_FRAMES,
    TOKEN_FRAMES,
    Past,
    Rows,
    page_size,
    tail_size,
)
from stretto.models.cosyvoice.flow.unet import UNet
from stretto.models.errors import LoadError

STEPS = 10
BRANCHES = 2  # of guidance: with the tokens and the voice, and without
NOISE_FRAMES = 15_000  # that upstream draws for each band
WORKING_PAGES = 15  # a chunk's activations, as a multiple of its keys and values in one layer
ESTIMATOR, SPEAKER = "decoder.estimator.", "spk_embed_affine_layer."


class Flow(nn.Module):
    """A page, like a row of tails, has the encoder's part and then each estimator pass's."""

    encoder: TransformerEncoder | PlainEncoder
    estimator: UNet | DiT

    def __init__(self, version: int, config: Mapping[str, Any], weights: Mapping[str, Tensor]):
        super().__init__()
        times = 1 - torch.cos(torch.linspace(0, 1, STEPS + 1) * torch.pi / 2)
        self.strides: list[float] = times.diff().tolist()
        self.guidance = float(config["decoder"]["cfm_params"]["content"]["inference_cfg_rate"])
        self.bands: int = config["output_size"]
        self.speaker_width: int = config["spk_embed_dim"]

        rest = {
            n: tensor for n, tensor in weights.items() if not n.startswith((ESTIMATOR, SPEAKER))
        }
        self.encoder = (TransformerEncoder if version == 2 else PlainEncoder).load(config, rest)
        self.estimator = (UNet if version == 2 else DiT).load(
            config["decoder"]["estimator"],
            rename(under(weights, ESTIMATOR), {ESTIMATOR: ""}),
            times[:-1],
        )
        self.speaker = load_weights(
            lambda: nn.Linear(self.speaker_width, self.bands),
            rename(under(weights, SPEAKER), {SPEAKER: ""}),
        )
        # Every utterance starts from this. It is no buffer, so that it stays in float32.
        noise = torch.randn(self.bands, NOISE_FRAMES, generator=torch.Generator().manual_seed(0))
        self.noise = noise.T[:MOST_FRAMES].contiguous().view(-1, CHUNK_FRAMES, self.bands)

        networks = self.encoder, self.estimator
        self._encoder_tail = tail_size(self.encoder)
        self.tail_size = self._encoder_tail + STEPS * BRANCHES * tail_size(self.estimator)
        self._pass_sizes = {k: [page_size(n, k) for n in networks] for k in (False, True)}

    @classmethod
    def load(cls, version: int, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Flow:
        try:
            fixed = [
                (config, "token_mel_ratio", TOKEN_FRAMES),
                (config, "pre_lookahead_len", LOOKAHEAD),
                (config["decoder"]["estimator"], "static_chunk_size", CHUNK_FRAMES),
            ]
            for settings, name, value in fixed:
                if settings[name] != value:
                    raise LoadError(f"The flow's {name} must be {value}, not {settings[name]}.")
            return cls(version, config, weights)
        except KeyError as error:
            raise LoadError(f"The flow's settings lack {error}.") from error
        except (TypeError, ValueError) as error:
            raise LoadError(
                f"The flow's settings are not CosyVoice {version}'s: {error}"
            ) from error

    @property
    def like(self) -> Tensor:
        """A tensor of the networks' dtype, on their device."""
        return self.estimator.times

    def page_size(self, kept: bool) -> int:
        """A scratch page serves one call, so each layer overwrites the last: it is far smaller."""
        encoder, estimator = self._pass_sizes[kept]
        return encoder + (STEPS if kept else 1) * BRANCHES * estimator

    def page_bytes(self, chunks: int, *, kept: bool = True) -> int:
        return chunks * self.page_size(kept) * self.like.itemsize

    def working_bytes(self, chunks: int) -> int:
        """The most that a call of this many chunks holds, beside their pages."""
        return WORKING_PAGES * self.page_bytes(chunks, kept=False)

    def forward(
        self, noise: Tensor, tokens: Tensor, speakers: Tensor, mel: Tensor, rows: Rows, pool: Tensor
    ) -> Tensor:
        """Each row's frames, in float32 like its `noise`. `pool` is `Tails.data`.

        `tokens` are as the encoders take them. `mel` is the voice's, and zeros after it.
        """
        encoder_tails, estimator_tails = pool.tensor_split([self._encoder_tail], 1)
        past = Past(rows, rows.chunks.new_zeros(len(tokens), 2), encoder_tails[rows.reads])
        encoded = self.encoder(tokens, past)
        _save(encoder_tails, rows.writes, past.tails())
        given = torch.cat([encoded, self.speaker(speakers)[:, None].expand_as(encoded), mel], 2)
        return self._integrate(
            noise, given, rows, estimator_tails.unflatten(1, (STEPS, BRANCHES, -1))
        )

    def _integrate(self, x: Tensor, given: Tensor, rows: Rows, pool: Tensor) -> Tensor:
        """The branches run as one batch: all the rows with `given`, and then all without."""
        given = torch.cat([given, torch.zeros_like(given)])
        both = Rows(*(torch.cat([each] * BRANCHES) for each in rows))
        steps = zip(self.strides, self.estimator.times, self._origins(rows), strict=True)
        for step, (stride, time, origins) in enumerate(steps):
            tails = pool[:, step].transpose(0, 1)  # [branch, row of the pool, size]
            past = Past(both, origins, tails[:, rows.reads].flatten(0, 1))
            velocities = self.estimator(torch.cat([x.type_as(given)] * BRANCHES), given, time, past)
            _save(tails, rows.writes, past.tails().unflatten(0, (BRANCHES, -1)))
            guided, free = velocities.float().chunk(BRANCHES)
            x = x.add(torch.lerp(free, guided, 1 + self.guidance), alpha=stride)
        return x

    def _origins(self, rows: Rows) -> Tensor:
        """[step, branch and row, kept or scratch]: where in a page each pass begins."""
        passes = torch.arange(STEPS * BRANCHES, device=rows.kept.device).view(STEPS, BRANCHES, 1)
        origins = [
            self._pass_sizes[kind][0] + self._pass_sizes[kind][1] * counts
            for kind, counts in [(True, passes), (False, passes % BRANCHES)]
        ]
        return torch.stack(origins, 3).expand(-1, -1, len(rows.kept), -1).flatten(1, 2)


def _save(pool: Tensor, writes: Tensor, tails: Tensor) -> None:
    """Row 0 of the pool, which is its last axis but one, stays zeros."""
    pool[..., writes, :] = torch.where(writes[:, None] > 0, tails, 0)
