"""What the families share for finding and reading their files."""

import pytest
import torch

from stretto.models.checkpoints import hub
from stretto.models.checkpoints.weights import fuse
from stretto.models.errors import LoadError
from stretto.models.layers.qwen import QwenConfig

QWEN = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-6,
}


def test_a_download_resumed_after_a_new_commit_gives_files_of_one_commit(tmp_path, monkeypatch):
    head, cached = ["old"], {("old", "config.json")}

    def fetch(repository, name, revision):
        if (head[0], name) not in cached:
            head[0] = "new"
            cached.add(("new", name))
        return tmp_path / "snapshots" / head[0] / name

    monkeypatch.setattr(hub, "fetch", fetch)
    paths = hub.fetch_all("a/b", ["config.json", "model.safetensors"], None)
    assert [hub.revision_of(path) for path in paths] == ["new", "new"]


@pytest.mark.parametrize(
    "rope", [{"rope_theta": 1e6, "rope_parameters": None}, {"rope_parameters": {"rope_theta": 1e6}}]
)
def test_qwens_config_is_read_as_old_and_new_transformers_write_it(rope):
    assert QwenConfig.read(QWEN | rope) == QwenConfig(2, 64, 128, 4, 2, 16, 1e6)


@pytest.mark.parametrize(
    "change",
    [
        {"rope_scaling": {"type": "yarn"}},
        {"use_sliding_window": True},
        {"hidden_act": "gelu"},
        {"layer_types": ["linear_attention", "full_attention"]},
        {"rope_theta": "1e6"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_qwen_that_would_be_computed_wrongly_is_refused(change):
    with pytest.raises(LoadError, match=next(iter(change))):
        QwenConfig.read(QWEN | {"rope_theta": 1e6} | change)


def test_fusing_joins_in_order_and_names_a_part_that_does_not_fit():
    weights = {"a.k.weight": torch.zeros(1, 2), "a.q.weight": torch.ones(2, 2)}
    [(name, joined)] = fuse(weights, ("q", "k"), "qk").items()
    assert (name, joined[:, 0].tolist()) == ("a.qk.weight", [1, 1, 0])
    with pytest.raises(LoadError, match=r"a\.k\.weight has shape \[1, 3\], not \[any, 2\]"):
        fuse(weights | {"a.k.weight": torch.zeros(1, 3)}, ("q", "k"), "qk")
