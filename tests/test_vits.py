"""The streamed flow and generator against one plain pass, and against Piper's own graph."""

from itertools import pairwise

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from reference.fill import fill
from standins import REFERENCE
from torch.nn import functional as F

from stretto.models.checkpoints import hub
from stretto.models.checkpoints.weights import fold_weight_norm
from stretto.models.contract import Chunk, Graphs
from stretto.models.layers.vits import Vits, VitsConfig
from stretto.models.layers.vits_streams import Piece, VitsStreams
from stretto.models.starter import piper

SOVITS = VitsConfig(
    128, (10, 8, 2, 2, 2), (16, 16, 8, 2, 2), (3, 7, 11), ((1, 3, 5),) * 3, True, 512
)


@pytest.fixture(scope="module")
def weights():
    return fill(REFERENCE / "manifests/sovits_tiny.json")


def plain_sovits(weights, z, speaker):
    """The same networks with torch's padded convolutions, over the whole signal."""
    w = {name: value.float() for name, value in fold_weight_norm(weights).items()}

    def conv(name, x, dilation=1):
        return F.conv1d(x, w[f"{name}.weight"], w.get(f"{name}.bias"), 1, "same", dilation)

    z, speaker = z.T, speaker[:, None]
    for flow in (f"flow.flows.{index}" for index in (6, 4, 2, 0)):
        first, second = z.flip(0).chunk(2)
        x, skips = conv(f"{flow}.pre", first), 0
        for layer, bias in enumerate(conv(f"{flow}.enc.cond_layer", speaker).chunk(4)):
            a, b = (conv(f"{flow}.enc.in_layers.{layer}", x) + bias).chunk(2)
            mixed = conv(f"{flow}.enc.res_skip_layers.{layer}", a.tanh() * b.sigmoid())
            x, skips = x + mixed[:192], skips + mixed[-192:]
        z = torch.cat([first, second - conv(f"{flow}.post", skips)])
    x = conv("dec.conv_pre", z) + conv("dec.cond", speaker)
    for stage, (rate, size) in enumerate(zip(SOVITS.rates, SOVITS.upsample_kernels, strict=True)):
        up = w[f"dec.ups.{stage}.weight"], w[f"dec.ups.{stage}.bias"]
        x, total = F.conv_transpose1d(F.leaky_relu(x, 0.1), *up, rate, (size - rate) // 2), 0
        for block in (f"dec.resblocks.{3 * stage + index}" for index in range(3)):
            y = x
            for unit, dilation in enumerate((1, 3, 5)):
                inner = conv(f"{block}.convs1.{unit}", F.leaky_relu(y, 0.1), dilation)
                y = y + conv(f"{block}.convs2.{unit}", F.leaky_relu(inner, 0.1))
            total += y
        x = total / 3
    return conv("dec.conv_post", F.leaky_relu(x, 0.01)).tanh()[0].numpy()


def pieces(z, cuts, slot=0, speaker=None, noise=0.0):
    prior = F.pad(z, (0, z.shape[1]))
    return [
        Piece(Chunk(slot, None, None, a, b, b == len(z), 7, noise), prior[a:b], a, speaker)
        for a, b in pairwise([0, *cuts, len(z)])
    ]


def streamed(streams, parts):
    return np.concatenate([streams.decode([piece])[0] for piece in parts])


def test_streams_of_any_length_and_phase_share_batches_and_equal_one_pass(weights):
    torch.manual_seed(0)
    streams = VitsStreams(Vits.load(SOVITS, weights), 5, Graphs())
    streams.tails.fill_(torch.nan)  # a reused slot holds anything
    plans = [(1, []), (30, []), (70, [48, 49]), (110, [48, 49, 65]), (63, [48, 57])]
    inputs = [(torch.randn(frames, 192), torch.randn(512)) for frames, _ in plans]
    queues = [pieces(z, plans[slot][1], slot, g) for slot, (z, g) in enumerate(inputs)]
    heard = [[] for _ in plans]
    while batch := [queue.pop(0) for queue in queues if queue]:
        for piece, audio in zip(batch, streams.decode(batch), strict=True):
            heard[piece.chunk.slot].append(audio)
    for (z, speaker), parts in zip(inputs, heard, strict=True):
        expected = plain_sovits(weights, z, speaker)
        assert expected.std() > 0.01
        np.testing.assert_allclose(np.concatenate(parts), expected, atol=2e-5)


def test_noise_does_not_depend_on_the_chunks(weights):
    streams, z = VitsStreams(Vits.load(SOVITS, weights), 1, Graphs()), torch.zeros(70, 192)
    whole, cut, quiet = (
        streamed(streams, pieces(z, cuts, speaker=torch.ones(512), noise=noise))
        for cuts, noise in [([], 0.5), ([50, 53], 0.5), ([], 0.0)]
    )
    np.testing.assert_allclose(cut, whole, atol=2e-5)
    assert np.abs(whole - quiet).max() > 0.01


def test_a_failed_batch_leaves_its_slots_as_they_were(weights):
    streams, z = VitsStreams(Vits.load(SOVITS, weights), 2, Graphs()), torch.randn(70, 192)
    first, second, third = pieces(z, [50, 60], speaker=torch.ones(512))
    expected = streamed(streams, [first, second, third])
    opening = streamed(streams, [first])
    with pytest.raises(RuntimeError):
        streams.decode([second, *pieces(z, [], slot=1, speaker=torch.ones(3))])
    np.testing.assert_array_equal(np.r_[opening, streamed(streams, [second, third])], expected)


def test_pipers_vocoder_gives_what_its_onnx_graph_does():
    path = hub.fetch(piper.REPOSITORY, piper.GRAPH)
    graph = onnx.load(path)
    graph.graph.output.append(onnx.helper.make_empty_tensor_value_info("/Add_output_0"))
    ids = np.array([[1, 0, *[20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0] * 6, 2]])
    scales = np.array([0.667, 1, 0], dtype=np.float32)
    feed = {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}
    expected, z = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, feed)
    vits = Vits.load(piper.CONFIG, piper.read_weights(path))
    parts = pieces(torch.from_numpy(z[0].T), [vits.lookahead, 70, 71])
    np.testing.assert_allclose(
        streamed(VitsStreams(vits, 1, Graphs()), parts), expected.ravel(), atol=1e-4
    )
