"""From a clip to the few input rows that give the talker its voice."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.audio.clips import MAX_SECONDS, MIN_SECONDS
from stretto.models.audio.signal import resample_soxr
from stretto.models.checkpoints.weights import load_weights, rename, under
from stretto.models.gepard.codec import DILATIONS, KERNELS, SLOPE, CodecConfig, dequantize, quantize
from stretto.models.layers.positions import sinusoids
from stretto.models.program import Array
from stretto.models.sharing import Recent
from stretto.models.voice import Clip

log = logging.getLogger(__name__)

SHORTEST_TRAINED_SECONDS = 3.0
CACHED_VOICES = 1024
EPS = 1e-6
WINDOW = 192  # frames that are encoded at once, which bounds the memory that a long clip takes


def _conv(inputs: int, outputs: int, taps: int, dilation: int = 1, stride: int = 1) -> nn.Conv1d:
    padding = (dilation * (taps - 1) + 2 - stride) // 2
    return nn.Conv1d(inputs, outputs, taps, stride, padding, dilation, padding_mode="replicate")


class EncoderUnit(nn.Module):
    def __init__(self, channels: int, taps: int, dilation: int) -> None:
        super().__init__()
        self.input_conv = _conv(channels, channels, taps, dilation)
        self.skip_conv = _conv(channels, channels, taps)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.skip_conv(F.leaky_relu(self.input_conv(F.leaky_relu(x, SLOPE)), SLOPE))


class CodecEncoder(nn.Module):
    """From one clip's samples to [frames, codes] latents. In a batch, padding would change them."""

    def __init__(self, config: CodecConfig) -> None:
        super().__init__()
        self.config, width = config, config.encoder_width
        stride, reach = 1, 3  # in samples
        self.pre_conv = _conv(1, width, 7)
        self.res_layers, self.down_sample_conv_layers = nn.ModuleList(), nn.ModuleList()
        for rate in config.down_rates:
            chains = ([EncoderUnit(width, taps, each) for each in DILATIONS] for taps in KERNELS)
            self.res_layers.append(nn.ModuleList(nn.Sequential(*units) for units in chains))
            self.down_sample_conv_layers.append(_conv(width, 2 * width, 2 * rate, stride=rate))
            reach += stride * (max(KERNELS) // 2 * sum(each + 1 for each in DILATIONS) + 2 * rate)
            width, stride = 2 * width, stride * rate
        self.post_conv = _conv(width, len(config.levels), 7)
        self.context = 3 + -(-reach // stride)  # frames to each side that a frame depends on

    @classmethod
    def load(cls, config: CodecConfig, weights: Mapping[str, Tensor]) -> CodecEncoder:
        parts = {"audio_encoder.": "", "res_blocks.": "", ".conv.": "."}
        return load_weights(lambda: cls(config), rename(under(weights, "audio_encoder."), parts))

    def forward(self, samples: Tensor) -> Tensor:
        frames = F.pad(samples, (0, -len(samples) % self.config.hop)).view(-1, self.config.hop)
        parts = []
        for start in range(0, len(frames), WINDOW):
            first = max(start - self.context, 0)
            latents = self._latents(frames[first : start + WINDOW + self.context].flatten())
            parts.append(latents[start - first :][:WINDOW])
        return torch.cat(parts)

    def _latents(self, samples: Tensor) -> Tensor:
        x = self.pre_conv(samples[None, None])
        for chains, downsample in zip(self.res_layers, self.down_sample_conv_layers, strict=True):
            mean = torch.stack([chain(x) for chain in chains.children()]).mean(0)
            x = downsample(F.leaky_relu(mean, SLOPE))
        return self.post_conv(F.leaky_relu(x, SLOPE))[0].T


@dataclass(frozen=True)
class CompressorConfig:
    codes: int
    queries: int
    layers: int
    width: int
    inner: int  # of the MLP
    heads: int


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(width, width, bias=False) for _ in range(4)
        )

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        projected = self.q_proj(x), self.k_proj(context), self.v_proj(context)
        q, k, v = (each.unflatten(1, (self.heads, -1)).transpose(0, 1) for each in projected)
        return self.out_proj(F.scaled_dot_product_attention(q, k, v).transpose(0, 1).flatten(1))


class CompressorBlock(nn.Module):
    def __init__(self, config: CompressorConfig) -> None:
        super().__init__()
        width, inner = config.width, config.inner
        self.norm_self, self.norm_cross, self.norm_ffn = (nn.RMSNorm(width, EPS) for _ in range(3))
        self.self_attn, self.cross_attn = (Attention(width, config.heads) for _ in range(2))
        self.gate_proj, self.up_proj = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.down_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x: Tensor, features: Tensor) -> Tensor:
        normed = self.norm_self(x)
        x = x + self.self_attn(normed, normed)
        x = x + self.cross_attn(self.norm_cross(x), features)
        normed = self.norm_ffn(x)
        return x + self.down_proj(F.silu(self.gate_proj(normed)) * self.up_proj(normed))


class Compressor(nn.Module):
    """Learned queries that read a clip's dequantized codes, however many there are."""

    def __init__(self, config: CompressorConfig) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.empty(config.queries, config.width))
        self.input_proj = nn.Linear(config.codes, config.width)
        self.blocks = nn.ModuleList(CompressorBlock(config) for _ in range(config.layers))
        self.final_norm = nn.RMSNorm(config.width, EPS)
        self.output_scale = nn.Parameter(torch.ones(1))

    @classmethod
    def load(cls, config: CompressorConfig, weights: Mapping[str, Tensor]) -> Compressor:
        tensors = rename(under(weights, "ref_compressor."), {"ref_compressor.": "", ".ffn.": "."})
        return load_weights(lambda: cls(config), tensors)

    def forward(self, values: Tensor) -> Tensor:
        features = self.input_proj(values)
        features += sinusoids(*features.shape).to(features)
        x: Tensor = self.queries
        for block in self.blocks:
            x = block(x, features)
        return self.final_norm(x) * self.output_scale


def check_clip(clip: Clip) -> None:
    clip.check("Gepard", MIN_SECONDS, MAX_SECONDS)
    if clip.seconds < SHORTEST_TRAINED_SECONDS:
        log.warning(
            "A clip of %.1f s may be cloned poorly: Gepard was trained on clips of %g s and more.",
            clip.seconds,
            SHORTEST_TRAINED_SECONDS,
        )


class Cloner(nn.Module):
    """Stays in float32, as a rounding error would change a code. Remembers recent clips."""

    def __init__(self, encoder: CodecEncoder, compressor: Compressor) -> None:
        super().__init__()
        self.encoder, self.compressor = encoder, compressor
        self._prefixes = Recent[Array](CACHED_VOICES)

    def prefix(self, clip: Clip) -> Array:
        """[queries, width]. A clip gets the same array for as long as it is remembered."""
        return self._prefixes.get(clip.digest, lambda: self._encode(clip))

    def _encode(self, clip: Clip) -> Array:
        check_clip(clip)
        config, device = self.encoder.config, self.compressor.queries.device
        samples = torch.from_numpy(clip.samples.astype(np.float32))
        samples = resample_soxr(samples, clip.sample_rate, config.sample_rate)
        levels = torch.tensor(config.levels, device=device)
        codes = quantize(self.encoder(samples.to(device)), levels)
        return self.compressor(dequantize(codes, levels)).cpu().numpy()
