"""The HTTP interface, over real sockets."""

import asyncio
import json
import struct
import threading
import wave
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from typing import get_args

import httpx
import pytest
from support import ROOT
from support.clip_files import tone, wav
from support.serving import ROUTE, decode, raw_post, serving, wait_until
from support.speaking import (
    FAULT,
    RATE,
    TEXT,
    Hummer,
    assert_freed_before_the_next_step,
    assert_same_speech,
    expected,
    humming,
    sse_events,
)
from support.standins import assert_idle

from stretto.engine import Engine
from stretto.server.encoders import ENCODERS, Encoder, streaming
from stretto.server.schemas import Format
from stretto.server.transport.bodies import MAX_BODY_BYTES


@pytest.fixture(scope="module")
def server():
    with serving(humming()) as running:
        yield running


def assert_error(reply, status, param, words=""):
    assert reply.status_code == status
    error = reply.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    assert error["param"] == param
    assert words in error["message"]


def test_health(server):
    report = server.client.get("/health").raise_for_status().json()
    assert (report["status"], report["kernels"], report["fallback"]) == ("ok", "torch", None)
    assert report["models"]["hummer"]["sample_rate"] == RATE


@pytest.mark.parametrize(
    ("fields", "media_type", "chunked"),
    [
        ({}, "audio/mpeg", True),
        ({"stream": False}, "audio/mpeg", False),
        ({"response_format": "pcm"}, "audio/pcm", True),
        ({"response_format": "pcm", "sample_rate": 16_000}, "audio/pcm;rate=16000", True),
        ({"response_format": "flac"}, "audio/flac", False),
        ({"response_format": "flac", "stream_format": "sse"}, "text/event-stream", True),
        ({"stream": False, "stream_format": "sse"}, "text/event-stream", True),
        ({"response_format": "wav"}, "audio/wav", False),
        ({"response_format": "wav", "stream": True}, "audio/wav", True),
        ({"response_format": "wav", "stream_format": "audio"}, "audio/wav", True),
    ],
)
def test_which_responses_are_chunked(server, fields, media_type, chunked):
    reply = server.speak(**fields)
    assert reply.headers["content-type"] == media_type
    assert reply.headers.get("transfer-encoding") == ("chunked" if chunked else None)
    assert reply.headers.get("content-length") == (None if chunked else str(len(reply.content)))


def test_a_wav_has_true_sizes_unless_it_is_streamed(server):
    whole, chunked = (server.speak(response_format="wav", stream=s).content for s in (False, True))
    with wave.open(BytesIO(whole)) as file:
        assert file.getparams()[:4] == (1, 2, 22_050, (len(whole) - 44) // 2)
    assert struct.unpack_from("<I", whole, 4) == (len(whole) - 8,)
    assert chunked[4:8] == chunked[40:44] == b"\xff" * 4


def test_a_body_that_waits_on_disk_is_the_same(server, monkeypatch):
    in_memory = server.speak(TEXT, response_format="wav").content
    monkeypatch.setattr(streaming, "SPOOL_BYTES", 10_000)
    monkeypatch.setattr(streaming, "BLOCK_BYTES", 3000)
    assert server.speak(TEXT, response_format="wav").content == in_memory


def test_first_audio_waits_for_no_other_encoding_and_pcm_for_no_shared_thread(server, monkeypatch):
    busy, release = ThreadPoolExecutor(1), threading.Event()
    busy.submit(release.wait, 30)
    monkeypatch.setattr(streaming, "_LATER", busy)
    try:
        with server.client.stream("POST", ROUTE, json={"input": TEXT}, timeout=10) as reply:
            assert len(next(reply.iter_bytes())) > 400
        monkeypatch.setattr(streaming, "_FIRST", busy)
        monkeypatch.setattr(asyncio, "to_thread", None)
        for kind in ("pcm", "wav"):
            body = {"input": TEXT, "response_format": kind, "voice": "alloy"}
            assert server.client.post(ROUTE, json=body, timeout=10).status_code == 200
    finally:
        release.set()
        busy.shutdown()


def test_instructions_reach_the_model(server):
    server.speak(instructions="Calm.").raise_for_status()
    assert server.engine._models.loaded[0].model.instructions == "Calm."


def test_null_and_unknown_fields_are_no_error(server):
    assert server.speak(voice=None, speed=None, seed=None, lang_code="a").status_code == 200


@pytest.mark.parametrize(
    ("fields", "status", "param", "words"),
    [
        ({"input": ""}, 400, "input", "empty"),
        ({"input": " \n"}, 400, "input", "empty"),
        ({"input": "?!"}, 400, "input", "nothing"),
        ({"input": "?!", "normalize": False}, 400, "input", "nothing"),
        ({"input": "\ud800"}, 400, "input", ""),
        ({"input": "Fine. " * 50 + "你好"}, 400, "input", ""),
        ({"input": "a" * 100_001}, 400, "input", "100,000"),
        ({"input": None}, 400, "input", ""),
        ({"input": 5}, 400, "input", "string"),
        ({"model": "other"}, 404, "model", "hummer"),
        ({"voice": "nobody\ud800"}, 404, "voice", ""),
        ({"voice": "nobody"}, 404, "voice", "default"),
        ({"language": "zh"}, 400, "language", "English (en)"),
        ({"response_format": "midi"}, 400, "response_format", "wav"),
        ({"sample_rate": 1}, 400, "sample_rate", "8000"),
        ({"sample_rate": 9000}, 400, "sample_rate", "MP3"),
        ({"speed": 0}, 400, "speed", "0.25"),
        ({"temperature": float("nan")}, 400, "temperature", ""),
        ({"top_p": 2}, 400, "top_p", ""),
        ({"top_k": 10**30}, 400, "top_k", ""),
        ({"seed": 1.5}, 400, "seed", ""),
        ({"min_new_tokens": 9, "max_new_tokens": 8}, 400, "min_new_tokens", ""),
        ({"ref_audio": "data:audio/wav;base64,AAAA"}, 400, "ref_audio", ""),
        ({"ref_audio": "clip.wav"}, 400, "ref_audio", "never a URL or a path"),
        ({"ref_text": "Alone."}, 400, "ref_text", "needs ref_audio"),
        ({"ref_text": "a" * 1501}, 400, "ref_text", "1500"),
        ({"ref_text": "a\0"}, 400, "ref_text", "plain text"),
        ({"stream_format": "xml"}, 400, "stream_format", "sse"),
    ],
)
def test_bad_requests_are_refused_before_any_audio(server, fields, status, param, words):
    body, headers = json.dumps({"input": "Hello."} | fields), {"content-type": "application/json"}
    assert_error(server.client.post(ROUTE, content=body, headers=headers), status, param, words)
    assert_idle(server.engine)


def test_bad_bodies_and_paths_get_the_same_shape(server):
    post, headers = server.client.post, {"content-type": "application/json"}
    assert_error(post(ROUTE, content="{", headers=headers), 400, None, "not valid JSON")
    assert_error(post(ROUTE, content=b'{"input": "\xff"}', headers=headers), 400, None)
    assert_error(post(ROUTE, json=[]), 400, None, "JSON object")
    assert_error(post(ROUTE, data={"input": "Hello."}), 400, None, "Content-Type")
    assert_error(post("/v1/other"), 404, None)
    assert_error(server.client.get(ROUTE), 405, None)
    large = b" " * (MAX_BODY_BYTES + 1)
    assert_error(post(ROUTE, content=large, headers=headers), 413, None, "16 MiB")
    assert_error(post(ROUTE, content=iter([large]), headers=headers), 413, None, "16 MiB")


def test_every_field_is_described_and_the_examples_run(server):
    document = server.client.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    for name in ("SpeechBody", "PhonemesBody", "TtsFields", "VoiceId", "Phonemes", "Error"):
        assert all(field.get("description") for field in schemas[name]["properties"].values())
    manual = (ROOT / "docs/api.md").read_text()
    assert all(f"`{field}`" in manual for field in schemas["SpeechBody"]["properties"])
    assert set(get_args(Format)) == set(ENCODERS)

    speech = server.client.post(ROUTE, json=schemas["SpeechBody"]["examples"][0])
    assert_same_speech(decode(speech.content)[0], expected(["Hello from Stretto."], RATE))
    phonemes = server.client.post("/v1/text/phonemes", json=schemas["PhonemesBody"]["examples"][0])
    assert "five dollars" in phonemes.json()["normalized"]
    assert phonemes.json()["phones"][:2] == ["IH1", "T"]


def test_a_failure_is_a_500_before_audio_and_a_broken_transfer_after(server):
    assert_error(server.speak(FAULT), 500, None, "Synthesis failed")
    assert_error(server.speak(FAULT, stream_format="sse"), 500, None, "Synthesis failed")
    assert_error(server.speak(f"Fine. {FAULT}", stream=False), 500, None, "Synthesis failed")
    with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
        server.speak(f"Fine. {FAULT}")
    assert server.speak().status_code == 200
    assert_idle(server.engine)


@pytest.mark.parametrize("culprit", ["vocoder", "encoder"])
def test_a_failure_in_sse_is_an_event_and_then_a_broken_transfer(server, culprit, monkeypatch):
    if culprit == "encoder":
        monkeypatch.setattr(Encoder, "finish", lambda _: 1 / 0)
    text = f"Fine. {FAULT}" if culprit == "vocoder" else "Fine."
    body, lines = {"input": text, "stream_format": "sse"}, []
    broken = pytest.raises(httpx.RemoteProtocolError, match="incomplete")
    with server.client.stream("POST", ROUTE, json=body) as reply, broken:
        for line in reply.iter_lines():
            lines.append(line)
    *before, last = sse_events(lines)
    assert {event["type"] for event in before} == {"speech.audio.delta", "speech.audio.timestamp"}
    assert (last["type"], last["error"]["type"]) == ("speech.audio.error", "server_error")


def open_request(server, path=ROUTE, **fields):
    connection = server.connect()
    connection.sendall(raw_post(json.dumps(fields).encode()).replace(ROUTE.encode(), path.encode()))
    return connection


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voices")
    (folder / "ann.wav").write_bytes(wav(tone()))
    with serving(humming(long=Hummer(1500, clones=True)), voices=folder) as running:
        yield running


API_V2 = {"text": TEXT, "text_lang": "en", "ref_audio_path": "ann.wav", "prompt_lang": "en"}


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (ROUTE, {"input": TEXT}),
        (ROUTE, {"input": TEXT, "stream": False}),
        (ROUTE, {"input": TEXT, "stream_format": "sse"}),
        (ROUTE, {"input": TEXT, "stream_format": "sse", "stream": False}),
        ("/tts", API_V2),
        ("/tts", API_V2 | {"streaming_mode": 2}),
        ("/", {"text": TEXT, "speaker": "ann"}),
    ],
)
def test_a_client_that_disconnects_frees_its_row_before_the_next_step(slow, path, fields):
    assert_freed_before_the_next_step(slow.engine, lambda: open_request(slow, path, **fields).close)


def test_a_full_queue_is_a_429_and_leaving_the_queue_makes_room():
    engine = Engine(Hummer(1500), max_batch=1, max_queue=1, guard=False)
    with serving(engine) as server:
        long = {"input": "Go on. " * 100, "stream": False, "response_format": "pcm"}
        with open_request(server, **long):
            wait_until(lambda: server.client.get("/health").json()["running"])
            with open_request(server, **long):
                wait_until(lambda: server.client.get("/health").json()["queued"])
                reply = server.speak()
        assert_error(reply, 429, None, "queue is full")
        assert reply.headers["retry-after"] == "1"
        wait_until(server.is_idle)
        assert server.speak(max_new_tokens=5, response_format="wav").status_code == 200
