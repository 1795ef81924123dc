"""The networks that encode a clip or Mandarin text, against upstream's recorded outputs."""

import json
import math
import wave
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch
from reference.gpt_sovits import make_checkpoint as stand_ins
from support import TESTS
from support.standins import timbre_of

from stretto.models.audio.signal import kaldi_fbank, resample_sinc, resample_soxr, spectrogram
from stretto.models.errors import InputError
from stretto.models.gpt_sovits import speaker as speaker_module
from stretto.models.gpt_sovits.checkpoint import read_sovits
from stretto.models.gpt_sovits.hubert import Hubert
from stretto.models.gpt_sovits.roberta import Roberta
from stretto.models.gpt_sovits.speaker import SpeakerModel
from stretto.models.gpt_sovits.timbre import Timbre
from stretto.models.voice import Clip

RECORDED = TESTS / "reference" / "gpt_sovits" / "recorded"
CPU = torch.device("cpu")


def full(*values):
    return [pytest.param(value, marks=pytest.mark.full) for value in values]


def recorded(name):
    with np.load(RECORDED / f"{name}.npz") as arrays:
        return dict(arrays)


def read_clip(name):
    with wave.open(str(RECORDED / f"{name}.wav")) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(np.float32)
        return Clip(samples / 32768, file.getframerate())


def at_32k(clip):
    return resample_sinc(torch.tensor(clip.samples), clip.sample_rate, 32_000)


def assert_within(tolerance, found, wanted):
    torch.testing.assert_close(found, torch.as_tensor(wanted), atol=tolerance, rtol=0)


REFERENCE, AUXILIARY = read_clip("reference"), read_clip("auxiliary")


@pytest.fixture(scope="module")
def hubert(checkpoint):
    return cache(lambda model: Hubert(checkpoint(model) / stand_ins.HUBERT, CPU))


@pytest.fixture(scope="module")
def roberta(checkpoint):
    return Roberta(checkpoint("tiny") / stand_ins.ROBERTA, CPU, torch.float32)


@pytest.fixture(scope="module")
def timbre(checkpoint):
    return timbre_of(read_sovits(checkpoint("tiny") / stand_ins.SOVITS_V2))


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    path = tmp_path_factory.mktemp("speaker") / "speaker.ckpt"
    torch.save(stand_ins.weights("speaker_eres2netv2", 0), path)
    return SpeakerModel(path, CPU)


def test_signals_match_the_recording():
    wanted = recorded("signal")
    main, auxiliary = at_32k(REFERENCE), at_32k(AUXILIARY)
    sinc = resample_sinc(main, 32_000, 16_000)
    found = {
        "soxr_16k": resample_soxr(main, 32_000, 16_000),
        "sinc_16k": sinc,
        "aux_sinc_32k": auxiliary,
        "spectrogram": spectrogram(main, 2048, 640),
        "aux_spectrogram": spectrogram(auxiliary, 2048, 640),
        "fbank": kaldi_fbank(sinc, 16_000),
    }
    assert [len(signal) for signal in found.values()] == wanted["lengths"].tolist()
    for name in "soxr_16k", "sinc_16k", "aux_sinc_32k":
        assert_within(1e-5, found[name][::37], wanted[name])
    for name in "spectrogram", "aux_spectrogram":
        assert_within(1e-3, found[name].T[::8, ::8], wanted[name])
    assert_within(2e-3, found["fbank"][::16], wanted["fbank"])


@pytest.mark.parametrize("resample", [resample_soxr, resample_sinc])
@pytest.mark.parametrize("rate", [8000, 8001, 31_999, 32_000, 44_099, 48_000, 95_999, 96_000])
def test_a_tone_survives_resampling_from_any_rate(resample, rate):
    def tone(length, rate):
        return torch.sin(torch.arange(length).double() * 2 * math.pi * 440 / rate).float()

    found = resample(tone(rate + 1, rate), rate, 32_000)
    assert len(found) == 32_000 + math.ceil(32_000 / rate)
    assert_within(2e-3, found[1000:-1000], tone(len(found), 32_000)[1000:-1000])


@pytest.mark.parametrize("model", ["tiny", *full("v2")])
def test_hubert_matches_the_recording(hubert, model):
    wanted = recorded("hubert_tiny" if model == "tiny" else "hubert_base")
    features = hubert(model).features(REFERENCE)
    assert features.shape == (wanted["frames"], 768)
    assert_within(2e-4, features[::8, ::8], wanted["features"])


def test_the_speaker_model_matches_the_recording_of_the_short_clip(speaker):
    found = speaker.embed(at_32k(AUXILIARY), 32_000)
    assert_within(5e-3, found[::8], recorded("speaker")["aux_sv_emb"])


@pytest.mark.full
def test_the_speaker_model_matches_the_recording(speaker):
    assert_within(5e-3, speaker.embed(at_32k(REFERENCE), 32_000), recorded("speaker")["sv_emb"])


@pytest.mark.full
def test_the_speaker_model_in_windows_equals_one_pass(speaker, monkeypatch):
    samples = at_32k(REFERENCE).repeat(3)
    whole = speaker.embed(samples, 32_000)
    monkeypatch.setattr(speaker_module, "WINDOW", 320)
    assert_within(2e-4, speaker.embed(samples, 32_000), whole)


@pytest.mark.parametrize("model", ["tiny", *full("v1", "v2", "v2Pro", "v2ProPlus")])
def test_prompt_tokens_and_timbre_match_the_recording(checkpoint, hubert, request, model):
    wanted = recorded(f"sovits_{model}")
    timbre = timbre_of(read_sovits(checkpoint(model) / stand_ins.MODELS[model].sovits_path))
    tokens = timbre.prompt_tokens(hubert("tiny" if model == "tiny" else "v2").features(REFERENCE))
    assert tokens.dtype == torch.int64
    assert tokens.tolist() == wanted["prompt_tokens"].tolist()
    speaker = request.getfixturevalue("speaker") if "Pro" in model else None
    tolerance = 1e-3 if speaker else 2e-4
    assert_within(tolerance, timbre.embed([REFERENCE], speaker), wanted["ge"])
    assert_within(tolerance, timbre.embed([REFERENCE, AUXILIARY], speaker), wanted["ge_with_aux"])


@pytest.mark.parametrize(("peak", "heard"), [(1.5, 1), (3, 1.5)])
def test_a_clip_over_full_scale_is_turned_down_by_at_most_half(timbre, peak, heard):
    unit = REFERENCE.samples / np.abs(REFERENCE.samples).max()
    wanted = timbre.style(spectrogram(torch.tensor(unit * heard), 2048, 640))
    assert_within(1e-4, timbre.embed([Clip(unit * peak, 32_000)], None), wanted)


@pytest.mark.parametrize("rate", [8000, 44_099, 96_000])
def test_the_shortest_auxiliary_clip_is_encoded_and_a_shorter_one_refused(speaker, rate):
    pro = Timbre(704, 8, pro=True)
    shortest = Clip(REFERENCE.samples[9000:][: math.ceil(rate / 40)], rate)
    assert pro.embed([shortest], speaker).isfinite().all()
    for samples in shortest.samples[:-1], shortest.samples[:0]:
        with pytest.raises(InputError, match="Auxiliary clip 2 is too short"):
            pro.embed([REFERENCE, AUXILIARY, Clip(samples, rate)], speaker)


def test_roberta_matches_the_recording(roberta):
    wanted = recorded("roberta_tiny")
    text = str(wanted["text"])
    assert roberta.token_ids(text) == wanted["input_ids"][1:-1].tolist()
    features = roberta.features(text, wanted["word2ph"].tolist())
    assert_within(1e-4, features.T[::4], wanted["features"])
    assert len(roberta.network.bert.encoder.layer) == 1  # of the file's three


def test_roberta_gives_each_character_one_token(roberta, checkpoint):
    tokenizer = checkpoint("tiny") / stand_ins.ROBERTA / "tokenizer.json"
    vocabulary = json.loads(tokenizer.read_bytes())["model"]["vocab"]
    tokens = [*"好ok12e", "[UNK]", "[UNK]", *"[sep]…"]
    text = "好OK12É 𠮷[SEP]…"
    assert roberta.token_ids(text) == [vocabulary[token] for token in tokens]
    assert roberta.features(text, [0, 3] + [1] * 12).shape == (15, 1024)
    assert roberta.features("", []).shape == (0, 1024)


@pytest.mark.parametrize("length", [510, 511, 764, 1200])
def test_each_character_of_a_long_text_gets_its_own_row(roberta, monkeypatch, length):
    def echo(ids):
        assert len(ids) <= 512
        return ids[:, None]

    characters = [token for token in roberta.vocabulary if "一" <= token <= "龥"]
    text = "".join(characters[:length])
    monkeypatch.setattr(roberta, "network", echo)
    assert roberta.features(text, [1] * length).flatten().tolist() == roberta.token_ids(text)


def test_a_long_text_opens_as_its_first_window_does(roberta):
    text = "今天天气很好," * 75
    opening = roberta.features(text[:510], [1] * 510)[:300]
    assert_within(0, roberta.features(text, [1] * len(text))[:300], opening)


def test_threads_share_the_encoders_and_record_no_gradients(hubert, roberta, timbre, speaker):
    moment = Clip(REFERENCE.samples[:4000], 32_000)
    calls = [
        lambda: hubert("tiny").features(moment),
        lambda: roberta.features("你好", [2, 2]),
        lambda: timbre.embed([moment], None),
        lambda: speaker.embed(at_32k(moment), 32_000),
    ]
    for call in calls:
        alone = call()
        with ThreadPoolExecutor(3) as pool:
            for future in [pool.submit(call) for _ in range(3)]:
                assert not future.result().requires_grad
                assert_within(1e-4, future.result(), alone)
    for part in hubert("tiny"), roberta, speaker:
        assert weakref.ref(part)().weight_bytes > 2**20
