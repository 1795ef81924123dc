"""Each fault, injected in a real server."""

import asyncio
import errno
import gc
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from base64 import b64decode, b64encode
from collections import Counter
from pathlib import Path

import aiohttp
import httpx
import numpy as np
import pytest
from support.clip_files import encoded, tone, wav
from support.serving import ROUTE, creation, raw_post, serving, spawned, wait_until
from support.sleeper import COMMAND, RATE, SEGMENT_BYTES, Sleeper
from websockets.exceptions import ConnectionClosedError

from stretto.engine import Engine
from stretto.server.bench.listener import Listener

VOICES = "/v1/audio/voices"
FORM = {"content-type": "application/x-www-form-urlencoded"}
linux = pytest.mark.skipif(sys.platform != "linux", reason="limits a process as Linux does")


@pytest.fixture(scope="module")
def server():
    with serving(Engine(Sleeper())) as running:
        yield running


def pcm(text, **fields):
    return {"input": text, "response_format": "pcm", "seed": 0, **fields}


def streaming(server, text):
    return server.client.stream("POST", ROUTE, json=pcm(text))


@pytest.mark.parametrize("fault", ["memory", "prepare", "vocode"])
def test_a_failure_touches_only_its_own_request(server, fault):
    with streaming(server, "slow|slow|a|b") as bystander:
        reply = server.speak(fault)
        heard = bystander.read()
    assert (reply.status_code, reply.json()["error"]["code"]) == (500, "synthesis_failed")
    assert heard == server.speak(**pcm("a|a|a|b")).content and len(heard) == 4 * SEGMENT_BYTES
    assert server.is_idle()


@pytest.mark.parametrize("finding", ["empty", "runaway", "loop", "silence", "nan"])
def test_the_guard_retries_then_tells_the_client_and_counts_both(server, finding):
    def counts():
        name = "stretto_guard_events_total"
        return [server.metric(name, finding=finding, action=a) for a in ("retried", "failed")]

    assert server.speak(**pcm(finding, stream=False)).status_code == 500
    assert counts() == [2, 1]
    with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
        server.speak(**pcm(f"fine|{finding}"))
    assert counts() == [2 if finding in ("runaway", "loop") else 4, 2]  # those two had been heard
    assert server.is_idle()


def test_a_full_temporary_folder_is_a_507(server, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", full)
    monkeypatch.setattr("stretto.server.encoders.streaming.SPOOL_BYTES", 1)
    assert server.speak(response_format="wav").status_code == 507
    assert server.client.post(VOICES, files={"audio_sample": bytes(2**21)}).status_code == 507
    assert server.speak().status_code == 200 and server.is_idle()


@pytest.mark.parametrize("kind", ["pcm", "mp3"])
def test_a_client_that_reads_nothing_has_little_made_for_it_and_holds_nobody_up(kind, monkeypatch):
    monkeypatch.setattr("stretto.engine.deadlines.MOST_LOAD", 0)  # room for one listener
    body = json.dumps({"input": "|".join(["text"] * 2000), "response_format": kind}).encode()
    with serving(Engine(Sleeper())) as server, server.connect(receive_bytes=2**12) as silent:
        silent.sendall(raw_post(body))
        wait_until(lambda: server.engine._scheduler.running)
        [unread] = server.engine._scheduler.running
        assert server.speak("text", response_format="pcm").status_code == 200
        assert not unread.ended and unread.samples < 45 * RATE


def test_a_dead_worker_fails_health_and_stops_the_server():
    with serving(Engine(Sleeper())) as server:
        server.engine._worker.run = lambda plan: 1 / 0
        assert server.speak("text").status_code == 500
        health = server.client.get("/health")
        assert health.status_code == 503 and "died" in health.json()["failure"]
        wait_until(lambda: server.uvicorn.failed and not server.uvicorn.servers[0].is_serving())


def test_a_hung_worker_fails_health_and_the_process():
    with spawned(*COMMAND, env=os.environ | {"SLEEPER_HUNG_SECONDS": "0.5"}) as server:
        assert server.speak("hang").status_code == 500
        health = server.client.get("/health")
        assert health.status_code == 503 and "hung" in health.json()["failure"]
        assert server.process.wait(30) == 1


def test_sigterm_finishes_live_streams_and_admits_no_more():
    text = "|".join(["slow"] * 8)
    with spawned(*COMMAND) as server, server.realtime() as busy, server.realtime() as idle:
        busy.send(creation(text))
        with streaming(server, text) as live:
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: server.client.get("/health").status_code == 503)
            refused = server.speak()
            busy.send(creation("too late"))
            assert len(live.read()) == 8 * SEGMENT_BYTES
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")

        events = []
        with pytest.raises(ConnectionClosedError, match="1012"):
            while True:
                events.append(json.loads(busy.recv()))
        assert sum(len(b64decode(event.get("delta", ""))) for event in events) == 8 * SEGMENT_BYTES
        assert [event["error"]["code"] for event in events if "error" in event] == ["shutting_down"]
        assert events[-1]["response"]["status"] == "completed"
        with pytest.raises(ConnectionClosedError, match="1012"):
            list(idle)
        assert server.process.wait(15) == 0  # well before the grace period's end
        assert "Traceback" not in server.log() and "--api-key" not in server.log()
        lines = [json.loads(line) for line in server.log().splitlines() if line.startswith("{")]
        assert sorted(line["status"] for line in lines) == [101, 101, 200, 503]


def test_a_stream_that_outlasts_the_grace_period_is_told_so():
    text = "slow|" * 999
    with serving(Engine(Sleeper()), grace=0.1) as server, server.realtime() as session:
        session.send(creation(text))
        with streaming(server, text) as live:
            server.uvicorn.should_exit = True
            with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
                live.read()
        done = next(e for e in map(json.loads, session) if e["type"] == "response.done")
        assert done["response"]["status"] == "failed"
    assert not server.uvicorn.failed


def test_sigterm_while_loading_exits_at_once():
    loading = (
        "import sys, time, types; from stretto.server.cli import app\n"
        "class Slow(types.ModuleType):\n"
        "    def __getattr__(self, _): print(flush=True); time.sleep(600)\n"
        "sys.modules['torch'] = Slow('torch'); app(['serve', '--port', '0'])"
    )
    with subprocess.Popen([sys.executable, "-P", "-c", loading], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(30) == 0


def past_each_limit():
    hours = encoded("aac", np.zeros(80000), 8000, "mono") * 1080
    as_json = {"headers": {"content-type": "application/json"}}
    for clip, words in [(hours, "too long"), (bytes(11 * 2**20), "too large")]:
        uri = f"data:audio/aac;base64,{b64encode(clip).decode()}"
        yield ROUTE, {"json": {"input": "a", "ref_audio": uri}}, words
        yield VOICES, {"data": {"name": "a"}, "files": {"audio_sample": clip}}, words
    yield ROUTE, {"json": {"input": "a" * 100_001}}, "100,000"
    yield ROUTE, {"json": {"input": "a" * 15 * 2**20}}, "100,000"
    yield ROUTE, {"content": bytes(17 * 2**20), **as_json}, "16 MiB"
    yield ROUTE, {"content": (bytes(2**20) for _ in range(300)), **as_json}, "16 MiB"
    yield ROUTE, {"content": b"[" + b"{}," * 5 * 2**20 + b"{}]", **as_json}, "120,000 values"
    yield ROUTE, {"content": b"[" * 100_000, **as_json}, "body"
    yield "/tts", {"json": {"aux_ref_audio_paths": [0] * 100_000}}, "aux_ref_audio_paths"
    yield VOICES, {"content": b"a=b&" * 2**21, "headers": FORM}, "error"
    yield VOICES, {"files": [("a", b"")] * 2000}, "Too many"


@linux
def test_too_much_input_is_refused_quickly_under_a_memory_cap_and_a_full_disk_loses_nothing():
    with spawned(*COMMAND) as server:
        pid, client = server.process.pid, server.client

        def upload(name, seconds):
            files = {"audio_sample": wav(tone(seconds))}
            return client.post(VOICES, data={"name": name}, files=files).status_code

        assert upload("kept", 1) == 200
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[0])
        resource.prlimit(pid, resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**28,) * 2)
        for path, request, words in past_each_limit():
            began = server.metric("process_cpu_seconds_total")  # which other load does not change
            reply = client.post(path, **request)
            assert reply.is_client_error and words in reply.text, reply.text[:300]
            assert len(reply.content) < 1000
            assert server.metric("process_cpu_seconds_total") - began < 1, words

        before = client.get(VOICES).json()
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (2**16, -1))  # a write fails half way
        assert upload("lost", 10) == 507
        assert client.get(VOICES).json() == before
        assert server.speak(voice="kept").status_code == 200
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (-1, -1))
        assert upload("lost", 10) == 200


@pytest.mark.full
def test_at_ten_times_capacity_each_request_is_served_without_a_stall_or_refused_quickly():
    cost, length, seconds = 0.125, 4, 20
    rate = 10 / cost / length  # requests a second

    async def listen(session, delay):
        await asyncio.sleep(delay)
        listener, began = Listener(), time.monotonic()
        async with session.post(ROUTE, json=pcm("|".join("a" * length))) as reply:
            if reply.status != 200:
                assert (reply.status, reply.headers["retry-after"]) == (429, "1")
                return "refused" if time.monotonic() - began < 1 else "refused late"
            async for data in reply.content.iter_any():
                listener.hear(time.monotonic() - began, len(data) / 2 / RATE)
        assert listener.audio == pytest.approx(length)
        return "stalled" if listener.stalls else "served"

    async def crowd(url):
        async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:
            delays = np.random.default_rng(0).uniform(0, seconds, round(rate * seconds))
            return Counter(await asyncio.gather(*(listen(session, delay) for delay in delays)))

    environment = os.environ | {"SLEEPER_COST": str(cost)}
    with spawned(*COMMAND, "--max-batch", "16", "--max-queue", "8", env=environment) as server:
        gc.disable()  # a pause here would look like the server's
        try:
            outcomes = asyncio.run(crowd(server.url))
        finally:
            gc.enable()
        assert outcomes.keys() == {"served", "refused"}, outcomes
        assert outcomes["served"] > 0.7 * seconds / cost / length
        assert server.metric("stretto_stalls_total") == 0 and server.is_idle()
        print(outcomes)
