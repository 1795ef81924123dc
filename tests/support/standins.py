"""Models with stand-in weights, filled in memory. They need only torch and numpy."""

import asyncio
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from reference.gpt_sovits.make_checkpoint import config, save_torch, weights

from stretto.engine import Engine, Request
from stretto.kernels.cache import CacheShape
from stretto.kernels.sampling import sample
from stretto.models.checkpoints.weights import weight_bytes
from stretto.models.contract import Cadence, Chunk, Model, Span, Spec
from stretto.models.gpt_sovits.checkpoint import read_sovits, read_t2s
from stretto.models.gpt_sovits.conditioning import Conditioner
from stretto.models.gpt_sovits.model import VitsModel
from stretto.models.gpt_sovits.prior import PriorEncoder
from stretto.models.gpt_sovits.timbre import Timbre
from stretto.models.layers.t2s import T2S, T2SConfig, T2SDecoder, T2SPrompt
from stretto.models.layers.vits import Vits
from stretto.models.program import Stage, zeros
from stretto.models.request import Sampling
from stretto.models.starter import piper, tokens
from stretto.models.starter.model import Starter
from stretto.models.starter.refiner import Refiner
from stretto.models.text.frontend import FrontEnd
from support import TESTS

REFERENCE = TESTS / "reference" / "gpt_sovits"
SAMPLING = Sampling(1.0, 15, 1.0, 1.35, 0.5, min_new_tokens=11, max_new_tokens=1500)
WORDS = ["sun", "rain", "window", "a", "elephant", "quickly", "under", "seven", "music"]
CADENCE = Cadence(0.04, (6, 4, 8, 16))


def published_t2s(name, positions=512):
    """T2S on the stand-in for a published checkpoint: `tiny` or `v2`."""
    size = config(f"t2s_{name}")["model"]
    sizes = T2SConfig(size["n_layer"], 512, size["head"], 732, 1025, 1024, positions)
    return T2S.load(sizes, weights(f"t2s_{name}", 0))


def randomised(network, seed=0):
    generator = torch.Generator().manual_seed(seed)
    for name, value in network.named_parameters():
        if "norm" not in name and "alpha" not in name:
            scale = value[0].numel() ** -0.5 if value.ndim > 1 else 0.1
            value.data = torch.randn(value.shape, generator=generator) * scale
    return network.requires_grad_(False)


def small_t2s(positions=64):
    return randomised(T2S(T2SConfig(2, 64, 2, 32, 40, 0, positions)))


def noise_starter(device="cpu", dtype=torch.float32, width=piper.CONFIG.width):
    """The starter's networks, with nothing to download. It makes noise, and rarely stops."""
    networks = T2S(tokens.DECODER), Refiner(), Vits(replace(piper.CONFIG, width=width))
    return Starter(*(randomised(network).to(device, dtype) for network in networks))


class NoHubert:
    """Features of the right size, so that a voice can be encoded without transformers."""

    weight_bytes = 0

    def features(self, clip):
        generator = torch.Generator().manual_seed(len(clip.samples))
        return torch.randn(int(50 * clip.seconds), 768, generator=generator)


def timbre_of(sovits):
    return Timbre.load(sovits.weights, sovits.version, sovits.vits.speaker)


def noise_sovits(name="tiny", device="cpu", dtype=torch.float32):
    """GPT-SoVITS `tiny` or `v2`, for English, with nothing to download."""
    with TemporaryDirectory() as folder:
        paths = [Path(folder) / kind for kind in ("t2s", "sovits")]
        for path in paths:
            part = f"{path.name}_{name}"
            save_torch({"weight": weights(part, 0), "config": config(part)}, path)
        t2s, sovits = read_t2s(paths[0]), read_sovits(paths[1])
    encoder = PriorEncoder.load(sovits.weights, sovits.heads)
    networks = (n.to(device, dtype) for n in (t2s, encoder, Vits.load(sovits.vits, sovits.weights)))
    timbre = timbre_of(sovits).to(device)
    conditioner = Conditioner(FrontEnd(english_only=True), timbre, NoHubert(), None, None, v1=False)
    return VitsModel(*networks, conditioner)


def t2s_prompt(phones, prompt_tokens=(), bert=None):
    return T2SPrompt(
        spans=(Span(len(phones) + len(prompt_tokens), len(phones)),),
        cadence=CADENCE,
        phones=np.array(phones, np.int64),
        tokens=np.array(prompt_tokens, np.int64),
        bert=None if bert is None else np.asarray(bert),
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class NotedPrompt(T2SPrompt):
    note: object


def noted(prompt, note, **changes):
    return NotedPrompt(**vars(prompt) | changes, note=note)


class HostVocoder:
    """For a vocoder whose `decode` makes each `Chunk`'s samples in NumPy."""

    hop = 1
    stages = (Stage(lambda _, x: x, [64, 2**16], lambda n: [zeros(n, 1, dtype=np.float32)], True),)

    def plan(self, chunks, program):
        tokens = np.split(chunks.tokens, chunks.offsets[1:])
        facts = chunks.starts, chunks.stops, chunks.lasts, chunks.keys, chunks.noise_scales
        audio = self.decode(list(map(Chunk, chunks.slots, chunks.prompts, tokens, *facts)))
        samples = np.concatenate(audio, dtype=np.float32)[:, None]
        for part in np.split(samples, range(2**16, len(samples), 2**16)):
            program.add(self.stages[0], len(part), part)
        sizes = np.array([len(each) for each in audio])
        return sizes.cumsum() - sizes, sizes.cumsum()


class HostDecoder:
    """For a decoder whose prompts are each position's id and each span's integer settings."""

    buckets, stages, settings = (64, 1024), (), 1

    def blank(self, positions, spans):
        return zeros(positions), zeros(spans, self.settings)


class CodesAsAudio(HostVocoder):
    """A vocoder whose samples are the codes, so that a test can read what was drawn."""

    def decode(self, chunks):
        return [
            chunk.tokens[chunk.start : chunk.stop].ravel().astype(np.float32) for chunk in chunks
        ]


class TokenModel(Model):
    """A T2S decoder with no text front end. Segments are separated by `|`; each is the name of a
    prepared prompt, or else the seed of a random one with a phone for each character."""

    def __init__(self, t2s, prepared=None):
        self.t2s, self.prepared = t2s, prepared or {}
        like = t2s.waves
        self.spec = Spec(
            25, t2s.cache_shape, SAMPLING, weight_bytes(t2s), 0, like.device, like.dtype
        )

    def prompts(self, request):
        for text in request.text.split("|"):
            yield self.prepared.get(text) or self.random_prompt(text)

    def random_prompt(self, text):
        rng, config = np.random.default_rng(zlib.crc32(text.encode())), self.t2s.config
        phones = rng.integers(config.phones, size=len(text[:20]))
        return t2s_prompt(phones, rng.integers(config.tokens - 1, size=rng.integers(8)))

    def decoder(self, rows):
        return T2SDecoder(self.t2s, rows)

    def vocoder(self, slots):
        return CodesAsAudio()


class Faulty(TokenModel):
    """Fails for a segment that names a stage."""

    def random_prompt(self, text):
        if text == "prepare":
            raise KeyError(text)
        return noted(super().random_prompt(text), text)

    def decoder(self, rows):
        class Decoder(T2SDecoder):
            def inputs(self, prompts, program):
                if any(prompt.note == "prefill" for prompt in prompts):
                    raise MemoryError
                return super().inputs(prompts, program)

        return Decoder(self.t2s, rows)

    def vocoder(self, slots):
        class Vocoder(CodesAsAudio):
            def decode(self, chunks):
                if any(chunk.prompt.note == "vocode" for chunk in chunks):
                    raise RuntimeError
                scales = [np.nan if chunk.prompt.note == "nan" else 1 for chunk in chunks]
                return list(map(np.multiply, super().decode(chunks), scales))

        return Vocoder()


class GuidedModel(TokenModel):
    """The rest of the contract: 32 codes a token, a stop head, a second row for guidance, and
    grouped queries. The engine has never heard of it."""

    def __init__(self):
        super().__init__(small_t2s())
        self.spec = replace(self.spec, codes=32, cache=CacheShape(1, 1, 32, 64))

    def random_prompt(self, text):
        prompt = super().random_prompt(text)
        return replace(prompt, spans=(Span(len(prompt.phones)), Span(1)))

    def decoder(self, rows):
        return GuidedDecoder(rows)


class GuidedDecoder(HostDecoder):
    def __init__(self, rows):
        generator = torch.Generator().manual_seed(0)
        self.table, self.qkv, self.heads = (
            torch.randn(shape, generator=generator) for shape in [(256, 64), (64, 128), (64, 257)]
        )
        self.hidden = torch.zeros(rows, 64)
        self.pairs = torch.full((rows, 2), rows - 1)

    def layers(self, x, positions, attend):
        q, k, v = (x @ self.qkv / 8).view(-1, 4, 32).split([2, 1, 1], dim=1)
        return (x + attend(0, q, k, v).flatten(1)).tanh()

    def inputs(self, prompts, program):
        return np.concatenate([np.append(p.phones, 0) for p in prompts]), zeros(0, 1)

    def embed(self, spans, ids, _):
        self.pairs[spans.rows] = spans.rows.view(-1, 2).repeat_interleave(2, dim=0)
        return self.table[ids]

    def step(self, rows, draw, attend):
        guided, plain = (self.hidden[self.pairs[rows]] @ self.heads / 8).unbind(1)
        logits = (plain + 2 * (guided - plain))[:, :256].reshape(-1, 8)
        *settings, counts, _, _ = (field.repeat_interleave(32) for field in draw)
        positions = 32 * counts + torch.arange(32).repeat(len(rows))
        codes = sample(logits, logits > torch.inf, *settings, positions)[0].view(-1, 32)
        x = self.table[codes + 8 * torch.arange(32)].sum(1) / 6
        self.hidden[rows] = self.layers(x, None, attend)
        return codes, draw.may_stop & (guided[:, 256] > 0.5)


def random_request(rng, separator, longest, **fields):
    segments = (" ".join(rng.choices(WORDS, k=rng.randint(1, 4))) for _ in range(rng.randint(1, 4)))
    most = rng.randint(1, longest)
    return Request(
        text=separator.join(segment.capitalize() for segment in segments),
        seed=rng.randrange(2**40),
        stream=rng.random() < 0.7,
        speed=rng.choice([1, 1, 0.8, 1.7]),
        temperature=rng.choice([0, 0.6, 1, 1.5]),
        top_k=rng.choice([0, 1, 5, 15]),
        top_p=rng.choice([1, 0.9, 0.5]),
        repetition_penalty=rng.choice([1, 1.35]),
        noise_scale=rng.choice([0, 0.5]),
        min_new_tokens=rng.randint(1, most),
        max_new_tokens=most,
        **fields,
    )


def run(model, scenario, overlaps=False, recorder=None, **options):
    """Run `scenario(engine)`, and check that it leaves every pool full.

    With one of `graphing`'s recorders, programs run from graphs, as after CUDA's self-test.
    """

    async def main():
        engine = Engine(model, **options)
        engine._worker.asynchronous |= (
            overlaps  # the decoder and the vocoder side by side, as on CUDA
        )
        if recorder:
            use_graphs(engine, recorder)
        async with engine:
            result = await asyncio.wait_for(scenario(engine), 400)
            assert_idle(engine)
            return result

    return asyncio.run(main())


@torch.inference_mode()
def use_graphs(engine, recorder):
    for runner in engine._worker.runners.values():
        runner.batch.capture_graphs(recorder)
        runner.vocoder.capture_graphs(recorder)


async def hear(engine, request):
    return np.concatenate([chunk async for chunk in await engine.stream(request)])


def assert_idle(engine):
    health = engine.health()
    assert (health["status"], health["running"], health["queued"]) == ("ok", 0, 0)
    assert not engine._scheduler._segments.records and not engine._scheduler._requests.records
    for state in engine._worker.runners:
        assert not state.memory.taken
        for pool in (state.rows, state.slots):
            assert sorted(pool.free) == list(range(pool.size))


def watch_plans(engine):
    """A list that grows by each plan as the device starts on it."""
    plans, run_plan = [], engine._worker.run

    def watched(plan):
        plans.append(plan)
        return run_plan(plan)

    engine._worker.run = watched
    return plans


def together_on_the_gpu(requests):
    """A scenario for `run`."""

    async def scenario(engine):
        health = engine.health()
        assert (health["kernels"], health["graphs"], health["fallback"]) == ("triton", True, None)
        return await asyncio.gather(*(hear(engine, request) for request in requests))

    return scenario
