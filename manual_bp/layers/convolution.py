"""Convolutions, in any number of spatial dimensions.

A kernel w joins a grid of pixels to a grid of windows: tap k of window i lies on pixel

    p = i * stride + k * dilation - padding

Given any two of pixels, windows and kernel, a sum over these contacts gives the third. The three
sums below are all the forwards and backwards there are.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.autograd import Function

from manual_bp.layers.context import Context


@dataclass(frozen=True)
class Geometry:
    """How the windows lie on the pixels. Each tuple has one entry per spatial dimension."""

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int


def collect(pixels: Tensor, w: Tensor, b: Tensor | None, geometry: Geometry) -> Tensor:
    """windows_i = sum_k w_k * pixels_p + b: each window collects the pixels under it."""
    stride, padding, dilation = geometry.stride, geometry.padding, geometry.dilation
    extra = [0] * len(stride)
    return torch.convolution(pixels, w, b, stride, padding, dilation, False, extra, geometry.groups)


def spread(
    windows: Tensor, w: Tensor, b: Tensor | None, geometry: Geometry, size: Sequence[int]
) -> Tensor:
    """pixels_p = sum_(i, k on p) w_k * windows_i + b: each window spreads over its pixels."""
    stride, padding, dilation = geometry.stride, geometry.padding, geometry.dilation
    # A stride can leave the last few pixels under no window, so `size` has to be told.
    extra = [
        pixels - ((count - 1) * s + (taps - 1) * d + 1 - 2 * p)
        for pixels, count, taps, s, p, d in zip(
            size, windows.shape[2:], w.shape[2:], stride, padding, dilation, strict=True
        )
    ]
    return torch.convolution(windows, w, b, stride, padding, dilation, True, extra, geometry.groups)


def correlate(pixels: Tensor, windows: Tensor, w: Tensor, geometry: Geometry) -> Tensor:
    """kernel_k = sum_n sum_i windows_i * pixels_p, in the shape of w.

    This is `collect` with the windows as the kernel: i and k trade places, and so do stride and
    dilation. The batch trades places with the channels, as it is now the one summed over.
    """
    if len(pixels) == 0:
        return torch.zeros_like(w)
    by_channel = pixels.unflatten(1, (geometry.groups, -1)).transpose(0, 2).flatten(1, 2)
    traded = Geometry(geometry.dilation, geometry.padding, geometry.stride, geometry.groups)
    kernel = collect(by_channel, windows.transpose(0, 1), None, traded).transpose(0, 1)
    return crop(kernel, w.shape)


def crop(x: Tensor, shape: Sequence[int]) -> Tensor:
    """The first corner of x. Pixels under no window can make room for too many results."""
    return x[tuple([slice(size) for size in shape])]


class Conv(Function):
    """Slide a kernel over the input: a Linear layer that all windows share.

    Forward:     y_i = sum_k w_k * x_p + b,  p = i * stride + k * dilation - padding

    Derivation:  x_p reaches every window that covers it, each through the tap that lies on it:
                 dy is spread back over the pixels. w_k serves every window of every example, each
                 time on a different pixel. Channels mix as the features do in Linear.

    Backward:    dx_p = sum_(i, k on p) w_k * dy_i
                 dw_k = sum_n sum_i dy_i * x_p
                 db = sum_n sum_i dy_i

    Shapes:      x: (N, I, *pixels); w: (O, I / groups, *taps); b: (O,) or None; y: (N, O, *windows)
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, w: Tensor, b: Tensor | None, geometry: Geometry) -> Tensor:
        ctx.save_for_backward(x, w)
        ctx.geometry = geometry
        return collect(x, w, b, geometry)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, w = ctx.saved_tensors
        dx = spread(dy, w, None, ctx.geometry, x.shape[2:]) if ctx.needs_input_grad[0] else None
        dw = correlate(x, dy, w, ctx.geometry) if ctx.needs_input_grad[1] else None
        db = dy.sum([0, *range(2, dy.dim())]) if ctx.needs_input_grad[2] else None
        return dx, dw, db, None


class ConvTranspose(Function):
    """Stamp a kernel onto a larger grid, once for each input position.

    Forward:     y_p = sum_(i, k on p) w_k * x_i + b,  p = i * stride + k * dilation - padding

    Derivation:  This forward is Conv's backward. Transposing twice gives the original, so its
                 backward is Conv's forward. Now x holds the windows and dy the pixels.

    Backward:    dx_i = sum_k w_k * dy_p
                 dw_k = sum_n sum_i x_i * dy_p
                 db = sum_n sum_p dy_p

    Shapes:      x: (N, I, *windows); w: (I, O / groups, *taps); b: (O,) or None; y: (N, O, *size)
    """

    @staticmethod
    def forward(
        ctx: Context,
        x: Tensor,
        w: Tensor,
        b: Tensor | None,
        geometry: Geometry,
        size: Sequence[int],
    ) -> Tensor:
        ctx.save_for_backward(x, w)
        ctx.geometry = geometry
        return spread(x, w, b, geometry, size)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, w = ctx.saved_tensors
        dx = crop(collect(dy, w, None, ctx.geometry), x.shape) if ctx.needs_input_grad[0] else None
        dw = correlate(dy, x, w, ctx.geometry) if ctx.needs_input_grad[1] else None
        db = dy.sum([0, *range(2, dy.dim())]) if ctx.needs_input_grad[2] else None
        return dx, dw, db, None, None
