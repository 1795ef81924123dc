"""The `openai` package against a real server. Realtime has a file of its own."""

import base64
import io
import json
import logging
import time

import openai
import pytest
from support.clip_files import tone, wav
from support.decoding import LEAD, by_ffmpeg, decode
from support.serving import serving
from support.speaking import (
    RATE,
    SENTENCES,
    TEXT,
    Hummer,
    assert_same_speech,
    expected,
    humming,
    sse_events,
)
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from stretto.server import names
from stretto.server.encoders import ENCODERS
from stretto.server.errors import json_response

RATES = {"opus": 24_000, "pcm": 24_000, "mulaw": 8000, "alaw": 8000}
CLIP = wav(tone())


def client_of(server):
    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(
        base_url=f"{server.url}/v1", api_key="any", http_client=http, max_retries=0
    )


@pytest.fixture(scope="module")
def client():
    engine = humming(cloner=Hummer(clones=True), reader=Hummer())
    with serving(engine) as server, client_of(server) as client:
        yield client


def speak(client, text=TEXT, *, model="gpt-4o-mini-tts", voice="ash", extra=None, **fields):
    create = client.audio.speech.with_streaming_response.create
    with create(model=model, voice=voice, input=text, extra_body=extra, **fields) as reply:
        return b"".join(reply.iter_bytes()), reply.headers


def assert_file(name, data, *, whole, rate=None):
    rate = rate or RATES.get(name, RATE)
    heard, heard_rate = decode(name, data, rate, whole=whole)
    assert heard_rate == rate
    delay = 0 if name == "mp3" and whole else LEAD.get(name, 0)
    assert_same_speech(heard, expected(rate=rate), delay=delay, padding=1152 if delay else 0)


def assert_voice(client, transcript, **fields):
    data, _ = speak(client, response_format="wav", **fields)
    assert_same_speech(decode("wav", data, RATE)[0], expected(rate=RATE, transcript=transcript))


@pytest.mark.parametrize("whole", [True, False], ids=["whole", "streamed"])
@pytest.mark.parametrize("name", ENCODERS)
def test_every_format_holds_the_speech(client, name, whole):
    data, headers = speak(client, response_format=name, extra={"stream": not whole})
    assert headers["content-type"] == ENCODERS[name].media_type
    assert headers["x-sample-rate"] == str(RATES.get(name, RATE))
    assert ("content-length" in headers) == whole
    assert_file(name, data, whole=whole)


@pytest.mark.parametrize(("name", "whole"), [*((n, False) for n in ENCODERS), ("wav", True)])
def test_every_format_in_events(client, name, whole):
    extra = {"stream": False} if whole else None
    body, _ = speak(client, response_format=name, stream_format="sse", extra=extra)
    *events, done = sse_events(body.decode().split("\n\n"))
    deltas = [base64.b64decode(e["audio"]) for e in events if e["type"] == "speech.audio.delta"]
    assert len(deltas) > 1
    assert_file(name, b"".join(deltas), whole=whole)
    kind = {"type": "speech.audio.timestamp"}
    assert [event for event in events if "audio" not in event] == [
        kind | {"start": 0.0, "end": 0.8, "text_start": 0, "text_end": 13, "text": SENTENCES[0]},
        kind | {"start": 0.9, "end": 1.7, "text_start": 14, "text_end": 42, "text": SENTENCES[1]},
    ]
    usage = {"input_tokens": 42, "output_tokens": 36, "total_tokens": 78}
    assert done == {"type": "speech.audio.done", "usage": usage}


@pytest.mark.parametrize(("name", "rate"), [("pcm", 8000), ("opus", 48_000), ("mp3", 44_100)])
def test_a_word_comes_no_later_than_the_audio_that_ends_it(client, name, rate):
    extra = {"timestamps": "word", "sample_rate": rate}
    body, _ = speak(client, response_format=name, stream_format="sse", extra=extra)
    words, data = [], b""
    for event in sse_events(body.decode().split("\n\n")):
        data += base64.b64decode(event.get("audio", ""))
        if event["type"] == "speech.audio.word":
            heard = decode(name, data, rate)[0] if data and name == "pcm" else ()
            heard = by_ffmpeg(data)[0] if data and name != "pcm" else heard
            assert event["end"] >= (len(heard) - LEAD.get(name, 0)) / rate - 0.001
            assert TEXT[event["text_start"] : event["text_end"]] == event["text"]
            words.append((event["text"], event["estimated"]))
    assert words == [(word, True) for word in TEXT.split()]


def test_a_bad_tag_is_refused_by_name_however_late_it_comes(client):
    with pytest.raises(openai.BadRequestError, match="<break"):
        speak(client, "Fine. " * 20 + 'Wait <break time="soon"/> here.')


def test_speed_and_sample_rate(client):
    data, _ = speak(client, response_format="wav", speed=2, extra={"sample_rate": 48_000})
    heard, rate = decode("wav", data, None)
    assert rate == 48_000
    assert_same_speech(heard, expected(rate=rate, speed=2))


def test_models_are_listed(client):
    assert [model.id for model in client.models.list()] == ["cloner", "reader"]


def upload(client, name, transcript):
    sample, extra = ("clip.wav", io.BytesIO(CLIP)), {"ref_text": transcript}
    return client.audio.voices.create(name=name, audio_sample=sample, consent="", extra_body=extra)


def test_a_voice_is_made_used_and_deleted(client):
    voice = upload(client, "ann", "Ann's words.")
    assert_voice(client, "Ann's words.", voice="ann")
    assert_voice(client, "Ann's words.", voice={"id": voice.id})
    assert_voice(client, "Other words.", voice="ann", extra={"ref_text": " Other\r\nwords. "})
    with pytest.raises(openai.BadRequestError, match="cannot clone"):
        speak(client, model="reader", voice="ann")
    client.audio.voices.delete(voice.id)
    with pytest.raises(openai.NotFoundError, match="Known voices: default"):
        speak(client, voice="ann")


def test_a_clip_in_the_request_is_the_voice(client):
    uri = f"data:audio/wav;base64,{base64.b64encode(CLIP).decode()}"
    assert_voice(client, "Once.", extra={"ref_audio": uri, "ref_text": "Once."})


def test_a_stored_voice_takes_over_one_of_openais_names(client):
    assert_voice(client, None, voice="nova")
    voice = upload(client, "nova", "Mine.")
    assert_voice(client, "Mine.", voice="nova")
    assert_voice(client, None, voice="onyx")
    with pytest.raises(openai.BadRequestError, match="These can: cloner"):
        speak(client, model="reader", voice="nova")
    client.audio.voices.delete(voice.id)
    assert_voice(client, None, voice="nova")


def test_the_default_voice(tmp_path, monkeypatch):
    monkeypatch.setattr(names, "DEFAULT_VOICE_SECONDS", 0.05)
    for name in ("ann", "echo"):
        (tmp_path / f"{name}.wav").write_bytes(CLIP)
        (tmp_path / f"{name}.txt").write_text(name)
    engine = humming(cloner=Hummer(clones=True), reader=Hummer())
    with serving(engine, voices=tmp_path, default_voice="ann") as server, client_of(server) as c:
        for voice in (None, "default", "alloy"):
            assert_voice(c, "ann", voice=voice)
            assert_voice(c, None, voice=voice, model="reader")
        assert_voice(c, "echo", voice="echo")

        (tmp_path / "ann.txt").write_text("Edited.")
        time.sleep(0.05)
        assert_voice(c, "Edited.")
        (tmp_path / "ann.wav").unlink()
        time.sleep(0.05)
        with pytest.raises(openai.NotFoundError, match="default voice is gone"):
            speak(c)


@pytest.mark.parametrize(
    ("fields", "kind", "param", "code"),
    [
        ({"text": ""}, openai.BadRequestError, "input", None),
        ({"extra": {"ref_audio": ""}}, openai.BadRequestError, "ref_audio", None),
        ({"extra": {"sample_steps": 0}}, openai.BadRequestError, "sample_steps", None),
        ({"extra": {"timestamps": "phone"}}, openai.BadRequestError, "timestamps", None),
        ({"speed": 9}, openai.BadRequestError, "speed", None),
        ({"model": "whisper-1"}, openai.NotFoundError, "model", "model_not_found"),
        ({"voice": {"id": "nobody"}}, openai.NotFoundError, "voice", "voice_not_found"),
        ({"text": "Fault."}, openai.InternalServerError, None, "synthesis_failed"),
    ],
)
def test_errors_arrive_as_the_packages_own(client, fields, kind, param, code):
    with pytest.raises(kind) as caught:
        speak(client, **fields)
    assert (caught.value.param, caught.value.code) == (param, code)
    assert caught.value.request_id.startswith("req_")


def test_the_text_stays_out_of_the_log(client, caplog):
    with caplog.at_level(logging.DEBUG, "stretto"), pytest.raises(Exception, match="incomplete"):
        speak(client, "Rosebud. Fault.", instructions="Rosebud", extra={"unheard_of": "Rosebud"})
    ours = " ".join(r.getMessage() for r in caplog.records if r.name.startswith("stretto"))
    assert "unheard_of" in ours and "broken off" in ours and "Rosebud" not in ours


@pytest.fixture(scope="module")
def server():
    with serving(humming(**{"first": Hummer(), "org/second": Hummer()})) as running:
        yield running


def test_one_model_can_be_retrieved(server):
    with client_of(server) as client:
        first, second = client.models.list().data
        assert client.models.retrieve("org/second") == second
        assert client.models.retrieve("tts-1") == first
        with pytest.raises(openai.NotFoundError, match="Known models: first, org/second"):
            client.models.retrieve("org/third")
    assert server.client.get("/v1/models/org/second").json()["id"] == "org/second"
    assert len(server.client.get("/v1/models/").json()["data"]) == 2


def test_a_language_may_have_capitals_and_a_region(server):
    assert server.speak(language="EN-us").content == server.speak(language="en").content


@pytest.mark.parametrize("path", ["/v1/audio/speech", "/tts"])
def test_a_body_that_is_not_utf_8_is_told_so(server, path):
    body, headers = '{"input": "café"}'.encode("cp1252"), {"content-type": "application/json"}
    reply = server.client.post(path, content=body, headers=headers)
    assert reply.status_code == 400 and "not valid UTF-8, at byte 14" in reply.text


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("/audio/speech", " Did you mean '/v1/audio/speech'?"),
        ("/v1/v1/audio/speech", " Did you mean '/v1/audio/speech'?"),
        ("/v1/chat", ""),
    ],
)
def test_a_404_names_the_path_and_the_likely_one(server, path, advice):
    reply = server.client.post(path, json={})
    assert reply.status_code == 404
    assert reply.json()["error"]["message"] == f"There is nothing at {path!r}.{advice}"


@pytest.mark.parametrize(
    ("method", "path", "status", "advice"),
    [
        ("GET", "/v1/audio/speech", 405, "takes POST, not GET"),
        ("PUT", "/v1/audio/voices", 405, "takes GET or POST, not PUT"),
        ("PUT", "/v1/audio/voices/ann", 405, "DELETE"),
        ("GET", "/v1/realtime", 404, "needs a WebSocket"),
        ("HEAD", "/health", 200, ""),
    ],
)
def test_the_wrong_kind_of_request_is_told_the_right_one(server, method, path, status, advice):
    reply = server.client.request(method, path)
    assert reply.status_code == status and advice in reply.text


def test_a_websocket_to_the_wrong_path_gets_the_same_404(server):
    with pytest.raises(InvalidStatus) as refusal:
        connect(f"ws://127.0.0.1:{server.port}/realtime", proxy=None)
    reply = refusal.value.response
    assert reply.status_code == 404 and b"Did you mean '/v1/realtime'?" in reply.body


def test_an_error_is_readable_as_it_is_sent(server):
    def refusal(body):
        headers = {"content-type": "application/json"}
        return server.client.post("/v1/audio/speech", content=body, headers=headers)

    assert "'你好'" in refusal('{"input": "Hi.", "voice": "你好"}').text
    assert "control character, at character 12" in refusal('{"input": "a\nb"}').text
    assert json.loads(json_response(400, "a\ud800").body) == "a\ud800"
