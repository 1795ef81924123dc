"""Requests shaped like those of clients that are not run here. docs/clients.md lists them."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import pytest
import soundfile
from support.clip_files import tone, wav
from support.serving import ROUTE, decode, serving
from support.speaking import (
    RATE,
    SENTENCES,
    TEXT,
    Hummer,
    assert_same_speech,
    expected,
    from_pcm,
    humming,
)

KEY = {"authorization": "Bearer secret"}
TAVERN = {"origin": "http://localhost:8001"}


@pytest.fixture(scope="module")
def voices(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voices")
    for name in ("Ann", "小明"):
        (folder / f"{name}.wav").write_bytes(wav(tone()))
    (folder / "Ann.txt").write_text("Ann's words.")
    return folder


@pytest.fixture(scope="module")
def keyed(voices):
    with serving(humming(hummer=Hummer(clones=True)), voices=voices, api_key="secret") as server:
        yield server


@pytest.fixture(scope="module")
def keyless(voices):
    engine = humming(hummer=Hummer(clones=True))
    with serving(engine, voices=voices, cors_origin=[TAVERN["origin"]]) as server:
        yield server


def assert_mp3(reply, **wanted):
    assert reply.headers["content-type"] == "audio/mpeg"
    heard, rate = soundfile.read(BytesIO(reply.content))
    assert_same_speech(heard, expected(rate=rate, **wanted), delay=1105, padding=1152)


def assert_saved_wav(reply, *sentences, **wanted):
    """These clients save the body, so it needs its true sizes."""
    assert int.from_bytes(reply.content[40:44], "little") == len(reply.content) - 44
    assert_same_speech(decode(reply.content)[0], expected(*sentences, rate=RATE, **wanted))


def test_open_webui_lists_with_no_key_and_speaks_with_what_it_listed(keyed):
    get = keyed.client.get
    assert get("/v1/audio/models").json() == {"models": [{"id": "hummer", "name": "hummer"}]}
    assert [model["id"] for model in get("/v1/models").json()["data"]] == ["hummer"]
    voices = {voice["name"]: voice["id"] for voice in get("/v1/audio/voices").json()["voices"]}
    assert list(voices) == ["default", "Ann", "小明"]
    for model, voice, transcript in [
        ("tts-1", "alloy", None),
        ("hummer", voices["Ann"], "Ann's words."),
    ]:
        body = {"input": TEXT, "model": model, "voice": voice}
        assert_mp3(keyed.client.post(ROUTE, json=body, headers=KEY), transcript=transcript)


def test_open_webui_and_wyoming_wait_for_both_session_events(keyed):
    with keyed.realtime(additional_headers=KEY) as socket:
        assert json.loads(socket.recv(10))["type"] == "session.created"
        output = {"format": {"type": "audio/pcm", "rate": 24_000}, "voice": "alloy"}
        session = {
            "type": "realtime",
            "audio": {"input": {"turn_detection": None}, "output": output},
        }
        socket.send(json.dumps({"type": "session.update", "session": session}))
        assert json.loads(socket.recv(10))["type"] == "session.updated"
        item = {
            "type": "message",
            "role": "user",
            "content": [{"type": "input_text", "text": TEXT}],
        }
        response = {
            "conversation": "none",
            "output_modalities": ["audio"],
            "instructions": "Read the message aloud, word for word.",
            "input": [item],
        }
        socket.send(json.dumps({"type": "response.create", "response": response}))
        audio = b""
        while (event := json.loads(socket.recv(10)))["type"] != "response.done":
            audio += base64.b64decode(event.get("delta", ""))
    assert event["response"]["status"] == "completed"
    assert_same_speech(from_pcm(audio), expected())


def test_wyoming_takes_us_for_no_other_server_and_sends_sentences_together(keyed):
    client = keyed.client
    assert client.get("/v1/readyz", headers=KEY).status_code == 404
    assert client.get("/health").text != "OK"
    assert client.get("/v1/test", headers=KEY).status_code == 404

    def speak(text):
        fields = {"voice": "alloy", "response_format": "wav", "speed": 1, "instructions": "Calm."}
        return client.post(ROUTE, json={"input": text, "model": "tts-1", **fields}, headers=KEY)

    texts = [*SENTENCES, "The kitchen light is on."]
    with ThreadPoolExecutor(3) as threads:
        for text, reply in zip(texts, threads.map(speak, texts), strict=True):
            assert_saved_wav(reply, [text])


def test_astrbot_saves_a_wav_with_true_sizes(keyed):
    body = {"input": TEXT, "model": "tts-1", "voice": "alloy", "response_format": "wav"}
    assert_saved_wav(keyed.client.post(ROUTE, json=body, headers=KEY))


@pytest.mark.parametrize(
    "quirks",
    [
        {
            "aux_ref_audio_paths": "",
            "top_k": "5",
            "streaming_mode": "false",
            "split_bucket": "true",
        },
        {"batch_size": "1", "media_type": "wav", "streaming_mode": "ture"},
    ],
    ids=["astrbot", "open-llm-vtuber"],
)
def test_api_v2_by_query(keyless, quirks):
    query = {"text": TEXT, "text_lang": "en", "prompt_lang": "en", "text_split_method": "cut0"}
    query |= {"ref_audio_path": "ann.wav", "prompt_text": "said\nonce."}
    reply = keyless.client.get("/tts", params=query | quirks)
    assert_saved_wav(reply, [TEXT], transcript="said once.")


def test_a_transcript_has_a_limit_in_api_v2_too(keyless):
    body = {"text": TEXT, "text_lang": "en", "prompt_lang": "en", "ref_audio_path": "Ann.wav"}
    reply = keyless.client.post("/tts", json=body | {"prompt_text": "a" * 1501})
    assert reply.status_code == 400
    assert reply.json()["message"].startswith("prompt_text: The transcript is longer")


def test_silly_tavern_as_openai_compatible(keyless):
    body = {"model": "tts-1", "input": TEXT, "voice": "Ann", "speed": 1, "response_format": "mp3"}
    reply = keyless.client.post(ROUTE, json=body, headers={"authorization": "Bearer"})
    assert_mp3(reply, transcript="Ann's words.")


def from_browser(server, method, path, **options):
    asking = {
        "access-control-request-method": method,
        "access-control-request-headers": "content-type",
    }
    assert server.client.options(path, headers=TAVERN | asking).status_code == 200
    reply = server.client.request(method, path, headers=TAVERN, **options)
    assert reply.headers["access-control-allow-origin"] == TAVERN["origin"]
    assert reply.status_code == 200, reply.text
    return reply


@pytest.mark.parametrize(("voice", "transcript"), [("Ann", "Ann's words."), ("小明", "小明")])
def test_silly_tavern_as_gpt_sovits(keyless, voice, transcript):
    assert {"name": voice, "voice_id": voice} in from_browser(keyless, "GET", "/speakers").json()
    body = {
        "text": TEXT,
        "prompt_text": voice,
        "ref_audio_path": f"./参考音频/{voice}.wav",
        "text_lang": "en",
        "prompt_lang": "en",
        "text_split_method": "cut5",
        "batch_size": 1,
        "media_type": "ogg",
        "streaming_mode": "true",
    }
    reply = from_browser(keyless, "POST", "/", json=body)
    assert reply.headers["content-type"] == "audio/ogg"
    heard, rate = soundfile.read(BytesIO(reply.content))
    assert_same_speech(heard, expected(rate=rate, transcript=transcript))


@pytest.mark.parametrize("streaming", [{}, {"streaming": 1}])
def test_silly_tavern_as_cosyvoice(keyless, streaming):
    reply = from_browser(keyless, "POST", "/", json={"text": TEXT, "speaker": "Ann", **streaming})
    assert reply.headers["content-type"] == "audio/wav"
    assert ("content-length" in reply.headers) != bool(streaming)
    assert_same_speech(decode(reply.content)[0], expected(rate=RATE, transcript="Ann's words."))
    reply = keyless.client.post("/", json={"text": TEXT, "speaker": "Bob", **streaming})
    assert reply.status_code == 400 and "Known voices: default, Ann" in reply.json()["message"]
