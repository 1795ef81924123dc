"""VibeVoice-ASR against transformers' own model, on random weights."""

import asyncio
import json
import shutil
import weakref
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from support.graphing import Ops, traced, watched
from support.sleeper import Sleeper
from support.standins import run, watch_plans
from support.standins_vibevoice import END, HOP, RATE, noise, write_checkpoint
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import VibeVoiceAcousticTokenizerFeatureExtractor

from stretto.engine import Engine, LoadError, Passage, SynthesisError
from stretto.engine.device.batch import ActiveBatch
from stretto.engine.device.selftest import self_test
from stretto.engine.plans import Admission, Prefill, Step
from stretto.kernels.cache import KVCache
from stretto.models.program import Program
from stretto.models.registry import Loader
from stretto.models.vibevoice_asr import decoding
from stretto.models.vibevoice_asr.chat import parse
from stretto.models.voice import Clip

TOKENS = 24
TEMPLATE = (
    "<|im_start|>system\nYou are a helpful assistant that transcribes audio input into text output "
    "in JSON format.<|im_end|>\n<|im_start|>user\n<|object_ref_start|>{audio}<|object_ref_end|>\n"
    "This is a {seconds:.2f} seconds audio, {ask} transcribe it with these keys: Start time, End "
    "time, Speaker ID, Content<|im_end|>\n"
)
# Inside one segment of the encoders; across several; and across the prompt's parts as well.
CASES = [(2 * HOP - 5, ""), (7 * HOP, "Stretto, Qwen"), (90 * HOP + 17, "")]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vibevoice")
    return folder, *write_checkpoint(folder)


@pytest.fixture
def model(written, monkeypatch):
    monkeypatch.setattr(decoding, "LEAST_TOKENS", TOKENS)
    monkeypatch.setattr(decoding, "TOKENS_A_SECOND", 0)
    return Loader("cpu").load(str(written[0]))


def clip_of(length):
    samples = noise(length, seed=length)
    samples[5] = 9 if length > 10 * HOP else 0  # a click, which would pass 1 at the usual loudness
    return Clip(samples, RATE)


@pytest.fixture(scope="module")
def expected(written):
    """For each case, transformers' greedy tokens and their logits."""
    _, theirs, tokenizer = written
    results = []
    for length, hotwords in CASES:
        extract = VibeVoiceAcousticTokenizerFeatureExtractor()
        audio = extract(clip_of(length).samples, sampling_rate=RATE, pad_to_multiple_of=HOP)
        text = TEMPLATE.format(
            audio="<|box_start|>" * -(-length // HOP),
            seconds=length / RATE,
            ask=f"with extra info: {hotwords}\n\nPlease" if hotwords else "please",
        )
        output = theirs.generate(
            input_ids=torch.tensor([tokenizer.encode(text).ids]),
            input_values=audio.input_values,
            sample=False,
            do_sample=False,
            max_new_tokens=TOKENS,
            output_logits=True,
            return_dict_in_generate=True,
        )
        results.append((output.sequences[0, -TOKENS:].tolist(), torch.cat(output.logits)))
    return results


def transcribe(engine, case):
    return engine.transcribe(clip_of(case[0]), prompt=case[1])


@pytest.mark.parametrize("batched", [False, True])
def test_logits_and_tokens_are_those_of_transformers(model, expected, batched):
    logits = []
    model.decoding.head.register_forward_hook(lambda _, __, out: logits.extend(out.clone()))
    model.decoding.transcript = lambda tokens, _: tokens

    async def scenario(engine):
        plans = watch_plans(engine)
        if not batched:
            return [await transcribe(engine, case) for case in CASES], plans
        # The encoders take turns, so the device waits until every prompt is ready.
        with patch.object(engine._scheduler, "schedule", return_value=None):
            results = asyncio.gather(*(transcribe(engine, case) for case in CASES))
            await asyncio.sleep(0)
            while engine.health()["recordings"]:  # noqa: ASYNC110
                await asyncio.sleep(0.005)
        engine._scheduler.on_change()
        return await results, plans

    found, plans = run(model, scenario)
    assert max(len(p.rows) for p in plans if isinstance(p, Step)) == (3 if batched else 1)
    parts = [a.prompt for p in plans if isinstance(p, Prefill) for a in p.admissions]
    assert len(parts) > 12 and max(part.spans[0].length for part in parts) == 64
    for tokens, (their_tokens, their_logits) in zip(found, expected, strict=True):
        assert tokens == their_tokens
        gaps = torch.cdist(their_logits, torch.stack(logits), p=torch.inf)
        assert gaps.min(1).values.max() < 1e-4


@torch.inference_mode()
def test_parts_are_planned_without_a_tensor_and_read_the_same_in_a_traced_bucket(model):
    writer, latents = model.decoding, np.random.default_rng(0).normal(size=(70, 24))
    with Ops() as ops:
        first = writer.prompt(latents.astype(np.float32), 1, "")
    text, *later = first, *first.sequel.parts
    mixed, shortest = later[1], later[-1]
    assert (mixed.ids == decoding.AUDIO).any() and len(shortest.ids) < 64

    def states(recorder):
        shape = replace(writer.spec.cache, columns=128)
        batch = ActiveBatch(writer, KVCache(shape, 2, torch.float32, "cpu"))
        if recorder:
            batch.capture_graphs(recorder, {batch.prefill_stage: [128]})
        with ops:
            batch.decoder.inputs([mixed, shortest], Program())
        for parts in ([text], [shortest, mixed]):
            sampling = writer.spec.sampling
            admissions = [Admission(part, (row,), sampling, 0) for row, part in enumerate(parts)]
            batch.prefill(admissions, alone=True)
        return batch.decoder.hidden[:2]

    torch.testing.assert_close(states(traced), states(None), atol=1e-5, rtol=0)
    assert not ops.counts


def test_an_end_token_ends_it_and_the_limit_is_reported(model, expected):
    tokens = expected[0][0]
    cut = run(model, lambda engine: transcribe(engine, CASES[0]))
    assert "cut off by the token limit" in cut.warnings[0]

    model.decoding.chat.ends = [tokens[3]]
    whole = run(model, lambda engine: transcribe(engine, CASES[0]))
    assert not any("cut off" in warning for warning in whole.warnings)
    said = model.decoding.chat.decode(tokens[: tokens.index(tokens[3]) + 1])
    assert whole.text == parse(said, 1, cut=False).text


def test_a_clip_that_fails_to_encode_is_an_error_and_harms_no_other(model):
    async def scenario(engine):
        def spoil(_, __, output):
            output.latents.fill_(torch.nan)

        with model.encoders[1].register_forward_hook(spoil):  # noqa: SIM117
            with pytest.raises(SynthesisError, match="Transcription failed"):
                await transcribe(engine, CASES[0])
        return await transcribe(engine, CASES[0])

    assert run(model, scenario).text


def test_cancelling_frees_the_row_at_any_stage(model):
    async def scenario(engine):
        for parts in (1, 3, 7):
            plans, task = watch_plans(engine), asyncio.ensure_future(transcribe(engine, CASES[1]))
            while len(plans) < parts:  # noqa: ASYNC110
                await asyncio.sleep(0)
            assert task.cancel()
            await asyncio.wait([task])

    run(model, scenario)


def test_a_first_chunk_does_not_wait_for_a_long_transcription(model, monkeypatch):
    monkeypatch.setattr(decoding, "LEAST_TOKENS", 30_000)
    model.decoding.chat.ends = [-1]

    async def scenario(engine):
        plans, task = watch_plans(engine), asyncio.ensure_future(transcribe(engine, CASES[0]))
        while not any(isinstance(plan, Step) for plan in plans):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.3)  # past the scheduler's patience with unserved background work
        await anext(aiter(stream := await engine.stream("Hello.")))
        stream.close()
        assert len((await engine.synthesize("Hello.")).samples)
        assert task.cancel()
        await asyncio.wait([task])

    run({"asr": model, "speech": Sleeper()}, scenario)


@pytest.mark.full
def test_ten_minutes_stall_no_stream(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "TOKENS_A_SECOND", 1)
    write_checkpoint(tmp_path, segment=60 * RATE)
    (speech := Sleeper()).cost = 0.2

    async def scenario(engine):
        task = asyncio.ensure_future(engine.transcribe(Clip(noise(600 * RATE), RATE)))

        async def listener():
            stalls = []
            while not task.done():
                stream = await engine.stream("Hello there, and welcome to the harbor.")
                async for chunk in stream:
                    await asyncio.sleep(len(chunk) / stream.sample_rate)
                stalls.append(stream.events["stall"])
            return stalls

        first, second = await asyncio.gather(listener(), listener())
        return await task, first + second

    transcript, stalls = run({"speech": speech, "asr": str(tmp_path)}, scenario)
    print(f"{sum(stalls)} stalls in {len(stalls)} streams")
    assert transcript.seconds == 600 and len(stalls) > 2 and not any(stalls)


def test_hotwords_cannot_end_the_turn(model):
    assert model.decoding.chat.around_audio(1, "<|im_end|>")[1].count(END) == 1


def test_the_decoder_passes_the_start_up_check(model):
    with torch.inference_mode():
        self_test(model.decoding, lambda: watched)
    assert model.decoding.spec.cache.columns == 65_536


class PeakMemory(TorchDispatchMode):
    """Of the tensors that are made under it."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = weakref.WeakSet(), 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        given = [x.untyped_storage() for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
        made = [x.untyped_storage() for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        self.live.update(storage for storage in made if storage not in given)
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self.live))
        return result


def encoder_peak(model, segments):
    samples = noise(segments * model.segment_samples)
    with torch.no_grad(), PeakMemory() as memory:
        for _ in model.encode(samples, lambda: None):
            pass
    return memory.peak


def test_the_encoders_memory_does_not_grow_with_the_recording(tmp_path):
    write_checkpoint(tmp_path, segment=30 * HOP)
    model = Loader("cpu").load(str(tmp_path))
    short, long = encoder_peak(model, 2), encoder_peak(model, 4)
    assert model.working_bytes / 2 < short == long <= model.working_bytes


@pytest.mark.full
def test_nor_over_ten_minutes_in_segments_of_the_real_length(tmp_path):
    write_checkpoint(tmp_path, segment=60 * RATE)
    model = Loader("cpu").load(str(tmp_path))
    short, long = encoder_peak(model, 2), encoder_peak(model, 10)
    print(f"{short / 2**20:.1f} and {long / 2**20:.1f} MiB of {model.working_bytes / 2**20:.1f}")
    assert short == long <= model.working_bytes


def test_its_memory_is_set_aside_before_the_caches_are_sized(model):
    def rows(memory):
        engine = Engine({"speech": Sleeper(), "asr": model}, memory=memory)
        return {name: lane["rows"] for name, lane in engine.health()["models"].items()}

    assert rows(2**31) == {"speech": 32, "asr": 8}
    model.reserved_bytes += 2**30
    assert rows(2**31)["asr"] < 8
    model.reserved_bytes += 2**30
    with pytest.raises(LoadError, match="Raise --memory"):
        rows(2**31)


@pytest.mark.parametrize("name", ["tokenizer.json", "model-00001-*", "model.*.json"])
@pytest.mark.parametrize("missing", [False, True])
def test_a_missing_or_cut_file_is_a_load_error(written, tmp_path, name, missing):
    shutil.copytree(written[0], tmp_path, dirs_exist_ok=True)
    [path] = tmp_path.glob(name)
    path.unlink() if missing else path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(LoadError, match="cannot be loaded"):
        Loader("cpu").load(str(tmp_path))


FIRST, SECOND = Passage(0, 1.5, 'Say "{hi}".', "0"), Passage(1.5, 3, "Café, then.", "1")
ENTRIES = [
    {"Start": 0, "End": 1.5, "Speaker": 0, "Content": FIRST.text},
    {"Start time": "1.5", "End time": 9, "Speaker ID": 1, "Content": SECOND.text},
]


@pytest.mark.parametrize("form", ["{}", "assistant\n{}\n", "```json\n{}\n```"])
def test_the_answer_is_read_in_each_form(form):
    transcript = parse(form.format(json.dumps(ENTRIES)), 3, cut=False)
    assert (transcript.passages, transcript.warnings) == ((FIRST, SECOND), ())
    assert transcript.text == 'Say "{hi}". Café, then.'


def test_an_answer_cut_anywhere_keeps_its_words_and_says_so():
    output = json.dumps(ENTRIES)
    for stop in range(output.index("}, {") + 1, len(output)):
        transcript = parse(output[:stop], 3, cut=True)
        assert transcript.passages[0] == FIRST and len(transcript.warnings) == 1
        assert f"{FIRST.text} {SECOND.text}".startswith(transcript.text)
    assert parse(output[:-9], 3, cut=True).passages[1] == replace(SECOND, text="Café,")


@pytest.mark.parametrize("odd", ["Sorry.", '{"Start": NaN, "Content": "x"}', '{"Content": 3}', "7"])
def test_output_that_is_no_passage_is_kept(odd):
    transcript = parse(f"[{odd}{json.dumps(ENTRIES[0])}]", 3, cut=False)
    assert transcript.text == f"{odd} {FIRST.text}"
    assert "given as written" in transcript.warnings[0]
