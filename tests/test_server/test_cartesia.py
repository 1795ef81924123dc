"""Cartesia's protocol, in messages like its clients'. test_frameworks.py runs the clients."""

import base64
import io
import json
import logging
from contextlib import ExitStack, contextmanager

import httpx
import numpy as np
import pytest
import soundfile
from support.clip_files import tone, wav
from support.decoding import LEAD, by_ffmpeg
from support.serving import serving, wait_until
from support.speaking import (
    FAULT,
    PAUSE,
    SECONDS,
    SENTENCES,
    TEXT,
    Hummer,
    assert_freed_before_the_next_step,
    assert_same_speech,
    expected,
    from_pcm,
    humming,
    sse_events,
)
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from stretto.server.routes.cartesia import context
from stretto.server.sockets import channel
from stretto.server.transport import bodies

KEY = {"x-api-key": "secret"}
SETTINGS = {
    "model_id": "sonic-3.6",
    "voice": {"mode": "id", "id": None},
    "output_format": {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 24_000},
    "language": "en-GB",
}
SUBTYPES = {"pcm_s16le": "PCM_16", "pcm_f32le": "FLOAT", "pcm_mulaw": "ULAW", "pcm_alaw": "ALAW"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voices")
    (folder / "ann.wav").write_bytes(wav(tone()))
    (folder / "ann.txt").write_text("Ann.")
    engine = humming(short=Hummer(clones=True), long=Hummer(1500))
    with serving(engine, voices=folder, api_key="secret") as running:
        yield running
        wait_until(running.is_idle, 10)


class Client:
    def __init__(self, connection):
        self.connection, self.replies = connection, []

    def send(self, transcript, more=False, identity="a", **fields):
        message = {"transcript": transcript, "continue": more, "context_id": identity}
        self.connection.send(json.dumps(SETTINGS | message | fields))

    def cancel(self, identity="a"):
        self.connection.send(json.dumps({"context_id": identity, "cancel": True}))

    def until(self, kind):
        while True:
            self.replies.append(reply := json.loads(self.connection.recv(20)))
            assert reply["done"] == (reply["type"] == "done") and "context_id" in reply
            if reply["type"] == kind:
                return reply

    def audio(self, identity="a", **fields):
        wanted = {"context_id": identity, **fields}
        return audio_of(reply for reply in self.replies if wanted.items() <= reply.items())


def audio_of(replies):
    return from_pcm(b"".join(base64.b64decode(reply.get("data", "")) for reply in replies))


def words_of(replies):
    """Each word with its times. None may come after the audio that ends it."""
    words, seconds = [], 0
    for reply in replies:
        seconds += len(audio_of([reply])) / 24_000
        if times := reply.get("word_timestamps"):
            assert times["end"][0] >= seconds - 0.001
            words += zip(times["words"], times["start"], times["end"], strict=True)
    return words


@contextmanager
def connected(server, headers=KEY):
    url = f"ws://127.0.0.1:{server.port}/tts/websocket?cartesia_version=2025-04-16"
    with connect(url, additional_headers=headers, proxy=None) as connection:
        yield Client(connection)


@pytest.fixture
def client(server):
    with connected(server) as client:
        yield client


@pytest.fixture
def no_filler(monkeypatch):
    """Or a loaded machine would add silence."""
    monkeypatch.setattr(context, "FILLER_LEAD_SECONDS", -100)
    monkeypatch.setattr(context, "KEEP_ALIVE_SECONDS", 100)


def post(server, route="bytes", **fields):
    body = SETTINGS | {"transcript": TEXT} | fields
    return server.client.post(f"/tts/{route}", json=body, headers=KEY)


def test_sentences_with_no_space_between_are_spoken_at_once_and_apart(client, no_filler):
    options = {"max_buffer_delay_ms": 0, "add_timestamps": True}
    client.send("Good morning", True, **options)
    client.until("chunk")
    client.send(SENTENCES[1], True, **options)
    client.send("", **options)
    client.until("done")
    assert_same_speech(client.audio(), expected(["Good morning", SENTENCES[1]]))
    words = words_of(client.replies)
    assert [word for word, *_ in words] == ["Good", "morning", *SENTENCES[1].split()]
    assert words[1][2] <= SECONDS < SECONDS + PAUSE <= words[2][1] + 0.001


def test_tokens_of_two_contexts_are_joined_and_only_the_first_voice_counts(client):
    for at in range(0, len(TEXT), 3):
        client.send(TEXT[at : at + 3], True, "a", voice="ann")
        client.send(TEXT[at : at + 3], True, "b", generation_config={"speed": 2, "volume": 0.5})
    for identity in "ab":
        client.send(" ", False, identity, voice="6ccbfb76-1fc6-48f7-b71d-91ac6298247b")
        assert client.until("done")["context_id"] == identity
    assert {reply["type"] for reply in client.replies} == {"chunk", "done"}
    assert_same_speech(client.audio("a"), expected(transcript="Ann."))
    assert_same_speech(client.audio("b"), expected(speed=2) / 2)


def test_each_flush_is_answered_after_its_audio(client):
    client.send("", True, flush=True)
    client.send("Half a", True, flush=True)
    client.send("", True, flush=True)
    assert [client.until("flush_done")["flush_id"] for _ in range(3)] == [1, 2, 3]
    assert len(client.audio()) == len(client.audio(flush_id=2)) > SECONDS * 24_000
    client.send(" mind.", flush=True)
    assert client.until("flush_done")["flush_id"] == 4
    client.until("done")
    assert_same_speech(client.audio(), expected(["Half a", "mind."]))


def test_part_of_a_sentence_waits_no_longer_than_the_buffer_delay(client):
    client.send("Half a ", True, max_buffer_delay_ms=10)
    while len(client.audio()) < SECONDS * 24_000:
        client.until("chunk")
    client.send("")
    client.until("done")
    assert_same_speech(client.audio(), expected(["Half a"]))


@pytest.mark.parametrize("transcript", ["", " ", "🙂", '<emotion value="sad"/>'])
def test_a_turn_with_nothing_to_say_is_done(client, transcript):
    client.send(transcript, True, max_buffer_delay_ms=0)
    client.send(" ")
    client.until("done")
    assert not len(client.audio())


def test_a_turn_of_one_tag_is_spoken_or_refused(client):
    client.send('<sub alias="Yes">👍</sub>')
    client.until("done")
    assert_same_speech(client.audio(), expected(["Yes"]))
    client.send('<break time="soon"/>')
    assert "<break>" in client.until("error")["message"]


def test_a_writers_pause_is_filled_with_silence_that_the_times_count(client):
    options = {"max_buffer_delay_ms": 0, "add_timestamps": True, "generation_config": {"speed": 4}}
    client.send(SENTENCES[0], True, **options)
    while len(client.audio()) < 0.45 * 24_000:
        client.until("chunk")
    client.send(SENTENCES[1], **options)
    client.until("done")
    second, audio = expected(SENTENCES[1:], speed=4), client.audio()
    assert_same_speech(audio[-len(second) :], second)
    assert not audio[-len(second) - 4000 : -len(second) - 100].any()
    began, words = (len(audio) - len(second)) / 24_000, words_of(client.replies)
    assert began - 0.002 <= words[2][1] < words[-1][2] <= began + SECONDS / 4 + 0.002


@pytest.mark.parametrize("timed", [False, True])
def test_a_queued_context_is_kept_alive(monkeypatch, timed):
    monkeypatch.setattr(context, "KEEP_ALIVE_SECONDS", 0.01)
    with serving(humming(max_batch=1)) as server, connected(server) as client, ExitStack() as held:
        scheduler = server.engine._scheduler
        held.callback(scheduler.__dict__.pop, "schedule")
        scheduler.schedule = lambda *_: None
        client.send(SENTENCES[0], True, add_timestamps=timed)
        client.send("")
        assert [bool(client.until("chunk")["data"]) for _ in range(2)] == [timed] * 2
        held.close()
        client.send("Wake the engine.", identity="b")
        while client.until("done")["context_id"] != "a":
            pass
    audio, speech = client.audio(), expected(SENTENCES[:1])
    assert_same_speech(audio[-len(speech) :], speech)
    if timed:
        [(_, start, _), _] = words_of(r for r in client.replies if r["context_id"] == "a")
        assert start >= (len(audio) - len(speech)) / 24_000 - 0.002 > 0.15
    else:
        assert len(audio) == len(speech)


@pytest.mark.parametrize("how", ["cancel", "close"])
def test_leaving_frees_the_row_before_the_next_step(server, client, how):
    def begin():
        client.send(TEXT, True, model_id="long")
        return client.cancel if how == "cancel" else client.connection.close

    assert_freed_before_the_next_step(server.engine, begin)
    if how == "cancel":  # which has no reply, and leaves the id free
        client.cancel()
        client.send(TEXT)
        client.until("done")
        assert_same_speech(client.audio()[-len(expected()) :], expected())


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"voice": "nobody"}, 404, "ann"),
        ({"model_id": "none"}, 404, "short"),
        ({"voice": {"mode": "embedding", "embedding": [0.1]}}, 400, "voice.mode"),
        ({"output_format": {"container": "mp3"}}, 400, "output_format.container"),
        ({"generation_config": {"speed": 9}}, 400, "speed"),
        ({"language": "fr"}, 400, "'fr'"),
        ({"transcript": 'Wait <break time="soon"/> here.'}, 400, "<break"),
        ({"transcript": "a" * 100_001}, 400, "100,000"),
        ({"transcript": FAULT}, 500, "failed"),
    ],
)
def test_an_error_ends_its_context_once_and_leaves_the_socket(client, fields, status, words):
    client.send(**{"transcript": "Hello.", "more": True, "max_buffer_delay_ms": 0} | fields)
    error = client.until("error")
    assert (error["context_id"], error["status_code"]) == ("a", status)
    assert words in error["message"] and error["title"]
    assert error["request_id"] == client.connection.response.headers["x-request-id"]
    client.send("The rest of that turn.", True)
    client.send("")
    client.send(TEXT)
    client.until("done")
    assert [reply["type"] for reply in client.replies].count("error") == 1
    assert_same_speech(client.audio(), expected())


def test_bad_messages_and_the_limit_on_contexts(client, monkeypatch):
    monkeypatch.setattr(channel, "MAX_UTTERANCES", 1)
    client.send("Kept", True, "kept")
    for message, identity, code in [
        ("{", None, "invalid_json"),
        (" " * (2**21 + 1), None, "event_too_large"),
        ("[]," * 60_001, None, "event_too_large"),
        ('{"context_id": ["a"]}', None, "invalid_value"),
        ('{"continue": true}', None, "invalid_value"),
        ('{"context_id": "\\ud800", "transcript": 1}', "\ud800", "invalid_value"),
        ('{"context_id": "b", "transcript": "Hi."}', "b", "too_many_contexts"),
    ]:
        client.connection.send(message)
        error = client.until("error")
        assert (error["context_id"], error["error_code"]) == (identity, code)
    client.send(" whole.", identity="kept")
    client.until("done")
    assert_same_speech(client.audio("kept"), expected(["Kept whole."]))


def test_all_sockets_together_hold_only_so_much(server, monkeypatch):
    door = server.uvicorn._door
    wait_until(lambda: not door.socket_bytes, 10)
    monkeypatch.setattr(bodies, "MAX_HELD_BYTES", 300_000)
    with connected(server) as slow, connected(server) as client:
        # Most of a message, whose end never comes.
        slow.connection.socket.sendall(b"\x81\xff" + (2**20).to_bytes(8) + bytes(250_000))
        wait_until(lambda: door.socket_bytes > 250_000, 10)
        client.send("", True, "grown")
        for identity in ("grown", "new"):
            client.send("a" * 20_000, True, identity)
            error = client.until("error")
            assert (error["context_id"], error["error_code"]) == (identity, "server_full")

        monkeypatch.setattr(bodies, "MAX_HELD_BYTES", 0)
        for word in TEXT.split():  # Small ones are taken, and those that are handled do not count.
            client.send(f"{word} ", True, padding=" " * 20_000, flush=True)
            client.until("flush_done")
        slow.connection.socket.sendall(b"more")
        with pytest.raises(ConnectionClosed) as closed:
            slow.until("done")
        assert closed.value.rcvd.code == 1013
    wait_until(lambda: not door.socket_bytes, 10)


def test_text_after_the_last_is_refused(client):
    client.send(TEXT * 20, model_id="long")
    client.send("")
    client.send("More.")
    assert client.until("error")["error_code"] == "context_not_open"


def test_the_key_comes_in_either_header(server):
    with connected(server, {"authorization": "Bearer secret"}):
        pass
    with pytest.raises(InvalidStatus, match="401"), connected(server, {"x-api-key": "other"}):
        pass


def test_a_socket_has_one_log_line_and_counts_in_the_metrics(caplog):
    caplog.set_level(logging.INFO, "stretto")
    with serving(humming()) as server:
        with connected(server) as client:
            for _ in range(2):
                client.send(TEXT)
                client.until("done")
        wait_until(lambda: server.metric("stretto_requests_total", route="/tts/websocket"), 10)
        assert server.metric("stretto_audio_seconds_total") == pytest.approx(4 * (SECONDS + PAUSE))
    [line] = [json.loads(r.message) for r in caplog.records if r.name == "stretto.requests"]
    assert (line["path"], line["status"], line["streams"]) == ("/tts/websocket", 101, 2)
    assert "morning" not in caplog.text


def test_a_shutdown_finishes_open_contexts_and_starts_no_more():
    with serving(humming(), grace=60) as server, connected(server) as client:
        client.send(SENTENCES[0], True, max_buffer_delay_ms=0)
        client.until("chunk")
        server.uvicorn.should_exit = True
        wait_until(lambda: server.client.get("/health").status_code == 503)
        client.send("Too late.", identity="b")
        assert client.until("error")["status_code"] == 503
        client.send(SENTENCES[1])
        client.until("done")
    assert_same_speech(client.audio(), expected())


@pytest.mark.parametrize("encoding", SUBTYPES)
def test_bytes_in_each_encoding_bare_and_as_wav(server, encoding):
    output = {"encoding": encoding, "sample_rate": 16_000}
    voice = {"mode": "id", "id": "f786b574-daa5-4673-aa0c-cbe3e8534c02"}
    raw = post(server, voice=voice, output_format=output).content
    layout = {"format": "RAW", "subtype": SUBTYPES[encoding], "endian": "LITTLE", "channels": 1}
    heard, _ = soundfile.read(io.BytesIO(raw), samplerate=16_000, **layout)
    assert_same_speech(heard, expected(rate=16_000))
    file = post(server, output_format=output | {"container": "wav"}).content
    assert int.from_bytes(file[40:44], "little") == len(raw) == len(file) - 44
    with soundfile.SoundFile(io.BytesIO(file)) as read:
        assert (read.subtype, read.samplerate) == (SUBTYPES[encoding], 16_000)
        assert_same_speech(read.read(), heard)


@pytest.mark.parametrize(
    ("rate", "asked", "given"), [(44_100, 192, 192), (44_100, 32, 32), (24_000, 192, 160)]
)
def test_mp3_has_the_bit_rate_asked_for_or_the_nearest(server, rate, asked, given):
    output = {"container": "mp3", "sample_rate": rate, "bit_rate": asked * 1000}
    data = post(server, output_format=output).content
    heard, _ = by_ffmpeg(data)
    assert_same_speech(heard, expected(rate=rate), delay=LEAD["mp3"], padding=1152)
    assert len(data) * 8 / (len(heard) / rate) == pytest.approx(given * 1000, rel=0.1)


def test_an_emotion_chooses_the_voices_clip_of_that_name(server):
    upload = {"data": {"name": "ann/sad", "ref_text": "Sad."}, "headers": KEY}
    files = {"audio_sample": ("sad.wav", wav(tone()))}
    server.client.post("/v1/audio/voices", files=files, **upload).raise_for_status()
    for emotion, transcript in [("sad", "Sad."), ("happy", "Ann.")]:
        reply = post(server, voice="ann", generation_config={"emotion": emotion})
        assert_same_speech(from_pcm(reply.content), expected(transcript=transcript))


def test_events_over_http(server):
    reply = post(server, "sse", add_timestamps=True, context_id="c", speed="fast")
    *events, done = sse_events(reply.text.split("\n\n"))
    assert done == {"type": "done", "context_id": "c", "status_code": 200, "done": True}
    assert [word for word, *_ in words_of(events)] == TEXT.split()
    assert np.isclose(len(audio_of(events)) / 24_000, 2 * (SECONDS / 1.2 + PAUSE), atol=0.001)


def test_failures_over_http(server):
    for route in ("bytes", "sse"):
        error = post(server, route, transcript=" ").json()["error"]
        assert error["param"] == "transcript"
        assert post(server, route, model_id="none").json()["error"]["param"] == "model_id"
    lines, body = [], {"transcript": f"Fine. {FAULT}"}
    with (
        server.client.stream("POST", "/tts/sse", json=body, headers=KEY) as reply,
        pytest.raises(httpx.RemoteProtocolError),
    ):
        for line in reply.iter_lines():
            lines.append(line)
    error = sse_events(lines)[-1]
    assert (error["type"], error["status_code"], error["done"]) == ("error", 500, False)
