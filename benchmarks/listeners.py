"""Crowds of listeners, on an `Engine` or over HTTP, for models whose weights are stand-ins."""

import asyncio
import random
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from support import SENTENCES

from stretto.engine import Engine, Request

CHARACTERS_A_SECOND, SPREAD = 14, 0.1
RAMP_SECONDS, SECONDS = 5, 15  # over which listeners first ask, and then ask again
BASE64_A_SECOND = 64_000  # of 16 bits at 24 kHz


def paced_engine(model, **options):
    """Stand-in weights stop at random. Here a segment lasts as long as its text would."""
    sampling = model.spec.sampling
    model.spec = replace(
        model.spec, sampling=replace(sampling, min_new_tokens=sampling.max_new_tokens)
    )
    engine, rng = Engine(model, guard=False, max_queue=2**16, **options), random.Random(0)
    add_segment = engine._scheduler.add_segment

    def add_paced(request, prompt, key):
        (start, end), limit = prompt.text_span, None
        if request.sampling.max_new_tokens == sampling.max_new_tokens:  # The caller set no length.
            seconds = (end - start) / CHARACTERS_A_SECOND * rng.uniform(1 - SPREAD, 1 + SPREAD)
            limit = 1 + int(seconds / prompt.cadence.model_seconds)
        add_segment(request, prompt, key, limit)

    engine._scheduler.add_segment = add_paced
    return engine


def show(where, count, requests, p50, p99, stalled, failed=0):
    print(
        f"{count:5} listeners, {where}: first audio {1000 * p50:.0f} ms, p99 {1000 * p99:.0f} ms; "
        f"{stalled} of {requests} stalled, {failed} failed",
        flush=True,
    )


async def crowd(where, count, ask):
    """Each asks for a sentence, and again when it has heard the answer. Every request counts.

    `ask(text)` gives the seconds of each chunk. Past what the host can carry, newcomers wait, so
    the audio heard in each second after the ramp is then how many listeners it carries.
    """
    firsts, stalled, heard, clock = [], [], [], time.perf_counter
    ends = clock() + RAMP_SECONDS + SECONDS

    async def listen(number):
        rng, due = random.Random(number), clock() + RAMP_SECONDS * number / count
        while due < ends:
            await asyncio.sleep(due - clock())
            asked, due, stalls = due, None, 0  # A late timer is the engine's doing, so it counts.
            async for seconds in ask(rng.choice(SENTENCES)):
                if due is None:
                    firsts.append((due := clock()) - asked)
                elif clock() > due:
                    stalls, due = stalls + 1, clock()
                heard.append((due, due := due + seconds))
            stalled.append(stalls > 0)

    await asyncio.gather(*map(listen, range(count)))
    playing = np.diff(np.clip(heard, ends - SECONDS, ends)).sum() / SECONDS
    percentiles = np.percentile(firsts, [50, 99])
    show(f"{where}, {playing:.0f} playing", count, len(firsts), *percentiles, sum(stalled))


async def on_engine(engine, count, timestamps="segment"):
    async def ask(text):
        stream = await engine.stream(Request(text=text, timestamps=timestamps))
        async for chunk in stream:
            yield len(chunk) / stream.sample_rate
        assert len(stream.words) == len(text.split()) * (timestamps == "word")

    await crowd("Engine alone", count, ask)


async def over_sse(url, count, timestamps):
    """The client shares the machine, so it takes each event's audio from its length."""
    import aiohttp

    async def ask(text):
        body = {"response_format": "pcm", "stream_format": "sse", "timestamps": timestamps}
        async with session.post(f"{url}/v1/audio/speech", json=body | {"input": text}) as response:
            async for line in response.content:
                assert b'"error"' not in line[:40], line
                if b"speech.audio.delta" in line[:40]:
                    yield len(max(line.split(b'"'), key=len)) / BASE64_A_SECOND

    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1)
    async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as session:
        await crowd("SSE", count, ask)


def over_http(url, count):
    """The same, with `stretto bench`'s client."""
    import uvloop

    from stretto.server.bench.runs import Load, Target, measure

    target = Target(url, texts=tuple(SENTENCES), format="pcm")
    heard = []
    load = Load(streams=count, ramp=RAMP_SECONDS, duration=SECONDS)
    uvloop.run(measure(target, load, lambda _, __, answers: heard.append(answers)))
    answers = heard[0]
    firsts = [each.first for each in answers if each.outcome == "ok"]
    stalled, failed = sum(each.stalls > 0 for each in answers), len(answers) - len(firsts)
    show("PCM over HTTP", count, len(answers), *np.percentile(firsts, [50, 99]), stalled, failed)


def serve(build, port):
    """`stretto serve`, on the engine that `build` makes."""
    from stretto.server.cli import app
    from stretto.server.settings import Settings

    Settings.engine = lambda _: build()
    app(["serve", "--port", str(port)])


@contextmanager
def serving(*command):
    """The URL and the process of the server that a command starts."""
    with tempfile.NamedTemporaryFile("w") as log, subprocess.Popen(command, stderr=log) as server:
        try:
            while not (urls := re.findall("ready at (.*)", Path(log.name).read_text())):
                if server.poll() is not None:
                    sys.exit(Path(log.name).read_text())
                time.sleep(0.2)
            yield urls[0], server
        finally:
            server.terminate()
