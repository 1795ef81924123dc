"""The HTTP interface, over real sockets."""

import json
import socket
import struct
import wave
from io import BytesIO

import httpx
import numpy as np
import openai
import pytest
from serving import ROUTE, decode, serving, wait_until
from standins import Faulty, TokenModel, assert_idle, small_t2s

from stretto.engine import Engine
from stretto.engine.plans import Step
from stretto.server.guards import MAX_BODY_BYTES

TWO_SENTENCES = "Good morning. It is a fine day for a walk."


def assert_error(reply, status, param, words=""):
    assert reply.status_code == status
    error = reply.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    assert error["param"] == param
    assert words in error["message"]


def test_health(server):
    report = server.client.get("/health").raise_for_status().json()
    assert (report["status"], report["kernels"], report["fallback"]) == ("ok", "torch", None)
    assert len(report["models"]["starter"]["revision"]) == 40


@pytest.mark.parametrize(
    ("fields", "media_type", "chunked"),
    [
        ({}, "audio/mpeg", True),
        ({"stream": False}, "audio/mpeg", False),
        ({"response_format": "pcm"}, "audio/pcm", True),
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


def test_every_format_holds_the_same_speech(server):
    def body(kind, **fields):
        return server.speak(TWO_SENTENCES, seed=3, response_format=kind, **fields).content

    whole, chunked = body("wav"), body("wav", stream=True)
    with wave.open(BytesIO(whole)) as file:
        assert file.getparams()[:4] == (1, 2, 22_050, (len(whole) - 44) // 2)
    assert struct.unpack_from("<I", whole, 4) == (len(whole) - 8,)
    assert chunked[4:8] == chunked[40:44] == b"\xff" * 4
    speech, _ = decode(whole)
    np.testing.assert_allclose(decode(chunked)[0], speech, atol=1e-3)

    assert len(body("pcm")) / 2 == pytest.approx(len(speech) * 24_000 / 22_050, abs=1)
    low, low_whole = (np.frombuffer(body("pcm", sample_rate=8000, stream=s), "<i2") for s in (1, 0))
    np.testing.assert_allclose(low, low_whole, atol=33)

    mp3, rate = decode(body("mp3"))
    assert rate == 22_050 and 0 <= len(mp3) - len(speech) < 2400
    assert np.corrcoef(mp3[1105 : 1105 + len(speech)], speech)[0, 1] > 0.98  # after LAME's delay


def test_the_openai_package_works(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="any", max_retries=0)
    speech = client.audio.speech
    reply = speech.create(model="gpt-4o-mini-tts", voice="ash", input="Hi.", instructions="Calm.")
    assert decode(reply.content)[0].std() > 0.01
    with pytest.raises(openai.NotFoundError, match="Known voices: default"):
        speech.create(model="tts-1", voice={"id": "nobody"}, input="Hi.")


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
        ({"model": "other"}, 404, "model", "starter"),
        ({"voice": "nobody\ud800"}, 404, "voice", ""),
        ({"voice": "nobody"}, 404, "voice", "default"),
        ({"language": "zh"}, 400, "language", "auto, en"),
        ({"response_format": "midi"}, 400, "response_format", "wav"),
        ({"sample_rate": 1}, 400, "sample_rate", "8000"),
        ({"sample_rate": 9000}, 400, "sample_rate", "MP3"),
        ({"speed": 0}, 400, "speed", "0.25"),
        ({"temperature": float("nan")}, 400, "temperature", ""),
        ({"top_p": 2}, 400, "top_p", ""),
        ({"top_k": 10**30}, 400, "top_k", ""),
        ({"seed": 1.5}, 400, "seed", ""),
        ({"min_new_tokens": 9, "max_new_tokens": 8}, 400, "min_new_tokens", ""),
        ({"ref_audio": "data:audio/wav;base64,AAAA"}, 400, "ref_audio", "clone"),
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


def test_the_api_documents_itself(server):
    assert ROUTE in server.client.get("/openapi.json").json()["paths"]


def test_a_key_guards_speech_and_not_health():
    with serving(Engine(TokenModel(small_t2s())), api_key="secret") as server:
        assert server.client.get("/health").status_code == 200
        for wrong in ("", "Bearer", "Bearer other", "Basic secret", b"Bearer \xe9"):
            server.client.headers = {"authorization": wrong}
            assert_error(server.speak(), 401, None)
        server.client.headers = {"authorization": "Bearer secret"}
        assert server.speak(max_new_tokens=5, response_format="wav").status_code == 200


def test_a_failure_is_a_500_before_audio_and_a_broken_transfer_after():
    fields = {"response_format": "wav", "max_new_tokens": 20}
    with serving(Engine(Faulty(small_t2s()))) as server:
        assert_error(server.speak("nan", stream=True, **fields), 500, None, "not finite")
        assert_error(server.speak("fine|vocode", stream=False, **fields), 500, None)
        with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
            server.speak("fine|vocode", stream=True, **fields)
        assert server.speak("fine", **fields).status_code == 200
        assert_idle(server.engine)


def open_request(server, **fields):
    fields = {"input": "text", "response_format": "wav", "min_new_tokens": 1500} | fields
    body = json.dumps(fields)
    head = f"POST {ROUTE} HTTP/1.1\r\nHost: test\r\nContent-Type: application/json\r\n"
    connection = socket.create_connection(("127.0.0.1", server.port))
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    return connection


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_disconnects_frees_its_row_within_two_steps(stream):
    engine = Engine(TokenModel(small_t2s(1600)))
    with serving(engine) as server:
        run_plan, steps = engine._worker.run, []

        def hang_up_in_step_50(plan):
            if isinstance(plan, Step):
                steps.append(plan)
                if len(steps) == 50:
                    connection.close()
            return run_plan(plan)

        engine._worker.run = hang_up_in_step_50
        connection = open_request(server, stream=stream)
        wait_until(lambda: len(steps) >= 50 and not engine.health()["running"])
        assert len(steps) <= 51  # the one under way, and at most one more
        assert_idle(engine)


def test_a_full_queue_is_a_429_and_leaving_the_queue_makes_room():
    engine = Engine(TokenModel(small_t2s(1600)), max_batch=1, max_queue=1)
    with serving(engine) as server:
        long = {"input": "|".join(["text"] * 100), "stream": False}
        with open_request(server, **long):
            wait_until(lambda: engine.health()["running"])
            with open_request(server, **long):
                wait_until(lambda: engine.health()["queued"])
                reply = server.speak()
        assert_error(reply, 429, None, "queue is full")
        assert reply.headers["retry-after"] == "1"
        wait_until(lambda: not engine.health()["running"] + engine.health()["queued"])
        assert server.speak(max_new_tokens=5, response_format="wav").status_code == 200
