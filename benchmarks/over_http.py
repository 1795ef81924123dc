"""Real servers on loopback: the starter, and GPT-SoVITS v2 on stand-in weights."""

import argparse
import asyncio
import re
import shutil
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import listeners
from reference.gpt_sovits.make_checkpoint import make_checkpoint
from support.standins import REFERENCE

from stretto.server.bench.report import table
from stretto.server.bench.runs import Load, Target, measure, warm_up

SERVE = [Path(sys.executable).with_name("stretto"), "serve", "--port", "0"]
LONG = (
    "After we finished dinner we went for a long walk along the river and talked about "
    "where we would like to travel next summer."
)
TRANSCRIPT = "The morning train was late again, so we walked home."
FOUR_SECONDS = {"min_new_tokens": 100, "max_new_tokens": 100, "split": False}


@contextmanager
def serving(*command):
    with listeners.serving(*command) as (url, server):
        yield url
        if (status := Path(f"/proc/{server.pid}/status")).exists():
            peak = int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) * 1024
            print(f"The server's peak memory: {peak / 1e6:.0f} MB")


async def report(title, target, *loads):
    await warm_up(target)
    print(f"\n{title}\n{table([await measure(target, load) for load in loads])}", flush=True)


async def alone(title, target, count):
    heard = sorted([await warm_up(target) for _ in range(1 + count)][1:], key=lambda h: h.first)
    middle = heard[count // 2]
    print(
        f"\n{title}, a {middle.audio:.1f} s sentence: first audio {1000 * middle.first:.0f} ms "
        f"({1000 * heard[-1].first:.0f} at worst), {middle.first / middle.last:.0%} of its "
        f"{1000 * middle.last:.0f} ms; {sum(h.stalls > 0 for h in heard)} of {count} stalled"
    )


async def starter():
    with serving(*SERVE) as url:
        target = Target(url, texts=(LONG,), format="pcm")
        await alone("The starter", target, 21)
        loads = (Load(streams=count, requests=count) for count in (8, 16, 32))
        await report("Bursts of 4 sentences", replace(target, texts=(f"{LONG} " * 4,)), *loads)


async def gpt_sovits():
    with tempfile.TemporaryDirectory() as folder:
        make_checkpoint("v2", Path(folder), 0)
        (voices := Path(folder) / "voices").mkdir()
        shutil.copy(REFERENCE / "recorded/reference.wav", voices)
        (voices / "reference.txt").write_text(TRANSCRIPT)
        with serving(*SERVE, "--model", folder, "--voices", voices) as url:
            target = Target(url, voice="reference", fields=FOUR_SECONDS)
            await alone("GPT-SoVITS v2", target, 7)
            await report("Streamed, past capacity", target, Load(streams=8, requests=8))
            await report("Unstreamed", replace(target, stream=False), Load(streams=8, requests=16))


def main():
    parts = {part.__name__: part for part in (starter, gpt_sovits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=list(parts))
    chosen = parser.parse_args().part
    for name in [chosen] if chosen else parts:
        asyncio.run(parts[name]())


if __name__ == "__main__":
    main()
