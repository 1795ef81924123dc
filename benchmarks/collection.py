"""Whether scanning a large --models-dir delays a live stream: python benchmarks/collection.py [N]

The starter streams over HTTP, alone and then while a client makes the server scan N characters'
folders without a break: first with all of them new, and then unchanged.
"""

import sys
import tempfile
import threading
import time
from pathlib import Path

import httpx
import numpy as np
from listeners import serving
from support import SENTENCES
from support.collecting import config, write

REQUESTS, BYTES_A_SECOND = 20, 2 * 24_000
SERVE = ("-c", "from stretto.server.cli import app; app()", "serve", "--port", "0")


def build(root, count):
    for number in range(count):
        folder = root / f"pack{number // 100}/角色{number}"
        write(folder, "a-e5.ckpt", "a-e10.ckpt", "a_e4_s48.pth", "a_e8_s96.pth")
        (folder / "refs").mkdir()
        for emotion in ("中立", "开心", "生气"):
            (folder / f"refs/【{emotion}】今天天气真好。.wav").touch()
        emotions = {"default": ("refs\\【中立】今天天气真好。.wav", "今天天气真好。", "中文")}
        write(folder, "infer_config.json", note=config(emotions))


def listen(client, text):
    """The seconds to the first audio, and the least audio that the listener had in hand."""
    body = {"input": text, "response_format": "pcm", "seed": 0}
    asked, first, heard, slack = time.perf_counter(), None, 0.0, np.inf
    with client.stream("POST", "/v1/audio/speech", json=body) as reply:
        for data in reply.raise_for_status().iter_raw():
            now = time.perf_counter()
            if first is None:
                first = now
            else:
                slack = min(slack, heard - (now - first))
            heard += len(data) / BYTES_A_SECOND
    return first - asked, slack


def measure(client, label, go_on):
    results = []
    while go_on(len(results)):
        results.append(listen(client, SENTENCES[len(results) % REQUESTS]))
    firsts, slacks = 1000 * np.array(results).T
    print(
        f"{label:<16} first audio {np.median(firsts):.0f} ms, worst {firsts.max():.0f} ms; least "
        f"slack {slacks.min():.0f} ms; {(slacks < 0).sum()} of {len(results)} streams stalled"
    )


def beside_scans(client, label, path, requests):
    """Scans follow each other until there have been that many requests."""
    seconds, enough = [], threading.Event()

    def scan():
        while not (seconds and enough.is_set()):
            seconds.append(client.get(path).raise_for_status().elapsed.total_seconds())

    def go_on(done):
        if done >= requests:
            enough.set()
        return scanner.is_alive()

    (scanner := threading.Thread(target=scan)).start()
    measure(client, label, go_on)
    print(f"{'':<16} {len(seconds)} of GET {path}, {1000 * np.median(seconds):.0f} ms each")


def main(count):
    with tempfile.TemporaryDirectory() as scratch:
        models, waiting = Path(scratch, "models"), Path(scratch, "waiting")
        models.mkdir()
        build(waiting, count)
        options = ("--models-dir", str(models), "--voices", f"{scratch}/voices")
        with serving(sys.executable, "-P", *SERVE, *options) as (url, _):
            client = httpx.Client(base_url=url, timeout=120, trust_env=False)
            measure(client, "No scan", lambda done: done < REQUESTS)
            waiting.rename(models / "all")
            beside_scans(client, "First scan", "/v1/models", 1)
            assert len(client.get("/v1/models").json()["data"]) == count + 1
            beside_scans(client, "Later scans", "/v1/models", REQUESTS)
            beside_scans(client, "Voice listings", "/v1/audio/voices", REQUESTS)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
