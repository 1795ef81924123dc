import pytest
import torch


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(scope="session")
def starter():
    """The real default model. Its vocoder comes from the hub."""
    from stretto.models.registry import load_model

    return load_model("starter", "cpu")


@pytest.fixture(scope="session")
def server(starter):
    from serving import serving

    from stretto.engine import Engine

    with serving(Engine({"starter": starter})) as running:
        yield running
