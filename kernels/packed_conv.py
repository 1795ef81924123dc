"""A convolution over chunks of any lengths that lie end to end, each with its own history.

Signals are [positions, channels], with a whole number of positions to a frame. Lengths, slots,
openings and endings are all in a table, so the number of frames is the only shape.

A symmetric convolution is streamed as a causal one whose output lags. Outputs that would lie before
a signal's start or past its end are zeros, so every layer sees the padding of one whole pass.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from stretto.kernels import backend, convolution, native

NAME = "stretto::packed_conv"


def packed_conv(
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
    """`[activate(y)]`, or with `raw` `[activate(y), y]`, where `y = conv(x) + bias + residual`.

    A row of `chunks` is: first frame, end frame, the first frame's place in its signal, the
    signal's length in frames, the row of tails to read, and the row to write. Chunks are in order
    and leave no gaps. `owners` gives each frame's chunk; frames past the last chunk's end name it,
    and get zeros. Rows of tails that differ from zeros are never both read and written.

    `weight` is [outputs, taps, inputs], and `bias` [outputs] or [chunks, outputs]. The first tap
    reads `left` positions back. Before a chunk lie its `tails`, [rows, left * inputs], or else
    zeros; after it lie zeros. `residual` is [positions, outputs], and is delayed by the positions
    that `residual_tails` holds. Both kinds of tail may have any row stride, and are brought up to
    date.

    Each position's outputs are split into `up` positions. Those lag their signal by `lag`.
    `x` may have any row stride. All signals, weights and tails have one dtype.
    """
    return _conv_op(
        x, weight, bias, owners, chunks, tails, residual, residual_tails, snake,
        dilation, left, up, lag, slope, raw,
    )  # fmt: skip


def activate(x: Tensor, snake: Tensor | None, slope: float) -> Tensor:
    """`x + sin(alpha * x)² / alpha` on the first channels, and a leaky ReLU on the rest.

    `snake` has an alpha for each of the first. The arithmetic is float32, or float64 for that.
    """
    return _activate_op(x, snake, slope)


def _activate_twin(x: Tensor, snake: Tensor | None, slope: float) -> Tensor:
    y = F.leaky_relu(x, slope)
    if snake is not None:
        wide = torch.promote_types(x.dtype, torch.float32)
        part, alpha = x[:, : len(snake)].to(wide), snake.to(wide)
        y[:, : len(snake)] = torch.addcdiv(part, (part * alpha).sin_().square_(), alpha + 1e-9)
    return y


def _activate_compiled(x: Tensor, snake: Tensor | None, slope: float) -> Tensor:
    return (_activate_twin if x.shape[1] % native.PANEL else convolution.activate)(x, snake, slope)


def _spread(
    x: Tensor, owners: Tensor, chunks: Tensor, tails: Tensor | None, left: int, right: int
) -> tuple[Tensor, Tensor]:
    """`x` with `left` positions before each chunk and `right` after, and each position's window.

    Also saves the tails.
    """
    (positions, channels), gap = x.shape, left + right
    rate, size = positions // len(owners), positions + len(chunks) * gap
    own = torch.arange(positions, device=x.device).view(-1, rate)
    windows = own.add(owners[:, None], alpha=gap).flatten()
    inside = (own < rate * chunks[-1, 1]).flatten()
    spread = x.new_zeros(size + 1, channels)  # the last position takes the padding
    spread.index_copy_(0, torch.where(inside, windows + left, size), x)
    if tails is not None:
        cells = torch.arange(len(chunks) * gap, device=x.device).view(len(chunks), gap)[:, :left]
        before, after = cells.add(chunks.T[:2, :, None], alpha=rate).flatten(1)
        spread.index_copy_(0, before, tails.index_select(0, chunks[:, 4]).view(-1, channels))
        tails.index_copy_(0, chunks[:, 5], spread.index_select(0, after).view(len(chunks), -1))
    return spread, windows


def _conv_twin(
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
    """It reads nothing on the host, so a graph can hold it in place of the kernel."""
    (outputs, taps, _), frames = weight.shape, len(owners)
    common = bias if bias.ndim == 1 else None
    if taps == 1 and not left:
        y = F.linear(x, weight[:, 0], common)
    else:
        right = max(dilation * (taps - 1) - left, 0)
        spread, windows = _spread(x, owners, chunks, tails, left, right)
        # Only the two-dimensional convolution has a channels-last path.
        image, kernel = spread[None, None].permute(0, 3, 1, 2), weight[:, None].permute(0, 3, 1, 2)
        y = F.conv2d(image, kernel, common, dilation=(1, dilation))[0, :, 0].T
        y = y.index_select(0, windows)
    if common is None:
        y.view(frames, -1, outputs).add_(bias.index_select(0, owners)[:, None])
    if residual is not None and residual_tails is not None:
        delay = residual_tails.shape[1] // outputs
        spread, windows = _spread(residual, owners, chunks, residual_tails, delay, 0)
        residual = spread.index_select(0, windows)
    if residual is not None:
        y += residual

    y = y.view(-1, outputs // up)
    rate = len(y) // frames
    own = torch.arange(len(y), device=x.device).view(frames, rate)
    first, end, place, length = (rate * chunks[:, :4]).index_select(0, owners).T[..., None]
    start = (first - place).add_(lag)  # of the signal, among these positions
    y.masked_fill_(((own < start) | (own >= torch.minimum(start + length, end))).view(-1, 1), 0)
    if snake is None and slope == 1 and not raw:
        return [y]
    return [_activate_twin(y, snake, slope), y][: 1 + raw]


def _conv_fake(x: Tensor, weight: Tensor, *rest: object) -> list[Tensor]:
    *_, up, _, _, raw = rest
    assert isinstance(up, int)
    return [x.new_empty(len(x) * up, len(weight) // up) for _ in range(2 if raw else 1)]


_conv_op = backend.define(
    "packed_conv(Tensor x, Tensor weight, Tensor bias, Tensor owners, Tensor chunks,"
    " Tensor(a!)? tails, Tensor? residual, Tensor(b!)? residual_tails, Tensor? snake,"
    " int dilation, int left, int up, int lag, float slope, bool raw) -> Tensor[]",
    twin=_conv_twin,
    fake=_conv_fake,
    triton_module="packed_conv_triton",
)
_activate_op = backend.define(
    "activate(Tensor x, Tensor? snake, float slope) -> Tensor",
    twin=_activate_twin,
    fake=lambda x, *_: x.new_empty(x.shape),
    triton_module="packed_conv_triton",
    compiled=_activate_compiled,
)
