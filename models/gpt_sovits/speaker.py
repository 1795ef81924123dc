"""ERes2NetV2, the speaker recogniser whose inner features v2Pro and v2ProPlus add to a timbre."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.audio.signal import kaldi_fbank, resample_sinc
from stretto.models.checkpoints.pickles import check_tensors, read_torch
from stretto.models.checkpoints.weights import load_weights, weight_bytes
from stretto.models.errors import blaming

SAMPLE_RATE = 16_000
SPEAKER_WIDTH = 20_480  # 2048 channels by 10 bands
SCALE = 4  # the groups that a block splits its channels into
CEILING = 20.0
STRIDE = 8  # input frames to an output frame
# A long clip is read in windows, to bound the memory. An output sees 237 frames on each side, so
# with this context the result is that of one pass.
WINDOW, CONTEXT = 1200, 240


class Norm(nn.Module):
    """A batch norm's tensors, which wait here to be folded into the convolution before it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias, self.running_mean, self.running_var = (
            nn.Parameter(torch.empty(width)) for _ in range(4)
        )

    def fold_into(self, conv: nn.Conv2d) -> None:
        gain = self.weight * (self.running_var + 1e-5).rsqrt()
        offset = (0 if conv.bias is None else conv.bias) - self.running_mean
        conv.weight = nn.Parameter(conv.weight * gain.view(-1, 1, 1, 1), requires_grad=False)
        conv.bias = nn.Parameter(offset * gain + self.bias, requires_grad=False)


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)


class Fusion(nn.Module):
    """A sum of two maps, with weights that depend on both."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = width // 4
        self.local_att = nn.Sequential(
            nn.Conv2d(2 * width, inner, 1),
            Norm(inner),
            nn.SiLU(),
            nn.Conv2d(inner, width, 1),
            Norm(width),
        )

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.addcmul(a + b, a - b, self.local_att(torch.cat([a, b], 1)).tanh())


class Block(nn.Module):
    """A bottleneck whose groups of channels each take in the result of the group before."""

    def __init__(self, inputs: int, outputs: int, stride: int, fused: bool) -> None:
        super().__init__()
        group = outputs * 3 // 32
        self.conv1, self.bn1 = _conv(inputs, SCALE * group, 1, stride), Norm(SCALE * group)
        self.convs = nn.ModuleList(_conv(group, group, 3) for _ in range(SCALE))
        self.bns = nn.ModuleList(Norm(group) for _ in range(SCALE))
        self.fuse_models = nn.ModuleList(Fusion(group) for _ in range(SCALE - 1) if fused)
        self.conv3, self.bn3 = _conv(SCALE * group, outputs, 1), Norm(outputs)
        self.shortcut = nn.Sequential()
        if inputs != outputs:
            self.shortcut = nn.Sequential(_conv(inputs, outputs, 1, stride), Norm(outputs))

    def forward(self, x: Tensor) -> Tensor:
        done: list[Tensor] = []
        for index, group in enumerate(self.conv1(x).clamp_(0, CEILING).chunk(SCALE, 1)):
            if done:
                join = self.fuse_models[index - 1] if self.fuse_models else torch.add
                group = join(done[-1], group)
            done.append(self.convs[index](group).clamp_(0, CEILING))
        return self.conv3(torch.cat(done, 1)).add_(self.shortcut(x)).clamp_(0, CEILING)


def _stage(inputs: int, outputs: int, blocks: int, stride: int, fused: bool) -> nn.Sequential:
    rest = (Block(outputs, outputs, 1, fused) for _ in range(blocks - 1))
    return nn.Sequential(Block(inputs, outputs, stride, fused), *rest)


class ERes2NetV2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(1, 64, 3), Norm(64)
        self.layer1 = _stage(64, 256, blocks=3, stride=1, fused=False)
        self.layer2 = _stage(256, 512, blocks=4, stride=2, fused=False)
        self.layer3 = _stage(512, 1024, blocks=6, stride=2, fused=True)
        self.layer4 = _stage(1024, 2048, blocks=3, stride=2, fused=True)
        self.layer3_ds = _conv(1024, 2048, 3, stride=2)
        self.fuse34 = Fusion(2048)

    def fold_norms(self) -> None:
        """Needed before `forward`. A norm is named after its convolution, or numbered next."""
        modules = dict(self.named_modules())
        for name, norm in modules.items():
            if isinstance(norm, Norm):
                conv = name.replace("bn", "conv") if "bn" in name else _previous(name)
                norm.fold_into(modules[conv])
                self.set_submodule(name, nn.Identity())

    def forward(self, fbank: Tensor) -> Tensor:
        """[frames, 80] to [20480, frames / 8]."""
        x = F.relu(self.conv1(fbank.T[None, None].contiguous(memory_format=torch.channels_last)))
        x = self.layer3(self.layer2(self.layer1(x)))
        return self.fuse34(self.layer4(x), self.layer3_ds(x)).flatten(0, 2)


def _previous(name: str) -> str:
    parent, _, number = name.rpartition(".")
    return f"{parent}.{int(number) - 1}"


class SpeakerModel:
    def __init__(self, path: Path, device: torch.device) -> None:
        with blaming(path):
            weights = {
                name: tensor
                for name, tensor in check_tensors(read_torch(path)).items()
                if not name.startswith("seg_1.") and not name.endswith(".num_batches_tracked")
            }
            network = load_weights(ERes2NetV2, weights)
        network.fold_norms()
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network, self.device = network, device
        self.weight_bytes = weight_bytes(network)

    def embed(self, samples: Tensor, rate: int) -> Tensor:
        """The speaker vector, [20480], of at least 25 ms of audio."""
        fbank = kaldi_fbank(resample_sinc(samples, rate, SAMPLE_RATE), SAMPLE_RATE).to(self.device)
        parts = []
        for start in range(0, len(fbank), WINDOW):
            first = max(start - CONTEXT, 0)
            frames = self.network(fbank[first : start + WINDOW + CONTEXT])
            parts.append(frames[:, (start - first) // STRIDE :][:, : WINDOW // STRIDE])
        return torch.cat(parts, 1).mean(1)
