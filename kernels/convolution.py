"""A CPU's convolution along time, in under half the multiplications.

The signal is cut into overlapping tiles of `size` positions. In the Fourier basis, convolving a
tile is one complex product of channel matrices for each frequency, and each of those takes three
real ones. So `size - taps + 1` outputs cost about `1.5 * size` matrix products, not `taps` each.
The transforms are small dense matrices, and well conditioned: errors stay at float32's rounding.
"""

from __future__ import annotations

import ctypes

import torch
from torch import Tensor, nn

from stretto.kernels import native

SIZES = (8, 16, 32)
LARGEST_WEIGHT_BYTES = 8 * 2**20  # beyond this, reading the weights costs more than is saved
CACHED_BYTES = 2**18  # what one core can keep at hand


class _Job(ctypes.Structure):
    """As in c/convolution.c."""

    _fields_ = (*((f"word{n}", ctypes.c_long) for n in range(20)), ("slope", ctypes.c_float))


def _bases(size: int, taps: int) -> tuple[Tensor, Tensor, Tensor]:
    """Matrices for a tile's inputs, the taps and its outputs: out = C @ ((A @ x) * (B @ w))."""
    angles = torch.outer(*(torch.arange(n).double() for n in (size // 2 + 1, size)))
    cos, sin = (wave(angles * 2 * torch.pi / size) for wave in (torch.cos, torch.sin))
    real, cos, sin = cos[[0, -1]], cos[1:-1], sin[1:-1]
    inputs = torch.cat([real, cos + sin, cos, sin])
    kernel = torch.cat([real, cos, -cos - sin, sin - cos])
    outputs = torch.cat([real / 2, cos + sin, sin, cos]) * 2 / size
    return inputs, kernel[:, :taps], outputs.T[: size - taps + 1]


def _cost(size: int, outputs: int, taps: int, inputs: int) -> float:
    """Multiplications for each position."""
    points, kept = 3 * size // 2 - 1, size - taps + 1
    if kept < 1 or (4 * points * inputs * outputs > LARGEST_WEIGHT_BYTES and size > SIZES[0]):
        return torch.inf
    return points * (size * inputs + inputs * outputs + kept * outputs) / kept


class TiledConvolution(nn.Module):
    """For a weight of [outputs, taps, inputs], and signals of [batch, time, channels]."""

    into: Tensor
    panels: Tensor
    back: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, dilation: int) -> None:
        super().__init__()
        self.outputs, self.taps, self.inputs = weight.shape
        self.dilation = dilation
        into, kernel, back = _bases(min(SIZES, key=lambda n: _cost(n, *weight.shape)), self.taps)
        spectra = torch.einsum("pt,oti->poi", kernel, weight.double())
        tensors = {"into": into, "panels": native.panels(spectra), "back": back, "bias": bias}
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.detach().float().contiguous())
        self.together = self.panels.nbytes > 4 * CACHED_BYTES
        tile_bytes = 4 * len(into) * (self.inputs + self.outputs)
        self.block = 48 if self.together else 6 * max(2, CACHED_BYTES // 4 // tile_bytes // 6)

    @staticmethod
    def suits(weight: Tensor) -> bool:
        outputs, taps, inputs = weight.shape
        if not weight.is_cpu or weight.dtype != torch.float32 or taps < 3:
            return False
        whole_panels = outputs % native.PANEL == inputs % native.PANEL == 0
        has_size = min(_cost(size, *weight.shape) for size in SIZES) < torch.inf
        return whole_panels and has_size and native.library() is not None

    def forward(self, x: Tensor, slope: float, residual: Tensor | None) -> Tensor:
        """The unpadded convolution of `leaky_relu(x, slope)`, plus `residual`."""
        (batch, length, _), (points, size) = x.shape, self.into.shape
        out = x.new_empty(batch, length - (self.taps - 1) * self.dilation, self.outputs)
        x = _rows(x, (batch, length, self.inputs))
        residual = None if residual is None else _rows(residual, out.shape)
        teams = 1 if self.together else torch.get_num_threads()
        scratch = x.new_empty(
            teams, points, self.block * (self.inputs + self.outputs) + 2 * native.PANEL
        )
        tensors = x, self.into, self.panels, self.back, self.bias, residual, out, scratch
        job = _Job(
            batch, length, self.inputs, self.outputs, self.dilation,
            size, points, size - self.taps + 1,
            x.stride(0), 0 if residual is None else residual.stride(0), self.block, self.together,
            *(0 if tensor is None else tensor.data_ptr() for tensor in tensors), slope,
        )  # fmt: skip
        native.call("convolve", ctypes.addressof(job))
        return out


def _rows(signal: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The signal with each batch row contiguous. The kernel itself checks nothing."""
    if signal.shape != shape or signal.dtype != torch.float32:
        raise ValueError(f"Expected float32 {list(shape)}, not {signal.dtype} {list(signal.shape)}")
    return signal if signal.stride()[1:] == (shape[2], 1) else signal.contiguous()
