import ctypes
import gc
import logging
import os
import platform
from functools import cache

import pytest
import torch
from support import TESTS

# Some tests run their helpers in processes of their own.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(TESTS)]))


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(scope="module", autouse=True)
def give_back_memory():
    """An engine tells glibc to keep freed memory, which over many models would add up."""
    yield
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@pytest.fixture(autouse=True)
def restore_logging():
    """A command that runs in this process sets the level."""
    yield
    logging.getLogger("stretto").setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def starter():
    """The real default model. Its vocoder comes from the hub."""
    from stretto.models.registry import Loader

    return Loader("cpu").load("starter")


@pytest.fixture(scope="session")
def server(starter):
    from support.serving import serving

    from stretto.engine import Engine

    with serving(Engine({"starter": starter})) as running:
        yield running


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Writes a GPT-SoVITS folder of stand-in weights, once for each set of arguments."""
    from reference.gpt_sovits.make_checkpoint import make_checkpoint

    @cache
    def write(name, finetuned=False, plain_zip=False, seed=0):
        folder = tmp_path_factory.mktemp(name)
        make_checkpoint(name, folder, seed, finetuned=finetuned, plain_zip=plain_zip)
        return folder

    return write


@pytest.fixture(
    params=[*(pytest.param(older, marks=pytest.mark.full) for older in (75, 80)), 90],
    ids="sm_{}".format,
)
def compiled(request, monkeypatch):
    """The Triton kernels that a test launches, compiled for a real GPU and not run."""
    from support.compiling import compile_for

    settings = request.node.callspec.params
    if request.param < 80 and (torch.bfloat16 in settings.values() or "tf32" in request.node.name):
        pytest.skip("the card has neither bfloat16 nor TF32")
    return compile_for(request.param, monkeypatch)
