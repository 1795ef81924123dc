"""Real servers on loopback: the starter, GPT-SoVITS v2 on stand-in weights, and a free model."""

import argparse
import asyncio
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from reference.gpt_sovits.make_checkpoint import make_checkpoint

from stretto.server.bench.report import table
from stretto.server.bench.runs import Load, Target, measure, warm_up

SERVE = [Path(sys.executable).with_name("stretto"), "serve", "--port", "0"]
LONG = (
    "After we finished dinner we went for a long walk along the river and talked about "
    "where we would like to travel next summer."
)
SHORT = "The train to the coast leaves from the second platform."
FOUR_SECONDS = {"min_new_tokens": 100, "max_new_tokens": 100, "split": False}


@contextmanager
def serving(*command):
    with tempfile.NamedTemporaryFile("w") as log, subprocess.Popen(command, stderr=log) as server:
        try:
            while not (urls := re.findall("ready at (.*)", Path(log.name).read_text())):
                if server.poll() is not None:
                    sys.exit(Path(log.name).read_text())
                time.sleep(0.2)
            yield urls[0]
            if (status := Path(f"/proc/{server.pid}/status")).exists():
                peak = int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) * 1024
                print(f"The server's peak memory: {peak / 1e6:.0f} MB")
        finally:
            server.terminate()


async def report(title, target, *loads):
    await warm_up(target)
    print(f"\n{title}\n{table([await measure(target, load) for load in loads])}", flush=True)


async def starter():
    with serving(*SERVE) as url:
        target = Target(url, texts=(LONG,), format="pcm")
        heard = sorted([await warm_up(target) for _ in range(21)][1:], key=lambda h: h.first)
        middle = heard[len(heard) // 2]
        print(
            f"\nThe starter, one {middle.audio:.1f} s sentence: first audio in "
            f"{1000 * middle.first:.0f} ms ({1000 * heard[-1].first:.0f} ms at worst), "
            f"{middle.first / middle.last:.0%} of its {1000 * middle.last:.0f} ms"
        )
        loads = (Load(streams=count, requests=count) for count in (8, 16, 32))
        await report("Bursts of 4 sentences", replace(target, texts=(f"{LONG} " * 4,)), *loads)


async def gpt_sovits():
    with tempfile.TemporaryDirectory() as folder:
        make_checkpoint("v2", Path(folder), 0)
        with serving(*SERVE, "--model", folder) as url:
            target = Target(url, texts=(SHORT,), fields=FOUR_SECONDS)
            whole = replace(target, stream=False)
            await report("GPT-SoVITS v2, unstreamed", whole, Load(streams=8, requests=16))
            loads = Load(streams=1, requests=5), Load(streams=8, requests=8)
            await report("Streamed; 8 are past its capacity", target, *loads)


async def free():
    for rate in (24_000, 32_000):  # PCM goes out at 24 kHz, so the second is resampled
        with serving(sys.executable, Path(__file__).with_name("free.py"), str(rate)) as url:
            target = Target(url, format="pcm", fields={"max_new_tokens": 500})
            load = Load(streams=1000, ramp=20, duration=20)
            await report(f"A free model at {rate} Hz, 20 s to a request", target, load)


def main():
    parts = {part.__name__: part for part in (starter, gpt_sovits, free)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=list(parts))
    chosen = parser.parse_args().part
    for name in [chosen] if chosen else parts:
        asyncio.run(parts[name]())


if __name__ == "__main__":
    main()
