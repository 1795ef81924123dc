"""CosyVoice's own routes: what each asks of the model, the wire format, and the refusals."""

import io
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import soundfile
from reference.cosyvoice.make_checkpoint import make_checkpoint
from support.serving import serving
from support.standins import HostVocoder, TokenModel, small_t2s
from support.standins_cosyvoice import PACK, token_for_each_word

from stretto.engine import Engine, Request
from stretto.models.cosyvoice.conditioning import Conditioner
from stretto.models.cosyvoice.text import TextReader
from stretto.server.routes import cosyvoice

CLIP = (PACK / "prompt.wav").read_bytes()
SAID = "You are a helpful assistant.<|endofprompt|>希望你以后能够做的比我还好呦。"
FIELDS = {
    "sft": {"spk_id": "中文女"},
    "zero_shot": {"prompt_text": SAID, "prompt_wav": CLIP},
    "cross_lingual": {"prompt_wav": CLIP},
    "instruct": {"spk_id": "中文女", "instruct_text": "Whisper."},
    "instruct2": {"instruct_text": "Whisper.", "prompt_wav": CLIP},
}


class Recorder(TokenModel, HostVocoder):
    """Has CosyVoice's checks of a voice. Each segment is four samples of 0.25."""

    def __init__(self, family="cosyvoice", files=("llm.pt", "flow.pt", "hift.pt")):
        super().__init__(small_t2s())
        sampling = replace(self.spec.sampling, min_new_tokens=4, max_new_tokens=4)
        facts = {"sample_rate": 24_000, "family": family, "files": tuple(map(Path, files))}
        facts["clones"] = family != "starter"
        self.spec, self.requests = replace(self.spec, sampling=sampling, **facts), []
        self.conditioner = Conditioner(3, TextReader(3, token_for_each_word), None)

    def prompts(self, request):
        if request.voice:
            self.conditioner.check(request.voice, normalize=False)
        self.requests.append(request)
        return super().prompts(request)

    def vocoder(self, slots):
        return self

    def decode(self, chunks):
        return [np.full(chunk.stop - chunk.start, 0.25, np.float32) for chunk in chunks]


@contextmanager
def running(models):
    with serving(Engine(models, guard=False, max_batch=2)) as server:
        voice = {"name": "中文女", "ref_text": "Stored words."}
        made = server.client.post("/v1/audio/voices", data=voice, files={"audio_sample": CLIP})
        assert made.status_code == 200
        yield server


@pytest.fixture(scope="module")
def cosy():
    model = Recorder()
    with running({"other": Recorder("gpt-sovits"), "a": model, "b": Recorder()}) as server:
        server.requests = model.requests
        yield server


def ask(server, mode, method="GET", **changes):
    """As upstream's client does: a form, with the clip as a file of no name or type to go by."""
    fields = {"tts_text": "你好|Hello"} | FIELDS[mode] | changes
    data = {name: value for name, value in fields.items() if isinstance(value, str)}
    files = {
        name: (name, value, "application/octet-stream")
        for name, value in fields.items()
        if isinstance(value, bytes)
    }
    return server.client.request(method, f"/inference_{mode}", data=data, files=files)


def tone(seconds):
    file = io.BytesIO()
    soundfile.write(file, np.sin(np.arange(seconds * 16_000) / 9) / 2, 16_000, format="wav")
    return file.getvalue()


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(
    ("mode", "transcript", "instructions"),
    [
        ("sft", "Stored words.", ""),
        ("zero_shot", SAID, ""),
        ("cross_lingual", "", ""),
        ("instruct", "Stored words.", "Whisper."),
        ("instruct2", "", "Whisper."),
    ],
)
def test_each_mode_reaches_the_first_cosyvoice(cosy, method, mode, transcript, instructions):
    cosy.requests.clear()
    response = ask(cosy, mode, method)
    assert np.frombuffer(response.content, "<i2").tolist() == [8192] * 8
    assert response.headers["transfer-encoding"] == "chunked"
    assert response.headers["x-sample-rate"] == "24000"
    [request] = cosy.requests
    assert (request.text, request.model, request.stream) == ("你好|Hello", "a", False)
    assert (request.voice.text, request.instructions) == (transcript, instructions)
    assert request.voice.clip.seconds == pytest.approx(soundfile.info(io.BytesIO(CLIP)).duration)


@pytest.mark.parametrize("mode", FIELDS)
def test_stream_is_an_extra_field(cosy, mode):
    assert ask(cosy, mode, stream="true").status_code == 200
    assert cosy.requests[-1].stream


def test_the_default_speaker_is_the_models_own(cosy):
    assert ask(cosy, "sft", spk_id="default").status_code == 200
    assert cosy.requests[-1].voice is None


@pytest.mark.parametrize(
    ("mode", "field", "value"),
    [
        *((mode, field, None) for mode in FIELDS for field in ("tts_text", *FIELDS[mode])),
        ("zero_shot", "prompt_text", " "),
        ("instruct2", "instruct_text", " "),
        ("cross_lingual", "prompt_wav", "clip.wav"),
        ("sft", "tts_text", b"a file"),
    ],
)
def test_a_field_that_is_missing_or_of_the_wrong_kind_is_a_422(cosy, mode, field, value):
    response = ask(cosy, mode, **{field: value})
    assert response.status_code == 422
    assert [problem["loc"] for problem in response.json()["detail"]] == [["body", field]]


@pytest.mark.parametrize(
    ("mode", "field", "value", "status", "cause"),
    [
        ("sft", "spk_id", "nobody", 404, "中文女"),
        ("sft", "tts_text", " ", 400, "empty"),
        ("sft", "tts_text", "好" * 100_001, 400, "100,000"),
        ("zero_shot", "prompt_text", "word " * 400, 400, "1500 characters"),
        ("cross_lingual", "prompt_wav", b"", 400, "empty"),
        ("cross_lingual", "prompt_wav", CLIP[:9000], 400, "truncated"),
        ("instruct2", "prompt_wav", tone(31), 400, "30 s"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_input_is_refused_before_any_audio(cosy, mode, field, value, status, cause):
    response = ask(cosy, mode, **{field: value})
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (status, field)
    assert cause in error["message"]
    assert error["code"] == ("voice_not_found" if status == 404 else None)


@pytest.mark.parametrize("text", ["你好 café", "caf%C3%A9"])
def test_a_form_need_not_be_percent_encoded(cosy, text):
    """As `curl -d` sends it."""
    body = f"tts_text={text}&spk_id=中文女&instruct_text=小声说".encode()
    headers = {"content-type": "application/x-www-form-urlencoded"}
    cosy.client.post("/inference_instruct", content=body, headers=headers).raise_for_status()
    assert (cosy.requests[-1].text, cosy.requests[-1].instructions) == (unquote(text), "小声说")


def test_api_v2_prefers_gpt_sovits_and_then_any_model_that_clones():
    gepard = Recorder("gepard", ["model.safetensors", "codec.nemo"])
    sovits = Recorder("gpt-sovits", ["a.ckpt", "b.pth"])
    cosy, body = Recorder(), {"text": "Mine.", "speaker": "中文女"}
    for models in (
        {"gepard": gepard, "last": sovits},
        {"starter": Recorder("starter"), "last": cosy},
    ):
        with running(models) as server:
            server.client.post("/", json=body).raise_for_status()
            assert models["last"].requests[-1].text == "Mine."
            chosen = server.client.get("/set_gpt_weights?weights_path=model.safetensors")
            assert chosen.status_code == 400


def test_a_server_without_cosyvoice_says_how_to_get_it():
    with running({"other": Recorder("starter")}) as server:
        response = ask(server, "sft")
    assert response.status_code == 404 and "--model cosyvoice2" in response.text


@pytest.mark.full
@pytest.mark.parametrize("variant", ["v2-tiny", "v3-tiny"])
def test_a_checkpoint_speaks_in_every_mode(variant, tmp_path, monkeypatch):
    # Stand-in weights stop by chance, and these routes have no field for a length.
    five_tokens = partial(Request, min_new_tokens=5, max_new_tokens=5)
    monkeypatch.setattr(cosyvoice, "Request", five_tokens)
    make_checkpoint(variant, tmp_path)
    with running({"mine": str(tmp_path)}) as server:
        responses = [ask(server, mode, tts_text="Hello") for mode in FIELDS]
    assert {(r.status_code, len(r.content)) for r in responses} == {(200, 5 * 960 * 2)}
