"""Takes new chunks from noise to mel, in Euler steps that each read and extend their own cache."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from stretto.kernels.paged import new_page
from stretto.models.checkpoints.weights import load_weights, rename, under
from stretto.models.contract import Graphs
from stretto.models.cosyvoice.flow.batch import Rows, Run, lay_out
from stretto.models.cosyvoice.flow.cache import Solved
from stretto.models.cosyvoice.flow.dit import DiT
from stretto.models.cosyvoice.flow.encoders import PlainEncoder, TransformerEncoder
from stretto.models.cosyvoice.flow.layers import (
    CHUNK_FRAMES,
    MOST_FRAMES,
    TOKEN_FRAMES,
    Past,
    page_size,
    tail_size,
)
from stretto.models.cosyvoice.flow.unet import UNet

STEPS = 10
BRANCHES = 2  # of guidance: with the tokens and the voice, and without
ESTIMATOR, SPEAKER = "decoder.estimator.", "spk_embed_affine_layer."


class Solver(nn.Module):
    """A page holds the encoder's keys and values, and then the estimator's for each pass."""

    encoder: TransformerEncoder | PlainEncoder
    estimator: UNet | DiT

    def __init__(self, version: int, config: Mapping[str, Any], weights: Mapping[str, Tensor]):
        super().__init__()
        times = 1 - torch.cos(torch.linspace(0, 1, STEPS + 1) * torch.pi / 2)
        self.strides: list[float] = times.diff().tolist()
        self.guidance = float(config["decoder"]["cfm_params"]["content"]["inference_cfg_rate"])
        self.bands: int = config["output_size"]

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
            lambda: nn.Linear(config["spk_embed_dim"], self.bands),
            rename(under(weights, SPEAKER), {SPEAKER: ""}),
        )
        # Every utterance starts from this. It is no buffer, so it stays on the host in float32.
        noise = torch.randn(self.bands, MOST_FRAMES, generator=torch.Generator().manual_seed(0))
        self.noise = noise.T.reshape(-1, CHUNK_FRAMES, self.bands)

        networks = self.encoder, self.estimator
        self.tail_sizes = [tail_size(network) for network in networks]
        self.pass_sizes = {kept: [page_size(n, kept) for n in networks] for kept in (False, True)}

    def page_size(self, causal: bool) -> int:
        """Unless it is causal, a solution has no sequel, and each layer overwrites the last."""
        encoder, estimator = self.pass_sizes[causal]
        return encoder + (STEPS if causal else 1) * BRANCHES * estimator

    def nothing(self) -> Solved:
        (encoder, estimator), zero = self.tail_sizes, self.estimator.times.new_zeros(())
        return Solved((), zero.expand(encoder), zero.expand(STEPS, BRANCHES, estimator))

    def solve(
        self, runs: Sequence[Run], causal: bool, graphs: Graphs
    ) -> list[tuple[Tensor, Solved]]:
        """Each run's frames, in float32, and what it has solved with them. None may be empty."""
        if not runs:
            return []
        like, size = self.estimator.times, self.page_size(causal)
        pages = [(*run.solved.pages, *(new_page(size, like) for _ in run.chunks)) for run in runs]
        ends = list(accumulate(len(run.chunks) for run in runs))
        rows = lay_out(runs, pages, self.noise, graphs.bucket(ends[-1]), causal)
        rows = Rows(*(tensor.to(like.device) for tensor in rows))
        last_rows = torch.tensor(ends, device=like.device) - 1

        tails = torch.stack([run.solved.encoder_tails for run in runs])[rows.runs]
        inputs = rows.tokens, rows.speakers, rows.mel, rows.table, rows.facts, tails
        given, tails = graphs.run(self._encode, *inputs, causal)
        x, estimator_tails = self._integrate(runs, rows, last_rows, given, causal, graphs)

        results = []
        for number, (run, end) in enumerate(zip(runs, ends, strict=True)):
            mel = x[end - len(run.chunks) : end].flatten(0, 1)
            frames = TOKEN_FRAMES * run.stop - CHUNK_FRAMES * run.chunks.start
            # Views would keep the whole batch's tails alive.
            kept = tails[end - 1].clone(), estimator_tails[:, :, number].clone()
            results.append((mel[:frames], Solved(pages[number], *kept)))
        return results

    def _integrate(
        self,
        runs: Sequence[Run],
        rows: Rows,
        last_rows: Tensor,
        given: Tensor,
        causal: bool,
        graphs: Graphs,
    ) -> tuple[Tensor, Tensor]:
        """One graph serves every step, which makes it quick to record and its buffers small."""
        encoder, estimator = self.pass_sizes[causal]
        passes = torch.arange(STEPS * BRANCHES, device=given.device).view(STEPS, BRANCHES)
        origins = encoder + estimator * (passes if causal else passes % BRANCHES)
        old_tails = torch.stack([run.solved.estimator_tails for run in runs], 2)
        x, new_tails = rows.noise, []
        for step, stride in enumerate(self.strides):
            inputs = x, given, self.estimator.times[step], rows.table, rows.facts, origins[step]
            velocities, tails = graphs.run(
                self._velocities, *inputs, old_tails[step][:, rows.runs], causal
            )
            guided, free = velocities
            x = x.add(torch.lerp(free, guided, 1 + self.guidance), alpha=stride)
            new_tails.append(tails[:, last_rows])
        return x, torch.stack(new_tails)

    def _encode(
        self,
        tokens: Tensor,
        speakers: Tensor,
        mel: Tensor,
        table: Tensor,
        facts: Tensor,
        tails: Tensor,
        causal: bool,
    ) -> tuple[Tensor, Tensor]:
        past = Past(table, facts, facts.new_zeros(len(facts)), tails, causal)
        encoded = self.encoder(tokens, past)
        speakers = self.speaker(speakers.type_as(encoded))[:, None].expand_as(encoded)
        return torch.cat([encoded, speakers, mel.type_as(encoded)], 2), past.tails()

    def _velocities(
        self,
        x: Tensor,
        given: Tensor,
        time: Tensor,
        table: Tensor,
        facts: Tensor,
        origins: Tensor,
        tails: Tensor,
        causal: bool,
    ) -> tuple[Tensor, Tensor]:
        """`origins`, `tails` and both results have the branch as their first axis."""
        shape = BRANCHES, len(x)
        x, table, facts = (
            torch.cat([each] * BRANCHES) for each in (x.type_as(given), table, facts)
        )
        past = Past(
            table, facts, origins[:, None].expand(shape).flatten(), tails.flatten(0, 1), causal
        )
        velocities = self.estimator(x, torch.cat([given, torch.zeros_like(given)]), time, past)
        return velocities.float().unflatten(0, shape), past.tails().unflatten(0, shape)
