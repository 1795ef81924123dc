"""The vocoders' launches and memory traffic stay within their limits, at full size."""

import torch
from support.traffic import Traffic, count

from stretto.kernels.native import PANEL
from stretto.models.gepard.codec import CodecConfig, CodecDecoder
from stretto.models.gepard.vocoder import CodecVocoder
from stretto.models.layers.packed_conv import IDENTITY, PackedConv, lay_out_tails
from stretto.models.layers.packing import Layout
from stretto.models.layers.vits import Vits, VitsConfig
from stretto.models.layers.vits_streams import VitsStreams
from stretto.models.program import zeros

SOVITS_V2 = VitsConfig(
    512, (10, 8, 2, 2, 2), (16, 16, 8, 2, 2), (3, 7, 11), ((1, 3, 5),) * 3, True, 512
)
NANOCODEC = CodecConfig(22_050, (8, 7, 6, 6) * 8, (2, 2, 4, 8, 8), 24, (8, 8, 4, 2, 2), 864)


def on_meta(network, *args, **kwargs):
    with torch.device("meta"):
        return network(*args, **kwargs).to("meta", torch.float16).requires_grad_(False)


def test_a_convolution_counts_its_signals_its_weights_and_the_tails_of_its_chunks():
    conv = on_meta(PackedConv, 16, 32, 3, residual_delay=1)
    x, residual = conv.bias.new_empty(10, 48), conv.bias.new_empty(10, 32)
    owners, chunks = (x.new_empty(shape, dtype=torch.int64) for shape in [10, (3, 6)])
    with Traffic() as traffic:
        layout = Layout(owners, chunks, x.new_empty(100, lay_out_tails(conv)))
        conv.both(x[:, :16], layout, IDENTITY, residual)
    signals, weights, tails = 10 * (16 + 3 * 32), 32 * (3 * 16 + 1), 2 * 3 * (2 * 16 + 32)
    assert traffic.launches == 1
    assert traffic.bytes == 2 * (signals + weights + tails) + owners.nbytes + chunks.nbytes


def test_sovits_flow_and_generator():
    vits = on_meta(Vits, SOVITS_V2)

    def prior(packing, frames, speakers):
        return vits.pre.bias.new_empty(len(frames), 2 * SOVITS_V2.channels), speakers.half()

    streams = VitsStreams(vits, 64, prior, lambda _, chunks: [zeros(chunks, SOVITS_V2.speaker)])
    cost, _ = count(streams.stage, vits, 32_000)
    assert cost.launches <= 200
    assert cost.megabytes <= 350


def test_nanocodec_decoder():
    decoder = on_meta(CodecDecoder, NANOCODEC, PANEL)
    cost, _ = count(CodecVocoder(decoder, 64).stage, decoder, NANOCODEC.sample_rate)
    assert cost.launches <= 320
    assert cost.megabytes <= 640
