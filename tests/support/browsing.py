"""What the playground's tests run on: Chromium, a predictable model, and a proxy before it."""

import asyncio
import shutil
import threading
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from playwright.sync_api import sync_playwright

from stretto.engine import Engine, InputError, Transcript
from stretto.models.recognition import Recogniser
from stretto.server.app import create_app
from support.serving import ROUTE, serving
from support.standins import SAMPLING, HostVocoder, TokenModel, small_t2s

PREFIX = "/behind/a/proxy"
HEARD = "A <b>bright</b> and calm morning."
TOKENS, TOKEN_SAMPLES = 15, 960
RAMP = np.linspace(-0.9, 0.9, TOKENS * TOKEN_SAMPLES, dtype=np.float32)


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("needs Chromium on PATH (Debian: apt-get install chromium)")
    flags = ["--disable-gpu", "--use-fake-device-for-media-stream"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=flags)


class Ramps(TokenModel, HostVocoder):
    """Says RAMP for any text. The chunks after the first wait for `gate`, and fail if `broken`."""

    def __init__(self, **spec):
        super().__init__(small_t2s())
        sampling = replace(SAMPLING, min_new_tokens=TOKENS, max_new_tokens=TOKENS)
        self.spec = replace(self.spec, sample_rate=24000, sampling=sampling, **spec)
        self.gate = threading.Event()
        self.reset()

    def reset(self):
        self.requests, self.segments, self.refused, self.broken = [], 1, None, False
        self.gate.set()

    def prompts(self, request):
        if self.refused and self.refused in request.text:
            raise InputError(f"Cannot say {request.text}", "input")
        self.requests.append(request)
        return iter(
            [replace(self.random_prompt("text"), text_span=(0, len(request.text)))] * self.segments
        )

    def vocoder(self, slots):
        return self

    def decode(self, chunks):
        if any(chunk.start for chunk in chunks):
            assert self.gate.wait(60) and not self.broken
        return [RAMP[TOKEN_SAMPLES * c.start : TOKEN_SAMPLES * c.stop] for c in chunks]


class Ear(Recogniser):
    """Hears HEARD in any clip, once `gate` is set."""

    device, dtype, sample_rate, reserved_bytes = torch.device("cpu"), torch.float32, 16_000, 0

    def __init__(self):
        self.gate, self.clips = threading.Event(), []
        self.gate.set()

    def listen(self, clip, hints, checkpoint):
        self.clips.append(clip)
        assert self.gate.wait(60)
        return Transcript(HEARD, clip.seconds)


class Proxy:
    """Serves the app only under PREFIX, and cuts each chunk of speech in the middle of an event."""

    def __init__(self, app):
        self.app = app

    async def __call__(self, scope, receive, send):
        async def recut(message):
            if (body := message.get("body")) and scope["path"] == ROUTE:
                await send(message | {"body": body[:20], "more_body": True})
                await asyncio.sleep(0.005)
                message |= {"body": body[20:]}
            await send(message)

        if "path" in scope:
            inside = scope["path"].startswith(PREFIX)
            scope["path"] = scope["path"].removeprefix(PREFIX) if inside else "/outside"
        await self.app(scope, receive, recut)


@contextmanager
def site(clones=True, **options):
    """A server at `home`. Its models are `model`, then `other`, `reader` and the recogniser `ear`.

    The first two clone, unless `clones` is false.
    """
    model = Ramps(clones=clones, clip_seconds=(0.5, 10))
    other = Ramps(clones=clones, clip_seconds=(0.5, 30), languages=("auto", "en", "ja"))
    models = {"ramps": model, "other": other, "reader": Ramps(), "ear": Ear()}

    def behind_proxy(*arguments):
        app = create_app(*arguments)
        app.add_middleware(Proxy)
        return app

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stretto.server.transport.server.create_app", behind_proxy)
        with serving(Engine(models, guard=False), **options) as server:
            patch.undo()
            model.requests, other.requests = [], []  # without the warm-up's
            server.model, server.other, server.home = model, other, f"{server.url}{PREFIX}/"
            server.ear = models["ear"]
            yield server
