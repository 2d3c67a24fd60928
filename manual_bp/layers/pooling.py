"""Pooling: one number for each window of each channel."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from manual_bp.layers.context import Context


class MaxPool2d(Function):
    """The largest pixel in each window, and its position in the flattened image.

    Forward:     y_i = x[winner_i],  winner_i = the largest pixel in window i

    Derivation:  A small nudge does not change who wins, so this is indexing. Where windows
                 overlap, one pixel can win several, and their gradients add up.

    Backward:    dx_p = sum_i dy_i * [winner_i == p]

    Shapes:      x: (..., C, H, W); y, winners: (..., C, rows, columns)
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, windows: dict[str, Any]) -> tuple[Tensor, Tensor]:
        y, winners = torch.nn.functional.max_pool2d(x, **windows, return_indices=True)
        ctx.save_for_backward(winners)
        ctx.mark_non_differentiable(winners)
        ctx.shape = x.shape
        return y, winners

    @staticmethod
    def backward(ctx: Context, dy: Tensor, _winners: Tensor) -> tuple[Tensor, None]:
        (winners,) = ctx.saved_tensors
        dx = dy.new_zeros(ctx.shape).flatten(-2)
        return dx.scatter_add_(-1, winners.flatten(-2), dy.flatten(-2)).view(ctx.shape), None


class AvgPool2d(Function):
    """The average of each window.

    Forward:     y_i = sum_(p in window i) x_p / n_i

    Derivation:  Every pixel of window i has the slope 1 / n_i, and a pixel in several windows
                 sums over them. `fold` does just that: it lays windows on a canvas and adds
                 where they overlap. The divisor n_i may be smaller at the image's edges.

    Backward:    dx_p = sum_(windows i on p) dy_i / n_i

    Shapes:      x: (N, C, H, W); y: (N, C, rows, columns)
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, windows: dict[str, Any]) -> Tensor:
        ctx.size, ctx.windows = x.shape[2:], windows
        return torch.nn.functional.avg_pool2d(x, **windows)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, None]:
        shares = dy / window_divisors(dy.new_ones(1, *ctx.size), ctx.windows)
        return fold_windows(shares, ctx.size, ctx.windows), None


def window_divisors(ones: Tensor, windows: dict[str, Any]) -> Tensor:
    """What each window's sum is divided by: on an image of ones, the sum over the average."""
    sums = torch.nn.functional.avg_pool2d(ones, **{**windows, "divisor_override": 1})
    return sums / torch.nn.functional.avg_pool2d(ones, **windows)


def fold_windows(values: Tensor, size: Sequence[int], windows: dict[str, Any]) -> Tensor:
    """An image of `size` in which each pixel sums the values of the windows that cover it."""
    kernel, stride, (top, left) = windows["kernel_size"], windows["stride"], windows["padding"]
    canvas = [(values.shape[2 + axis] - 1) * stride[axis] + kernel[axis] for axis in (0, 1)]
    taps = values.flatten(2).repeat_interleave(kernel[0] * kernel[1], dim=1)
    image = torch.nn.functional.fold(taps, tuple(canvas), kernel, stride=stride)
    # The canvas starts in the padding, and ends with the last window, short of the edge or past it.
    margins = -left, size[1] + left - canvas[1], -top, size[0] + top - canvas[0]
    return torch.nn.functional.pad(image, margins)


class AdaptiveAvgPool2d(Function):
    """Average over windows chosen to give an output of a set size.

    Forward:     y = R @ x @ C.T,  R_ip = [row p is in window i] / (rows in window i),  C likewise

    Derivation:  Averaging a rectangle is averaging its rows and then its columns, and each is a
                 product with a constant matrix. The backward multiplies by their transposes.

    Backward:    dx = R.T @ dy @ C

    Shapes:      x: (..., C, H, W); y: (..., C, *size)
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, size: Sequence[int]) -> Tensor:
        ctx.height, ctx.width = x.shape[-2:]
        return torch.nn.functional.adaptive_avg_pool2d(x, (size[0], size[1]))

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, None]:
        rows = averaging_matrix(dy.shape[-2], ctx.height, like=dy)
        columns = averaging_matrix(dy.shape[-1], ctx.width, like=dy)
        return rows.T @ dy @ columns, None


def averaging_matrix(windows: int, pixels: int, like: Tensor) -> Tensor:
    """Row i averages the pixels that overlap the ith of `windows` equal parts of a line."""
    i = torch.arange(windows, device=like.device)[:, None]
    p = torch.arange(pixels, device=like.device)
    overlaps = ((p + 1) * windows > i * pixels) & (p * windows < (i + 1) * pixels)
    return overlaps.to(like.dtype) / overlaps.sum(1, keepdim=True)
