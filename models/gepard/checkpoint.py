"""Builds the talker and the codec from their published configs and tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

from stretto.models.checkpoints.folder import size_in
from stretto.models.checkpoints.pickles import check_tensors
from stretto.models.checkpoints.weights import WEIGHT_NORM_NAMES, fold_weight_norm, rename, under
from stretto.models.errors import LoadError
from stretto.models.gepard.cloning import CodecEncoder, Compressor, CompressorConfig
from stretto.models.gepard.codec import CodecConfig, CodecDecoder
from stretto.models.gepard.script import Template
from stretto.models.gepard.talker import Frames
from stretto.models.layers.qwen import Qwen, QwenConfig

Config = dict[str, Any]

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
    qwen, heads = _backbone(config), _section(config, "audio_heads")
    levels = tuple(size_in(heads, f"level_audio_{n}", MOST_LEVELS) for n in range(len(heads) or 1))
    compressor = _compressor(config, len(levels), qwen.width)
    vocabulary = size_in(config["backbone_config"], "vocab_size", 2**24)
    for name, rows in {WORDS: vocabulary, NULL_PREFIX: compressor.queries}.items():
        if name not in used or used[name].shape != (rows, qwen.width):
            raise LoadError(f"The checkpoint lacks a tensor {name} of shape {[rows, qwen.width]}.")
    words = used.pop(WORDS).clone()  # or it would be read from the file for as long as it is served
    return TalkerParts(
        _template(config, vocabulary),
        levels,
        words,
        used[NULL_PREFIX].float(),
        Qwen.load(qwen, rename(under(used, "model."), {"model.": ""})),
        Frames.load(levels, size_in(config, "audio_embed_dim", 4096), qwen.width, used),
        Compressor.load(compressor, used),
    )


def codec_config(config: Config) -> CodecConfig:
    """From a NeMo archive's `model_config.yaml`."""
    encoder, decoder = _section(config, "audio_encoder"), _section(config, "audio_decoder")
    _require(encoder, activation="lrelu", pad_mode="replicate")
    _require(decoder, activation="half_snake", output_activation="clamp", pad_mode="zeros")
    quantizer = _section(config, "vector_quantizer")
    groups = size_in(quantizer, "num_groups", MOST_CODES)
    sizes = CodecConfig(
        size_in(config, "sample_rate", 96_000),
        _sizes(quantizer, "num_levels_per_group") * groups,
        _sizes(encoder, "down_sample_rates"),
        size_in(encoder, "base_channels", WIDEST),
        _sizes(decoder, "up_sample_rates"),
        size_in(decoder, "base_channels", WIDEST),
    )
    if math.prod(sizes.down_rates) != sizes.hop:
        raise LoadError("The config's down_sample_rates and up_sample_rates give different frames.")
    return sizes


def build_codec(config: CodecConfig, weights: Mapping[str, Tensor]) -> CodecParts:
    used = check_tensors(under(weights, "audio_encoder.", "audio_decoder."))
    try:
        used = fold_weight_norm(rename(used, WEIGHT_NORM_NAMES))
    except (RuntimeError, IndexError) as error:
        raise LoadError("A weight and its norm have shapes that do not match.") from error
    return CodecParts(CodecEncoder.load(config, used), CodecDecoder.load(config, used))


def _backbone(config: Config) -> QwenConfig:
    backbone = _section(config, "backbone_config")
    rope = backbone | _section(backbone, "rope_parameters", {})
    # Qwen3.5's own config has a quarter, which Gepard's overrides.
    _require(rope | config, partial_rotary_factor=1, rope_type="default")
    layers = size_in(backbone, "num_hidden_layers", MOST_LAYERS)
    if backbone.get("layer_types") not in (None, ["full_attention"] * layers):
        raise LoadError("The config's layer_types must all be full_attention.")
    keys = "hidden_size intermediate_size num_attention_heads num_key_value_heads head_dim"
    width, inner, heads, kv_heads, dim = (size_in(backbone, key, WIDEST) for key in keys.split())
    theta, eps = _positive(rope, "rope_theta"), _positive(backbone, "rms_norm_eps")
    return QwenConfig(layers, width, inner, heads, kv_heads, dim, theta, eps, gated=True)


def _compressor(config: Config, codes: int, width: int) -> CompressorConfig:
    section = _section(_section(config, "voice_cloning"), "compressor")
    keys = "num_queries", "num_layers", "ffn_hidden_size_multiplier", "num_heads"
    queries, layers, multiplier, heads = (size_in(section, key, MOST_LAYERS) for key in keys)
    if width % heads:
        raise LoadError(f"The config's num_heads does not divide the width, {width}.")
    return CompressorConfig(codes, queries, layers, width, multiplier * width, heads)


def _template(config: Config, vocabulary: int) -> Template:
    special, repeats = _section(config, "special_tokens"), _section(config, "text_repetition", {})
    roles = "start_of_text", "end_of_text", "start_of_speech"
    rule = ("apply_below", "target_text_tokens", "max_repeats") if repeats.get("enabled") else ()
    return Template(
        *(size_in(special, role, vocabulary - 1) for role in roles),
        *(size_in(repeats, key, 64) for key in rule),
    )


def _section(config: Config, key: str, default: Config | None = None) -> Config:
    section = default if config.get(key) is None else config[key]
    if not isinstance(section, dict):
        raise LoadError(f"The config has no section {key}.")
    return section


def _require(config: Config, **wanted: object) -> None:
    """For settings that would change the sound, and that no tensor's shape would give away."""
    for key, value in wanted.items():
        if config.get(key, value) != value:
            raise LoadError(f"The config's {key} is not {value}, and no other is supported.")


def _positive(config: Config, key: str) -> float:
    value = config.get(key)
    if not isinstance(value, int | float) or not 0 < value < 1e30:
        raise LoadError(f"The config's {key} is not a positive number.")
    return float(value)


def _sizes(config: Config, key: str) -> tuple[int, ...]:
    values = config.get(key)
    listed = values if isinstance(values, list) and len(values) <= 8 else []
    if not listed or not all(type(value) is int and 2 <= value <= 64 for value in listed):
        raise LoadError(f"The config's {key} is not a short list of whole numbers from 2 to 64.")
    return tuple(listed)
