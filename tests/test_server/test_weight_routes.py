"""Which model a client's path to a weights file chooses."""

import asyncio
from pathlib import Path
from types import SimpleNamespace

import pytest

from stretto.engine import InputError, ModelInfo
from stretto.models.gpt_sovits.checkpoint import read_sovits
from stretto.server.routes.api_v2.weights import Selection


def fine_tune(name, suffix):
    files = (f"GPT_weights{suffix}/{name}-e15.ckpt", f"SoVITS_weights{suffix}/{name}_e8_s96.pth")
    return ModelInfo(name + suffix, False, tuple(map(Path, files)), "gpt-sovits", True)


MODELS = [
    fine_tune("cy", ""),
    fine_tune("ann", "_v2"),
    *(fine_tune("bo", v) for v in ("_v2", "_v2Pro")),
]


def chosen(half, path, models=MODELS):
    selection = Selection(SimpleNamespace(models=lambda: asyncio.sleep(0, models)))
    asyncio.run(selection.choose(half, path))
    return asyncio.run(selection.current())


@pytest.mark.parametrize(
    ("half", "path", "name"),
    [
        ("gpt", "ann-e15.ckpt", "ann_v2"),
        ("gpt", "/home/me/models/ann-e15.ckpt", "ann_v2"),
        ("gpt", "GPT_weights/cy-e15.ckpt", "cy"),
        ("gpt", r"d:\tts\gpt_weights_v2pro\bo-e15.ckpt", "bo_v2Pro"),
        ("sovits", "SoVITS_weights_v2Pro/old/bo_e8_s96.pth", "bo_v2Pro"),
        ("sovits", "bo_v2Pro", "bo_v2Pro"),
    ],
)
def test_a_path_from_another_machine_finds_its_model(half, path, name):
    assert chosen(half, path) == name


@pytest.mark.parametrize(
    ("half", "path"),
    [
        ("gpt", "GPT_weights_v4/ann-e15.ckpt"),
        ("gpt", "GPT_weights/ann-e15.ckpt"),
        ("gpt", "GPT_weights_v2/cy-e15.ckpt"),
        ("sovits", r"D:\SoVITS_weights_v2ProPlus\bo_e8_s96.pth"),
    ],
)
def test_a_file_of_another_version_is_refused(half, path):
    with pytest.raises(InputError, match="folder is for v"):
        chosen(half, path)


def test_files_outside_upstreams_folders_have_the_version_of_their_tensors(checkpoint):
    sovits = next(checkpoint("tiny").rglob("*.pth"))
    models = [ModelInfo("loose", False, (Path("ann.ckpt"), sovits), "gpt-sovits", True)]
    assert chosen("gpt", f"GPT_weights_{read_sovits(sovits).version}/ann.ckpt", models) == "loose"
    with pytest.raises(InputError, match="These have it: loose"):
        chosen("gpt", "GPT_weights_v2ProPlus/ann.ckpt", models)
