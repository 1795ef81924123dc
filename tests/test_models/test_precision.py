"""The dtype of each network, by card and by what the user asks for."""

import numpy as np
import pytest
import torch
from support import standins_cosyvoice, standins_gepard
from support.graphing import decode
from torch import bfloat16, float16, float32

from stretto.engine import Request, plain_logits
from stretto.kernels import backend
from stretto.models.contract import Chunk
from stretto.models.errors import LoadError
from stretto.models.precision import Card, Need, allows_tf32, choose_dtype, read_dtype
from stretto.models.voice import Clip, Voice

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
T4, AMPERE = Card(float16=True), Card(float16=True, bfloat16=True)
GAIN = 2.0**20
REQUEST = Request(text="Hi.", stream=False)
CLONED = Request(text="Hi.", stream=False, voice=Voice(Clip(np.zeros(8000, np.float32), 16_000)))
# For each network: tensors to multiply by the gain, and to divide by it. Its results stay the same.
QWEN = ["layers.0.mlp.up_proj."], ["layers.0.mlp.down_proj."]
SCALED = {
    "llm": QWEN,
    "talker": QWEN,
    "flow": (
        ["blocks.0.attn.to_v.", "blocks.0.1.0.attn1.to_v."],
        ["blocks.0.attn.to_out.0.w", "blocks.0.1.0.attn1.to_out.0.w"],
    ),
    "hift": (
        ["conv_pre.bias", "conv_pre.parametrizations.weight.original0"],
        ["ups.0.parametrizations.weight.original0"],
    ),
    "codec": (
        ["decoder.pre_conv.conv.bias", "decoder.pre_conv.conv.parametrizations.weight.original0"],
        [
            "decoder.activations.0.",
            "up_sample_conv_layers.0.conv.parametrizations.weight.original0",
        ],
    ),
}


def install_card(monkeypatch, name, capability):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: name)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)


def choices(device, name):
    asked = read_dtype(name, device)
    return [*(choose_dtype(need, device, asked) for need in Need), allows_tf32(device, asked)]


@pytest.mark.parametrize(
    ("name", "capability", "expected"),
    [
        ("NVIDIA GeForce GTX 1080 Ti", (6, 1), [float32, float32, float32, False]),
        ("Tesla V100-SXM2-16GB", (7, 0), [float16, float32, float32, False]),
        ("NVIDIA GeForce GTX 1660 SUPER", (7, 5), [float32, float32, float32, False]),
        ("Quadro T1000", (7, 5), [float32, float32, float32, False]),
        ("Tesla T4", (7, 5), [float16, float32, float32, False]),
        ("NVIDIA GeForce RTX 2060", (7, 5), [float16, float32, float32, False]),
        ("NVIDIA A100-SXM4-40GB", (8, 0), [float16, bfloat16, float32, True]),
        ("NVIDIA GeForce RTX 5090", (12, 0), [float16, bfloat16, float32, True]),
    ],
)
def test_auto_follows_the_card(name, capability, expected, monkeypatch):
    install_card(monkeypatch, name, capability)
    assert choices(CUDA, "auto") == expected


def test_auto_is_float32_on_a_cpu():
    assert choices(CPU, "auto") == [float32, float32, float32, False]


def test_the_user_can_choose(monkeypatch):
    install_card(monkeypatch, "NVIDIA L4", (8, 9))
    for device in (CPU, CUDA):
        assert choices(device, "float32") == [float32, float32, float32, False]
        assert choices(device, "float16") == [float16, float16, float16, False]
        assert choices(device, "bfloat16") == [bfloat16, bfloat16, float16, False]


def test_a_dtype_that_cannot_run_is_refused(monkeypatch):
    install_card(monkeypatch, "Tesla T4", (7, 5))
    with pytest.raises(LoadError, match="Tesla T4 has no bfloat16"):
        read_dtype("bfloat16", CUDA)
    with pytest.raises(LoadError, match="Unknown dtype 'half'"):
        read_dtype("half", CUDA)


def scaled_model(name, network, dtype, monkeypatch):
    """A stand-in in which some of one network's activations are far past float16's range."""

    def scaled(tensors):
        for factor, parts in zip((GAIN, 1 / GAIN), SCALED[network], strict=True):
            tensors |= {n: t * factor for n, t in tensors.items() if any(p in n for p in parts)}
        return tensors

    with monkeypatch.context() as patch:
        weights, fill = standins_cosyvoice.weights, standins_gepard.fill
        patch.setattr(standins_cosyvoice, "weights", lambda *args: scaled(weights(*args)))
        patch.setattr(standins_gepard, "fill", lambda path: scaled(fill(path)))
        if name == "gepard":
            return standins_gepard.noise_gepard(dtype=dtype)
        return standins_cosyvoice.noise_cosyvoice(name, dtype=dtype)


@torch.inference_mode()
def output(model, network):
    prompt = next(model.prompts(REQUEST if model.spec.family == "gepard" else CLONED))
    if network in ("llm", "talker"):
        return plain_logits(model, prompt).numpy()
    tokens, vocoder = np.full((3, model.spec.codes), 3), model.vocoder(1)
    [audio] = decode(vocoder, [Chunk(0, prompt, tokens, 0, 3, True, 0, 0)])
    return vocoder.flow.mels[1, :6].numpy() if network == "flow" else audio


@pytest.mark.parametrize("card", [AMPERE, pytest.param(T4, marks=pytest.mark.full)], ids=str)
@pytest.mark.parametrize(
    ("name", "network"),
    [
        ("v3-tiny", "flow"),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [
                ("v3-tiny", "llm"),
                ("v3-tiny", "hift"),
                ("v2-tiny", "flow"),
                ("v2-tiny", "hift"),
                ("gepard", "talker"),
                ("gepard", "codec"),
            ]
        ),
    ],
)
def test_auto_is_right_where_float16_overflows(name, network, card, monkeypatch):
    monkeypatch.setattr("stretto.models.precision.card_of", lambda device: card)
    exact, narrow, auto = (
        scaled_model(name, network, t, monkeypatch) for t in (float32, float16, None)
    )
    expected = output(exact, network)
    assert not np.isfinite(output(narrow, network)).all()
    assert np.std(output(auto, network) - expected) < 0.1 * np.std(expected)
    ranged = card.bfloat16 and network not in ("hift", "codec")
    assert auto.spec.precision[network] == ("bfloat16" if ranged else "float32")


@pytest.mark.parametrize("dtype", [None, pytest.param(float32, marks=pytest.mark.full)])
def test_only_auto_convolves_in_tf32(dtype, monkeypatch):
    monkeypatch.setattr("stretto.models.precision.card_of", lambda device: AMPERE)
    cosyvoice = standins_cosyvoice.noise_cosyvoice(dtype=dtype)
    gepard, seen = standins_gepard.noise_gepard(dtype=dtype), []
    for layer in (cosyvoice.hift.decoder.post, cosyvoice.hift.istft, gepard.codec.post_conv):
        layer.register_forward_hook(lambda *_: seen.append(backend.allows_tf32()))
    output(cosyvoice, "hift")
    output(gepard, "codec")
    assert seen == [dtype is None, False, dtype is None]
