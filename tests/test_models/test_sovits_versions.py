"""Telling v3 from v4, whose tensors are alike."""

import hashlib

import pytest
import torch
from reference.gpt_sovits.make_checkpoint import HParams, save_torch

from stretto.models.errors import LoadError
from stretto.models.gpt_sovits import versions
from stretto.models.gpt_sovits.checkpoint import read_version


def saved(path, header=b"PK", **config):
    weights = {"cfm.estimator.proj_out.bias": torch.ones(1)}
    save_torch({"weight": weights, "config": HParams(config)}, path, header)
    return path


@pytest.mark.parametrize(
    ("name", "marks", "version"),
    [
        ("v4/ann.pth", {"header": b"02"}, "v3"),
        ("v4/ann.pth", {"header": b"03"}, "v3"),
        ("v3/ann.pth", {"header": b"04"}, "v4"),
        ("x/ann_v3.pth", {"model": {"version": "v4"}}, "v4"),
        ("v4/ann.pth", {"version": "v3"}, "v3"),
        ("SoVITS_weights_v4/ann_e2_s96.pth", {"model": {"version": "v2"}}, "v4"),
        ("x/s2Gv3.pth", {}, "v3"),
        ("Dev3/annV4.pth", {}, "v4"),
        ("x/安_V4.pth", {"model": [], "version": {}}, "v4"),
    ],
)
def test_what_a_file_says_comes_before_what_it_is_called(tmp_path, name, marks, version):
    assert read_version(saved(tmp_path / name, **marks)) == version


@pytest.mark.parametrize(
    "name", ["x/ann.pth", "x/ann_v30.pth", "v4/x/ann.pth", "v3/ann_v4.pth", "x/ann_rev3.pth"]
)
def test_with_no_evidence_the_user_is_asked(tmp_path, name):
    with pytest.raises(LoadError, match=r"ann.*Is this a v3 or a v4 model\?"):
        read_version(saved(tmp_path / name))


def test_a_base_file_is_known_by_its_digest_whatever_its_name_and_config(tmp_path, monkeypatch):
    path = saved(tmp_path / "s2Gv3.pth", version="v3")
    monkeypatch.setitem(versions.DIGESTS, hashlib.md5(path.read_bytes()[:8192]).hexdigest(), "v4")
    assert read_version(path) == "v4"
