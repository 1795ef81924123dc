"""GPT-SoVITS's own routes: the recorded pipeline, the wire format, and the clients' quirks."""

import io
import json
import shutil
import wave

import numpy as np
import pytest
import soundfile
from support.serving import decode, serving
from support.sovits_cases import FIELDS
from support.speaking import Hummer, humming
from support.standins import REFERENCE, assert_idle

from stretto.engine import Engine

RECORDED = REFERENCE / "recorded"
CASES = {case["model"]: case for case in json.loads((RECORDED / "pipeline.json").read_text())}


@pytest.fixture(scope="module")
def voices(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips") / "voices"
    folder.mkdir()
    for place in (folder, folder.parent):
        shutil.copy(RECORDED / "reference.wav", place / "Main.wav")
    shutil.copy(RECORDED / "auxiliary.wav", folder)
    (folder / "link.wav").symlink_to(folder.parent / "Main.wav")
    soundfile.write(folder / "short.wav", soundfile.read(folder / "Main.wav")[0][:32_000], 32_000)
    return folder


@pytest.fixture(scope="module")
def tiny(checkpoint, voices):
    with serving(Engine({"tiny": str(checkpoint("tiny"))}), voices=voices) as server:
        yield server


def tts(server, **fields):
    return server.client.post("/tts", json=FIELDS | fields)


@pytest.mark.parametrize(
    "name", ["tiny", *(pytest.param(name, marks=pytest.mark.full) for name in ("v2", "v2Pro"))]
)
def test_the_recorded_pipeline(name, checkpoint, voices):
    case, engine = CASES[name], Engine(str(checkpoint(name)))
    with serving(engine, voices=voices) as server:
        [runner], chunks = engine._worker.runners.values(), []
        launch = runner.vocoder.launch
        runner.vocoder.launch = lambda batch: chunks.extend(batch) or launch(batch)
        reply = tts(server, text=case["text"], prompt_text=case["prompt_text"])
    prompt = chunks[0].prompt
    assert prompt.phones.tolist() == case["prompt_phone_ids"] + case["phone_ids"]
    assert prompt.tokens.tolist() == case["prompt_tokens"]
    assert chunks[0].tokens.ravel().tolist() == case["tokens"]
    samples, rate = soundfile.read(io.BytesIO(reply.content), dtype="int16")
    assert (rate, len(samples)) == (case["sample_rate"], case["samples"])
    assert np.abs(samples.astype(int) - np.load(RECORDED / case["waveform"])["waveform"]).max() <= 4


@pytest.mark.parametrize("mode", [True, "true", 1, 2, "3"])
def test_a_streamed_wav_can_be_read_to_its_last_sample(tiny, mode):
    whole, reply = tts(tiny).content, tts(tiny, streaming_mode=mode)
    assert reply.headers["transfer-encoding"] == "chunked"
    with wave.open(io.BytesIO(reply.content)) as file:
        assert file.readframes(len(whole)) == whole[44:]
    assert 2 * len(soundfile.read(io.BytesIO(reply.content))[0]) == len(whole) - 44
    assert reply.content[44:] == whole[44:]  # this sentence fits in one chunk


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("media", ["raw", "ogg", "aac"])
def test_media_types(tiny, media, streaming):
    whole, reply = tts(tiny).content, tts(tiny, media_type=media, streaming_mode=streaming)
    assert reply.headers["content-type"] == f"audio/{media}"
    if media == "raw":
        assert reply.content == whole[44:]
    else:
        samples, rate = decode(reply.content)
        assert rate == 32_000 and abs(len(samples) - len(whole) // 2) < 3000


def test_fields_that_change_the_audio(tiny):
    plain = tts(tiny).content
    assert len(tts(tiny, fragment_interval=0.5).content) - len(plain) == 2 * 6400
    assert len(tts(tiny, speed_factor=2).content) == 44 + 2 * (27 * 640 + 9600)
    blended = tts(tiny, aux_ref_audio_paths=["auxiliary.wav"]).content
    assert len(blended) == len(plain) and blended != plain
    assert tts(tiny, prompt_text="").raise_for_status().content != plain
    seeded = [tts(tiny, seed=seed, noise_scale=0.5).content for seed in (5, 5, -1, -1)]
    assert seeded[0] == seeded[1] and len(set(seeded)) == 3


def test_a_query_blends_auxiliary_clips_as_a_body_does(tiny):
    fields = FIELDS | {"aux_ref_audio_paths": ["auxiliary.wav", "Main.wav"]}
    blended = tiny.client.get("/tts", params=fields).raise_for_status().content
    assert blended == tts(tiny, **fields).content != tts(tiny).content


def test_clients_that_send_everything_as_lower_case_strings(tiny, voices):
    expected = tts(tiny).content
    astrbot = FIELDS | {"ref_audio_path": voices / "Main.wav", "streaming_mode": False}
    astrbot = {name: str(value).lower() for name, value in astrbot.items()}
    astrbot |= {"aux_ref_audio_paths": "", "split_bucket": "true", "text_lang": "EN"}
    assert tiny.client.get("/tts", params=astrbot).content == expected
    assert tiny.client.get("/tts", params=FIELDS | {"streaming_mode": "ture"}).content == expected
    assert tts(tiny, streaming_mode="False", top_k="1", unknown=1).content == expected


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"text": ""}, "text is required"),
        ({"ref_audio_path": ""}, "ref_audio_path is required"),
        ({"prompt_lang": ""}, "prompt_lang is required"),
        ({"text": "?!"}, "nothing"),
        ({"text_lang": "fr"}, "text_lang"),
        ({"prompt_lang": "fr"}, "prompt_lang"),
        ({"media_type": "mp4"}, "media_type"),
        ({"text_split_method": "cut9"}, "text_split_method"),
        ({"streaming_mode": 4}, "streaming_mode"),
        ({"speed_factor": 0}, "speed_factor"),
        ({"ref_audio_path": "short.wav", "streaming_mode": 3}, "too short"),
        ({"ref_audio_path": "absent.wav"}, "not a file inside"),
        ({"ref_audio_path": "../Main.wav"}, "not a file inside"),
        ({"ref_audio_path": "link.wav"}, "not a file inside"),
        ({"ref_audio_path": str(RECORDED / "reference.wav")}, "not a file inside"),
        ({"aux_ref_audio_paths": ["../Main.wav"]}, "aux_ref_audio_paths"),
    ],
)
def test_bad_values_are_a_400_in_upstreams_shape(tiny, fields, words):
    reply = tts(tiny, **fields)
    assert reply.status_code == 400 and words in reply.json()["message"]
    assert_idle(tiny.engine)


def test_wrong_types_and_the_other_routes(tiny):
    for fields in ({"top_k": "many"}, {"text": None}):
        reply = tts(tiny, **fields)
        assert reply.status_code == 422 and reply.json()["detail"][0]["loc"] == ["body", *fields]
    get = tiny.client.get
    assert get("/tts", params={"text": "Hi."}).status_code == 400
    assert get("/control", params={"command": "exit"}).status_code == 403
    assert get("/set_refer_audio?refer_audio_path=Main.wav").json() == {"message": "success"}
    assert "too short" in get("/set_refer_audio?refer_audio_path=short.wav").json()["message"]
    assert get("/set_gpt_weights").status_code == 400


def test_a_first_request_with_no_voice_speaks_and_phones_can_be_seen(tiny):
    samples, rate = decode(tiny.speak(response_format="wav", seed=0).content)
    assert rate == 32_000 and samples.std() > 0.01
    body = {"input": "你好", "language": "zh"}
    assert tiny.client.post("/v1/text/phonemes", json=body).json()["phones"][-4:] == [
        "n", "i2", "h", "ao3",
    ]  # fmt: skip


def test_an_uploaded_voice_is_found_by_its_bare_name(tiny, voices):
    data = {"name": "ann", "ref_text": FIELDS["prompt_text"], "ref_language": "en"}
    files = {"audio_sample": (voices / "Main.wav").read_bytes()}
    tiny.client.post("/v1/audio/voices", data=data, files=files).raise_for_status()
    expected = tts(tiny).content
    for name in ("ann", "ann.wav"):
        assert tts(tiny, ref_audio_path=name, prompt_text="").content == expected
        assert tiny.client.get(f"/set_refer_audio?refer_audio_path={name}").status_code == 200
    other = tts(tiny, ref_audio_path="ann", prompt_text="Other words.").content
    assert other == tts(tiny, prompt_text="Other words.").content != expected
    assert tts(tiny, ref_audio_path="elsewhere/ann.wav").status_code == 400


def test_the_default_voice_needs_no_clip(tiny):
    schemas = tiny.client.get("/openapi.json").json()["components"]["schemas"]
    [example] = schemas["TtsFields"]["examples"]
    with serving(humming(reader=Hummer())) as fresh:
        for path, body in (("/tts", example), ("/", {"text": "Hi.", "speaker": "default"})):
            reply = fresh.client.post(path, json=body).raise_for_status()
            assert decode(reply.content)[0].std() > 0.01
    assert tts(tiny, ref_audio_path="default").status_code == 200
