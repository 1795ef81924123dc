"""A real HTTP server on a loopback port, in a thread of the test process."""

import io
import socket
import threading
import time
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import av
import httpx
import numpy as np

from stretto.server import serve
from stretto.server.settings import Settings

ROUTE = "/v1/audio/speech"


class Server:
    def __init__(self, engine, port):
        self.engine, self.port = engine, port
        self.url = f"http://127.0.0.1:{port}"
        self.client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)

    def speak(self, text="Hello there.", **fields):
        return self.client.post(ROUTE, json={"input": text, **fields})


@contextmanager
def serving(engine, **options):
    """`options` are settings. Voices go in a new folder unless one is given."""
    scratch = TemporaryDirectory()
    server = serve.Server(engine, Settings(**{"voices": scratch.name, "grace": 1} | options))
    listener = socket.create_server(("127.0.0.1", 0))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    wait_until(lambda: server.started or not thread.is_alive())
    running = Server(engine, listener.getsockname()[1])
    try:
        yield running
    finally:
        running.client.close()
        server.should_exit = True
        thread.join()
        scratch.cleanup()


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
