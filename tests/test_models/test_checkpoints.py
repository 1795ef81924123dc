"""What the families share for finding and reading their files."""

from types import SimpleNamespace

import huggingface_hub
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


OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """A hub that fills the cache as its client does. With no `head`, it cannot be reached."""
    remote, folder = SimpleNamespace(head=OLD), tmp_path / "models--a--b"

    def download(repository, name, revision=None):
        if not remote.head:
            raise OSError("Offline.")
        path = folder / "snapshots" / (revision or remote.head) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        if not revision:
            (folder / "refs").mkdir(exist_ok=True)
            (folder / "refs/main").write_text(remote.head)
        return str(path)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return remote


def commits(*names, revision=None):
    return {hub.revision_of(path) for path in hub.fetch_all("a/b", names, revision)}


def test_a_download_resumed_after_a_new_commit_gives_files_of_one_commit(remote):
    hub.fetch("a/b", "config.json")
    remote.head = NEW
    assert commits("config.json", "model.safetensors") == {NEW}


@pytest.mark.parametrize("by_another_program", [None, "first", "second"])
def test_a_later_download_leaves_cached_models_loadable_offline(remote, by_another_program):
    for turn, remote.head in (("first", OLD), ("second", NEW)):
        if turn == by_another_program:
            for name in ("shared", turn):
                huggingface_hub.hf_hub_download("a/b", name)
        else:
            commits("shared", turn)
    remote.head = None
    assert (commits("shared", "first"), commits("shared", "second")) == ({OLD}, {NEW})
    assert not huggingface_hub.scan_cache_dir(huggingface_hub.constants.HF_HUB_CACHE).warnings


def test_a_pinned_commit_and_the_branch_never_stand_in_for_each_other(remote):
    remote.head = NEW
    assert commits("first", revision=OLD) == {OLD} and commits("first") == {NEW}
    assert commits("second") == {NEW} and commits("second", revision=OLD) == {OLD}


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
