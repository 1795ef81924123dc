"""Pipecat's, LiveKit's and Cartesia's own classes, which `make test-full` installs."""

import json
import os
import re
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import ROOT, TESTS
from support.serving import serving, wait_until
from support.speaking import (
    FAULT,
    PAUSE,
    RATE,
    TEXT,
    Hummer,
    assert_same_speech,
    expected,
    from_pcm,
    humming,
)

from stretto.engine import Engine

pytestmark = pytest.mark.full

PYTHON = ROOT / ".venv/frameworks/bin/python"
# Nothing else, so that no proxy or key of the user's is picked up.
ENV = {"PATH": os.defpath, "PYTHONPATH": str(TESTS / "frameworks/standins")}
STREAMING = ["pipecat", "pipecat-tokens", "livekit", "sdk"]  # clients of Cartesia's socket
TURN = ("The total is $5.20 for now.", "Dr. Reyes will call you back.", "Is that all for today?")
WHOLE = " ".join(TURN)
TOKENS = re.findall(r" ?[^ ]{1,3}", WHOLE)
SENTENCE_SECONDS = 3
CLOCK_ERROR = 0.3  # seconds: a word this near to an interruption may fall on either side


def run(script, client, server, key, argument):
    assert PYTHON.exists(), "Run `make test-full`, which installs the frameworks."
    command = [PYTHON, "-P", TESTS / "frameworks" / script, client, f"127.0.0.1:{server.port}"]
    return subprocess.run([*command, key, argument], capture_output=True, env=ENV, timeout=180)


@pytest.fixture(scope="module")
def listen():
    with serving(humming(), api_key="secret") as server:
        yield lambda client, text: run("listen.py", client, server, "secret", text)


@pytest.fixture(scope="module")
def slow_talker():
    with serving(humming(slow=Hummer(25 * SENTENCE_SECONDS)), api_key="secret") as server:
        server.client.headers["x-api-key"] = "secret"
        stream, server.streams = server.engine.stream, []

        async def kept(request, more):
            audio = await stream(request, more)
            server.streams += [audio] if more else []
            return audio

        server.engine.stream = kept
        yield server


@pytest.mark.parametrize(
    "client",
    ["pipecat", "pipecat-realtime", "pipecat-cartesia", "livekit-cartesia", "sdk-bytes", "sdk-sse"],
)
def test_each_sentence_is_heard_in_order(listen, client):
    result = listen(client, TEXT)
    assert result.returncode == 0, result.stderr.decode()
    assert_same_speech(from_pcm(result.stdout), expected(), padding=240)  # LiveKit ends on 10 ms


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


def converse(client, server, *turns):
    """Each turn's seconds of sound played, and the framework's record of it."""
    result = run("converse.py", client, server, "secret", json.dumps(turns))
    assert result.returncode == 0, result.stderr.decode()[-3000:]
    wait_until(server.is_idle, 10)
    return [json.loads(line) for line in result.stdout.splitlines()]


def words_in(record):
    """LiveKit loses the space after a sentence whose times came before the next was written."""
    return re.sub(r"\.(?=[A-Z])", ". ", record).split()


def assert_whole(seconds, record):
    assert seconds == pytest.approx(len(TURN) * SENTENCE_SECONDS, abs=0.05)
    assert words_in(record) == WHOLE.split()


def assert_holds_only_what_was_played(server, seconds, record, lag=CLOCK_ERROR):
    """Pipecat records a word as it starts, and LiveKit as it ends."""
    words = server.streams[-1].words  # the engine's own times, with no filler
    position = seconds + PAUSE * (seconds // SENTENCE_SECONDS)
    ended = sum(word.end < position - lag for word in words)
    begun = sum(word.start < position + CLOCK_ERROR for word in words)
    said = words_in(record)
    assert said == WHOLE.split()[: len(said)]
    assert 0 < ended <= len(said) <= begun < len(WHOLE.split())


def pause_for(client):
    """Longer than the client waits for a message, and than the first sentence lasts."""
    return 11 if client == "livekit" else 6


@pytest.mark.parametrize("client", STREAMING)
def test_a_turn_is_interrupted_and_the_next_is_whole(slow_talker, client):
    cut = {"script": TOKENS, "interrupt": 4}
    _, whole, heard = converse(client, slow_talker, cut, {"script": TOKENS}, cut)
    assert_whole(*whole)
    if client != "sdk":
        assert_holds_only_what_was_played(slow_talker, *heard)


@pytest.mark.parametrize("client", STREAMING)
def test_a_writer_who_pauses_loses_no_word_and_no_time(slow_talker, client):
    # These two hold a sentence back until the next has begun.
    at = TOKENS.index(" cal" if client in ("pipecat", "livekit") else " Dr.")
    script = [*TOKENS[:at], pause_for(client), *TOKENS[at:]]
    whole, cut = converse(
        client, slow_talker, {"script": script}, {"script": script, "interrupt": 5}
    )
    assert_whole(*whole)
    if client != "sdk":
        # LiveKit paces its record by the turn's mean rate, which a long pause makes slow.
        lag = 1.5 if client == "livekit" else CLOCK_ERROR
        assert_holds_only_what_was_played(slow_talker, *cut, lag)


@pytest.mark.parametrize("client", STREAMING)
def test_a_queued_start_loses_no_word_and_no_time(slow_talker, client, monkeypatch):
    scheduler = slow_talker.engine._scheduler
    monkeypatch.setattr(scheduler, "schedule", lambda *_: None)

    def let_in():
        wait_until(lambda: scheduler.waiting)
        time.sleep(pause_for(client))
        monkeypatch.undo()
        slow_talker.speak("Wake the engine.")

    threading.Thread(target=let_in, daemon=True).start()
    turn = {"script": TOKENS, "interrupt": None if client == "sdk" else 4}
    [heard] = converse(client, slow_talker, turn)
    if client == "sdk":
        assert_whole(*heard)
    else:
        assert_holds_only_what_was_played(slow_talker, *heard)


@pytest.mark.parametrize("client", ["pipecat", "livekit", "sdk"])
def test_a_wrong_key_is_reported(slow_talker, client):
    result = run("converse.py", client, slow_talker, "other", json.dumps([{"script": TOKENS}]))
    assert result.returncode == 1 and "401" in result.stderr.decode().splitlines()[-1]


ANSWER = (
    "The harbor opens at six in the morning. The first ferry leaves half an hour later. "
    "You can buy a ticket on board, or at the little office beside the lighthouse."
)


class ChatModel(BaseHTTPRequestHandler):
    """Always writes ANSWER, and keeps the conversations that it is sent."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.conversations.append(body["messages"])
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for token in re.findall(r" ?\S+", ANSWER):
            chunk = {"choices": [{"index": 0, "delta": {"content": token}}]}
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())


def test_the_manuals_bot_is_interrupted_by_voice(starter, tmp_path):
    engine = Engine({"starter": starter, "whisper": "openai/whisper-tiny"})
    with serving(engine) as server, ThreadingHTTPServer(("127.0.0.1", 0), ChatModel) as chat:
        chat.conversations = []
        threading.Thread(target=chat.serve_forever, daemon=True).start()
        for after, words in [(0, "When does the harbor open?"), (3, "Wait, please stop talking.")]:
            speech = server.speak(words, response_format="pcm", sample_rate=16_000, seed=1)
            (tmp_path / str(after)).write_bytes(bytes(32_000 * (not after)) + speech.content)
        code = re.search(r"# bot.py\n(.*?)```", (ROOT / "docs/clients.md").read_text(), re.S)[1]
        code = code.replace("localhost:8000", f"127.0.0.1:{server.port}")
        code = code.replace("localhost:11434", f"127.0.0.1:{chat.server_port}")
        assert "localhost" not in code
        bot = subprocess.Popen([PYTHON, "-P", "-c", code], env=ENV | {"MICROPHONE": str(tmp_path)})
        try:
            wait_until(lambda: len(chat.conversations) > 1 or bot.poll() is not None)
        finally:
            bot.kill()
            bot.wait()
            chat.shutdown()
    _, question, answer, objection = (message["content"] for message in chat.conversations[1])
    assert "open" in question and ANSWER.startswith(answer) and "wait" in objection.lower()
    assert 5 < len(answer.split()) < 22
