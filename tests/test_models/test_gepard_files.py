"""Gepard's files: found where people keep them, read safely, and refused clearly when bad."""

import io
import json
import logging
import os
import shutil
import tarfile
from dataclasses import replace

import pytest
import torch
from reference.gepard.make_checkpoint import make_checkpoint
from safetensors.torch import load_file, save_file
from support.standins_gepard import embedded

from stretto.engine import Request
from stretto.models.checkpoints import hub
from stretto.models.errors import LoadError
from stretto.models.gepard import loading, nemo
from stretto.models.gepard.checkpoint import build_codec, build_talker, codec_config
from stretto.models.gepard.loading import CODEC_FILE
from stretto.models.gepard.nemo import CONFIG, WEIGHTS, read_nemo
from stretto.models.registry import Loader
from stretto.server.commands.diagnosis import REQUESTS, diagnose


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The talker's and the codec's."""
    return make_checkpoint("tiny", tmp_path_factory.mktemp("gepard"))


@pytest.fixture(scope="module")
def codec(folders):
    return read_nemo(folders[1] / CODEC_FILE)


@pytest.fixture
def together(folders, tmp_path):
    """One folder with every file, to be spoiled."""
    for folder in folders:
        shutil.copytree(folder, tmp_path / "ein Modell", dirs_exist_ok=True)
    return tmp_path / "ein Modell"


@pytest.fixture(autouse=True)
def fetched(folders, monkeypatch):
    """Stands in for the hub, and lists what was asked of it."""
    asked = []

    def fetch(repository, name, revision=None):
        asked.append((repository, revision))
        return folders[0].parent / repository.partition("/")[2] / name

    monkeypatch.setattr(hub, "download", fetch)
    return asked


def saved(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def archive(path, members, mode="w"):
    """A member is bytes, or the name of a link's target."""
    with tarfile.open(path, mode) as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, str):
                info.type, info.linkname, data = tarfile.SYMTYPE, data, b""
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def test_by_name_it_comes_from_the_hub_and_names_the_codecs_licence(fetched, caplog):
    with caplog.at_level(logging.INFO):
        model = Loader("cpu", "bfloat16").load("gepard@abc")
    assert fetched == [(loading.REPOSITORY, "abc")] * 3 + [(loading.CODEC_REPOSITORY, None)]
    assert "NVIDIA Open Model License" in caplog.text
    assert embedded(model, next(model.prompts(Request(text="Hi.")))).dtype == torch.bfloat16
    assert {weight.dtype for weight in model.codec.parameters()} == {torch.float16}


def test_the_codec_is_found_in_or_beside_the_folder_or_else_fetched(folders, together, fetched):
    source = replace(Loader("cpu")._source, folder=together)
    assert loading._codec_file(source, together) == together / CODEC_FILE
    assert loading._codec_file(source, folders[0]) == folders[1] / CODEC_FILE and not fetched
    (together / CODEC_FILE).unlink()
    loading._codec_file(source, together)
    assert fetched == [(loading.CODEC_REPOSITORY, None)]


def test_stretto_check_passes_on_files_as_other_exports_save_them(together, monkeypatch):
    weights = {k: t.clone() for k, t in load_file(together / "model.safetensors").items()}
    save_file({k: torch.atleast_1d(t) for k, t in weights.items()}, together / "model.safetensors")
    config = json.loads((together / "gepard_config.json").read_text())
    config["backbone_config"]["rope_parameters"]["partial_rotary_factor"] = 0.25
    (together / "gepard_config.json").write_text(json.dumps(config, sort_keys=True), "utf-8-sig")
    short = [Request(text=request.text, seed=0, max_new_tokens=3) for request in REQUESTS]
    monkeypatch.setattr("stretto.server.commands.diagnosis.REQUESTS", short)
    monkeypatch.setattr("stretto.engine.engine.PROBE", short[0])
    verdicts = [finding.passed for finding in diagnose(str(together), "cpu", "auto")]
    assert verdicts.count(True) >= 5 and False not in verdicts


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_an_archive_is_read_without_unpacking_anything(tmp_path, monkeypatch, mode):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setattr("tempfile.tempdir", str(work))
    members = {"../stray": b"x", CONFIG: b"a: 1", f"./{WEIGHTS}": saved({"w": torch.ones(1)})}
    path = archive(tmp_path / "a.nemo", members, mode)
    assert read_nemo(path) == ({"a": 1}, {"w": torch.ones(1)})
    assert sorted(tmp_path.rglob("*")) == [path, work]


@pytest.mark.parametrize("member", [CONFIG, WEIGHTS])
def test_nothing_in_an_archive_is_run(tmp_path, member):
    mark = tmp_path / "ran"

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(mark),)

    code = {CONFIG: f"!!python/object/apply:os.mkdir ['{mark}']".encode()}
    code[WEIGHTS] = saved({"w": MakesAFolder()})
    path = archive(tmp_path / "a.nemo", {CONFIG: b"a: 1", WEIGHTS: saved({}), member: code[member]})
    with pytest.raises(LoadError, match=f"Its {member}") as caught:
        read_nemo(path)
    assert not mark.exists() and "weights_only" not in str(caught.value)


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({CONFIG: b"a: 1"}, f"no file {WEIGHTS}"),
        ({CONFIG: b"a: 1", WEIGHTS: CONFIG}, f"no file {WEIGHTS}"),
        ({CONFIG: b"words", WEIGHTS: b""}, "holds no settings"),
        ({CONFIG: b" " * (2**20 + 1), WEIGHTS: b""}, "limit of 1 MiB"),
        ({CONFIG: b"a: 1", WEIGHTS: bytes(2**21)}, "contents are over the limit"),
        ({CONFIG: b"a: 1", WEIGHTS: saved([1])}, "named tensors"),
        ({CONFIG: b"a: 1", WEIGHTS: saved({})[:-30]}, f"Its {WEIGHTS} is truncated"),
    ],
    ids=range(7),
)
def test_a_bad_archive_is_refused(tmp_path, monkeypatch, members, words):
    monkeypatch.setattr(nemo, "MOST_BYTES", 2**21)
    with pytest.raises(LoadError, match=words):
        read_nemo(archive(tmp_path / "a.nemo", members))


@pytest.mark.parametrize("name", [CODEC_FILE, *loading.FILES])
def test_a_file_that_is_cut_short_or_a_pointer_is_named(together, name):
    whole = (together / name).read_bytes()
    for data in (whole[: len(whole) // 2], b"version https://git-lfs.github.com/spec/v1\n"):
        (together / name).write_bytes(data)
        with pytest.raises(LoadError, match=name):
            Loader("cpu").load(str(together))


def test_a_folder_that_lacks_a_file_or_has_two_models_is_refused(together):
    (together / "tokenizer.json").unlink()
    with pytest.raises(LoadError, match=r"lacks tokenizer\.json"):
        Loader("cpu").load(str(together))
    shutil.copytree(together, together.with_name("another"))
    with pytest.raises(LoadError, match="several Gepard models"):
        Loader("cpu").load(str(together.parent))


def test_another_models_tokenizer_is_refused(folders):
    with pytest.raises(LoadError, match="another model's"):
        loading.read_tokenizer(folders[0] / "tokenizer.json", 400)


@pytest.mark.parametrize(
    ("settings", "tensors", "words"),
    [
        ({"backbone_config": None}, {}, "no section backbone_config"),
        ({"partial_rotary_factor": 0.25}, {}, "partial_rotary_factor is not 1"),
        ({"special_tokens": {"start_of_text": 512}}, {}, "start_of_text"),
        ({"audio_heads": {}}, {}, "level_audio_0"),
        ({}, {"null_prefix": torch.ones(8, 3)}, r"null_prefix has .* not \[8, 64\]"),
        ({}, {"codebook_heads.10.bias": torch.ones(8)}, r"codebook_heads.10.bias has .* not \[6\]"),
        ({}, {"stop_head.bias": torch.tensor([torch.nan])}, "not finite"),
    ],
)
def test_a_talker_that_is_not_gepards_is_refused(folders, settings, tensors, words):
    config = json.loads((folders[0] / "gepard_config.json").read_text())
    with pytest.raises(LoadError, match=words):
        build_talker(config | settings, load_file(folders[0] / "model.safetensors") | tensors)


@pytest.mark.parametrize(
    ("settings", "tensors", "words"),
    [
        ({"output_activation": "tanh"}, {}, "output_activation is not clamp"),
        ({"up_sample_rates": [8, 8, 4, 2]}, {}, "different frames"),
        ({"up_sample_rates": "8"}, {}, "short list"),
        ({"base_channels": 90}, {}, "has shape"),
        ({}, {"pre_conv.conv.parametrizations.weight.original0": torch.ones(2)}, "do not match"),
        ({}, {"pre_conv.conv.bias": "text"}, "not an ordinary tensor"),
    ],
)
def test_another_codec_is_refused(codec, settings, tensors, words):
    config, weights = codec
    config = config | {"audio_decoder": config["audio_decoder"] | settings}
    weights = weights | {f"audio_decoder.{name}": value for name, value in tensors.items()}
    with pytest.raises(LoadError, match=words):
        build_codec(codec_config(config), weights)
