"""CosyVoice's flow: the recordings, and what caching, sharing and batching must not change."""

import copy
import json
import weakref
from functools import cache

import numpy as np
import pytest
import torch
from reference.cosyvoice.make_checkpoint import state_dict
from support import TESTS
from support.graphing import Ops, executor_for, traced, watched

from stretto.kernels.linear import pack_linears
from stretto.models.cosyvoice.flow import streams as flow_module
from stretto.models.cosyvoice.flow.cache import FlowVoice
from stretto.models.cosyvoice.flow.layers import MOST_CHUNKS, MOST_SPEECH_TOKENS, MOST_VOICE_TOKENS
from stretto.models.cosyvoice.flow.network import Flow
from stretto.models.cosyvoice.flow.streams import FlowPiece, FlowStreams
from stretto.models.errors import LoadError
from stretto.models.program import Program

PACK = TESTS / "reference" / "cosyvoice"
TINY = ["v2-tiny", "v3-tiny"]
# v2's encoder is large even in the tiny variant, so it leaves these tests to the full run.
mostly_v3 = pytest.mark.parametrize(
    "flow", [pytest.param("v2-tiny", marks=pytest.mark.full), "v3-tiny"], indirect=True
)


def settings(variant):
    return json.loads((PACK / variant / "config.json").read_text())["model"]["flow"]


def load(variant):
    return Flow.load(int(variant[1]), settings(variant), state_dict(variant, "flow"))


tiny = cache(load)


@pytest.fixture(params=TINY)
def flow(request):
    return tiny(request.param)


def assert_close(actual, expected, atol=1e-4):
    torch.testing.assert_close(actual, expected, atol=atol, rtol=0)


def some_tokens(count, seed=0):
    return np.random.default_rng([seed, count]).integers(6561, size=count)


def some_voice(tokens):
    rng = np.random.default_rng(tokens)
    mel, speaker = (rng.standard_normal(shape, np.float32) for shape in [(2 * tokens, 80), 192])
    return FlowVoice(some_tokens(tokens, 1), mel, speaker)


class Segment:
    def __init__(self, slot, voice, tokens, causal=True, most_kept=MOST_CHUNKS):
        self.slot, self.voice, self.tokens, self.causal = slot, voice, tokens, causal
        self.most_kept = most_kept
        self.frames = None  # that it has been given

    def upto(self, cut=None):
        """With no cut, its last piece."""
        rest = self.causal, self.frames is None, cut is None, self.most_kept
        return FlowPiece(self.slot, self, self.voice, self.tokens[:cut], *rest)


class Solver(FlowStreams):
    """With an executor. `rows` has the size of each call of the flow in the last program."""

    hop = 1

    def __init__(self, flow, slots=1, recorder=None):
        super().__init__(flow, slots)
        self.tails.data[1:] = self.voices.data[1:] = torch.nan
        self.executor = executor_for(self, recorder)

    @torch.inference_mode()
    def solve(self, *pieces):
        """Each piece's new frames."""
        program = Program()
        with Ops() as ops:
            known = self.plan(pieces, program)
        assert not ops.counts
        self.rows = [call.size for call in program.calls if call.stage is self.stages[0]]
        self.executor.run(program)
        mels = []
        for piece, frames in zip(pieces, known, strict=True):
            mels.append(self.mels[piece.slot + 1, piece.owner.frames : frames].clone())
            piece.owner.frames = frames
        assert not self.mels[0].any() and not self.tails.data[0].any()
        return mels

    def stream(self, voice, tokens, cuts=()):
        """The mel that each piece gives."""
        segment = Segment(0, voice, tokens)
        return [self.solve(segment.upto(cut))[0] for cut in [*cuts, None]]


def alone(flow, segment):
    return Solver(flow).solve(Segment(0, segment.voice, segment.tokens, segment.causal).upto())[0]


@pytest.mark.parametrize(
    "variant", [*TINY, *(pytest.param(name, marks=pytest.mark.full) for name in ("v2", "v3"))]
)
def test_the_recordings(variant):
    flow, encoded, velocities = load(variant), [], []
    pack_linears(flow)
    flow.encoder.register_forward_hook(lambda *args: encoded.append(args[2]))
    flow.estimator.register_forward_hook(lambda *args: velocities.append(args[2]))
    recorded = dict(np.load(PACK / variant / "flow.npz"))
    voice = FlowVoice(recorded["prompt_tokens"], recorded["prompt_mel"].T, recorded["speaker"])
    frames = 2 * (len(voice.tokens) + len(recorded["tokens"]))

    found = {"mel_whole": alone(flow, Segment(0, voice, recorded["tokens"], causal=False))}
    chunks = Solver(flow).stream(voice, recorded["tokens"], [16, 41])
    found |= zip(["mel_chunk1", "mel_chunk2", "mel_causal_tail"], chunks, strict=True)
    found["velocity_whole"] = velocities[0].reshape(2, -1, 80)[:, :frames:10]
    for name, calls in {"mu_whole": encoded[:1], "mu_causal": encoded[1:]}.items():
        found[name] = torch.cat(calls).flatten(0, 1)[:frames:5]
    for name, value in found.items():
        assert_close({name: value.mT}, {name: torch.from_numpy(recorded.pop(name))})
    assert recorded.keys() == {"tokens", "prompt_tokens", "prompt_mel", "speaker"}


@mostly_v3
def test_any_hops_give_the_same_mel_as_soon_as_it_is_settled(flow):
    voice, tokens, solver = some_voice(30), some_tokens(70), Solver(flow)
    [at_once] = solver.stream(voice, tokens)
    parts = solver.stream(voice, tokens, [0, 22, 23, 23, 47, 70])
    assert [len(part) for part in parts] == [0, 0, 40, 0, 0, 50, 50]
    assert_close(torch.cat(parts), at_once)


@mostly_v3
@pytest.mark.parametrize(
    ("voiced", "most_kept", "rows"),
    [(30, 0, [1, 3, 0, 4]), (30, 2, [1, 2, 0, 2]), (4, 1, [1, 2, 0, 3])],
)
def test_a_stream_that_outruns_its_pages_solves_chunks_again(flow, voiced, most_kept, rows):
    segment = Segment(0, some_voice(voiced), some_tokens(80), most_kept=most_kept)
    solver, parts, found = Solver(flow), [], []
    for cut in (25, 75, 76, None):
        parts += solver.solve(segment.upto(cut))
        found.append(sum(solver.rows[-1:]))
        assert all(len(each.pages) <= most_kept for each in solver.streams[segment].values())
    assert found == rows
    assert_close(torch.cat(parts), alone(flow, segment))


@mostly_v3
def test_a_voice_solved_ahead_gives_what_one_pass_would(flow, monkeypatch):
    segment = Segment(0, some_voice(53), some_tokens(9))
    shared = alone(flow, segment)
    monkeypatch.setattr(flow_module, "_settled", lambda tokens: 0)
    assert_close(shared, alone(flow, segment))


@mostly_v3
def test_batched_is_alone(flow):
    first, second = some_voice(28), some_voice(12)
    voices = [first, second, first, some_voice(50), some_voice(0), first, second]
    segments = [
        Segment(n, voices[n], some_tokens(count), causal=n < 5)
        for n, count in enumerate((51, 5, 22, 0, 30, 24, 9))
    ]
    expected = [alone(flow, segment) for segment in segments]
    assert [len(mel) for mel in expected] == [2 * len(each.tokens) for each in segments]

    solver, heard = Solver(flow, len(segments)), [[] for _ in segments]
    for cuts in [
        {0: 25, 4: 3},
        {1: None, 5: None, 0: 50, 2: 10, 3: None, 6: None},
        {4: None, 2: None, 0: None},
    ]:
        mels = solver.solve(*(segments[n].upto(cut) for n, cut in cuts.items()))
        assert len(solver.rows) == 1 or len(cuts) == 2, "streams and wholes share a call"
        for number, mel in zip(cuts, mels, strict=True):
            heard[number].append(mel)
    assert_close([torch.cat(parts) for parts in heard], expected)


def test_work_is_cut_to_fit_the_largest_bucket_and_the_table_of_voices(monkeypatch):
    flow, (a, b, c) = tiny("v3-tiny"), map(some_voice, (53, 54, 28))
    voices, tokens = [a, a, b, c, a, b], some_tokens(26)
    expected = {voice: alone(flow, Segment(0, voice, tokens)) for voice in (a, b, c)}
    monkeypatch.setattr(flow_module, "VOICES", 2)
    monkeypatch.setattr(flow_module, "BUCKETS", (2,))
    segments = [Segment(n, voice, tokens) for n, voice in enumerate(voices)]
    solver = Solver(flow, len(segments))
    firsts = solver.solve(*(segment.upto(25) for segment in segments))
    assert solver.rows == [2, 2, 2, 1, 2, 2, 2]  # c takes the place of a, which is solved again
    assert solver.streams[segments[0]][0].opening is solver.streams[segments[4]][4].opening
    lasts = solver.solve(*(segment.upto() for segment in segments))
    found = [torch.cat(parts) for parts in zip(firsts, lasts, strict=True)]
    assert_close(found, [expected[voice] for voice in voices])


def test_the_longest_utterance_fits_one_call():
    solver, voice = Solver(tiny("v3-tiny")), some_voice(MOST_VOICE_TOKENS)
    for causal, sizes in {False: [90], True: [29, 61]}.items():
        piece, program = (
            Segment(0, voice, some_tokens(MOST_SPEECH_TOKENS), causal).upto(),
            Program(),
        )
        assert solver.plan([piece], program).tolist() == [solver.mels.shape[1]]
        assert [call.size for call in program.calls[1:]] == sizes
        assert program.calls[0].size <= solver.voices.stage.buckets[-1]
    assert sum(len(stage.buckets) for stage in solver.stages) <= 26


@mostly_v3
def test_bucketed_is_eager_and_can_be_a_graph(flow):
    def speak(solver):
        voices, tokens = [some_voice(28), some_voice(4)], some_tokens(25)
        segments = [Segment(n, voices[n % 2], tokens, causal=n < 2) for n in range(3)]
        mels = solver.solve(segments[0].upto(25), segments[1].upto(), segments[2].upto())
        assert solver.rows == [1, 6]
        return mels

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(flow_module, "BUCKETS", (2, 7))
        bucketed = Solver(flow, 3, watched)
    assert_close(speak(bucketed), speak(Solver(flow, 3)))


@torch.inference_mode()
def test_blank_inputs_touch_no_page_and_no_slot(flow):
    solver = Solver(flow)
    for stage in solver.stages:
        size = stage.buckets[0]
        stage.function(size, *map(torch.from_numpy, stage.blank(size)))  # no page has address 0
    assert not solver.mels.any()
    for pool in (solver.tails.data, solver.voices.data):
        assert not pool[0].any() and pool[1:].isnan().all()


@mostly_v3
def test_one_trace_serves_other_lengths_voices_and_masks(flow, monkeypatch):
    monkeypatch.setattr(flow_module, "BUCKETS", (2,))
    solver = Solver(flow, 2, traced)
    for segment in [
        Segment(0, some_voice(3), some_tokens(40)),
        Segment(1, some_voice(29), some_tokens(15)),
        Segment(0, some_voice(7), some_tokens(30), causal=False),
    ]:
        assert_close(solver.solve(segment.upto()), [alone(flow, segment)])


@mostly_v3
def test_a_nan_reaches_no_other_segment_and_does_not_stay_in_its_slot(flow):
    good, tokens, solver = some_voice(4), some_tokens(30), Solver(flow, 2)
    bad = FlowVoice(good.tokens, good.mel * np.nan, good.speaker)
    spoilt, beside = solver.solve(Segment(0, bad, tokens).upto(30), Segment(1, good, tokens).upto())
    assert spoilt.isnan().all()
    assert_close(
        [beside, *solver.stream(good, tokens)], [alone(flow, Segment(0, good, tokens))] * 2
    )


@mostly_v3
def test_a_failure_changes_no_state(flow):
    solver, tokens = Solver(flow, 2), some_tokens(50)
    segments = [Segment(0, some_voice(5), tokens), Segment(1, some_voice(28), tokens[:9])]
    [first] = solver.solve(segments[0].upto(25))
    pieces, passes = [segments[0].upto(50), segments[1].upto()], iter(range(15, -1, -1))

    def fail(*_):  # after the new voice's opening, and half of the batch
        if not next(passes):
            raise MemoryError

    with flow.estimator.register_forward_hook(fail), pytest.raises(MemoryError):
        solver.solve(*pieces)
    [second], [other] = (solver.solve(piece) for piece in pieces)
    assert solver.rows == [1, 1]
    found = [torch.cat([first, second, *solver.solve(segments[0].upto())]), other]
    assert_close(found, [alone(flow, segment) for segment in segments])


def test_voices_are_shared_and_memory_is_bounded_and_freed(monkeypatch):
    monkeypatch.setattr(flow_module, "CPU_VOICE_CHUNKS", 2)
    flow = tiny("v3-tiny")
    solver = Solver(flow, 4)

    def begin(*voices):
        segments = [Segment(n, voice, some_tokens(25)) for n, voice in enumerate(voices)]
        solver.solve(*(segment.upto(25) for segment in segments))
        return segments

    def opening_rows(*voices):
        begin(*voices)
        return sum(solver.rows[:-1])

    a, b, c, long = map(some_voice, (28, 29, 30, 78))
    one, two = begin(a, a)
    assert solver.rows == [1, 2]
    pages = solver.streams[one][0].opening.pages + solver.streams[one][0].pages
    assert pages[0] is solver.streams[two][1].opening.pages[0]
    assert sum(page.nbytes for page in pages) == flow.page_bytes(2)

    shared, own = map(weakref.ref, pages)
    ended = weakref.ref(solver.streams[two][1].pages[0])
    solver.solve(two.upto())
    del one, pages
    assert shared() is not None and own() is None and ended() is None
    assert [opening_rows(voice) for voice in (b, a, c, a, b, c)] == [1, 0, 1, 0, 1, 1]
    assert shared() is None

    speaking = begin(b, c, b, long)  # the last is too long to keep, but is shared while it speaks
    assert opening_rows(long, b, c) == 0
    begin(b)
    assert not solver.streams[speaking[0]], "as after a retry, its slot is another's"
    del speaking
    assert opening_rows(long) == 3
    solver = Solver(flow)  # as another engine has, with the same model
    assert opening_rows(b) == 1


def test_the_declared_bytes_are_those_of_the_pools_and_recent_voices(flow):
    streams = FlowStreams(flow, 3)
    pools = streams.noise, streams.mels, streams.voices.data, streams.tails.data
    recent = flow.page_bytes(flow_module.CPU_VOICE_CHUNKS)
    declared = FlowStreams.fixed_bytes(flow) + 3 * FlowStreams.slot_bytes(flow)
    assert sum(pool.nbytes for pool in pools) + recent == declared


@mostly_v3
def test_sixteen_bits_stay_close(flow):
    segment = Segment(0, some_voice(28), some_tokens(10))
    narrow = copy.deepcopy(flow).to("cpu", torch.bfloat16)
    assert 2 * narrow.page_bytes(1) == flow.page_bytes(1)
    found, expected = alone(narrow, segment), alone(flow, segment)
    assert found.dtype == torch.float32
    assert (found - expected).square().mean().sqrt() < 0.02 * expected.std()


def test_refusals():
    for voiced, tokens in [(1, MOST_SPEECH_TOKENS + 1), (MOST_VOICE_TOKENS + 1, 1)]:
        with pytest.raises(ValueError, match="too long"):
            alone(tiny("v3-tiny"), Segment(0, some_voice(voiced), some_tokens(tokens)))

    config, weights = settings("v3-tiny"), state_dict("v3-tiny", "flow")
    no_key = {name: tensor for name, tensor in weights.items() if "1.attn.to_k.w" not in name}
    for message, arguments in {
        "lack 'encoder'": (2, config, weights),
        "pre_lookahead_len must be 3": (3, config | {"pre_lookahead_len": 4}, weights),
        r"tensor.* blocks\.1\.attention": (3, config, no_key),
        "unexpected tensor, more": (3, config, weights | {"more": torch.ones(1)}),
    }.items():
        with pytest.raises(LoadError, match=message):
            Flow.load(*arguments)
