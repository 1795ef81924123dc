"""Two Ray Serve replicas on this machine, seen as a client sees them."""

import base64
import json
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import pytest
from support import TESTS
from support.serving import ROUTE, wait_until
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from stretto.engine import LoadError
from stretto.engine.device.model_runner import Worker

pytestmark = pytest.mark.full

CLIP = TESTS / "reference/gpt_sovits/recorded/reference.wav"
KEY = {"authorization": "Bearer sesame"}
JSON = {"content-type": "application/json"}
ROWS = 8
# Ray gives an agent 15 s to choose its own port, which is too little on a busy machine.
AGENT_PORTS = (
    "metrics_agent_port",
    "metrics_export_port",
    "dashboard_agent_listen_port",
    "runtime_env_agent_port",
)


def speech(sentences=1, **fields):
    """Stand-in weights never stop by themselves, so the length is set."""
    text = "This sentence is long enough to be a segment of its own. " * sentences
    lengths = {"min_new_tokens": 100, "max_new_tokens": 100}
    return {"input": text, "response_format": "pcm", "seed": 1, **lengths, **fields}


class Cluster:
    def __init__(self, ray, port, logs):
        self.ray, self.port, self.logs = ray, port, logs
        self.url = f"http://127.0.0.1:{port}"
        self.client = httpx.Client(base_url=self.url, headers=KEY, timeout=120, trust_env=False)

    def from_each(self, method, path, **options):
        """The router keeps to the replica that seems less busy, so ask several times at once."""
        replies = {}

        def ask():
            with ThreadPoolExecutor(6) as pool:
                for reply in pool.map(
                    lambda _: self.client.request(method, path, **options), range(6)
                ):
                    replies[reply.headers["x-replica"]] = reply
            return len(replies) == 2

        wait_until(ask, 300)
        return replies

    def reports(self):
        return [reply.json() for reply in self.from_each("GET", "/health").values()]

    def loads(self):
        return [report["running"] + report["queued"] for report in self.reports()]

    def rows_in_use(self):
        return sum(ROWS - report["models"]["tiny"]["free_rows"] for report in self.reports())

    @contextmanager
    def stream(self, sentences):
        with self.client.stream("POST", ROUTE, json=speech(sentences)) as reply:
            assert reply.status_code == 200
            yield reply

    def run_in(self, replica, function):
        [actor] = [a for a in self.ray.util.list_named_actors(True) if replica in a["name"]]
        return self.ray.get(self.ray.get_actor(**actor).__ray_call__.remote(lambda _: function()))


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    """Ray, set up to contact nothing outside this machine.

    It listens on loopback, except for one gRPC port in each replica, which has no setting.
    """
    assert "ray" not in sys.modules, "Ray reads these variables when it is imported"
    home = tmp_path_factory.mktemp("home")
    # Unless this file exists, Ray asks the clouds' metadata services, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "")  # or it reports that they are off
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # loopback only, on Linux too
        patch.setenv("RAY_worker_niceness", "0")  # or any other process starves the replicas
        patch.chdir(home)  # Ray puts this folder on its workers' sys.path
        yield pytest.importorskip("ray", reason='needs pip install ".[ray]"')


@pytest.fixture(scope="module")
def cluster(ray, checkpoint, tmp_path_factory):
    from ray import cluster_utils, serve

    from stretto.server.ray_serve import app

    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(5)]
        port, *agent_ports = (free.getsockname()[1] for free in sockets)
    settings = {
        "model": f"tiny={checkpoint('tiny')}",
        "voices": str(tmp_path_factory.mktemp("voices")),
        "device": "cpu",
        "max_batch": str(ROWS),
        "api_key": "sesame",
        "no_guard": "true",
    }
    with ExitStack() as stack:
        scratch = stack.enter_context(TemporaryDirectory())  # pytest's is too long for a socket
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("RAY_TMPDIR", scratch)
        nodes = cluster_utils.Cluster()
        stack.callback(nodes.shutdown)
        nodes.add_node(
            num_cpus=2,
            num_gpus=0,
            resources={"TPU": 0},  # detecting one would ask a metadata service
            include_dashboard=False,
            **dict(zip(AGENT_PORTS, agent_ports, strict=True)),
        )
        stack.callback(ray.shutdown)
        ray.init(nodes.address)
        stack.callback(serve.shutdown)
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        serve.run(app({"replicas": "2", **settings}))
        running = Cluster(ray, port, Path(scratch) / "ray/session_latest/logs")
        stack.callback(running.client.close)
        yield running


def test_there_is_a_replica_for_each_gpu(ray, monkeypatch):
    from stretto.server.ray_serve import app

    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    for args, expected in [({}, (4, 1)), ({"replicas": 9}, (9, 1)), ({"device": "cpu"}, (1, 0))]:
        made = app(args)._bound_deployment
        assert (made.num_replicas, made.ray_actor_options["num_gpus"]) == expected
    with pytest.raises(LoadError, match="each replica its GPU"):
        app({"device": "cuda:1"})
    with pytest.raises(ValueError, match="max_bach"):
        app({"max_bach": 4})


@pytest.mark.parametrize("key", ["", "sesame"])
def test_a_missing_key_is_a_warning(ray, key, monkeypatch, caplog):
    from stretto.server.ray_serve import app

    monkeypatch.setenv("STRETTO_API_KEY", key)
    app({})
    assert ("no API key" in caplog.text) == (not key)


def test_replicas_share_the_load_and_disconnects_free_their_rows(cluster):
    with ExitStack() as callers:
        for count in range(1, 9):  # They do not wait for audio, which a full engine holds back.
            caller = callers.enter_context(closing(HTTPConnection("127.0.0.1", cluster.port)))
            caller.request("POST", ROUTE, json.dumps(speech(500)), KEY | JSON)
            wait_until(lambda count=count: sum(cluster.loads()) == count)
        # The router's counts can be one request out of date.
        assert sorted(cluster.loads()) in ([4, 4], [3, 5])
        wait_until(lambda: cluster.rows_in_use() > 0)
    wait_until(lambda: cluster.rows_in_use() == sum(cluster.loads()) == 0, 10)


def test_both_replicas_see_a_voice_come_and_go(cluster):
    def statuses():
        replies = cluster.from_each("POST", ROUTE, json=speech(voice="ann"))
        return [reply.status_code for reply in replies.values()]

    assert statuses() == [404, 404]
    upload = {"data": {"name": "ann"}, "files": {"audio_sample": CLIP.read_bytes()}}
    cluster.client.post("/v1/audio/voices", **upload).raise_for_status()
    assert statuses() == [200, 200]
    cluster.client.delete("/v1/audio/voices/ann").raise_for_status()
    assert statuses() == [404, 404]


def test_a_websocket_speaks_and_closing_it_frees_its_rows(cluster):
    url = cluster.url.replace("http", "ws") + "/v1/realtime"
    with pytest.raises(InvalidStatus, match="401"):
        connect(url, proxy=None)
    with connect(url, additional_headers=KEY, proxy=None, max_queue=None) as link:
        content = [{"type": "input_text", "text": speech(60)["input"]}]
        item = {"type": "message", "role": "user", "content": content}
        link.send(json.dumps({"type": "response.create", "response": {"input": [item]}}))
        while (event := json.loads(link.recv(120)))["type"] != "response.output_audio.delta":
            assert event["type"] != "error", event
        assert base64.b64decode(event["delta"])
        assert cluster.rows_in_use() > 0
    wait_until(lambda: cluster.rows_in_use() == 0, 10)


def test_cartesias_socket_sends_words_and_audio(cluster):
    url = cluster.url.replace("http", "ws") + "/tts/websocket"
    with connect(url, additional_headers=KEY, proxy=None, max_queue=None) as link:
        link.send(json.dumps({"context_id": "a", "transcript": "Hello.", "add_timestamps": True}))
        kinds = []
        while not {"done", "error"} & set(kinds):
            kinds.append(json.loads(link.recv(120))["type"])
    assert set(kinds) == {"timestamps", "chunk", "done"}


def test_the_key_is_required_and_the_text_stays_out_of_rays_logs(cluster):
    assert httpx.post(cluster.url + ROUTE, json=speech(), trust_env=False).status_code == 401
    reply = cluster.client.get("/tts", params={"text": "confidential"})

    def logged(word):
        files = (path for path in cluster.logs.rglob("*") if path.is_file())
        return any(word.encode() in path.read_bytes() for path in files)

    wait_until(lambda: logged(reply.headers["x-request-id"]), 10)
    assert not logged("confidential") and not logged("sesame")


def test_killing_a_replica_spares_the_others_streams(cluster):
    expected = np.frombuffer(cluster.client.post(ROUTE, json=speech(16)).content, np.int16)
    pids = {name: cluster.run_in(name, os.getpid) for name in cluster.from_each("GET", "/health")}
    with ExitStack() as streams:
        replies = {}
        while len(replies) < 2:
            reply = streams.enter_context(cluster.stream(16))
            replies[reply.headers["x-replica"]] = reply
        victim, survivor = pids
        os.kill(pids[victim], signal.SIGKILL)
        with pytest.raises(httpx.RemoteProtocolError):  # not a short file that looks whole
            replies[victim].read()
        assert cluster.client.get("/health").json()["running"] > 0
        for _ in range(4):
            assert cluster.client.post(ROUTE, json=speech()).status_code == 200
        heard = np.frombuffer(replies[survivor].read(), np.int16)
    np.testing.assert_allclose(heard / 32768, expected / 32768, atol=1e-3)
    after = cluster.from_each("GET", "/health")
    assert survivor in after and victim not in after


def test_a_failed_engine_is_replaced(cluster):
    broken, sound = cluster.from_each("GET", "/health")
    cluster.run_in(broken, lambda: setattr(Worker, "run", lambda *_: 1 / 0))
    replies = cluster.from_each("POST", ROUTE, json=speech())
    assert replies[broken].status_code >= 500 and replies[sound].status_code == 200

    def newcomer_answers():
        return cluster.client.get("/health").headers.get("x-replica", sound) not in replies

    wait_until(newcomer_answers, 300)
    replies = cluster.from_each("POST", ROUTE, json=speech())
    assert [reply.status_code for reply in replies.values()] == [200, 200]
