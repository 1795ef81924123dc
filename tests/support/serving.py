"""A real HTTP server on a loopback port, in a thread of the test process or in its own."""

import io
import json
import re
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from stretto.server.settings import Settings
from stretto.server.transport.server import Server as Uvicorn

ROUTE = "/v1/audio/speech"
READY = re.compile(r"Stretto is ready at http://.*:(\d+)\n")


class Server:
    def __init__(self, engine, port):
        self.engine, self.port = engine, port
        self.url = f"http://127.0.0.1:{port}"
        self.client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)

    def speak(self, text="Hello there.", **fields):
        return self.client.post(ROUTE, json={"input": text, **fields})

    def connect(self, receive_bytes=None):
        """A bare socket, for what no HTTP client would send."""
        connection = socket.socket()
        if receive_bytes:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_bytes)
        connection.settimeout(30)
        connection.connect(("127.0.0.1", self.port))
        return connection

    def realtime(self, **options):
        return connect(f"ws://127.0.0.1:{self.port}/v1/realtime", proxy=None, **options)

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def is_idle(self):
        """Nothing is running or waiting, and every pool is full."""
        health = self.client.get("/health").json()
        pools = (m["rows"] == m["free_rows"] == m["free_slots"] for m in health["models"].values())
        return not health["running"] and not health["queued"] and all(pools)


def raw_post(body=b"", length=None):
    """The bytes of a speech request, whose declared length may be another than its body's."""
    head = f"POST {ROUTE} HTTP/1.1\r\nHost: test\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body


def creation(text):
    """A Realtime event that asks for speech."""
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    return json.dumps({"type": "response.create", "response": {"input": [item]}})


@contextmanager
def serving(engine, **options):
    """`options` are settings. Voices go in a new folder unless one is given."""
    scratch = TemporaryDirectory()
    server = Uvicorn(engine, Settings(**{"voices": scratch.name, "grace": 1} | options))
    listener = socket.create_server(("127.0.0.1", 0))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    wait_until(lambda: server.started or not thread.is_alive())
    running = Server(engine, listener.getsockname()[1])
    running.uvicorn = server
    try:
        yield running
    finally:
        running.client.close()
        server.should_exit = True
        thread.join()
        scratch.cleanup()


@contextmanager
def spawned(*command, **options):
    """The server that a command starts. It has `process`, and `log()` for its standard error."""
    with TemporaryDirectory() as scratch:
        path = Path(scratch) / "log"
        with path.open("w") as file:
            arguments = [*command, "--port", "0", "--voices", f"{scratch}/voices"]
            process = subprocess.Popen(arguments, stderr=file, **options)
        try:
            wait_until(lambda: READY.search(path.read_text()) or process.poll() is not None, 600)
            ready = READY.search(path.read_text())
            assert ready, path.read_text()
            running = Server(None, int(ready[1]))
            running.process, running.log = process, path.read_text
            with running.client:
                yield running
        except BaseException:
            print(path.read_text()[-5000:])
            raise
        finally:
            process.kill()
            process.wait()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


def decode(data):
    """An audio file's samples and rate."""
    with av.open(io.BytesIO(data)) as file:
        frames = list(file.decode(audio=0))
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    scale = 32768 if samples.dtype == np.int16 else 1
    return samples.astype(np.float32) / scale, frames[0].sample_rate
