"""HiFT against upstream's recordings, and its streams against each other."""

import json
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from reference.fill import fill, fill_tensor
from support import TESTS
from support.graphing import Ops, executor_for, traced, watched
from torch.nn import functional as F
from torch.profiler import profile

from stretto.models.cosyvoice.hift import network as hift_network
from stretto.models.cosyvoice.hift import streams as hift_streams
from stretto.models.cosyvoice.hift.network import Hift
from stretto.models.cosyvoice.hift.streams import HiftPieces, HiftStreams
from stretto.models.errors import LoadError
from stretto.models.layers.packed_conv import Activation, tile_convolutions
from stretto.models.program import Program

PACK = TESTS / "reference" / "cosyvoice"
TINY = ["v2-tiny", "v3-tiny"]
REAL = [pytest.param(variant, marks=pytest.mark.full) for variant in ("v2", "v3")]
HOP = 480


class Piece(NamedTuple):
    slot: int
    mel: torch.Tensor  # all of it so far
    first: bool
    last: bool
    key: int
    scale: float
    step: float = 1.0
    total: int | None = None


class Speaker:
    """`HiftStreams` with an executor, and a pool of mel that holds NaN until it is written."""

    def __init__(self, hift, recorder=None):
        self.mels = torch.full((9, 200, 80), torch.nan)
        self.streams = HiftStreams(hift, 8, self.mels)
        vocoder = SimpleNamespace(hop=HOP, stages=self.streams.stages)
        self.executor = executor_for(vocoder, recorder)

    def pieces(self, pieces):
        for piece in pieces:
            self.mels[piece.slot + 1, : len(piece.mel)] = piece.mel
        rows = [
            (p.slot, p.first, p.last, len(p.mel), p.total or len(p.mel), p.step, p.key, p.scale)
            for p in pieces
        ]
        return HiftPieces(*map(np.array, zip(*rows, strict=True)))

    @torch.inference_mode()
    def __call__(self, pieces):
        program = Program()
        begins, ends = self.streams.plan(self.pieces(pieces), program)
        samples = self.executor.run(program).numpy().ravel()
        return [samples[begin:end] for begin, end in zip(begins, ends, strict=True)]


@pytest.fixture
def small_buckets(monkeypatch):
    monkeypatch.setattr(hift_streams, "MOST_FRAMES", 64)
    monkeypatch.setattr(hift_streams, "RUN_FRAMES", 16)


def parts(variant):
    config = json.loads((PACK / variant / "config.json").read_text())
    return config["version"], config["model"]["hift"], fill(PACK / variant / "hift.json")


@cache
def network(variant):
    hift = Hift.load(*parts(variant))
    tile_convolutions(hift)
    return hift


def recording(variant):
    return {name: torch.from_numpy(a) for name, a in np.load(PACK / variant / "hift.npz").items()}


def mel_of(frames, seed=0):
    return torch.randn(frames, 80, generator=torch.Generator().manual_seed(seed)) * 2 - 4


def cut(mel, edges=(), slot=0, key=7, scale=1.0):
    return [
        Piece(slot, mel[:stop], index == 0, index == len(edges), key, scale)
        for index, stop in enumerate([*edges, len(mel)])
    ]


def alone(hift, pieces, speaker=None):
    speaker = speaker or Speaker(hift)
    return np.concatenate([speaker([piece])[0] for piece in pieces])


def together(speaker, scripts):
    """Each stream's audio, when every program takes the next piece of all that have one."""
    heard = {script[0].slot: [] for script in scripts}
    for turn in range(max(map(len, scripts))):
        pieces = [script[turn] for script in scripts if turn < len(script)]
        for piece, samples in zip(pieces, speaker(pieces), strict=True):
            heard[piece.slot].append(samples)
    return [np.concatenate(chunks) for chunks in heard.values()]


def crowd():
    plans = [(30, [10, 20]), (33, [10, 20]), (21, [12, 21]), (11, []), (14, []), (19, [3, 9])]
    return [
        cut(mel_of(frames, slot), edges, slot, key=slot, scale=slot / 4)
        for slot, (frames, edges) in enumerate(plans)
    ]


@contextmanager
def tapped(layer, replacement=None):
    """Collects the frames that `pitch` or `harmonics` makes of a whole signal, and can replace the
    first of them. Such a layer makes one frame before the signal and two after it."""
    outputs = []

    def hook(_layer, _inputs, output):
        if replacement is not None:
            output[1 : 1 + len(replacement)] = replacement
        outputs.append(output[1:-2].clone())

    with layer.register_forward_hook(hook):
        yield outputs


def close(found, expected, tolerance=2e-5):
    torch.testing.assert_close(
        torch.as_tensor(found), torch.as_tensor(expected), atol=tolerance, rtol=0, check_dtype=False
    )


@pytest.mark.parametrize("variant", TINY + REAL)
def test_the_recordings(variant):
    hift, recorded = network(variant), recording(variant)
    [whole] = cut(recorded["mel"].T, scale=0)
    with tapped(hift.pitch) as pitches, tapped(hift.harmonics) as sources:
        close(alone(hift, [whole]), recorded["wave"], 5e-4)
    close(pitches[0].flatten(), recorded["f0"], 1e-3)
    close(sources[0].flatten(), recorded["source"], 1e-3)
    with tapped(hift.harmonics, recorded["source"].view(-1, HOP)):
        close(alone(hift, [whole]), recorded["wave"], 2e-5)
    if hift.causal:
        unfinished = alone(hift, [whole._replace(last=False)])
        close(unfinished, recorded["wave"][: recorded["unfinished_samples"]], 5e-4)


@pytest.mark.parametrize("variant", TINY)
def test_the_recording_with_noise(variant, monkeypatch):
    hift, recorded = network(variant), recording(variant)
    noise = fill_tensor(
        "noise", {"shape": [1, 2400, 9], "dtype": "float32", "mean": 0, "std": 1}, 0
    )
    noise = F.pad(noise.view(-1, HOP, 9), (0, 0, 0, 0, 1, 2))
    monkeypatch.setattr(hift.harmonics, "noise", lambda *_: noise)
    with tapped(hift.pitch, recorded["noisy_f0"][:, None]), tapped(hift.harmonics) as sources:
        alone(hift, cut(mel_of(len(recorded["noisy_f0"]))))
    close(sources[0].flatten(), recorded["noisy_source"], 1e-3)


@pytest.mark.parametrize(("variant", "mean", "std"), [(TINY[0], 0, 1), (TINY[1], 0.5, 12**-0.5)])
def test_noise_is_upstreams_kind_and_follows_the_key_unless_it_is_off(variant, mean, std):
    hift, mel, noises = network(variant), mel_of(8), []
    with hift.harmonics.register_forward_pre_hook(lambda _, inputs: noises.append(inputs[2])):
        one, other, off, also_off = (
            alone(hift, cut(mel, key=key, scale=scale)) for scale in (1, 0) for key in (1, 2)
        )
    noise = torch.cat(noises[:2])
    close([noise.mean(), noise.std()], [mean, std], 0.01)
    assert np.abs(one - other).max() > 1e-4 and np.array_equal(off, also_off)


@pytest.mark.parametrize(
    ("frames", "edges"),
    [(40, [8, 17, 40]), (31, [0, 1, 1, 5, 9, 10, 30]), (3, [2]), (1, []), (0, [0])],
)
def test_v3_streamed_equals_whole(frames, edges):
    hift, mel = network("v3-tiny"), mel_of(frames)
    streamed = alone(hift, cut(mel, edges))
    assert streamed.shape == (frames * HOP,) and streamed.dtype == np.float32
    close(streamed, alone(hift, cut(mel)))


def test_v2_repeats_eight_frames_with_their_source_and_fades_between_the_two():
    hift, mel, overlap = network("v2-tiny"), mel_of(40), 8 * HOP
    expected, old_source = np.zeros(0), None
    fade_in, fade_out = np.hamming(2 * overlap).reshape(2, -1)
    for start, stop in [(0, 13), (5, 29), (21, 40)]:
        with tapped(hift.harmonics, old_source) as sources:
            wave = alone(hift, cut(mel[start:stop], scale=0))
        old_source = sources[0][-8:]
        if start:
            wave[:overlap] = wave[:overlap] * fade_in + expected[-overlap:] * fade_out
        expected = np.concatenate([expected[: start * HOP], wave])
    close(alone(hift, cut(mel, [13, 29], scale=0)), expected)
    # Pieces too short for a fade wait for the next.
    close(alone(hift, cut(mel, [0, 4, 13, 13, 20, 29], scale=0)), expected)


@pytest.mark.parametrize(("frames", "edges"), [(0, []), (1, []), (5, [2]), (9, [9]), (10, [8])])
def test_v2_gives_every_sample_of_a_short_stream(frames, edges):
    samples = alone(network("v2-tiny"), cut(mel_of(frames), edges))
    assert samples.shape == (frames * HOP,) and np.isfinite(samples).all()


@pytest.mark.parametrize("variant", TINY)
@pytest.mark.parametrize(("known", "speed"), [(6, 0.25), (26, 1.3), (80, 4)])
def test_speed_resamples_the_mel(variant, known, speed):
    hift, mel, total = network(variant), mel_of(known), round(known / speed)
    stretched = F.interpolate(mel.T[None].double(), total, mode="linear")[0].T
    settled = int((known * 2 // 3 - 1) / speed)
    first, last = cut(mel, [known * 2 // 3])
    pieces = [first._replace(step=speed, total=settled), last._replace(step=speed, total=total)]
    close(alone(hift, pieces), alone(hift, cut(stretched, [settled])), 1e-4)


@pytest.mark.parametrize("variant", TINY)
def test_batched_equals_alone_in_a_reused_slot_and_beside_nan(variant, small_buckets):
    hift, scripts = network(variant), crowd()
    speaker, spoilt = Speaker(hift), mel_of(18) * torch.nan
    speaker([Piece(slot, spoilt[:9], True, False, 0, 1) for slot in range(6)])
    neighbours = [cut(spoilt, [8, 16], slot) for slot in (6, 7)]
    heard = together(speaker, [neighbours[0], *scripts[:2], neighbours[1], *scripts[2:]])
    for script, batched in zip(scripts, heard[1:3] + heard[4:], strict=True):
        close(batched, alone(hift, script))


@pytest.mark.parametrize("variant", TINY)
def test_windows_equal_one_pass(variant, monkeypatch):
    hift, scripts = network(variant), [cut(mel_of(160), [10, 150]), cut(mel_of(65, 1), slot=1)]
    expected = together(Speaker(hift), scripts)
    monkeypatch.setattr(hift_streams, "MOST_FRAMES", 64)
    for found, whole in zip(together(Speaker(hift), scripts), expected, strict=True):
        close(found, whole)


@pytest.mark.parametrize("variant", TINY)
def test_a_failure_leaves_every_slot_as_it_was(variant, small_buckets):
    hift, (first, second, last) = network(variant), cut(mel_of(90), [10, 80])
    speaker, program = Speaker(hift), Program()
    [start] = speaker([first])
    speaker.streams.plan(speaker.pieces([second]), program)
    assert len(program.calls) == 2
    with torch.inference_mode():  # Every call is made, and nothing is committed.
        speaker.executor.run(Program(program.calls))
    rest = alone(hift, [second, last], speaker)
    close(np.concatenate([start, rest]), alone(hift, [first, second, last]), 0)


@pytest.mark.parametrize("variant", TINY)
@pytest.mark.parametrize("recorder", [watched, pytest.param(traced, marks=pytest.mark.full)])
def test_padded_graphs_equal_eager(variant, recorder, small_buckets):
    hift, scripts = network(variant), [*crowd()[1:], cut(mel_of(80), [70])]
    speaker = Speaker(hift, recorder)
    if recorder is traced:  # As on CUDA, every bucket is recorded from zeros.
        with torch.inference_mode():
            for stage in speaker.streams.stages:
                for size in stage.buckets:
                    program = Program()
                    program.add(stage, size, *stage.blank(size))
                    speaker.executor.run(program)
    eager = together(Speaker(hift), scripts)
    for found, expected in zip(together(speaker, scripts), eager, strict=True):
        close(found, expected)


@pytest.mark.parametrize("variant", TINY)
def test_a_call_of_zeros_changes_no_slot(variant, small_buckets):
    hift, (first, last) = network(variant), cut(mel_of(20), [10])
    speaker, program = Speaker(hift), Program()
    [start] = speaker([first])
    for stage in speaker.streams.stages:
        program.add(stage, stage.buckets[0], *stage.blank(stage.buckets[0]))
    with torch.inference_mode():
        speaker.executor.run(program)
    close(np.concatenate([start, *speaker([last])]), alone(hift, [first, last]), 0)


@pytest.mark.parametrize("variant", TINY)
def test_any_work_fits_few_buckets_and_planning_it_runs_no_tensor_op(variant):
    streams, program = HiftStreams(network(variant), 70, torch.empty(71, 1, 80)), Program()
    totals = np.array([12_000, 2047, 2048, 2049, *range(66)])
    yes, ones = np.ones(70, bool), np.ones(70)
    with Ops() as ops:
        pieces = HiftPieces(np.arange(70), yes, yes, totals, totals, ones, totals, ones)
        begins, ends = streams.plan(pieces, program)
    assert not ops.counts and sum(len(stage.buckets) for stage in streams.stages) <= 26
    assert np.array_equal(ends - begins, totals * HOP) and ends.max() <= program.output_rows * HOP
    for stage, size, inputs in program.calls:
        most = stage.buckets[-1]
        assert size <= most and len(inputs[0]) <= len(stage.blank(most)[0])


@pytest.mark.parametrize("variant", TINY)
def test_sixteen_bits_reach_only_the_decoder(variant):
    exact, pieces = network(variant), cut(mel_of(16), [8])
    hift = Hift.load(*parts(variant)).to("cpu", torch.bfloat16)
    for name, tensor in hift.state_dict().items():
        if name.startswith("decoder."):
            assert tensor.dtype == torch.bfloat16
        else:
            torch.testing.assert_close(tensor, exact.state_dict()[name], atol=0, rtol=0)
    found, expected = alone(hift, pieces), alone(exact, pieces)
    assert np.std(found - expected) < 0.05 * np.std(expected)
    assert {tensor.device.type for tensor in hift.to("meta").state_dict().values()} == {"meta"}


def peak_bytes(function):
    with profile(profile_memory=True) as profiler:
        function()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    return np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max()


@pytest.mark.parametrize("variant", TINY)
def test_slot_bytes_are_what_a_slot_adds(variant):
    def size(owner):
        if isinstance(owner, torch.Tensor):
            return owner.nbytes
        return sum(map(size, getattr(owner, "__dict__", {}).values()))

    hift = network(variant)
    assert size(hift.new_state(4)) - size(hift.new_state(1)) == 3 * hift.slot_bytes


@pytest.mark.full
@pytest.mark.parametrize("variant", TINY + REAL)
def test_working_bytes_cover_a_piece_of_several_calls(variant, small_buckets, monkeypatch):
    monkeypatch.setattr(hift_network, "MOST_FRAMES", 64)
    hift = network(variant)
    speaker, pieces = Speaker(hift), cut(mel_of(127))
    peak = peak_bytes(lambda: speaker(pieces))
    assert peak <= hift.working_bytes(127) <= 2 * peak


def test_the_older_spelling_of_a_checkpoint_loads_alike():
    version, config, weights = parts("v2-tiny")
    older = {
        "generator."
        + name.replace("parametrizations.weight.original0", "weight_g").replace(
            "parametrizations.weight.original1", "weight_v"
        ): tensor
        for name, tensor in weights.items()
    }
    found, expected = (Hift.load(version, config, w).state_dict() for w in (older, weights))
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda config, weights: weights.pop("conv_pre.bias"), "lacks conv_pre.bias"),
        (lambda config, weights: weights.pop("ups.1.bias"), "lacks the tensor .*1.up.bias"),
        (lambda config, weights: weights.update(extra=torch.ones(1)), "unexpected tensor, extra"),
        (lambda config, weights: config.pop("nsf_alpha"), "lacks nsf_alpha"),
        (lambda config, weights: config.update(nb_harmonics=7), "has shape"),
        (lambda config, weights: config["upsample_rates"].append(2), "each upsample rate"),
        (lambda config, weights: config.update(upsample_kernel_sizes=[16, 11, 9]), "has shape"),
        (lambda config, weights: config["istft_params"].update(n_fft=32), "n_fft 16"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(spoil, message):
    version, config, weights = parts("v3-tiny")
    spoil(config, weights)
    with pytest.raises(LoadError, match=message):
        Hift.load(version, config, weights)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_snake_with_an_alpha_of_zero_is_the_identity(dtype):
    x = torch.tensor([[1.5, 1.5]], dtype=dtype)
    snake = Activation(snake=torch.tensor([0, 2], dtype=dtype))
    close(snake(x), [[1.5, 1.5 + np.sin(3) ** 2 / 2]], 1e-3)
