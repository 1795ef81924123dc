"""A voice that was asked for is used or refused, on every route."""

import asyncio
import base64
import json
import threading
import time

import pytest
from support.clip_files import tone, wav
from support.serving import creation, decode, serving
from support.speaking import RATE, TEXT, Hummer, assert_same_speech, expected, from_pcm, humming

from stretto.engine import InputError
from stretto.server.app import create_app
from stretto.server.names import VoiceNames
from stretto.server.settings import Settings
from stretto.server.voices import dropped
from stretto.server.voices.store import VoiceStore

CLIP = wav(tone())
URI = f"data:audio/wav;base64,{base64.b64encode(CLIP).decode()}"


@pytest.fixture(scope="module")
def voices(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voices")
    for name in ("ann", "nova"):
        (folder / f"{name}.wav").write_bytes(CLIP)
        (folder / f"{name}.txt").write_text(name)
    return folder


@pytest.fixture(scope="module")
def server(voices):
    engine = humming(reader=Hummer(), cloner=Hummer(clones=True))
    with serving(engine, voices=voices, default_voice="ann") as running:
        yield running


def realtime_events(server, model, voice):
    session = {"model": model, "audio": {"output": {"voice": voice}}}
    with server.realtime() as socket:
        socket.send(json.dumps({"type": "session.update", "session": session}))
        socket.send(creation(TEXT))
        while (event := json.loads(socket.recv(20)))["type"] != "response.done":
            yield event


@pytest.mark.parametrize(
    ("model", "voice", "heard"),
    [
        (None, "nova", "nova"),
        ("tts-1", "ann", "ann"),
        (None, None, "ann"),
        ("gpt-realtime", "alloy", "ann"),
        ("reader", "alloy", None),
    ],
)
def test_the_voice_chooses_the_model_unless_one_is_named(server, model, voice, heard):
    reply = server.speak(TEXT, model=model, voice=voice, response_format="pcm")
    assert_same_speech(from_pcm(reply.content), expected(transcript=heard))
    events = realtime_events(server, model, voice)
    audio = b"".join(base64.b64decode(event["delta"]) for event in events if "delta" in event)
    assert_same_speech(from_pcm(audio), expected(transcript=heard))
    body = {"text": TEXT, "model": model or "", "speaker": voice or "default"}
    samples, _ = decode(server.client.post("/", json=body).content)
    assert_same_speech(samples, expected(rate=RATE, transcript=heard))


def test_a_clip_chooses_the_model_too(server):
    reply = server.speak(TEXT, ref_audio=URI, ref_text="Once.", response_format="pcm")
    assert_same_speech(from_pcm(reply.content), expected(transcript="Once."))


def test_a_model_that_cannot_clone_refuses_and_names_those_that_can(server):
    tts = {"text": TEXT, "text_lang": "en", "prompt_lang": "en", "model": "reader"}
    blend = {"ref_audio_path": "default", "aux_ref_audio_paths": ["ann.wav"]}
    for reply in (
        server.speak(model="reader", voice="nova"),
        server.speak(model="reader", voice="ann"),
        server.speak(model="reader", ref_audio=URI),
        server.speak(model="reader", ref_text="Of the default voice."),
        server.client.post("/tts", json=tts | {"ref_audio_path": "nova"}),
        server.client.post("/tts", json=tts | blend),
        server.client.post("/", json=tts | {"speaker": "nova"}),
    ):
        assert reply.status_code == 400 and "These can: cloner." in reply.text
    [error] = (e["error"] for e in realtime_events(server, "reader", "nova") if "error" in e)
    assert "These can: cloner." in error["message"]


def test_with_no_model_that_clones_a_stored_voice_is_refused(voices):
    with pytest.raises(InputError, match="--default-voice: No model here can clone"):
        create_app(humming(), Settings(voices=voices, default_voice="ann"))
    with serving(humming(), voices=voices) as server:
        assert "--model gpt-sovits" in server.speak(voice="nova").json()["error"]["message"]
        assert server.speak(voice="alloy").status_code == 200


def test_callers_share_one_scan_of_the_folder_away_from_the_event_loop(voices, monkeypatch):
    threads = []

    def slow_listing(_):
        threads.append(threading.current_thread())
        time.sleep(0.1)
        return []

    async def ask():
        names = VoiceNames(VoiceStore(voices), None)
        return await asyncio.gather(*(names.voice("alloy") for _ in range(4)))

    monkeypatch.setattr(dropped, "children", slow_listing)
    monkeypatch.setattr("stretto.server.voices.cache._stamp", lambda _: (1,))
    assert asyncio.run(ask()) == [None] * 4
    assert len(threads) == 1 and threads[0] is not threading.current_thread()
