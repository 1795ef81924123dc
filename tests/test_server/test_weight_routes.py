"""Which file a client's path to a half chooses."""

import asyncio
import shutil

import pytest
from support.collecting import FineTune, collection_engine, notes, write

from stretto.engine import InputError
from stretto.server.routes.api_v2.weights import Selection


@pytest.fixture(scope="module")
def engine(tmp_path_factory, checkpoint):
    root = tmp_path_factory.mktemp("upstream")
    for name, end in (("ann", "_v2"), ("bo", "_v2"), ("bo", "_v2Pro"), ("cy", "")):
        for epoch in (5, 15):
            files = (
                f"GPT_weights{end}/{name}-e{epoch}.ckpt",
                f"SoVITS_weights{end}/{name}_e{epoch}_s9.pth",
            )
            write(root, *files, note=f"{name}{end}:{epoch}")
    for name in ("Di", "Ed"):
        write(root, f"{name}/model.ckpt", f"{name}/model.pth", note=name)
    write(root, "GPT_SoVITS/pretrained_models/s1v3.ckpt", "Half/h.ckpt", "Real/real.ckpt")
    shutil.copy(next(checkpoint("tiny").rglob("*.pth")), root / "Real/real.pth")
    write(root.parent, "pinned/gpt.ckpt", "pinned/sovits.pth")
    spec = f"{root.parent}/pinned/gpt.ckpt,{root.parent}/pinned/sovits.pth"
    return collection_engine(root, pinned=FineTune(spec, []))


def chosen(engine, **paths):
    async def choose():
        selection = Selection(engine)
        for half, path in paths.items():
            await selection.choose(half, path)
        return notes((await engine.catalog.find(await selection.model_for(None))).files)

    return asyncio.run(choose())


@pytest.mark.parametrize(
    ("paths", "halves"),
    [
        ({"gpt": "ann-e5.ckpt"}, ("ann_v2:5", "sovits")),
        ({"gpt": "/home/me/models/ann-e15.ckpt"}, ("ann_v2:15", "sovits")),
        ({"sovits": "SoVITS_weights/cy_e5_s9.pth"}, ("gpt", "cy:5")),
        ({"gpt": r"d:\tts\gpt_weights_v2pro\bo-e5.ckpt"}, ("bo_v2Pro:5", "sovits")),
        ({"sovits": "SoVITS_weights_v2/old/bo_e15_s9.pth"}, ("gpt", "bo_v2:15")),
        ({"gpt": "ann-e5.ckpt", "sovits": "x/ed/model.pth"}, ("ann_v2:5", "Ed")),
        ({"sovits": "bo-v2", "gpt": "di"}, ("Di", "bo_v2:15")),
        ({"gpt": "GPT_SoVITS/pretrained_models/s1v3.ckpt"}, ("s1v3", "sovits")),
        ({"gpt": "Half", "sovits": "Half"}, ("h",)),
        ({"gpt": "GPT_weights_v2/real.ckpt"}, ("real", "sovits")),
    ],
)
def test_each_route_chooses_the_file_named_and_leaves_the_other_half(engine, paths, halves):
    assert chosen(engine, **paths) == halves


@pytest.mark.parametrize(
    ("paths", "reason"),
    [
        ({"gpt": "GPT_weights_v4/ann-e15.ckpt"}, "folder is for v4.* only for v2"),
        ({"gpt": "GPT_weights/ann-e15.ckpt"}, "folder is for v1"),
        ({"sovits": r"D:\SoVITS_weights_v2ProPlus\bo_e5_s9.pth"}, "folder is for v2proplus"),
        ({"gpt": "GPT_weights_v2ProPlus/real.ckpt"}, "only for v2"),
        ({"gpt": "model.ckpt"}, "Several gpt files.*Di/model.ckpt, Ed/model.ckpt"),
        ({"gpt": "ann-e6.ckpt"}, "No model here has that gpt file.*ann-e5.ckpt"),
        ({"gpt": "cy_e5_s9.pth"}, "No model here"),
        ({"sovits": "/"}, "No model here"),
    ],
)
def test_a_path_that_does_not_name_one_known_file_is_refused(engine, paths, reason):
    with pytest.raises(InputError, match=reason):
        chosen(engine, **paths)
