"""HiFT against upstream's recordings, and its streams against each other."""

import json
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from reference.fill import fill, fill_tensor
from test_step import Replayed, Watch, traced
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

from stretto.engine.device.graphs import ShapeGraphs
from stretto.kernels import native
from stretto.models.contract import Graphs
from stretto.models.cosyvoice.hift import streams as hift_streams
from stretto.models.cosyvoice.hift.network import Carries, Hift, Noise
from stretto.models.cosyvoice.hift.streams import HiftPiece, HiftStreams
from stretto.models.errors import LoadError
from stretto.models.layers.snake import snake
from stretto.models.layers.streaming import Carry, Signal, tile_convolutions

PACK = Path(__file__).parent / "reference" / "cosyvoice"
TINY = ["v2-tiny", "v3-tiny"]
REAL = [pytest.param(variant, marks=pytest.mark.full) for variant in ("v2", "v3")]
HOP = 480


def parts(variant):
    config = json.loads((PACK / variant / "config.json").read_text())
    return config["version"], config["model"]["hift"], fill(PACK / variant / "hift.json")


@cache
def network(variant):
    hift = Hift.load(*parts(variant))
    tile_convolutions(hift.decoder)
    return hift


def recording(variant):
    return {name: torch.from_numpy(a) for name, a in np.load(PACK / variant / "hift.npz").items()}


def mel_of(frames, seed=0):
    return torch.randn(frames, 80, generator=torch.Generator().manual_seed(seed)) * 2 - 4


def cut(mel, edges=(), slot=0, key=7, scale=1.0):
    spans = list(pairwise([0, *edges, len(mel)]))
    return [
        HiftPiece(slot, mel[start:stop], index == 0, index == len(spans) - 1, key, scale)
        for index, (start, stop) in enumerate(spans)
    ]


def alone(hift, pieces, streams=None):
    streams = streams or HiftStreams(hift, 8, Graphs())
    return np.concatenate([streams.decode([piece])[0] for piece in pieces])


def together(streams, scripts):
    """Each stream's audio, when every call takes the next piece of all that have one."""
    heard = {script[0].slot: [] for script in scripts}
    for turn in range(max(map(len, scripts))):
        pieces = [script[turn] for script in scripts if turn < len(script)]
        for piece, samples in zip(pieces, streams.decode(pieces), strict=True):
            heard[piece.slot].append(samples)
    return [np.concatenate(chunks) for chunks in heard.values()]


def crowd():
    plans = [(30, [10, 20]), (33, [10, 20]), (21, [12, 21]), (11, []), (14, []), (19, [3, 9])]
    return [
        cut(mel_of(frames, slot), edges, slot, key=slot, scale=slot / 4)
        for slot, (frames, edges) in enumerate(plans)
    ]


def fresh(hift):
    return Carries(*(Carry(tails, True) for tails in hift.new_tails(1)))


def close(found, expected, tolerance=2e-5):
    torch.testing.assert_close(
        torch.as_tensor(found), torch.as_tensor(expected), atol=tolerance, rtol=0, check_dtype=False
    )


@pytest.mark.parametrize("variant", TINY + REAL)
def test_the_recordings(variant):
    hift, recorded = network(variant), recording(variant)
    frames, padding = len(recorded["f0"]), 8
    mel = Signal(F.pad(recorded["mel"].T, (0, 0, 0, padding))[None], torch.tensor([padding]))
    pitch = hift.exact.pitch(mel.holding(mel.values.double()), fresh(hift).exact)
    close(pitch.values[0, :frames, 0], recorded["f0"], 1e-3)
    no_noise = torch.zeros(1, pitch.values.shape[1] * HOP, 9)
    source = hift.exact.harmonics(pitch, no_noise, fresh(hift).exact)
    close(source.values[0, : frames * HOP, 0], recorded["source"], 1e-3)
    source.values[0, : frames * HOP, 0] = recorded["source"]
    close(hift.render(mel, source, fresh(hift))[0, : frames * HOP], recorded["wave"], 2e-5)

    [whole] = cut(recorded["mel"].T, scale=0)
    close(alone(hift, [whole]), recorded["wave"], 5e-4)
    if hift.causal:
        unfinished = alone(hift, [whole._replace(last=False)])
        close(unfinished, recorded["wave"][: recorded["unfinished_samples"]], 5e-4)


@pytest.mark.parametrize("variant", TINY)
def test_the_recording_with_noise(variant):
    hift, recorded = network(variant), recording(variant)
    noise = fill_tensor(
        "noise", {"shape": [1, 2400, 9], "dtype": "float32", "mean": 0, "std": 1}, 0
    )
    pitch = Signal(recorded["noisy_f0"].double()[None, :, None], torch.tensor([0]))
    source = hift.exact.harmonics(pitch, noise, fresh(hift).exact)
    close(source.values[0, :, 0], recorded["noisy_source"], 1e-3)


@pytest.mark.parametrize(("variant", "mean", "std"), [(TINY[0], 0, 1), (TINY[1], 0.5, 12**-0.5)])
def test_noise_is_upstreams_kind_and_follows_the_key_unless_it_is_off(variant, mean, std):
    hift, mel = network(variant), mel_of(8)
    noise = hift._noise(Noise(torch.tensor([1]), torch.tensor([0]), torch.ones(1)), 20, True)
    close([noise.mean(), noise.std()], [mean, std], 0.01)
    one, other, off, also_off = (
        alone(hift, cut(mel, key=key, scale=scale)) for scale in (1, 0) for key in (1, 2)
    )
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
    expected, old_source = torch.zeros(0), torch.zeros(1, 0, 1)
    fade = torch.from_numpy(np.hamming(2 * overlap)).view(2, -1)
    for start, stop in [(0, 13), (5, 29), (21, 40)]:
        piece = Signal(mel[None, start:stop].double())
        pitch = hift.exact.pitch(piece, fresh(hift).exact)
        source = hift.exact.harmonics(
            pitch, torch.zeros(1, (stop - start) * HOP, 9), fresh(hift)[0]
        )
        source.values[:, : old_source.shape[1]] = old_source
        old_source = source.values[:, -overlap:]
        wave = hift.render(piece, source, fresh(hift))[0, : (stop - start) * HOP]
        if start:
            wave[:overlap] = wave[:overlap] * fade[0] + expected[-overlap:] * fade[1]
        expected = torch.cat([expected[: start * HOP], wave])
    close(alone(hift, cut(mel, [13, 29], scale=0)), expected)
    # Pieces too short for a fade wait for the next.
    close(alone(hift, cut(mel, [0, 4, 13, 13, 20, 29], scale=0)), expected)


@pytest.mark.parametrize(("frames", "edges"), [(0, []), (1, []), (5, [2]), (9, [9]), (10, [8])])
def test_v2_gives_every_sample_of_a_short_stream(frames, edges):
    samples = alone(network("v2-tiny"), cut(mel_of(frames), edges))
    assert samples.shape == (frames * HOP,) and np.isfinite(samples).all()


@pytest.mark.parametrize("variant", TINY)
def test_batched_equals_alone_and_a_reused_slot_equals_a_fresh_one(variant, monkeypatch):
    monkeypatch.setattr(hift_streams, "BATCH_FRAMES", 40)
    hift, scripts = network(variant), crowd()
    streams = HiftStreams(hift, 8, Graphs())
    streams.decode([HiftPiece(slot, mel_of(9) * torch.nan, True, False, 0, 1) for slot in range(6)])
    for script, batched in zip(scripts, together(streams, scripts), strict=True):
        close(batched, alone(hift, script))


@pytest.mark.parametrize("variant", TINY)
def test_a_failure_leaves_every_slot_as_it_was(variant):
    hift, (first, second, last) = network(variant), cut(mel_of(30), [10, 20])
    streams = HiftStreams(hift, 2, Graphs())
    [start] = streams.decode([first])
    with pytest.raises(RuntimeError):  # in the second batch, after the first has run
        streams.decode([second, HiftPiece(1, torch.zeros(9, 79), True, False, 0, 1)])
    rest = alone(hift, [second, last], streams)
    close(np.concatenate([start, rest]), alone(hift, [first, second, last]), 0)


@pytest.mark.parametrize("variant", TINY)
def test_buckets_change_nothing_and_the_network_can_be_a_graph(variant, monkeypatch):
    monkeypatch.setattr(native, "library", lambda: None)  # so that torch sees every op, as on CUDA
    monkeypatch.setattr(hift_streams, "SHORTEST_BUCKET", 24)
    hift, scripts, graphs = Hift.load(*parts(variant)), crowd()[1:], Replayed()
    eager = together(HiftStreams(hift, 8, Graphs()), scripts)
    for found, expected in zip(together(HiftStreams(hift, 8, graphs), scripts), eager, strict=True):
        close(found, expected)
    function, (*args, _) = graphs.calls["_speak"]
    before = tree_map_only(torch.Tensor, torch.clone, args)
    for opening in (True, False):
        with Watch("cpu"):
            function(*args, opening)
    torch.testing.assert_close(args, before, atol=0, rtol=0)


@pytest.mark.full
@pytest.mark.parametrize("variant", TINY)
def test_a_trace_serves_pieces_of_other_lengths(variant):
    hift, graphs = Hift.load(*parts(variant)), ShapeGraphs()
    graphs.use(traced)
    streams = HiftStreams(hift, 8, graphs)
    for script in crowd():
        close(alone(hift, script, streams), alone(hift, script))
    assert graphs.recorder and len(graphs._graphs) == 2


@pytest.mark.parametrize("variant", TINY)
def test_sixteen_bits_reach_only_the_decoder(variant):
    exact, pieces = network(variant), cut(mel_of(16), [8])
    hift = Hift.load(*parts(variant)).to("cpu", torch.bfloat16)
    torch.testing.assert_close(hift.exact.state_dict(), exact.exact.state_dict(), atol=0, rtol=0)
    assert hift.decoder.pre.weight.dtype == torch.bfloat16
    assert 0 <= hift.slot_bytes - sum(tails.nbytes for tails in hift.new_tails(1)) < 2**13
    found, expected = alone(hift, pieces), alone(exact, pieces)
    assert np.std(found - expected) < 0.05 * np.std(expected)
    assert {tensor.device.type for tensor in hift.to("meta").state_dict().values()} == {"meta"}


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
        (lambda config, weights: weights.pop("ups.1.bias"), "lacks the tensor .*1.up.conv.bias"),
        (lambda config, weights: weights.update(extra=torch.ones(1)), "unexpected tensor, extra"),
        (lambda config, weights: config.pop("nsf_alpha"), "lacks nsf_alpha"),
        (lambda config, weights: config.update(nb_harmonics=7), "has shape"),
        (lambda config, weights: config["upsample_rates"].append(2), "each upsample rate"),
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
    close(snake(x, torch.tensor([0, 2], dtype=dtype)), [[1.5, 1.5 + np.sin(3) ** 2 / 2]], 1e-3)
