"""The streamed flow and generator against one plain pass, and against Piper's own graph."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from reference.fill import fill
from support.graphing import Ops, decode, executor_for, padded, traced, watched
from support.standins import REFERENCE, randomised
from torch.nn import functional as F

from stretto.models.checkpoints import hub
from stretto.models.checkpoints.weights import fold_weight_norm
from stretto.models.contract import Cadence, Chunk, Chunks, Prompt
from stretto.models.errors import LoadError
from stretto.models.layers.packed_conv import tile_convolutions
from stretto.models.layers.vits import Vits, VitsConfig
from stretto.models.layers.vits_streams import VitsStreams
from stretto.models.program import Program, Stage, zeros
from stretto.models.starter import piper

SOVITS = VitsConfig(
    128, (10, 8, 2, 2, 2), (16, 16, 8, 2, 2), (3, 7, 11), ((1, 3, 5),) * 3, True, 512
)


@pytest.fixture(scope="module")
def weights():
    return fill(REFERENCE / "manifests/sovits_tiny.json")


@pytest.fixture(scope="module")
def vits(weights):
    network = Vits.load(SOVITS, weights)
    tile_convolutions(network)
    return network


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


class Latents:
    """A vocoder with a frame to a token, whose prior has given means and a deviation of 1."""

    def __init__(self, network, latents, buckets=None):
        self.latents = torch.nn.utils.rnn.pad_sequence([latents[0] * torch.nan, *latents], True)
        self.speakers = torch.randn(len(self.latents), network.config.speaker)
        self.speakers[0] = torch.nan
        self.lengths, self.hop = [len(z) for z in latents], network.hop
        self.streams = VitsStreams(network, len(latents), self.prior, lambda _, n: [zeros(n)])
        self.streams.tails.data[1:] = torch.nan  # a reused slot holds anything
        if buckets:
            self.streams.stage = replace(self.streams.stage, buckets=buckets)
        self.stages = [self.streams.stage]

    def prior(self, packing, frames, entries):
        mean = self.latents[entries[packing.owners], frames]
        return F.pad(mean, (0, mean.shape[1])), self.speakers[entries]

    def plan(self, chunks, program):
        return self.streams.plan(
            chunks, chunks.starts, chunks.stops, lambda part: [chunks.slots[part] + 1], program
        )

    def chunks(self, slot, cuts, noise=0.0):
        prompt, edges = Prompt(spans=(), cadence=Cadence(1, ())), [0, *cuts, self.lengths[slot]]
        return [
            Chunk(slot, prompt, zeros(b, 1), a, b, index == len(cuts), 7, noise)
            for index, (a, b) in enumerate(pairwise(edges))
        ]

    def hear(self, cuts, executor=None, noise=0.0):
        """Each slot's audio, with the next chunks of all slots in one batch."""
        queues = [self.chunks(slot, each, noise) for slot, each in enumerate(cuts)]
        heard = [[] for _ in cuts]
        while batch := [queue.pop(0) for queue in queues if queue]:
            for chunk, audio in zip(batch, decode(self, batch, executor), strict=True):
                heard[chunk.slot].append(audio)
        return [np.concatenate(parts) for parts in heard]


def assert_plain(weights, vocoder, heard):
    for entry, (frames, audio) in enumerate(zip(vocoder.lengths, heard, strict=True), 1):
        expected = plain_sovits(weights, vocoder.latents[entry, :frames], vocoder.speakers[entry])
        assert expected.std() > 0.01
        np.testing.assert_allclose(audio, expected, atol=2e-5)


def latents(*lengths):
    torch.manual_seed(0)
    return [torch.randn(frames, 192) for frames in lengths]


def test_streams_of_any_length_and_phase_share_batches_and_equal_one_pass(weights, vits):
    vocoder = Latents(vits, latents(1, 30, 70, 80, 63))
    cuts = [[], [0, 3, 30], [48, 49], [48, 48, 65, 65, 65], [48, 57]]
    assert_plain(weights, vocoder, vocoder.hear(cuts))


def test_a_chunk_over_the_largest_bucket_is_cut_to_fit(weights, vits):
    vocoder = Latents(vits, latents(70, 5), buckets=[16])
    assert_plain(weights, vocoder, vocoder.hear([[60], [0]], executor_for(vocoder, padded)))


@pytest.mark.parametrize("recorder", [padded, watched, traced])
def test_graphs_equal_eager_and_padding_reaches_no_stream(recorder):
    small = replace(SOVITS, width=32, rates=(2,), upsample_kernels=(4,), channels=16, hidden=16)
    small = replace(small, block_kernels=(3, 5), block_dilations=((1, 2), (3,)), couplings=1)
    network = randomised(Vits(small))
    vocoder = Latents(network, [z[:, :16] for z in latents(9, 40, 25)], buckets=[96])
    cuts = [[2], [20, 31], [1, 1, 24]]
    graphed = vocoder.hear(cuts, executor_for(vocoder, recorder), noise=0.5)
    for found, expected in zip(graphed, vocoder.hear(cuts, noise=0.5), strict=True):
        assert expected.std() > 0.01
        np.testing.assert_allclose(found, expected, atol=2e-5)


def test_a_plan_runs_no_tensor_op(vits):
    vocoder = Latents(vits, latents(5, 4000))
    with Ops() as ops:
        vocoder.plan(Chunks.of(vocoder.chunks(0, []) + vocoder.chunks(1, [])), Program())
    assert not ops.counts


def test_noise_does_not_depend_on_the_chunks(vits):
    vocoder = Latents(vits, [torch.zeros(20, 192)])
    (whole,), (cut,), (quiet,) = (
        vocoder.hear([cuts], noise=noise) for cuts, noise in [([], 0.5), ([10, 13], 0.5), ([], 0)]
    )
    np.testing.assert_allclose(cut, whole, atol=2e-5)
    assert np.abs(whole - quiet).max() > 0.01


@pytest.mark.parametrize("buckets", [None, [8]])
def test_a_failed_batch_leaves_its_slots_as_they_were(vits, buckets):
    vocoder = Latents(vits, latents(70), buckets)
    first, second, _ = vocoder.chunks(0, [30, 50])
    _, expected = (decode(vocoder, [chunk])[0] for chunk in (first, second))
    decode(vocoder, [first])
    program = Program()
    vocoder.plan(Chunks.of([second]), program)
    program.add(Stage(lambda size: 1 / 0, [1], lambda size: []), 1)
    with pytest.raises(ZeroDivisionError), torch.inference_mode():
        executor_for(vocoder).run(program)
    assert expected.std() > 0.01
    np.testing.assert_array_equal(decode(vocoder, [second])[0], expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"flow.flows.2.post.bias": None}, "lacks the tensor flow.flows.2.post.bias"),
        ({"dec.ups.4.bias": torch.zeros(16)}, r"dec.ups.4.bias has shape \[16\], not \[4\]"),
        ({"dec.ups.5.bias": torch.zeros(2)}, "unexpected tensor, dec.ups.5.bias"),
    ],
)
def test_a_bad_checkpoint_is_refused_with_the_tensors_name(weights, change, message):
    changed = {name: value for name, value in (weights | change).items() if value is not None}
    with pytest.raises(LoadError, match=message):
        Vits.load(SOVITS, changed)


def test_pipers_vocoder_gives_what_its_onnx_graph_does():
    path = hub.fetch(piper.REPOSITORY, piper.GRAPH)
    graph = onnx.load(path)
    graph.graph.output.append(onnx.helper.make_empty_tensor_value_info("/Add_output_0"))
    ids = np.array([[1, 0, *[20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0] * 6, 2]])
    scales = np.array([0.667, 1, 0], dtype=np.float32)
    feed = {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}
    expected, z = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, feed)
    vits = Vits.load(piper.CONFIG, piper.read_weights(path))
    (audio,) = Latents(vits, [torch.from_numpy(z[0].T)]).hear([[vits.lookahead, 70, 71]])
    np.testing.assert_allclose(audio, expected.ravel(), atol=1e-4)
