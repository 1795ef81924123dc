"""CosyVoice's flow: the recordings, and what caching, sharing and batching must not change."""

import copy
import json
import weakref
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from reference.cosyvoice.make_checkpoint import state_dict
from test_step import Replayed, Watch, traced
from torch.utils._pytree import tree_map_only

from stretto.engine.device.graphs import ShapeGraphs
from stretto.kernels.linear import pack_linears
from stretto.models.contract import Graphs
from stretto.models.cosyvoice.flow import streams as flow_module
from stretto.models.cosyvoice.flow.cache import FlowVoice
from stretto.models.cosyvoice.flow.streams import MOST_TOKENS, Flow
from stretto.models.errors import InputError, LoadError

PACK = Path(__file__).parent / "reference" / "cosyvoice"
TINY = ["v2-tiny", "v3-tiny"]
EAGER = Graphs()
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
    return Flow(tiny(request.param).solver)  # which knows no voice yet


def assert_close(actual, expected, atol=1e-4):
    torch.testing.assert_close(actual, expected, atol=atol, rtol=0)


def some_tokens(count, seed=0):
    return np.random.default_rng([seed, count]).integers(6561, size=count)


def some_voice(tokens):
    generator = torch.Generator().manual_seed(tokens)
    mel, speaker = (torch.randn(shape, generator=generator) for shape in [(2 * tokens, 80), (192,)])
    return FlowVoice(torch.from_numpy(some_tokens(tokens, 1)), mel, speaker)


def stream(flow, voice, tokens, cuts=(), graphs=EAGER):
    """The mel that each call gives."""
    state, calls = flow.start(voice), [*((cut, False) for cut in cuts), (len(tokens), True)]
    return [flow.advance([(state, tokens[:cut], last)], graphs)[0] for cut, last in calls]


class Spy(Graphs):
    def __init__(self):
        self.encoded, self.velocities = [], []

    def run(self, function, *args):
        result = function(*args)
        (self.encoded if function.__name__ == "_encode" else self.velocities).append(result[0])
        return result


@pytest.mark.parametrize(
    "variant", [*TINY, *(pytest.param(name, marks=pytest.mark.full) for name in ("v2", "v3"))]
)
def test_the_recordings(variant):
    flow, whole, causal = load(variant), Spy(), Spy()
    pack_linears(flow)
    recorded = {n: torch.from_numpy(a) for n, a in np.load(PACK / variant / "flow.npz").items()}
    voice = FlowVoice(recorded["prompt_tokens"], recorded["prompt_mel"].T, recorded["speaker"])
    frames = 2 * (len(voice.tokens) + len(recorded["tokens"]))

    [mel] = flow.whole([(voice, recorded["tokens"])], whole)
    chunks = stream(flow, voice, recorded["tokens"], [16, 41], causal)
    found = dict(zip(["mel_chunk1", "mel_chunk2", "mel_causal_tail"], chunks, strict=True))
    found["mel_whole"] = mel
    found["velocity_whole"] = whole.velocities[0].flatten(1, 2)[:, :frames:10]
    for name, spy in {"mu_whole": whole, "mu_causal": causal}.items():
        found[name] = torch.cat(spy.encoded).flatten(0, 1)[:frames:5, :80]
    for name, value in found.items():
        assert_close({name: value.mT}, {name: recorded.pop(name)})
    assert recorded.keys() == {"tokens", "prompt_tokens", "prompt_mel", "speaker"}


@mostly_v3
def test_any_hops_give_the_same_mel_as_soon_as_it_is_settled(flow):
    voice, tokens = some_voice(30), some_tokens(70)
    [at_once] = stream(flow, voice, tokens)
    parts = stream(flow, voice, tokens, [0, 22, 23, 23, 47, 70])
    assert [len(part) for part in parts] == [0, 0, 40, 0, 0, 50, 50]
    assert_close(torch.cat(parts), at_once)


@mostly_v3
def test_a_voice_solved_ahead_gives_what_one_pass_would(flow, monkeypatch):
    voice, tokens = some_voice(53), some_tokens(9)
    shared = stream(flow, voice, tokens)
    monkeypatch.setattr(flow_module, "_settled", lambda tokens: 0)
    assert_close(shared, stream(Flow(flow.solver), voice, tokens))


@mostly_v3
def test_batched_is_alone(flow):
    first, second = some_voice(28), some_voice(12)
    voices = [first, second, first, some_voice(50), some_voice(0)]
    tokens = [some_tokens(count) for count in (51, 5, 22, 0, 30)]
    alone = [stream(Flow(flow.solver), *pair)[0] for pair in zip(voices, tokens, strict=True)]
    assert [len(mel) for mel in alone] == [2 * len(each) for each in tokens]

    states, heard = [flow.start(voice) for voice in voices], [[] for _ in voices]
    for calls in [{0: 25, 4: 3}, {1: None, 0: 50, 2: 10, 3: None}, {4: None, 2: None, 0: None}]:
        streams = [(states[n], tokens[n][:cut], cut is None) for n, cut in calls.items()]
        for number, mel in zip(calls, flow.advance(streams, EAGER), strict=True):
            heard[number].append(mel)
    assert_close([torch.cat(parts) for parts in heard], alone)

    pairs = list(zip(voices[1:], tokens[1:], strict=True))
    assert_close(flow.whole(pairs, EAGER), [flow.whole([pair], EAGER)[0] for pair in pairs])


def test_bucketed_is_eager_and_can_be_a_graph(flow):
    def speak(graphs):
        voices, own = [some_voice(30), some_voice(4)], Flow(flow.solver)
        states, tokens = [own.start(voice) for voice in voices], some_tokens(50)
        streamed = own.advance([(states[0], tokens, False), (states[1], tokens, True)], graphs)
        return streamed, own.whole([(voices[0], some_tokens(80))], graphs)

    class Watched(Replayed):
        def run(self, function, *args):
            if (function, args[0].shape, args[-1]) not in seen:
                seen.add((function, args[0].shape, args[-1]))
                before = tree_map_only(torch.Tensor, torch.clone, args)
                with Watch("cpu") as watch:
                    function(*args)
                assert watch.ours <= {"paged_attention"}
                assert_close(args, before, atol=0)
            return super().run(function, *args)

    seen, graphs = set(), Watched()
    assert_close(speak(graphs), speak(EAGER))
    assert graphs.recorder and {shape[0] for _, shape, _ in seen} == {1, 6}  # five and a filler


@mostly_v3
def test_one_trace_serves_other_steps_positions_and_voices(flow):
    graphs, traces = ShapeGraphs(), []
    graphs.use(lambda function: traces.append(function) or traced(function))
    for voice, tokens in [(some_voice(3), some_tokens(40)), (some_voice(29), some_tokens(30))]:
        replayed = stream(flow, voice, tokens, [25], graphs)
        assert_close(replayed, stream(Flow(flow.solver), voice, tokens, [25]))
    assert graphs.recorder and len(traces) == 2


@mostly_v3
def test_a_failure_changes_no_state(flow):
    class Failing(Spy):
        def run(self, function, *args):
            if len(self.velocities) == 15:  # after the new voice, and half of the batch
                raise MemoryError
            return super().run(function, *args)

    voices, tokens = [some_voice(5), some_voice(28)], some_tokens(30)
    states = [flow.start(voice) for voice in voices]
    [first] = flow.advance([(states[0], tokens, False)], EAGER)
    before, streams = [copy.copy(state) for state in states], [(s, tokens, True) for s in states]
    with pytest.raises(MemoryError):
        flow.advance(streams, Failing())
    assert [vars(state) for state in states] == [vars(state) for state in before]
    rest, other = flow.advance(streams, EAGER)
    assert_close([torch.cat([first, rest]), other], [stream(flow, v, tokens)[0] for v in voices])


def test_voices_are_shared_and_memory_is_bounded_and_freed(monkeypatch):
    monkeypatch.setitem(flow_module.VOICE_CHUNKS, "cpu", 2)
    flow, spy = Flow(tiny("v3-tiny").solver), Spy()

    def begin(*voices, tokens=0):
        states = [flow.start(voice) for voice in voices]
        flow.advance([(state, some_tokens(tokens), False) for state in states], spy)
        return states

    def rows_solved(*voices):
        spy.encoded.clear()
        begin(*voices)
        return sum(map(len, spy.encoded))

    a, b, c, long = map(some_voice, (28, 29, 30, 78))
    one, two = begin(a, a, tokens=25)
    assert [len(rows) for rows in spy.encoded] == [1, 2]
    assert one.solved.pages[0] is two.solved.pages[0]
    held = [*one.solved.pages, one.solved.estimator_tails, one.opening.estimator_tails]
    assert sum(x.untyped_storage().nbytes() for x in held) == flow.stream_bytes(50)
    assert one.solved.pages[1].nbytes == 25 * flow.bytes_per_token

    shared, own = map(weakref.ref, one.solved.pages)
    del one, two, held
    assert shared() is not None and own() is None
    assert [rows_solved(voice) for voice in (b, a, c, a, b, c)] == [1, 0, 1, 0, 1, 1]
    assert shared() is None

    speaking = begin(long)  # too long to keep, but it is shared while it speaks
    assert rows_solved(long, b, c) == 0
    del speaking
    assert rows_solved(long) == 3


@mostly_v3
def test_sixteen_bits_stay_close(flow):
    voice, tokens = some_voice(28), some_tokens(10)
    narrow = Flow(copy.deepcopy(flow.solver)).to("cpu", torch.bfloat16)
    assert 2 * narrow.bytes_per_token == flow.bytes_per_token
    [found], [expected] = (stream(each, voice, tokens) for each in (narrow, flow))
    assert found.dtype == torch.float32
    assert (found - expected).square().mean().sqrt() < 0.02 * expected.std()


def test_refusals():
    flow, voice = tiny("v3-tiny"), some_voice(1)
    with pytest.raises(InputError, match="300 s together"):
        flow.whole([(voice, some_tokens(MOST_TOKENS))], EAGER)
    state = flow.start(voice)
    with pytest.raises(ValueError, match="twice"):
        flow.advance([(state, [], False)] * 2, EAGER)
    flow.advance([(state, [], True)], EAGER)
    with pytest.raises(ValueError, match="ended"):
        flow.advance([(state, [1], True)], EAGER)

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
