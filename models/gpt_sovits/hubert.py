"""HuBERT, which turns a reference clip into the features that its prompt tokens come from."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.audio.signal import resample_soxr
from stretto.models.checkpoints.config import read_json, size_in
from stretto.models.checkpoints.folder import read_weights
from stretto.models.checkpoints.weights import WEIGHT_NORM_NAMES, load_weights, rename, weight_bytes
from stretto.models.errors import LoadError, blaming, require_extra
from stretto.models.voice import Clip

SAMPLE_RATE = 16_000
WIDTH = 768
CLOSING_ZEROS = 9600  # upstream means 0.3 s, and counts it at 32 kHz

# No other setting reaches transformers: some, such as the attention's, name code to download.
LARGEST_SIZES = {
    "hidden_size": 2**16,
    "intermediate_size": 2**16,
    "num_attention_heads": WIDTH,
    "num_conv_pos_embedding_groups": WIDTH,
    "num_conv_pos_embeddings": 2**16,
    "num_hidden_layers": 64,
}
SETTINGS = (
    "conv_bias",
    "conv_dim",
    "conv_kernel",
    "conv_stride",
    "do_stable_layer_norm",
    "feat_extract_activation",
    "feat_extract_norm",
    "feat_proj_layer_norm",
    "hidden_act",
    "layer_norm_eps",
)


class Hubert:
    """Always float32: a rounding error in a feature can change a token."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        path, weights = read_weights(folder)
        weights.pop("masked_spec_embed", None)  # for training only
        build = _builder(folder / "config.json")
        with blaming(path):
            network = load_weights(build, rename(weights, WEIGHT_NORM_NAMES), WEIGHT_NORM_NAMES)
        self.network, self.device = network.to(device), device
        self.weight_bytes = weight_bytes(network)

    def features(self, clip: Clip) -> Tensor:
        """[frames, 768] at 50 Hz. Upstream does not normalise, whatever the folder's files say."""
        samples = resample_soxr(torch.tensor(clip.samples), clip.sample_rate, SAMPLE_RATE)
        samples = F.pad(samples, (0, CLOSING_ZEROS)).to(self.device)
        return self.network(samples[None]).last_hidden_state[0]


def _builder(path: Path) -> Callable[[], nn.Module]:
    require_extra("gpt-sovits", "transformers")
    from transformers import HubertConfig, HubertModel

    config = read_json(path)
    with blaming(path):
        settings = {key: config[key] for key in SETTINGS if key in config}
        settings |= {key: size_in(config, key, most) for key, most in LARGEST_SIZES.items()}
        if settings["hidden_size"] != WIDTH:
            raise LoadError(f"GPT-SoVITS needs chinese-hubert-base, whose hidden_size is {WIDTH}.")

    def build() -> nn.Module:
        try:
            return HubertModel(HubertConfig(**settings, mask_time_prob=0.0))
        except Exception as error:  # transformers has no one type for a bad setting
            raise LoadError(f"Its config.json does not describe a HuBERT: {error}") from error

    return build
