"""Runs `stretto serve` under mixed requests, disconnects, slow and paused callers, and bad input.

It passes if every seeded request got the audio that it gets alone, every pool is full at the end,
memory is within 5% of its level after warm-up, and SIGTERM ends the server cleanly.
"""

import argparse
import asyncio
import json
import random
import sys
import time
from base64 import b64decode
from collections import Counter
from pathlib import Path
from statistics import median

import aiohttp
import numpy as np
from support import SENTENCES
from support.serving import ROUTE, creation, decode, raw_post, spawned

CASES, CLIENTS = 24, 8
WARM_UP, GROWTH = 0.3, 0.05  # shares of the run, and of the memory
TOLERANCE = 34  # the engine's 1e-3 between batched and alone, in 16 bits
RESIDENT = "process_resident_memory_bytes"
BAD_FIELDS = [
    {"input": ""},
    {"input": "a" * 100_001},
    {"voice": "nobody"},
    {"model": "nothing"},
    {"speed": 99},
    {"response_format": "midi"},
    {"ref_audio": "data:audio/wav;base64," + "A" * 2**20},
]


def samples(data):
    return np.frombuffer(data, "<i2").astype(int)


class Soak:
    """Each kind of visit raises if it gets a wrong answer."""

    def __init__(self, server, tokens):
        self.server, self.rng, self.visits = server, random.Random(0), Counter()
        self.tokens = tokens
        self.cases = [self._request(seed=seed, stream=seed % 3 > 0) for seed in range(CASES)]
        self.alone = [server.speak(**case).raise_for_status().content for case in self.cases]
        assert all(samples(audio).any() for audio in self.alone), "a request alone was silent"

    def _request(self, sentences=3, **fields):
        text = " ".join(self.rng.choices(SENTENCES, k=self.rng.randint(1, sentences)))
        length = {"min_new_tokens": self.tokens, "max_new_tokens": self.tokens}
        speed = self.rng.choice([1, 1, 0.8, 1.5])
        return {"input": text, "response_format": "pcm", "speed": speed, **length, **fields}

    def _compare(self, index, data):
        heard, alone = samples(data), samples(self.alone[index])
        assert len(heard) == len(alone), f"case {index} has another length"
        assert abs(heard - alone).max() <= TOLERANCE, f"case {index} has other audio"

    async def seeded(self, session, pause=0.0):
        index, data = self.rng.randrange(CASES), b""
        async with session.post(ROUTE, json=self.cases[index], raise_for_status=True) as reply:
            async for piece in reply.content.iter_chunked(2**14):
                data += piece
                await asyncio.sleep(pause)
        self._compare(index, data)

    async def slow_reader(self, session):
        await self.seeded(session, pause=0.4)

    async def events(self, session):
        index = self.rng.randrange(CASES)
        fields = self.cases[index] | {"stream_format": "sse"}
        async with session.post(ROUTE, json=fields, raise_for_status=True) as reply:
            lines = (await reply.text()).split("data: ")[1:]
        self._compare(index, b"".join(b64decode(json.loads(x).get("audio", "")) for x in lines))

    async def encoded(self, session):
        index, kind = self.rng.randrange(CASES), self.rng.choice(["mp3", "opus", "aac", "flac"])
        fields = self.cases[index] | {"response_format": kind}
        async with session.post(ROUTE, json=fields, raise_for_status=True) as reply:
            audio, rate = await asyncio.to_thread(decode, await reply.read())
        assert abs(len(audio) / rate - len(self.alone[index]) / 48_000) < 0.2, f"a short {kind}"

    async def disconnect(self, _):
        """Before the request is whole, while it waits, or while it is spoken."""
        request = raw_post(json.dumps(self._request(20, stream=self.rng.random() < 0.7)).encode())
        _, writer = await asyncio.open_connection("127.0.0.1", self.server.port)
        writer.write(request[: self.rng.choice([30, -9, None, None])])
        await asyncio.sleep(self.rng.expovariate(3))
        self.rng.choice([writer.close, writer.transport.abort])()

    async def realtime(self, session):
        """Leaves after the first audio, with or without a cancel."""
        async with session.ws_connect("/v1/realtime") as socket:
            await socket.send_str(creation(self._request(20)["input"]))
            while (event := await socket.receive_json())["type"] != "response.output_audio.delta":
                assert event["type"] != "error", event
            if self.rng.random() < 0.5:
                await socket.send_json({"type": "response.cancel"})
                while (await socket.receive_json())["type"] != "response.done":
                    pass

    async def paused_writer(self, session):
        """Stops in mid-sentence for a while, and then finishes."""
        append = {"type": "response.input_text.append"}
        async with session.ws_connect("/v1/realtime") as socket:
            await socket.send_json({"type": "response.create", "response": {"open": True}})
            await socket.send_json(append | {"text": f"{self.rng.choice(SENTENCES)} And then"})
            await asyncio.sleep(self.rng.uniform(0, 10))
            await socket.send_json(append | {"text": " it was over.", "last": True})
            while (event := await socket.receive_json())["type"] != "response.done":
                pass
        assert event["response"]["status"] == "completed", event

    async def paused_reader(self, session):
        """Reads nothing for a while, and then gets all of its audio."""
        index = self.rng.randrange(CASES)
        async with session.post(ROUTE, json=self.cases[index], raise_for_status=True) as reply:
            await asyncio.sleep(self.rng.uniform(0, 10))
            self._compare(index, await reply.read())

    async def bad_input(self, session):
        body = json.dumps(self._request() | self.rng.choice(BAD_FIELDS)).encode()
        body = self.rng.choice([body, body, body[:-1], self.rng.randbytes(999)])
        headers = {"content-type": "application/json"}
        async with session.post(ROUTE, data=body, headers=headers) as reply:
            assert reply.status in (400, 404) and (await reply.json())["error"], reply.status

    async def _client(self, session, until):
        kinds = [self.seeded] * 3 + [self.disconnect, self.bad_input] * 2
        kinds += [self.slow_reader, self.events, self.encoded, self.realtime]
        kinds += [self.paused_writer, self.paused_reader]
        while time.monotonic() < until:
            visit = self.rng.choice(kinds)
            try:
                await asyncio.wait_for(visit(session), 300)
                self.visits[visit.__name__] += 1
            except Exception as error:
                print(f"{visit.__name__}: {error!r}", flush=True)
                self.visits["wrong"] += 1

    async def run(self, seconds):
        """The server's resident memory, 100 times in the run."""
        memory, until = [], time.monotonic() + seconds
        async with aiohttp.ClientSession(self.server.url) as session:
            clients = asyncio.gather(*(self._client(session, until) for _ in range(CLIENTS)))
            for left in reversed(range(100)):
                await asyncio.sleep(until - seconds * left / 100 - time.monotonic())
                resident = await asyncio.to_thread(self.server.metric, RESIDENT)
                memory.append(resident / 2**20)
                if left % 10 == 0:
                    print(f"{100 - left:3}%  {memory[-1]:.0f} MiB  {self.visits.total()} visits")
            await clients
        return memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--tokens", type=int, help="a fixed length, for untrained weights")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)

    command = [Path(sys.executable).with_name("stretto"), "serve", "--model", options.model]
    with spawned(*command) as server:
        soak = Soak(server, options.tokens)
        memory = asyncio.run(soak.run(options.seconds))
        warm, last = median(memory[round(100 * WARM_UP) - 5 :][:5]), median(memory[-5:])
        time.sleep(1)  # for the last disconnects to arrive
        idle = server.is_idle()
        stalls, guard = (server.metric(f"stretto_{n}_total") for n in ("stalls", "guard_events"))
        server.process.terminate()
        checks = {
            "no wrong answer": soak.visits["seeded"] and not soak.visits["wrong"],
            "every pool full": idle,
            f"memory {warm:.0f} MiB warm, {last:.0f} MiB at the end": last <= warm * (1 + GROWTH),
            "exit status 0": server.process.wait(30) == 0,
            "no traceback in the log": "Traceback" not in server.log(),
        }
        print("".join(server.log().partition("Traceback")[1:])[:3000], end="")
    print(f"{dict(soak.visits)}; {stalls:.0f} stalls, {guard:.0f} guard events")
    for name, passed in checks.items():
        print(f"{'ok' if passed else 'FAILED':7}{name}")
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
