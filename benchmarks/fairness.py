"""A newcomer's first audio beside callers who pause, read nothing, or ask for no stream."""

import asyncio
import json
import socket
import statistics
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from support import SENTENCES
from support.serving import ROUTE, raw_post, spawned, wait_until
from support.standins import noise_sovits

from stretto.engine import Engine, Request

IDLE_CALLERS = 100


def first_audio(server):
    def seconds(text):
        time.sleep(0.1)
        began, body = time.perf_counter(), {"input": text, "response_format": "pcm", "seed": 0}
        with server.client.stream("POST", ROUTE, json=body) as reply:
            next(reply.raise_for_status().iter_raw())
            return time.perf_counter() - began

    return statistics.median(map(seconds, SENTENCES[:15]))


@contextmanager
def paused_writer(server):
    with server.realtime(max_queue=None) as session:
        session.send(json.dumps({"type": "response.create", "response": {"open": True}}))
        session.send(json.dumps({"type": "response.input_text.append", "text": "Well. So then"}))
        yield


def non_reader(server):
    connection = socket.create_connection(("127.0.0.1", server.port))
    body = {"input": "Go on. " * 1000, "response_format": "pcm"}
    connection.sendall(raw_post(json.dumps(body).encode()))
    return connection


def has_settled(server):
    """Every caller has started, and nothing more is being made."""
    steps = partial(server.metric, "stretto_batch_size_count")
    before = steps()
    time.sleep(1)
    return steps() == before and not server.metric("stretto_queued")


def beside_idle_callers():
    with spawned(Path(sys.executable).with_name("stretto"), "serve") as server:
        for caller in (paused_writer, non_reader):
            before, began = first_audio(server), time.perf_counter()
            with ExitStack() as callers:
                for _ in range(IDLE_CALLERS):
                    callers.enter_context(caller(server))
                wait_until(lambda: has_settled(server), 600)
                settled, beside = time.perf_counter() - began, first_audio(server)
                # The last newcomer has hung up, which the server may not have seen yet.
                wait_until(lambda: server.metric("stretto_running") == IDLE_CALLERS)
            alone = (before + first_audio(server)) / 2
            print(
                f"The starter, beside {IDLE_CALLERS} of {caller.__name__}: {1000 * beside:.0f} ms, "
                f"{beside / alone:.2f} times idle. They took {settled:.0f} s to start and settle.",
                flush=True,
            )


async def beside_an_unstreamed_request():
    def request(tokens, **fields):
        return Request(text=SENTENCES[0], min_new_tokens=tokens, max_new_tokens=tokens, **fields)

    async def seconds():
        with await engine.stream(request(100)) as stream:
            await anext(aiter(stream))
            return stream.first_audio_seconds

    async with Engine(noise_sovits("v2"), max_batch=8) as engine:
        times = []
        with await engine.stream(request(700, stream=False)) as whole:
            while not whole.audio_seconds:  # newcomers meet its prefill, its steps and its chunks
                times.append(await seconds())
                await asyncio.sleep(2)
        alone = statistics.median([await seconds() for _ in range(5)])
    print(
        f"GPT-SoVITS v2, beside 700 unstreamed tokens: {statistics.median(times) / alone:.2f} "
        f"times its idle {alone:.2f} s, and {max(times) / alone:.2f} at worst of {len(times)}."
    )


if __name__ == "__main__":
    beside_idle_callers()
    asyncio.run(beside_an_unstreamed_request())
