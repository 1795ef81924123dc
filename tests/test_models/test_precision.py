"""The dtype of each network, by card and by what the user asks for."""

import pytest
import torch
from torch import bfloat16, float16, float32

from stretto.models.errors import LoadError
from stretto.models.precision import Need, allows_tf32, choose_dtype, read_dtype

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)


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
