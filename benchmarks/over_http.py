"""The starter voice through a real `stretto serve`: first audio, stalls and memory."""

import asyncio
import re
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import httpx
from listener import listen, summary

SENTENCE = (
    "After we finished dinner we went for a long walk along the river and talked about "
    "where we would like to travel next summer."
)
BYTES_PER_SECOND = 2 * 24_000


async def stream(client, text):
    began, body = time.perf_counter(), {"input": text, "response_format": "pcm"}
    async with client.stream("POST", "/v1/audio/speech", json=body) as reply:
        chunks = reply.raise_for_status().aiter_raw()
        return await listen(began, (len(data) / BYTES_PER_SECOND async for data in chunks))


async def measure(url):
    async with httpx.AsyncClient(base_url=url, timeout=300) as client:
        alone = [await stream(client, SENTENCE) for _ in range(20)]
        first, total, audio, _ = map(statistics.median, zip(*alone, strict=True))
        print(
            f"One {audio:.1f} s sentence: first audio {1000 * first:.0f} ms median "
            f"({1000 * max(heard.first for heard in alone):.0f} ms worst), "
            f"{first / total:.0%} of its {1000 * total:.0f} ms"
        )
        for count in (8, 32):
            calls = (stream(client, " ".join([SENTENCE] * 4)) for _ in range(count))
            print(summary(await asyncio.gather(*calls)))


def main():
    command = [Path(sys.executable).with_name("stretto"), "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.findall("http:.*", line)))
            asyncio.run(measure(url))
        finally:
            server.terminate()
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit
    print(f"Peak memory of the server: {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
