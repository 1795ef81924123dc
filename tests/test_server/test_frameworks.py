"""Pipecat's and LiveKit's own classes. `make test-full` installs them in `.venv/frameworks`."""

import os
import subprocess

import pytest
from support import ROOT, TESTS
from support.serving import serving
from support.speaking import FAULT, RATE, TEXT, assert_same_speech, expected, from_pcm, humming

pytestmark = pytest.mark.full

PYTHON = ROOT / ".venv/frameworks/bin/python"
LISTEN = TESTS / "frameworks/listen.py"


@pytest.fixture(scope="module")
def listen():
    assert PYTHON.exists(), "Run `make test-full`, which installs the frameworks."
    with serving(humming(), api_key="secret") as server:

        def run(client, text):
            command = [PYTHON, "-P", LISTEN, client, f"127.0.0.1:{server.port}", "secret", text]
            env = {"PATH": os.defpath}  # so that no proxy or key of the user's is picked up
            return subprocess.run(command, capture_output=True, env=env, timeout=180)

        yield run


@pytest.mark.parametrize("client", ["pipecat", "pipecat-realtime"])
def test_pipecat_hears_each_sentence_in_order(listen, client):
    result = listen(client, TEXT)
    assert result.returncode == 0, result.stderr.decode()
    assert_same_speech(from_pcm(result.stdout), expected())


def test_livekit_hears_mp3_in_events(listen):
    result = listen("livekit", TEXT)
    assert result.returncode == 0, result.stderr.decode()
    delay = round((1105 - 576) * 24_000 / RATE)  # a streamed MP3's padding, less a frame it skips
    assert_same_speech(from_pcm(result.stdout), expected(), delay=delay, padding=1152)


@pytest.mark.parametrize(
    ("client", "words"), [("livekit", "APIConnectionError"), ("pipecat-realtime", "failed")]
)
def test_a_failure_in_mid_stream_is_noticed(listen, client, words):
    result = listen(client, f"Fine. {FAULT}")
    assert result.returncode == 1 and words in result.stderr.decode().splitlines()[-1]
