"""Gepard against upstream's recordings, each at its own tolerance."""

import asyncio
from functools import partial

import pytest
import torch
from reference.gepard.make_checkpoint import make_checkpoint
from support.graphing import decode
from support.standins import CodesAsAudio, hear, run
from support.standins_gepard import embedded, recordings, text_ids

from stretto.engine import Request, Voice
from stretto.engine.device.batch import ActiveBatch
from stretto.engine.plans import Admission
from stretto.kernels.cache import KVCache
from stretto.models.contract import Chunk
from stretto.models.gepard import talker
from stretto.models.gepard.codec import dequantize, quantize
from stretto.models.registry import Loader
from stretto.models.voice import Clip

close = partial(torch.testing.assert_close, rtol=0)


@pytest.fixture(scope="module", params=["tiny", pytest.param("full", marks=pytest.mark.full)])
def pack(request, tmp_path_factory):
    """The model as a user loads it, the cases, and the recorded arrays."""
    folder = tmp_path_factory.mktemp("gepard")
    make_checkpoint(request.param, folder)
    return Loader("cpu").load(str(folder)), *recordings(request.param)


@pytest.fixture(autouse=True)
def inference_after_a_short_warm_up(monkeypatch):
    monkeypatch.setattr("stretto.engine.engine.PROBE", Request(text="Hi.", max_new_tokens=1))
    with torch.inference_mode():
        yield


def recorded_clip(recorded):
    return Clip((recorded["encode_pcm"] / 32768).numpy(), 22_050)


def prefix(pack, voice):
    model, _, recorded = pack
    if voice == "clone":
        return model.cloner.compressor(
            dequantize(recorded["ref_codes"], model.codec.levels)
        ).numpy()
    if voice == "clip":
        return model.cloner.prefix(recorded_clip(recorded))
    return {"null": model.null_prefix, "none": model.null_prefix[:0]}[voice]


def request_for(case):
    options = dict(case["options"])
    options.pop("repetition_window", None)
    frames = options.pop("max_frames")
    return Request(text=case["text"], temperature=0, max_new_tokens=frames, **options)


def prefilled(model, prompt, sampling):
    """A batch of one segment, on a column that wraps."""
    rows = tuple(range(len(prompt.spans)))
    batch = ActiveBatch(model, KVCache(model.spec.cache, len(rows), torch.float32, "cpu"))
    batch.prefill([Admission(prompt, rows, sampling, 0)], alone=False)
    return batch, rows


def test_prompts(pack):
    model, cases, _ = pack
    repeats = cases["repeats_by_token_count"]
    assert [model.template.repeats(n) for n in range(len(repeats))] == repeats
    assert model.template([]) == cases["cfg_prompt_ids"]
    for case in cases["prompts"][1:]:  # the first is empty
        [line] = model.script.lines(Request(text=case["text"], normalize=False, split=False))
        assert (line.ids, model.template(line.ids)) == (case["text_ids"], case["prompt_ids"])


def test_a_special_token_that_is_spelled_out_stays_text(pack):
    model = pack[0]
    text = "a <|audio_start|> b <tts_text_eod> c"
    [line] = model.script.lines(Request(text=text))
    ids = model.script.tokenize(text, False)
    assert len(ids) > 25 and max(*ids, *line.ids) < 400


def test_embeddings(pack):
    model, _, recorded = pack
    close(torch.from_numpy(prefix(pack, "clone")), recorded["ref_prefix"], atol=1e-5)
    frames = model.frames.embed(recorded["forced_frames"][:2])
    close(frames, recorded["forced_frame_embeds"], atol=1e-5)


@pytest.mark.parametrize("name", ["forced_clone", "forced_null", "forced_none", "long"])
def test_forced_logits(pack, name):
    """In one pass, as a prompt is read. The greedy runs below go through the step."""
    model, cases, recorded = pack
    group, _, voice = name.partition("_")
    frames, layers = model.frames.embed(recorded[f"{group}_frames"]), []
    prompt = model.prompt(
        text_ids(cases["forced"]), prefix(pack, voice or "clone"), Request(text="prepared")
    )
    x = torch.cat([embedded(model, prompt), frames])

    def attend(layer, *operands):
        heard = torch.nn.functional.scaled_dot_product_attention(
            *(each.transpose(0, 1) for each in operands), is_causal=True, enable_gqa=True
        )
        return heard.transpose(0, 1)

    hooks = [
        block.register_forward_hook(lambda _, __, parts: layers.append(sum(parts)[-1]))
        for block in model.backbone.layers
    ]
    hidden = model.backbone(x, torch.arange(len(x)), attend)[-len(frames) - 1 :]
    for hook in hooks:
        hook.remove()
    logits, expected = (
        model.frames.logits(hidden)[:, ~model.frames.unused],
        recorded[f"{name}_logits"],
    )
    close(logits[-len(expected) :], expected, atol=2e-4)
    close(model.frames.stop_probability(hidden), recorded[f"{name}_stop"], atol=2e-4)
    if voice == "clone":
        close(torch.stack(layers), recorded["forced_clone_layers"], atol=2e-5)


def test_greedy_steps(pack, monkeypatch):
    model, cases, recorded = pack
    sample, used, logits = talker.sample, ~model.frames.unused, []

    def watched(scores, seen, temperature, top_k, top_p, penalty, *rest):
        penalised = torch.where(scores > 0, scores / penalty[0], scores * penalty[0])
        logits.append(torch.where(seen, penalised, scores)[: len(used)][used])
        return sample(scores, seen, temperature, top_k, top_p, penalty, *rest)

    monkeypatch.setattr(talker, "sample", watched)
    for case in cases["greedy"]:
        monkeypatch.setattr(talker, "PENALTY_FRAMES", case["options"].get("repetition_window", 32))
        name, request = f"greedy_{case['name']}", request_for(case)
        prompt = model.prompt(text_ids(case), prefix(pack, case["voice"]), request)
        batch, rows = prefilled(model, prompt, request.sampling(model.spec.sampling))
        logits.clear()
        drawn, stops = [], []
        for _ in range(case["num_frames"]):
            drawn.append(torch.from_numpy(batch.step(rows)[0]))
            stops.append(model.frames.stop_probability(batch.decoder.hidden[:1]))
        for row in rows:
            close(torch.stack(drawn)[:, row, :-1], recorded[f"{name}_frames"], atol=0)
        expected = recorded[f"{name}_stop"]
        close(torch.cat(stops)[: len(expected)], expected, atol=2e-4)
        if f"{name}_logits" in recorded:
            close(torch.stack(logits), recorded[f"{name}_logits"], atol=5e-4)
        leaders = torch.stack(logits).split(model.codec.config.levels, dim=1)
        gaps = torch.stack([-each.topk(2).values.diff()[:, 0] for each in leaders])
        close(gaps.amin(0), recorded[f"{name}_margins"], atol=1e-3)


def test_greedy_runs_end_where_upstreams_do_when_served_together(pack, monkeypatch):
    model, cases, recorded = pack
    monkeypatch.setattr(talker, "PENALTY_FRAMES", 4)  # the one case with a penalty has this window
    voices = {case["text"]: prefix(pack, case["voice"]) for case in cases["greedy"]}

    def prompts(request):
        for line in model.script.lines(Request(text=request.text, split=False)):
            yield model.prompt(line.ids, voices.get(request.text, model.null_prefix), request)

    monkeypatch.setattr(model, "prompts", prompts)
    monkeypatch.setattr(model, "vocoder", lambda *_: CodesAsAudio())
    requests = [request_for(case) for case in cases["greedy"]]
    heard = run(model, lambda e: asyncio.gather(*(hear(e, r) for r in requests)), max_batch=6)
    for case, codes in zip(cases["greedy"], heard, strict=True):
        assert codes.reshape(-1, 32).tolist() == recorded[f"greedy_{case['name']}_frames"].tolist()


@pytest.mark.parametrize("pack", ["tiny"], indirect=True)
def test_a_clip_and_a_text_give_upstreams_waveform(pack):
    model, cases, recorded = pack
    voice = Voice(recorded_clip(recorded))
    request = Request(text=cases["greedy"][-1]["text"], voice=voice, temperature=0)
    audio = run(model, lambda engine: hear(engine, request))
    close(torch.from_numpy(audio), recorded["greedy_clip_audio"], atol=5e-5)


@pytest.mark.parametrize("sizes", [[30], [1, 1, 2, 3, 7, 15, 1]])
def test_the_decoder_whole_and_streamed(pack, sizes):
    model, _, recorded = pack
    prompt, codes = next(model.prompts(Request(text="Hello."))), recorded["decode_codes"].numpy()
    vocoder, start, parts = model.vocoder(1), 0, []
    for size in sizes:
        stop = start + size
        parts += decode(vocoder, [Chunk(0, prompt, codes[:stop], start, stop, stop == 30, 0, 0)])
        start = stop
    assert [len(part) for part in parts] == [1024 * size for size in sizes]
    close(torch.cat([*map(torch.from_numpy, parts)]), recorded["decode_audio"], atol=5e-5)


def test_the_encoder(pack):
    model, _, recorded = pack
    latents = model.cloner.encoder(recorded["encode_pcm"] / 32768)
    close(latents, recorded["encode_latents"], atol=1e-4)
    codes = quantize(latents, model.codec.levels)
    close(codes, recorded["encode_codes"], atol=0)
    tokens = codes.view(-1, 8, 4) @ torch.tensor([1, 8, 56, 336])
    close(tokens, recorded["encode_tokens"].long(), atol=0)
