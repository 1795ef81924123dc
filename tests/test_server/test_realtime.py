"""Text in and audio out over a WebSocket."""

import base64
import json
import logging
import socket

import openai
import pytest
from openai.types import realtime as types
from support.clip_files import tone, wav
from support.decoding import decode
from support.serving import serving, wait_until
from support.speaking import (
    FAULT,
    SENTENCES,
    TEXT,
    Hummer,
    assert_freed_before_the_next_step,
    assert_same_speech,
    expected,
    from_pcm,
    humming,
)
from websockets.sync.client import connect

from stretto.server.routes.realtime import session
from stretto.server.sockets import channel, text

DELTA, TIMESTAMP = "response.output_audio.delta", "response.output_audio.timestamp"
APPEND = "response.input_text.append"
SHORT = Hummer(clones=True)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voices")
    (folder / "ann.wav").write_bytes(wav(tone()))
    (folder / "ann.txt").write_text("Ann.")
    engine = humming(short=SHORT, long=Hummer(1500))
    with serving(engine, voices=folder) as running:
        yield running
        wait_until(running.is_idle, 10)


def message(words, role="user"):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": words}]}


class Client:
    def __init__(self, connection):
        self.connection, self.events = connection, []
        self.until("session.created")

    def send(self, kind, **fields):
        self.connection.send(json.dumps({"type": kind, **fields}))

    def until(self, kind):
        while True:
            self.events.append(event := json.loads(self.connection.recv(20)))
            if event["type"] == kind:
                return event

    def update(self, **options):
        self.send("session.update", session=options)
        return self.until("session.updated")["session"]

    def create(self, words=TEXT, **options):
        self.send("response.create", response={"input": [message(words)], **options})
        return self.until("response.created")["response"]["id"]

    def done(self):
        return self.until("response.done")["response"]

    def of(self, identity, kind):
        return [e for e in self.events if e["type"] == kind and e["response_id"] == identity]

    def audio(self, identity):
        return b"".join(base64.b64decode(event["delta"]) for event in self.of(identity, DELTA))

    def assert_speaks(self, **wanted):
        identity = self.create()
        assert self.done()["status"] == "completed"
        assert_same_speech(from_pcm(self.audio(identity)), expected(**wanted))


@pytest.fixture
def client(server):
    with server.realtime() as connection:
        yield Client(connection)


def test_the_openai_package_speaks_and_every_event_fits_its_types(server):
    url = f"{server.url}/v1"
    package = openai.OpenAI(base_url=url, websocket_base_url=f"ws{url[4:]}", api_key="any")
    options = {"model": "gpt-realtime", "websocket_connection_options": {"proxy": None}}
    with package, package.realtime.connect(**options) as connection:
        output = {"format": {"type": "audio/pcm", "rate": 24_000}, "voice": "marin"}
        connection.session.update(session={"type": "realtime", "audio": {"output": output}})
        connection.response.cancel(response_id="resp_none")
        connection.response.create(
            response={
                "conversation": "none",
                "instructions": "Read this aloud.",
                "input": [message("Be brief.", "system"), message(TEXT)],
                "metadata": {"context_id": "<a>"},
            }
        )
        events = []
        for event in connection:
            events.append(event.to_dict(warnings=False))
            if event.type == "response.done":
                break
    shapes = {
        "session.created": types.SessionCreatedEvent,
        "session.updated": types.SessionUpdatedEvent,
        "error": types.RealtimeErrorEvent,
        "response.created": types.ResponseCreatedEvent,
        DELTA: types.ResponseAudioDeltaEvent,
        TIMESTAMP: None,
        "response.output_audio.done": types.ResponseAudioDoneEvent,
        "response.done": types.ResponseDoneEvent,
    }
    assert list(dict.fromkeys(event["type"] for event in events)) == list(shapes)
    assert len({event["event_id"] for event in events}) == len(events)
    for event in events:
        if shape := shapes[event["type"]]:
            shape.model_validate(event)
    response = events[-1]["response"]
    assert (response["status"], response["metadata"]) == ("completed", {"context_id": "<a>"})
    assert SHORT.instructions is None
    audio = b"".join(base64.b64decode(event["delta"]) for event in events if "delta" in event)
    assert_same_speech(from_pcm(audio), expected())
    timings = [(e["start"], e["end"], e["text"]) for e in events if e["type"] == TIMESTAMP]
    assert timings == [(0, 0.8, SENTENCES[0]), (0.9, 1.7, SENTENCES[1])]


@pytest.mark.parametrize(
    ("kind", "name", "asked", "rate"),
    [("pcmu", "mulaw", None, 8000), ("pcma", "alaw", None, 8000), ("pcm", "pcm", 16_000, 16_000)],
)
def test_formats(client, kind, name, asked, rate):
    shown = client.update(audio={"output": {"format": {"type": f"audio/{kind}", "rate": asked}}})
    assert shown["audio"]["output"]["format"] == {"type": f"audio/{kind}", "rate": rate}
    identity = client.create()
    client.done()
    assert_same_speech(decode(name, client.audio(identity), rate)[0], expected(rate=rate))


def test_an_update_keeps_what_it_leaves_out_and_a_response_overrides_only_for_itself(client):
    client.update(audio={"output": {"voice": "ann"}})
    client.update(audio={"output": {"speed": 2}})
    identity = client.create(audio={"output": {"voice": "default"}})
    client.done()
    assert_same_speech(from_pcm(client.audio(identity)), expected(speed=2))
    client.assert_speaks(speed=2, transcript="Ann.")


def test_responses_run_side_by_side_and_a_cancel_ends_only_its_own(client):
    waiting = client.create("Still being written, and", open=True)
    texts = [f"This is number {number}." for number in range(12)]
    identities = [client.create(words) for words in texts]
    client.send("response.cancel", response_id=waiting)
    while sum(event["type"] == "response.done" for event in client.events) <= len(texts):
        client.done()
    ends = {e["response"]["id"]: e["response"] for e in client.events if "response" in e}
    assert ends[waiting]["status_details"] == {"type": "cancelled", "reason": "client_cancelled"}
    for identity, words in zip(identities, texts, strict=True):
        assert ends[identity]["status"] == "completed"
        assert_same_speech(from_pcm(client.audio(identity)), expected([words]))


@pytest.mark.parametrize("how", ["cancel", "cancel all", "close", "drop"])
def test_leaving_frees_the_row_before_the_next_step(server, client, how):
    def begin():
        client.update(model="long")
        identity = client.create()
        return {
            "cancel": lambda: client.send("response.cancel", response_id=identity),
            "cancel all": lambda: client.send("response.cancel"),
            "close": client.connection.close,
            "drop": lambda: client.connection.socket.shutdown(socket.SHUT_RDWR),
        }[how]

    assert_freed_before_the_next_step(server.engine, begin)
    if "cancel" in how:
        assert client.done()["status"] == "cancelled"


@pytest.mark.parametrize("size", [1, 4, 1000])
def test_appended_text_is_spoken_from_its_first_clause(client, size):
    spoken = ["Well, to be honest,", "Dr. Reyes paid $3.50 for it.", "That was all"]
    whole = f"{spoken[0]} {spoken[1]}\n\n🙂 {spoken[2]}"
    spoken[2] = f"🙂 {spoken[2]}"
    client.send("response.create", response={"open": True})
    for index, (start, stop) in enumerate([(0, 30), (30, len(whole))]):
        for at in range(start, stop, size):
            client.send(APPEND, text=whole[at : min(at + size, stop)])
        assert client.until(TIMESTAMP)["text"] == spoken[index]  # while the text is still open
    client.send(APPEND, last=True)
    response = client.done()
    assert response["status"] == "completed"
    spans = [whole[e["text_start"] : e["text_end"]] for e in client.of(response["id"], TIMESTAMP)]
    assert spans == spoken
    assert_same_speech(from_pcm(client.audio(response["id"])), expected(spoken))


def test_text_with_no_marks_starts_too_and_most_tokens_cost_no_search(client, monkeypatch):
    searches, complete = [], text.complete
    monkeypatch.setattr(text, "complete", lambda *a: searches.append(a) or complete(*a))
    client.create("", open=True)
    for _ in range(40):
        client.send(APPEND, text="word ")
        client.update()  # so that each is handled alone
    client.until(DELTA)
    assert len(searches) < 10


def test_an_open_response_that_is_forgotten_says_what_it_has(client, monkeypatch):
    monkeypatch.setattr(text, "IDLE_SECONDS", 0.1)
    identity = client.create("Half a", open=True)
    response = client.done()
    assert response["status"] == "incomplete"
    assert response["status_details"]["error"]["code"] == "input_timeout"
    assert_same_speech(from_pcm(client.audio(identity)), expected(["Half a"]))


def test_a_flush_speaks_what_has_come_and_a_silence_a_finished_sentence(client):
    identity = client.create("Half a", open=True)
    client.send(APPEND, flush=True)
    assert client.until(TIMESTAMP)["text"] == "Half a"
    client.send(APPEND, text=" mind.")
    assert client.until(TIMESTAMP)["text"] == "mind."
    client.send(APPEND, text=" More", last=True)
    assert client.done()["status"] == "completed"
    assert_same_speech(from_pcm(client.audio(identity)), expected(["Half a", "mind.", "More"]))


def test_words_are_spans_of_the_joined_text_and_come_before_their_audio_ends(client):
    whole = 'It is $5.20. <break time="500ms"/> Thank you.'
    output = {"timestamps": "word", "format": {"type": "audio/pcmu"}}
    client.create("", open=True, audio={"output": output})
    for character in whole:
        client.send(APPEND, text=character)
    client.send(APPEND, last=True)
    client.done()
    words, seconds = [], 0
    for event in client.events:
        seconds += len(base64.b64decode(event.get("delta", ""))) / 8000
        if event["type"] == "response.output_audio.word":
            assert whole[event["text_start"] : event["text_end"]] == event["text"]
            assert event["end"] >= seconds - 0.001
            words.append(event)
    assert [word["text"] for word in words] == ["It", "is", "$5.20.", "Thank", "you."]
    assert words[3]["start"] - words[2]["end"] >= 0.499 and words[-1]["end"] <= seconds


def test_limits_refuse_an_event_and_lose_nothing_else(client, monkeypatch):
    monkeypatch.setattr(channel, "MAX_UTTERANCES", 2)
    first, second = (client.create("Kept", open=True) for _ in range(2))
    client.send("response.create", response={"open": True})
    assert client.until("error")["error"]["code"] == "too_many_responses"
    client.send(APPEND, text="for the refused one")
    assert client.until("error")["error"]["code"] == "response_not_open"
    client.send(APPEND, response_id=first, text="a" * 99_997)
    assert client.until("error")["error"]["code"] == "text_too_long"
    client.send("response.cancel", response_id=second)
    client.create("", open=True)  # the cancel made room at once
    client.send(APPEND, response_id=first, text=" whole.", last=True)
    while client.done()["id"] != first:
        pass
    assert_same_speech(from_pcm(client.audio(first)), expected(["Kept whole."]))


def test_a_client_that_stops_reading_is_held_back_and_can_still_cancel(server):
    url = f"ws://127.0.0.1:{server.port}/v1/realtime"
    with connect(url, sock=server.connect(receive_bytes=2**18), max_queue=1) as connection:
        client = Client(connection)
        client.update(audio={"output": {"format": {"rate": 96_000}}})  # fills the socket sooner
        client.create("Go on. " * 5000)  # 75 minutes
        wait_until(
            lambda: any(each.unread_seconds > 2 for each in server.engine._scheduler.running), 30
        )
        assert next(iter(server.engine._scheduler.running)).samples < 200 * 22_050
        client.send("response.cancel")
        wait_until(server.is_idle, 10)
        assert client.done()["status"] == "cancelled"


def creating(**options):
    return {"type": "response.create", "response": {"input": [message("Hi.")], **options}}


def updating(**output):
    return {"type": "session.update", "session": {"audio": {"output": output}}}


def test_bad_events_get_an_error_and_change_nothing(client):
    for event, code, param in [
        ("{", "invalid_json", None),
        ("[]", "invalid_json", None),
        ("[" * 100_000, "invalid_json", None),
        (b"\xff\xfe\xfd", "invalid_json", None),
        (" " * (2**21 + 1), "event_too_large", None),
        ({"type": ["response.create"]}, "unsupported_event", "type"),
        ({"type": "input_audio_buffer.append"}, "unsupported_event", "type"),
        ({"type": "session.update"}, "invalid_value", "session"),
        ({"type": "session.update", "session": {"model": "none"}}, "model_not_found", "model"),
        (updating(speed=2, voice="nobody"), "voice_not_found", "voice"),
        (updating(speed=float("nan")), "invalid_value", "session.audio.output.speed"),
        (updating(format={"type": "mp3"}), "invalid_value", "session.audio.output.format.type"),
        (creating(input=[], instructions="Say hello."), "invalid_value", "response.input"),
        (creating(output_modalities=["text"]), "invalid_value", "response.output_modalities.0"),
        (creating(metadata={"a": "b" * 513}), "invalid_value", "response.metadata.a"),
        (creating(input=[message("a" * 100_001)]), "text_too_long", "text"),
        ({"type": APPEND, "text": "Hi."}, "response_not_open", "response_id"),
        ({"type": "response.cancel"}, "response_cancel_not_active", "response_id"),
    ]:
        identity = "mine\ud800" if isinstance(event, dict) else None
        client.connection.send(json.dumps(event | {"event_id": identity}) if identity else event)
        error = client.until("error")["error"]
        assert (error["code"], error["param"], error["event_id"]) == (code, param, identity)
    assert {event["type"] for event in client.events} == {"session.created", "error"}
    client.assert_speaks()


@pytest.mark.parametrize(
    ("words", "voice", "code", "param"),
    [
        (f"Fine. {FAULT}", "alloy", "synthesis_failed", None),
        ("Hello.", "nobody", "voice_not_found", "voice"),
        ('Wait <break time="soon"/> here.', "alloy", None, "input"),
        ("...", "alloy", None, "input"),
    ],
)
def test_a_failed_response_says_so_twice_and_leaves_the_socket(client, words, voice, code, param):
    client.create(words, audio={"output": {"voice": voice}})
    error, response = client.until("error")["error"], client.done()
    assert (error["code"], error["param"], response["status"]) == (code, param, "failed")
    assert response["status_details"]["error"]["message"] == error["message"]
    client.assert_speaks()


def test_appended_text_that_cannot_be_spoken_fails_and_stays_out_of_the_log(client, caplog):
    caplog.set_level(logging.DEBUG, "stretto")
    client.create("This much is fine. And", open=True)
    client.until(TIMESTAMP)
    client.send(APPEND, text=" 你好", last=True)
    assert "你" in client.done()["status_details"]["error"]["message"]
    assert "你" not in caplog.text


def test_a_language_reaches_the_model(client):
    client.update(audio={"output": {"language": "en-US"}})
    client.assert_speaks()
    client.create(audio={"output": {"language": "fr"}})
    assert client.until("error")["error"]["param"] == "language"


def test_a_browsers_subprotocol_is_chosen(server):
    with server.realtime(subprotocols=["realtime", "openai-insecure-api-key.any"]) as connection:
        assert connection.subprotocol == "realtime"


def test_an_unknown_model_in_the_address_is_told_at_once_and_can_be_replaced(server):
    with connect(f"ws://127.0.0.1:{server.port}/v1/realtime?model=none", proxy=None) as connection:
        client = Client(connection)
        assert client.until("error")["error"]["code"] == "model_not_found"
        client.update(model="short")
        client.assert_speaks()


def test_a_complete_text_reaches_the_engine_whole(client, monkeypatch):
    calls, start = [], session.start
    monkeypatch.setattr(session, "start", lambda *a: calls.append(a) or start(*a))
    whole = f"\n 🙂 {TEXT}"
    identity = client.create(whole)
    client.done()
    assert [(request.text, more) for _, request, more in calls] == [(whole, None)]
    spans = [whole[e["text_start"] : e["text_end"]] for e in client.of(identity, TIMESTAMP)]
    assert spans == [f"🙂 {SENTENCES[0]}", SENTENCES[1]]
