"""The CPU's side of `packed_conv.py`: a convolution in under half the multiplications.

Each chunk is cut into overlapping tiles of `size` positions. In the Fourier basis, convolving a
tile is one complex product of channel matrices for each frequency, and each of those takes three
real ones. So `size - taps + 1` outputs cost about `1.5 * size` matrix products, not `taps` each.
The transforms are small dense matrices, and well conditioned: errors stay at float32's rounding.

Where that saves nothing, a tile is the taps of one output, and is multiplied as it is.
"""

from __future__ import annotations

import ctypes

import torch
from torch import Tensor, nn

from stretto.kernels import native

SIZES = (8, 16, 32)
CACHED_BYTES = 2**18  # what one core can keep at hand
ROWS = 6  # tiles that the matrix product takes at once
TILE_COST = 1500  # of finding a tile's inputs and outputs, in multiplications
READ_COST = 16  # of a weight from memory, in multiplications
TYPICAL_WORK = 2**24  # positions * inputs * outputs of a call: wide layers get few positions


class _Activation(ctypes.Structure):
    """As in c/convolution.c."""

    _fields_ = (("snaked", ctypes.c_long), ("snake", ctypes.c_long), ("slope", ctypes.c_float))


class _Job(ctypes.Structure):
    """As in c/convolution.c."""

    _fields_ = (*((f"word{n}", ctypes.c_long) for n in range(33)), ("activation", _Activation))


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
    """The time for each position, in multiplications. A `size` of `taps` is the direct way."""
    matrix, direct = inputs * outputs, size == taps
    points, kept = taps if direct else 3 * size // 2 - 1, size - taps + 1
    transforms = 0 if direct else size * inputs + kept * outputs
    reading = READ_COST * points * matrix**2 / TYPICAL_WORK
    return (points * (matrix + transforms) + TILE_COST) / kept + reading


class TiledConvolution(nn.Module):
    """`packed_conv` with one weight, which it keeps in the form that the kernel reads."""

    into: Tensor | None
    panels: Tensor
    back: Tensor | None

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        outputs, taps, inputs = weight.shape
        sizes = [taps, *(size for size in SIZES if size > taps > 2)]
        self.size = min(sizes, key=lambda size: _cost(size, outputs, taps, inputs))
        if self.size == taps:
            into, matrices, back = None, weight.detach().flatten(1)[None], None
        else:
            into, kernel, back = (t.contiguous() for t in _bases(self.size, taps))
            matrices = torch.einsum("pt,oti->poi", kernel, weight.detach().double())
        for name, tensor in {"into": into, "panels": native.panels(matrices), "back": back}.items():
            self.register_buffer(name, None if tensor is None else tensor.float(), persistent=False)

        self.points, _, depth = matrices.shape
        self.together = self.panels.nbytes > 4 * CACHED_BYTES
        tile = self.points * (depth + native.PANEL + outputs)
        fitting = min(max(CACHED_BYTES // 16 // tile // ROWS, 2), 16)
        self.block = ROWS * (16 if self.together else fitting)
        self.scratch = self.block * tile + 2 * self.points * native.PANEL

    @staticmethod
    def suits(weight: Tensor) -> bool:
        outputs, _, inputs = weight.shape
        whole_panels = outputs % native.PANEL == inputs % native.PANEL == 0
        usable = weight.is_cpu and weight.dtype == torch.float32
        return usable and whole_panels and native.library() is not None

    def forward(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        owners: Tensor,
        chunks: Tensor,
        tails: Tensor | None,
        residual: Tensor | None,
        residual_tails: Tensor | None,
        snake: Tensor | None,
        dilation: int,
        left: int,
        up: int,
        lag: int,
        slope: float,
        raw: bool,
    ) -> list[Tensor]:
        """The op's arguments. Only the shape of `weight` is read."""
        (outputs, taps, inputs), positions, count = weight.shape, x.shape[0], chunks.shape[0]
        if chunks.dtype != torch.int64 or chunks.shape[1] != 6:
            raise ValueError(f"Expected six int64 for a chunk, not {chunks.dtype} {chunks.shape}")
        x, chunks = _rows(x, (positions, inputs)), chunks.contiguous()
        bias = _rows(bias, (outputs,) if bias.ndim == 1 else (count, outputs))
        snake = None if snake is None else _rows(snake, snake.shape[:1])
        residual = None if residual is None else _rows(residual, (positions, outputs))
        delay = 0 if residual_tails is None else residual_tails.shape[1] // outputs
        results = [x.new_empty(positions * up, outputs // up) for _ in range(1 + raw)]
        scratch = x.new_empty(self.scratch * (1 if self.together else torch.get_num_threads()))
        tensors = self.into, self.panels, self.back, bias, results[0], results[1] if raw else None
        job = _Job(
            *_signal(x, tails, inputs, left), *_signal(residual, residual_tails, outputs, delay),
            positions, positions // owners.shape[0], outputs, taps, dilation, up, lag,
            count, 0 if bias.ndim == 1 else bias.stride(0),
            self.size, self.points, self.block, self.together,
            *[0 if tensor is None else tensor.data_ptr() for tensor in (chunks, *tensors, scratch)],
            _activation(snake, slope),
        )  # fmt: skip
        native.call("convolve", ctypes.addressof(job))
        return results


def activate(x: Tensor, snake: Tensor | None, slope: float) -> Tensor:
    """The op of that name, for a width in whole panels."""
    x, out = _rows(x, x.shape), x.new_empty(x.shape)
    snake = None if snake is None else _rows(snake, snake.shape[:1])
    activation = _activation(snake, slope)
    native.call("activate", *x.shape, x, x.stride(0), ctypes.addressof(activation), out)
    return out


def _activation(snake: Tensor | None, slope: float) -> _Activation:
    if snake is None:
        return _Activation(0, 0, slope)
    return _Activation(snake.shape[0], snake.data_ptr(), slope)


def _signal(x: Tensor | None, tails: Tensor | None, width: int, history: int) -> tuple[int, ...]:
    """The fields of a `Signal` in c/convolution.c."""
    if x is None:
        return (0,) * 6
    if tails is None:
        return width, history, x.data_ptr(), x.stride(0), 0, 0
    if _rows(tails, (tails.shape[0], history * width)) is not tails:
        raise ValueError("Each row of tails must be contiguous")
    return width, history, x.data_ptr(), x.stride(0), tails.data_ptr(), tails.stride(0)


def _rows(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The tensor with each row contiguous. The kernel itself checks nothing."""
    if tensor.shape != shape or tensor.dtype != torch.float32:
        raise ValueError(f"Expected float32 {list(shape)}, not {tensor.dtype} {list(tensor.shape)}")
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()
