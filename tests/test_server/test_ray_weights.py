"""api_v2's weight routes on a replica. No cluster is started."""

from dataclasses import replace
from unittest.mock import Mock

import pytest
from fastapi.testclient import TestClient
from support.speaking import Hummer, humming

from stretto.server.settings import Settings

pytestmark = pytest.mark.full  # Ray is slow to import


@pytest.mark.parametrize(
    ("replicas", "models", "folder", "refused"),
    [(2, 1, None, False), (1, 2, ".", False), (2, 2, None, True), (2, 1, ".", True)],
)
def test_a_choice_that_other_replicas_would_miss_is_refused(
    replicas, models, folder, refused, tmp_path, monkeypatch
):
    pytest.importorskip("ray")
    from stretto.server import ray_serve

    model = Hummer()
    model.spec = replace(model.spec, family="gpt-sovits")
    engine = humming(**{f"model{n}": model for n in range(models)})
    monkeypatch.setattr(Settings, "engine", lambda _: engine)
    monkeypatch.setattr(ray_serve, "log_at", lambda level: None)
    context = Mock(**{"replica_id.unique_id": "one"})
    monkeypatch.setattr(ray_serve.serve, "get_replica_context", lambda: context)
    replica = ray_serve.Replica(Settings(voices=tmp_path, models_dir=folder), replicas)
    with TestClient(replica.__serve_build_asgi_app__(), "http://localhost") as client:
        for half in ("gpt", "sovits"):
            reply = client.get(f"/set_{half}_weights", params={"weights_path": "absent"})
            assert reply.status_code == 400
            assert ("several replicas" if refused else "No model here") in reply.text
