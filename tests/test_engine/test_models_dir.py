"""Many fine-tunes in one server: finding them, sharing between them, loading and unloading."""

import asyncio
import errno
import gc
import shutil
import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest
from reference.gpt_sovits.make_checkpoint import HParams, config, save_torch, weights
from support.collecting import collection_engine, write
from support.serving import serving
from support.sovits_cases import FIELDS, VOICES
from support.speaking import Hummer
from support.standins import REFERENCE, hear, run
from typer.testing import CliRunner

from stretto.engine import Engine, LoadError, Request
from stretto.models.checkpoints import hub
from stretto.models.errors import DownloadError
from stretto.models.gpt_sovits.naming import BASE_PAIRS
from stretto.models.registry import Loader, discover
from stretto.server.cli import app
from stretto.server.settings import name_and_spec

NAMES = ["ann", "bo", "cy", "di", "old"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, checkpoint):
    """As an upstream installation is after training five voices."""
    root = tmp_path_factory.mktemp("up, stream")
    (root / "GPT_SoVITS").mkdir()
    (root / "GPT_SoVITS/pretrained_models").symlink_to(checkpoint("tiny"))
    for seed, name in enumerate(NAMES, 1):
        t2s = {"weight": weights("t2s_tiny", 0), "config": config("t2s_tiny")}  # 0 stops soon
        t2s["weight"]["model.ar_audio_position.alpha"] *= 1 + seed / 10
        sovits = {"weight": weights("sovits_tiny", seed), "config": HParams(config("sovits_tiny"))}
        save_torch(t2s, root / f"GPT_weights_v2/{name}-e15.ckpt")
        save_torch(sovits, root / f"SoVITS_weights_v2/{name}_e8_s96.pth")
    for decoy in ("ann-e5.ckpt", "._bo-e20.ckpt", "lonely-e1.ckpt", "broken-e1.ckpt"):
        (root / "GPT_weights_v2" / decoy).write_bytes(b"not a checkpoint")
    (root / "SoVITS_weights_v2/broken_e1_s1.pth").write_bytes(b"not a checkpoint")
    return root


def test_pairs_are_found_at_their_last_epoch_and_can_be_named_on_the_command_line(folder):
    found = discover(folder).models
    assert set(found) == {*NAMES, "broken"}
    name, spec = name_and_spec(f"mine={found['ann'].spec}")
    files = Loader("cpu").load(spec).spec.files
    assert (name, *(file.name for file in files)) == ("mine", "ann-e15.ckpt", "ann_e8_s96.pth")


@pytest.mark.full
def test_sixteen_callers_get_their_solo_audio_while_models_come_and_go(folder):
    def request(index, model):
        size = 25 + index
        return Request(
            text="More. " * (1 + index % 5 // 4), model=model, voice=VOICES[index % 4], seed=index,
            stream=index % 2 == 0, min_new_tokens=size, max_new_tokens=size,
        )  # fmt: skip

    requests = [request(index, NAMES[index % 3]) for index in range(16)]

    async def scenario(engine):
        manager = engine._models
        await hear(engine, request(0, "old"))
        alone = [await hear(engine, each) for each in requests]
        models = [each.model for each in manager.loaded]
        assert len({id(model.conditioner.hubert) for model in models}) == 1
        assert len(engine._worker.caches) == 1
        old = weakref.ref(next(r.model.t2s for r in manager.loaded if r.state.name == "old"))
        del models

        # There is no room for one more, and its loading lasts as long as the others speak.
        manager._budget.limit = manager._budget.used(manager._specs())
        load, spoken = manager._load, threading.Event()
        manager._load = lambda spec: (load(spec), spoken.wait())[0]
        calls = asyncio.gather(*(hear(engine, each) for each in requests))
        newcomer = asyncio.create_task(hear(engine, request(0, "di")))
        together = await calls
        assert set(engine.health()["models"]) == {"base", *NAMES[:3]}
        spoken.set()
        assert (await newcomer).std() > 0
        gc.collect()
        assert "di" in engine.health()["models"] and old() is None
        return together, alone

    together, alone = run({"base": str(folder)}, scenario, models_dir=folder, max_batch=8)
    for audio, expected in zip(together, alone, strict=True):
        np.testing.assert_allclose(audio, expected, atol=1e-3, rtol=0)


@pytest.mark.full
def test_a_busy_model_finishes_before_it_makes_room_and_a_broken_one_harms_nothing(folder):
    request = Request(text="One. Two.", model="ann", seed=0, min_new_tokens=30, max_new_tokens=30)

    async def scenario(engine):
        expected, manager = await hear(engine, request), engine._models
        with pytest.raises(LoadError, match="broken"):
            await hear(engine, replace(request, model="broken"))
        manager._budget.limit = manager._budget.used(manager._specs())
        heard = await asyncio.gather(
            *(hear(engine, replace(request, model=name)) for name in ("ann", "bo", "cy", "ann"))
        )
        assert len(engine.health()["models"]) == 2
        return expected, heard

    expected, heard = run({"base": str(folder)}, scenario, models_dir=folder, max_batch=2)
    for audio in heard[0], heard[3]:
        np.testing.assert_allclose(audio, expected, atol=1e-3, rtol=0)


def test_the_weight_routes_choose_only_among_known_models(folder, tmp_path):
    shutil.copy(REFERENCE / "recorded/reference.wav", tmp_path / "Main.wav")
    engine = Engine({"base": str(folder)}, models_dir=folder, guard=False)
    with serving(engine, voices=tmp_path) as server:
        get = server.client.get

        def tts(**fields):
            return server.client.post("/tts", json=FIELDS | fields).raise_for_status().content

        listed = {entry["id"]: entry["loaded"] for entry in get("/v1/models").json()["data"]}
        assert listed["base"] and not listed["ann"]
        base = tts()
        paths = {
            "gpt": r"d:\tts\gpt_weights_v2\bo-e15.ckpt",
            "sovits": "SoVITS_weights_v2/bo_e8_s96.pth",
        }
        for half, path in paths.items():
            reply = get(f"/set_{half}_weights", params={"weights_path": path})
            assert reply.json() == {"message": "success"}
        assert tts() == tts(model="bo") != base
        reply = get("/set_gpt_weights", params={"weights_path": str(tmp_path / "Main.wav")})
        assert reply.status_code == 400 and "bo-e15.ckpt" in reply.json()["message"]
        assert tts() == tts(model="bo")


def test_a_known_name_downloads_only_the_files_that_it_needs(checkpoint, monkeypatch):
    fetched = []

    def fetch(repository, filename, revision):
        fetched.append((repository, revision, filename.partition("/")[0]))
        assert (checkpoint("tiny") / filename).is_file()
        return checkpoint("tiny") / filename

    monkeypatch.setattr(hub, "download", fetch)
    Loader("cpu").load("gpt-sovits-v2@abc")
    parts = ("gsv-v2final-pretrained", "chinese-hubert-base", "chinese-roberta-wwm-ext-large")
    assert set(fetched) == {("lj1995/GPT-SoVITS", "abc", part) for part in parts}


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_check_command_reports(checkpoint, dtype):
    arguments = ["check", "--model", str(checkpoint("tiny")), "--dtype", dtype]
    result = CliRunner().invoke(app, arguments)
    print(result.output)
    assert result.exit_code == 0 and "FAILED" not in result.output
    assert "Logits: fast, plain" in result.output
    assert ("Audio: batched, alone" in result.output) == (dtype == "float32")


def test_a_model_of_another_family_is_reported(tmp_path):
    write(tmp_path, "Ann/ann.pth", "A/cosyvoice3.yaml", "A/llm.pt", "Pack/B/gepard_config.json")
    write(tmp_path, "C/config.json", note='{"model_type": "whisper"}')
    write(tmp_path, "Ann/config.json", note='{"model_type": "hubert"}')
    found = discover(tmp_path)
    assert list(found.models) == ["Ann"]
    assert sorted(problem.partition(" model.")[0] for problem in found.problems) == [
        f"'{tmp_path / name}' holds a {family}"
        for name, family in {"A": "cosyvoice", "C": "whisper", "Pack/B": "gepard"}.items()
    ]


@pytest.mark.full
def test_a_base_file_that_is_replaced_damaged_or_mended_applies_to_the_next_request(
    tmp_path, checkpoint
):
    shutil.copytree(checkpoint("tiny"), tmp_path, dirs_exist_ok=True)
    gpt, base = (tmp_path / name for name in BASE_PAIRS["gpt-sovits-v2"])
    (tmp_path / "Ann").mkdir()
    shutil.copy(gpt, tmp_path / "Ann/ann.ckpt")
    whole, loads = base.read_bytes(), []

    async def scenario(engine):
        manager, load = engine._models, engine._models._load
        manager._load = lambda spec: loads.append(spec) or load(spec)
        before = await manager.acquire("Ann")
        base.unlink()
        assert (await manager.acquire("Ann")).loaded is before.loaded
        base.write_bytes(whole[:5000])
        for _ in range(2):
            with pytest.raises(LoadError, match=f"{base.name} is truncated"):
                await manager.acquire("Ann")
        assert len(loads) == 2
        base.write_bytes(whole)
        after = await manager.acquire("Ann")
        assert after.loaded is not before.loaded and before.loaded in manager.loaded
        for loaded in manager.loaded:
            loaded.leases.clear()

    run({"reader": Hummer(4)}, scenario, models_dir=tmp_path, max_batch=2)


@pytest.mark.parametrize(
    ("cause", "tries"),
    [
        (ValueError("damaged"), 1),
        (MemoryError(), 2),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), 2),
        (OSError(errno.EIO, "Input/output error"), 2),
        (DownloadError("offline"), 2),
    ],
)
def test_a_failure_stands_until_the_files_change_unless_it_may_pass(tmp_path, cause, tries):
    write(tmp_path, "Ann/ann.pth")
    engine, loads = collection_engine(tmp_path), []

    def fail(spec):
        loads.append(spec)
        raise LoadError("It failed.") from cause

    async def scenario():
        load, engine._models._load = engine._models._load, fail
        async with engine:
            for _ in range(2):
                with pytest.raises(LoadError, match="It failed"):
                    await hear(engine, Request(text="Hi.", model="Ann"))
            engine._models._load = load
            write(tmp_path, "Ann/ann.pth", note="mended")
            await hear(engine, Request(text="Hi.", model="Ann"))

    asyncio.run(scenario())
    assert len(loads) == tries and engine.spoken == [("mended", None)]
