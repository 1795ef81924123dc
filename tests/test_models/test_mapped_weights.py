"""A loaded model does not depend on its files, which may be overwritten while it serves."""

import gc
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from support.standins_vibevoice import write_checkpoint

from stretto.models.checkpoints import hub
from stretto.models.checkpoints.weights import read_safetensors
from stretto.models.registry import Loader
from stretto.models.whisper.model import FILES

MAPS = Path("/proc/self/maps")


def copy_whisper(folder):
    for path in hub.fetch_all("openai/whisper-tiny", ("config.json", *FILES), None):
        shutil.copy(path, folder)


@pytest.mark.skipif(not MAPS.exists(), reason="needs Linux's list of mappings")
@pytest.mark.parametrize("write", [copy_whisper, write_checkpoint], ids=["whisper", "vibevoice"])
def test_a_recogniser_leaves_no_file_mapped(write, tmp_path):
    write(tmp_path)
    model = Loader("cpu").load(str(tmp_path))
    gc.collect()
    assert model and not [line for line in MAPS.read_text().splitlines() if str(tmp_path) in line]


def test_tensors_keep_their_values_when_their_file_is_overwritten(tmp_path):
    save_file({"weight": torch.ones(4096)}, path := tmp_path / "model.safetensors")
    weights = read_safetensors(path)
    path.write_bytes(bytes(path.stat().st_size))
    assert weights["weight"].eq(1).all()
