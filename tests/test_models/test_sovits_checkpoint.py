"""Files from strangers: what is read, and what is refused with which words."""

import json
import re
import shutil
import sys
from functools import cache

import pytest
import torch
from reference.gpt_sovits import make_checkpoint as stand_ins
from safetensors.torch import save_file
from support.standins import timbre_of

from stretto.models.checkpoints.pickles import read_torch, version_header
from stretto.models.errors import LoadError, blaming
from stretto.models.gpt_sovits.checkpoint import read_sovits, read_t2s, read_version
from stretto.models.gpt_sovits.hubert import Hubert
from stretto.models.gpt_sovits.roberta import Roberta
from stretto.models.gpt_sovits.speaker import SpeakerModel

CPU = torch.device("cpu")
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 106035259\n"


def load_timbre(path):
    with blaming(path):
        return timbre_of(read_sovits(path))


LOADERS = {
    "t2s": read_t2s,
    "sovits": load_timbre,
    "hubert": lambda path: Hubert(path.parent, CPU),
    "roberta": lambda path: Roberta(path.parent, CPU, torch.float32),
    "speaker": lambda path: SpeakerModel(path, CPU),
}
# For each kind of file: a tensor that it needs, and one that it must not have.
TENSORS = {
    "t2s": ("model.h.layers.1.linear2.weight", "model.h.layers.0.linear3.weight"),
    "sovits": ("ref_enc.slf_attn.w_ks.weight", "ref_enc.spectral.6.fc.weight"),
    "hubert": ("encoder.pos_conv_embed.conv.weight_g", "encoder.layers.2.layer_norm.bias"),
    "roberta": ("bert.encoder.layer.0.output.dense.bias", "bert.encoder.layer.3.output.dense.bias"),
    "speaker": ("layer3.1.bns.2.running_var", "layer1.3.conv1.weight"),
}
calls = []


def note_a_call():
    calls.append("called")


class CallsOnLoad:
    def __reduce__(self):
        return note_a_call, ()


@cache
def blanks(manifest):
    """A manifest's tensors as views of one buffer, which is far quicker to save and to read."""
    specs = json.loads((stand_ins.HERE / "manifests" / f"{manifest}.json").read_text())
    sizes = {name: torch.Size(spec["shape"]) for name, spec in specs.items()}
    ones = torch.ones(max(size.numel() for size in sizes.values()), dtype=torch.half)
    return {name: ones[: size.numel()].view(size) for name, size in sizes.items()}


class Files:
    """Writes one kind of file into a folder that has what its loader needs beside it."""

    def __init__(self, kind, folder, tiny):
        self.kind, self.path = kind, folder / "pytorch_model.bin"
        self.manifest = "speaker_eres2netv2" if kind == "speaker" else f"{kind}_tiny"
        self.weights = dict(blanks(self.manifest))
        self.config = stand_ins.config(self.manifest) if kind in ("t2s", "sovits") else None
        if part := {"hubert": stand_ins.HUBERT, "roberta": stand_ins.ROBERTA}.get(kind):
            for file in (tiny / part).glob("*.json"):
                shutil.copy(file, folder)

    def save(self, header=b"PK", **more):
        contents = {"weight": self.weights, "config": self.config} if self.config else self.weights
        stand_ins.save_torch(contents | more, self.path, header)

    def edit_config(self, **changes):
        path = self.path.with_name("config.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    def load(self):
        return LOADERS[self.kind](self.path)

    def assert_refused(self, words, blamed=None):
        with pytest.raises(LoadError, match=re.escape(words)) as refusal:
            self.load()
        assert str(refusal.value).count(str(blamed or self.path)) == 1


@pytest.fixture
def files(kind, tmp_path, checkpoint):
    yield Files(kind, tmp_path, checkpoint("tiny"))
    shutil.rmtree(tmp_path)


def kinds(*names):
    return pytest.mark.parametrize("kind", names or list(LOADERS))


@kinds("sovits")
@pytest.mark.parametrize(
    ("version", "header"),
    [
        ("v1", b"PK"),
        ("v1", b"00"),
        ("v2", b"PK"),
        ("v2", b"01"),
        ("v2Pro", b"PK"),
        ("v2Pro", b"05"),
        ("v2ProPlus", b"PK"),
        ("v2ProPlus", b"06"),
        ("v2Pro", b"01"),
    ],
)
def test_the_tensors_give_the_version_whatever_the_header(files, version, header):
    files.weights, files.config = blanks(f"sovits_{version}"), stand_ins.config(f"sovits_{version}")
    files.save(header)
    assert version_header(files.path) == (None if header == b"PK" else header.decode())
    sovits = read_sovits(files.path)
    assert sovits.version == read_version(files.path) == version
    assert not any(name.startswith("enc_q.") for name in sovits.weights)


@pytest.mark.full
@pytest.mark.parametrize("plain_zip", [False, True])
def test_a_real_size_fine_tune_loads(checkpoint, plain_zip):
    folder, model = checkpoint("v2ProPlus", True, plain_zip), stand_ins.MODELS["v2ProPlus"]
    sovits = read_sovits(folder / model.sovits_path)
    assert (sovits.version, sovits.vits.width, sovits.vits.speaker) == ("v2ProPlus", 768, 1024)
    assert read_t2s(folder / model.t2s_path).config.layers == 24


@kinds("sovits")
@pytest.mark.parametrize("header", [b"PK", b"01"])
def test_a_fine_tunes_hparams_read_as_a_dict(files, header):
    files.save()
    wanted = read_sovits(files.path)
    files.save(header, config=stand_ins.HParams(files.config))
    assert read_torch(files.path)["config"] == files.config
    found = read_sovits(files.path)
    assert (found.vits, found.heads) == (wanted.vits, wanted.heads)


def test_a_swapped_pair_is_explained(checkpoint):
    with pytest.raises(LoadError, match="is a SoVITS file, where a T2S file is needed"):
        read_t2s(checkpoint("tiny") / stand_ins.SOVITS_V2)
    with pytest.raises(LoadError, match="is a T2S file, where a SoVITS file is needed"):
        read_sovits(checkpoint("tiny") / stand_ins.T2S_V2)


@kinds()
@pytest.mark.parametrize("fault", ["missing", "extra", "misshapen", "not finite"])
def test_a_bad_tensor_is_named_as_the_file_names_it(files, fault):
    needed, stray = TENSORS[files.kind]
    tensor = files.weights.pop(needed)
    changes, words = {
        "missing": ({}, f"lacks the tensor {needed}."),
        "extra": ({needed: tensor, stray: tensor}, f"unexpected tensor, {stray}."),
        "misshapen": ({needed: tensor[..., 1:]}, f"{needed} has shape"),
        "not finite": ({needed: tensor / 0}, f"{needed} has values that are not finite"),
    }[fault]
    files.weights |= changes
    files.save()
    files.assert_refused(words)


@kinds()
def test_a_failed_download_is_recognised(files):
    files.save()
    whole = files.path.read_bytes()
    for data, words in [
        (whole[: len(whole) // 2], "is truncated"),
        (whole[:-30], "is truncated"),
        (b"", "is empty"),
        (LFS_POINTER, "is a Git LFS pointer"),
        (b"<!DOCTYPE html><title>Sign in</title>", "is an HTML page"),
    ]:
        files.path.write_bytes(data)
        files.assert_refused(words)


@kinds()
@pytest.mark.parametrize("container", ["zip", "zip with a header", "bare pickles"])
def test_a_pickle_that_would_call_a_function_is_refused(files, container):
    calls.clear()
    if container == "bare pickles":
        torch.save({"info": CallsOnLoad()}, files.path, _use_new_zipfile_serialization=False)
    else:
        files.save(b"PK" if container == "zip" else b"05", info=CallsOnLoad())
    files.assert_refused(f"would call {__name__}.note_a_call")
    assert not calls


def test_an_unguarded_load_does_call_that_function(tmp_path):
    calls.clear()
    torch.save({"info": CallsOnLoad()}, tmp_path / "ours.pth")
    torch.load(tmp_path / "ours.pth", weights_only=False)
    assert calls == ["called"]


@kinds("hubert", "roberta")
def test_safetensors_and_other_spellings_give_the_same_network(files):
    files.weights = stand_ins.weights(files.manifest, 0)
    files.save()
    wanted = files.load().network.state_dict()
    files.path.unlink()
    files.assert_refused("neither pytorch_model.bin nor model.safetensors", files.path.parent)

    spellings = {
        "weight_g": "parametrizations.weight.original0",
        "weight_v": "parametrizations.weight.original1",
        "LayerNorm.weight": "LayerNorm.gamma",
        "LayerNorm.bias": "LayerNorm.beta",
    }
    weights = {
        re.sub("|".join(spellings), lambda found: spellings[found[0]], name): tensor
        for name, tensor in files.weights.items()
    }
    if files.kind == "roberta":
        weights["bert.embeddings.position_ids"] = torch.arange(512)[None]
        weights["bert.pooler.dense.bias"] = torch.zeros(1024)
    save_file(weights, files.path.with_name("model.safetensors"))
    torch.testing.assert_close(files.load().network.state_dict(), wanted, atol=0, rtol=0)


@kinds("hubert", "roberta")
def test_a_bad_config_is_blamed(files):
    files.save()
    config = files.path.with_name("config.json")
    files.edit_config(hidden_size=256)
    files.assert_refused("hidden_size", config)
    files.edit_config(num_hidden_layers=10**6)
    files.assert_refused("num_hidden_layers", config)
    config.write_bytes(LFS_POINTER)
    files.assert_refused("is not valid JSON", config)
    config.unlink()
    files.assert_refused("cannot be read", config)


@kinds("hubert")
def test_huberts_config_cannot_choose_the_code_that_runs(files):
    files.save()
    keys = ("attn_implementation", "_attn_implementation", "_attn_implementation_internal")
    files.edit_config(**dict.fromkeys(keys, "eager"))
    assert files.load().network.config._attn_implementation == "sdpa"


@kinds("hubert")
def test_a_missing_extra_gives_the_install_command(files, monkeypatch):
    files.save()
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(LoadError, match=re.escape("pip install '.[gpt-sovits]'")):
        files.load()


@kinds("roberta")
def test_another_models_tokenizer_is_refused(files):
    files.save()
    tokenizer = files.path.with_name("tokenizer.json")
    stand_ins.save_json(stand_ins.tokenizer(5000), tokenizer)
    files.assert_refused("is another model's", tokenizer)
    tokenizer.write_text("{}")
    files.assert_refused("does not hold a BERT vocabulary", tokenizer)
