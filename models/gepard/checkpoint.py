"""Builds the talker and the codec from their published configs and tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from stretto.models.checkpoints.config import Config, require, section_in, size_in, sizes_in
from stretto.models.checkpoints.pickles import check_tensors
from stretto.models.checkpoints.weights import fold_weight_norm, rename, tensor_in, under
from stretto.models.errors import LoadError
from stretto.models.gepard.cloning import CodecEncoder, Compressor, CompressorConfig
from stretto.models.gepard.codec import CodecConfig, CodecDecoder
from stretto.models.gepard.script import Template
from stretto.models.gepard.talker import Frames
from stretto.models.layers.qwen import Qwen, QwenConfig

WORDS, NULL_PREFIX = "model.embed_tokens.weight", "null_prefix"
WIDEST, MOST_LAYERS, MOST_CODES, MOST_LEVELS = 2**16, 128, 256, 256


class TalkerParts(NamedTuple):
    template: Template
    levels: tuple[int, ...]
    words: Tensor  # [vocabulary, width]
    null_prefix: Tensor  # the default voice
    backbone: Qwen
    frames: Frames
    compressor: Compressor


class CodecParts(NamedTuple):
    encoder: CodecEncoder
    decoder: CodecDecoder


def build_talker(config: Config, weights: Mapping[str, Tensor]) -> TalkerParts:
    """From `gepard_config.json` and `model.safetensors`."""
    used = {name: t for name, t in weights.items() if not name.startswith("supcon_head.")}
    # Exports differ in whether a scale has an axis.
    used = {name: t if t.ndim else t[None] for name, t in check_tensors(used).items()}
    qwen, heads = _backbone(config), section_in(config, "audio_heads")
    levels = tuple(size_in(heads, f"level_audio_{n}", MOST_LEVELS) for n in range(len(heads) or 1))
    compressor = _compressor(config, len(levels), qwen.width)
    vocabulary = size_in(config, "backbone_config.vocab_size", 2**24)
    # A copy, or it would be read from the file for as long as it is served.
    words = tensor_in(used, WORDS, vocabulary, qwen.width).clone()
    del used[WORDS]
    return TalkerParts(
        _template(config, vocabulary),
        levels,
        words,
        tensor_in(used, NULL_PREFIX, compressor.queries, qwen.width).float(),
        Qwen.load(qwen, rename(under(used, "model."), {"model.": ""})),
        Frames.load(levels, size_in(config, "audio_embed_dim", 4096), qwen.width, used),
        Compressor.load(compressor, used),
    )


def codec_config(config: Config) -> CodecConfig:
    """From a NeMo archive's `model_config.yaml`."""
    encoder, decoder = section_in(config, "audio_encoder"), section_in(config, "audio_decoder")
    require(encoder, activation="lrelu", pad_mode="replicate")
    require(decoder, activation="half_snake", output_activation="clamp", pad_mode="zeros")
    quantizer = section_in(config, "vector_quantizer")
    groups = size_in(quantizer, "num_groups", MOST_CODES)
    sizes = CodecConfig(
        size_in(config, "sample_rate", 96_000),
        sizes_in(quantizer, "num_levels_per_group", 2, 64) * groups,
        sizes_in(encoder, "down_sample_rates", 2, 64),
        size_in(encoder, "base_channels", WIDEST),
        sizes_in(decoder, "up_sample_rates", 2, 64),
        size_in(decoder, "base_channels", WIDEST),
    )
    if math.prod(sizes.down_rates) != sizes.hop:
        raise LoadError("The config's down_sample_rates and up_sample_rates give different frames.")
    return sizes


def build_codec(config: CodecConfig, weights: Mapping[str, Tensor]) -> CodecParts:
    used = fold_weight_norm(check_tensors(under(weights, "audio_encoder.", "audio_decoder.")))
    return CodecParts(CodecEncoder.load(config, used), CodecDecoder.load(config, used))


def _backbone(config: Config) -> QwenConfig:
    backbone = section_in(config, "backbone_config")
    if (key := "partial_rotary_factor") in config:  # Gepard's overrides Qwen3.5's quarter
        rope = section_in(backbone, "rope_parameters", optional=True)
        backbone = backbone | {"rope_parameters": rope | {key: config[key]}}
    return QwenConfig.read(backbone, gated=True)


def _compressor(config: Config, codes: int, width: int) -> CompressorConfig:
    section = section_in(section_in(config, "voice_cloning"), "compressor")
    keys = "num_queries", "num_layers", "ffn_hidden_size_multiplier", "num_heads"
    queries, layers, multiplier, heads = (size_in(section, key, MOST_LAYERS) for key in keys)
    if width % heads:
        raise LoadError(f"The config's num_heads does not divide the width, {width}.")
    return CompressorConfig(codes, queries, layers, width, multiplier * width, heads)


def _template(config: Config, vocabulary: int) -> Template:
    special = section_in(config, "special_tokens")
    repeats = section_in(config, "text_repetition", optional=True)
    roles = "start_of_text", "end_of_text", "start_of_speech"
    rule = ("apply_below", "target_text_tokens", "max_repeats") if repeats.get("enabled") else ()
    return Template(
        *(size_in(special, role, vocabulary - 1) for role in roles),
        *(size_in(repeats, key, 64) for key in rule),
    )
