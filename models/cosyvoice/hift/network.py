"""HiFT, which turns mel into audio by filtering a harmonic source."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from stretto.kernels import backend
from stretto.models.checkpoints.weights import fold_weight_norm, load_weights
from stretto.models.cosyvoice.hift.checkpoint import configs, converted
from stretto.models.cosyvoice.hift.decoder import Decoder, DecoderConfig
from stretto.models.cosyvoice.hift.fourier import FFT, FFT_HOP, InverseStft, Stft
from stretto.models.cosyvoice.hift.runs import Frames, Runs
from stretto.models.cosyvoice.hift.source import Harmonics, Pitch, SourceConfig
from stretto.models.cosyvoice.hift.state import State
from stretto.models.errors import LoadError
from stretto.models.layers.packed_conv import lay_out_tails

MOST_FRAMES = 2048  # in one call, apart from margins
LAG = 1  # frames by which the audio trails the mel


class Hift(nn.Module):
    """CosyVoice 2's is centred, and takes each piece as a whole signal. CosyVoice 3's is causal.

    Only `decoder` takes the dtype that `to` is given. Apply `tile_convolutions` to the whole
    network, after `to`: the inverse transform is a convolution too.
    """

    tf32 = False  # for `decoder`

    def __init__(self, source: SourceConfig, decoder: DecoderConfig, limit: float) -> None:
        super().__init__()
        self.causal, self.hop, self.limit = source.causal, source.hop, limit
        self.pitch, self.harmonics = Pitch(self.causal, source.width), Harmonics(source)
        self.decoder = Decoder(decoder)
        rate, lag, near = self.decoder.rate, self.decoder.lag, self.decoder.near
        if max(lag, -near.start, near.stop - rate) + FFT // FFT_HOP > rate:
            raise LoadError("HiFT's upsample kernels reach further than a frame.")
        self.stft, self.istft = Stft(near), InverseStft(self.causal, rate, lag)
        self.tail_sizes = lay_out_tails(self.decoder), lay_out_tails(self.istft)
        # The frames on each side of a part of a signal that make it equal to one pass.
        self.margin = 0 if self.causal else self.decoder.reach + LAG

    @classmethod
    def load(cls, version: int, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Hift:
        """Build from the `hift` entry of a checkpoint's YAML and the tensors of its `hift.pt`."""
        tensors = {name.removeprefix("generator."): tensor for name, tensor in weights.items()}
        tensors = fold_weight_norm(tensors)
        try:
            source, decoder = configs(version == 3, config, tensors)
            limit = float(config["audio_limit"])
        except KeyError as error:
            raise LoadError(f"The checkpoint's HiFT lacks {error.args[0]}.") from error
        hift = load_weights(lambda: cls(source, decoder, limit), converted(decoder, tensors))
        for layer in hift.pitch.children():
            layer.double()
        return hift

    def new_state(self, slots: int) -> State:
        return State(slots, self.causal, self.hop, self.tail_sizes, self.decoder.pre.weight)

    @property
    def slot_bytes(self) -> int:
        return State.slot_bytes(self.causal, self.hop, self.tail_sizes, self.decoder.pre.weight)

    def working_bytes(self, frames: int) -> int:
        """The most that speaking this many frames holds: its largest call, and its audio twice.

        A call first holds three of the source's noise in 64 bits. Then it holds a dozen of the
        widest signal, and four more in float32 if the convolutions run on their twin.
        """
        widest = self.decoder.post.weight.shape[2] * self.decoder.rate
        source = self.harmonics.config.harmonics * self.hop
        frame_bytes = max(3 * 8 * source, widest * (12 * self.decoder.pre.weight.itemsize + 4 * 4))
        call = min(frames + LAG, MOST_FRAMES) + 2 * self.margin
        return call * frame_bytes + 2 * 4 * self.hop * (frames + LAG)

    def forward(
        self, total: int, runs: Runs, mels: Tensor, steps: Tensor, scales: Tensor, state: State
    ) -> Tensor:
        """The runs' audio, [total, hop], `LAG` frames late. `steps` and `scales` are by run."""
        frames = Frames.of(runs, total)
        sounding = Frames.of(runs, total, 1, 1)  # a frame's spectra reach into its neighbours
        context = Frames.of(runs, total, 1 + self.pitch.before, 1 + self.pitch.after)
        mel = _stretched(mels, steps, runs, context)

        hertz = self.pitch(mel, context, sounding)
        phase = self.harmonics.phase(hertz, runs, sounding, state.phases)
        source = self.harmonics(
            hertz, phase, self.harmonics.noise(runs, sounding, scales), sounding
        )
        if state.source:
            source = state.source.join(source, runs, sounding)

        layout = frames.layout(runs, state.tails.data)
        spectra = self.stft(source, sounding, frames)
        with backend.tf32(self.tf32):
            speech = self.decoder(mel, context, spectra, frames, layout)
        audio: Tensor = self.istft(speech, layout._replace(tails=state.istft_tails))
        audio.clamp_(-self.limit, self.limit)
        return state.audio.join(audio, runs, frames, LAG) if state.audio else audio


def _stretched(mels: Tensor, steps: Tensor, runs: Runs, frames: Frames) -> Tensor:
    """The frames' mel, by linear resampling of the pool. It is zeros outside a signal."""
    owners = frames.owners
    rows, last = runs.mel_rows[owners], (runs.known - 1).clamp_(min=0)[owners]
    middles = (runs.origins[owners] + frames.places).double() + 0.5
    places = (middles * steps[owners] - 0.5).clamp_(min=0).minimum(last)
    below, above = mels[rows, places.long()], mels[rows, places.ceil().long()]
    return below.lerp_(above, places.frac().float()[:, None]).masked_fill_(frames.outside(), 0)
