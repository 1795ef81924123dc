"""The flow's state for every slot, and the stages that work on it: prepare, step and vocode.

A slot holds one window: its mel in float32, prompt first, and its condition. Each stage takes a
table with a row for each window, so windows at different steps, of different counts, share a call.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stretto.kernels.noise import normal
from stretto.models.gpt_sovits import vocoder as sovits
from stretto.models.gpt_sovits.flow.formats import BANDS, MEL_OFFSET, MEL_SCALE
from stretto.models.gpt_sovits.flow.networks import Networks
from stretto.models.gpt_sovits.flow.tiles import TILE, Tiles
from stretto.models.layers.packing import Layout, Packing, Tails
from stretto.models.layers.voices import VoiceTable
from stretto.models.program import Array, Stage, buckets, zeros

MOST_WINDOWS = 32  # in one call
PREPARE_BUCKETS = (768, 1536, 3072, 6144)
# A step's time grows with its padding, and is most of all the work.
STEP_BUCKETS = (*range(384, 1024, 128), *range(1024, 2048, 256), *range(2048, 4096, 512))
STEP_BUCKETS += (*range(4096, 8193, 1024),)
VOCODE_BUCKETS = buckets(128, 2048)

# The columns of a window's row. READ and WRITE are rows of `mels`, and CONDITION of `conditions`.
SIZE, PROMPT, READ, WRITE, CONDITION = WINDOW_COLUMNS = range(5)
# To prepare it: the segment's frame at its start, which is negative if its prompt is the voice's;
# the first of the segment's features to make, and how many; its index in `voices`; its noise key.
FIRST, FEATURES_FIRST, FEATURES, VOICE, KEY = range(5, 10)
# To step it: the steps already taken, and of how many.
STEP, STEPS = range(5, 7)


class FlowStreams:
    """Row 0 of each pool takes the padding. What padding reads is masked."""

    def __init__(self, networks: Networks, priors: sovits.Priors, slots: int) -> None:
        self.networks, self._priors, like = networks, priors, networks.dit.waves
        format, width = networks.format, networks.features.width
        # A pass reads one of a slot's two mels and writes the other, so it can be made again.
        self.banks = Tails(slots, format.window * BANDS, like.new_empty(0, dtype=torch.float32))
        self.mels = self.banks.data.view(-1, BANDS)
        self.conditions = like.new_empty(1 + slots * format.window, width)
        self.voices = VoiceTable(format.most_prompt, width + BANDS, like, voices=slots)
        self.margin = networks.features.reach + -networks.features.reach % TILE

        self.prepare = Stage(self._prepare, PREPARE_BUCKETS, _blank_prepare)
        self.step = Stage(self._step, STEP_BUCKETS, lambda _: [zeros(MOST_WINDOWS, STEPS + 1)])
        self.vocode = Stage(self._vocode, VOCODE_BUCKETS, _blank_vocode, outputs=True)
        self.stages = self.vocode, self.step, self.prepare, self.voices.stage

    @staticmethod
    def slot_bytes(networks: Networks) -> int:
        format, width = networks.format, networks.features.width
        narrow = format.window * width + format.most_prompt * (width + BANDS)
        return 2 * format.window * BANDS * 4 + narrow * networks.dit.waves.itemsize

    def _prepare(
        self, size: int, table: Tensor, noise_scales: Tensor, priors: Tensor, stretches: Tensor
    ) -> None:
        """Write each window's condition, its prompt's mel and its noise.

        READ is where a prompt begins in the window before. `size` has room for the margins.
        """
        format, _, encoder, dit, _ = self.networks
        packing = Packing.of(table[:, FEATURES], size)
        wanted = table[:, FEATURES_FIRST].index_select(0, packing.owners) + packing.places
        wanted = format.prior_frames(wanted * packing.inside)
        bridged, timbres = self._priors.stretched(packing, wanted, priors, stretches)
        features = encoder(bridged, Layout.whole(packing), timbres)

        tiles = Tiles.of(table[:, SIZE], size)
        own, places = tiles.spread(table), tiles.places
        frames = own[..., FIRST] + places
        in_voice, made = frames < 0, frames - own[..., FEATURES_FIRST]
        voice = self.voices.data[own[..., VOICE], places * in_voice]
        has_features = ~in_voice & (made < own[..., FEATURES])
        features = features[(tiles.spread(packing.firsts) + made) * has_features]
        features = features.where(has_features[..., None], 0)
        features = voice[..., :-BANDS].where(in_voice[..., None], features)
        _store(self.conditions, own[..., CONDITION], tiles, dit.condition(features, tiles))

        in_prompt = places < own[..., PROMPT]
        earlier = self.mels[(own[..., READ] + places) * (in_prompt & ~in_voice)]
        prompt = voice[..., -BANDS:].float().where(in_voice[..., None], earlier)
        noise = normal(own[:, 0, KEY], frames.clamp(min=0), BANDS)
        noise *= tiles.spread(noise_scales)[..., None]
        _store(self.mels, own[..., WRITE], tiles, prompt.where(in_prompt[..., None], noise))

    def _step(self, size: int, table: Tensor) -> None:
        """One Euler step of each window."""
        tiles = Tiles.of(table[:, SIZE], size)
        own, steps = tiles.spread(table), table[:, STEPS].clamp(min=1)
        in_prompt = (tiles.places < own[..., PROMPT])[..., None]
        mel = self.mels[own[..., READ] + tiles.places]
        condition = self.conditions[own[..., CONDITION] + tiles.places]
        narrow, strides = mel.to(condition.dtype), 1 / steps
        given = torch.cat([narrow.where(~in_prompt, 0), narrow.where(in_prompt, 0), condition], 2)
        velocity = self.networks.dit(tiles.masked(given), table[:, STEP] / steps, strides, tiles)
        moved = torch.addcmul(mel, tiles.spread(strides)[..., None], velocity)
        _store(self.mels, own[..., WRITE], tiles, mel.where(in_prompt, moved))

    def _vocode(self, size: int, firsts: Tensor, lengths: Tensor) -> Tensor:
        """Runs of rows of `mels`, each followed by the vocoder's spare frames."""
        vocoder = self.networks.vocoder
        packing = Packing.of((lengths + vocoder.spare) * (lengths > 0), size)
        inside = packing.inside & (packing.places < lengths.index_select(0, packing.owners))
        mel = self.mels[(firsts.index_select(0, packing.owners) + packing.places) * inside]
        mel = (MEL_SCALE * mel + MEL_OFFSET).where(inside[:, None], 0)
        return vocoder.vocode(mel.to(self.conditions.dtype), lengths)


def _store(pool: Tensor, firsts: Tensor, tiles: Tiles, values: Tensor) -> None:
    rows = (firsts + tiles.places) * tiles.inside
    pool.index_copy_(0, rows.flatten(), tiles.masked(values).flatten(0, 1))


def _blank_prepare(size: int) -> Sequence[Array]:
    tables = [zeros(MOST_WINDOWS, columns) for columns in (KEY + 1, len(sovits.COLUMNS))]
    numbers = zeros(MOST_WINDOWS, dtype=np.float32)
    return tables[0], numbers, tables[1], numbers


def _blank_vocode(size: int) -> Sequence[Array]:
    return zeros(MOST_WINDOWS), zeros(MOST_WINDOWS)
