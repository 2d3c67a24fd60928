"""Attention, and the rotary embedding that tells it where each token is."""

import math

import torch
from torch import Tensor
from torch.autograd import Function

from manual_bp.layers.context import Context, first_order_only
from manual_bp.layers.rules import gate, unbroadcast
from manual_bp.layers.softmax import softmax_gradient


def sees_a_key(mask: Tensor) -> Tensor:
    """For each query, whether the mask leaves it any key. Softmax over none would be 0 / 0."""
    return (mask != -math.inf).any(-1, keepdim=True)


class Attention(Function):
    """Each query takes an average of the values, weighted by how well it matches their keys.

    Forward:     s = scale * q @ k.T + mask
                 p = softmax(s),  or 0 for a query whose keys are all masked
                 y = p @ v

    Derivation:  Three known steps, taken in reverse: MatMul, Softmax, MatMul. A masked pair has
                 p = 0, so its ds is 0 too, and the backward need not look at the mask.

    Backward:    dv = p.T @ dy
                 ds = p * (dp - sum(dp * p)),  dp = dy @ v.T
                 dq = scale * ds @ k
                 dk = scale * ds.T @ q
                 dmask = ds

    Shapes:      q: (..., L, E); k: (..., S, E); v: (..., S, V); y: (..., L, V);
                 mask: broadcasts to (..., L, S) and is -inf where forbidden, or None
    """

    @staticmethod
    def forward(
        ctx: Context, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float
    ) -> Tensor:
        s = (q * scale) @ k.mT
        p = s.softmax(-1) if mask is None else gate(s.add_(mask).softmax(-1), sees_a_key(mask))
        ctx.save_for_backward(q, k, v, p)
        ctx.scale, ctx.mask_shape = scale, None if mask is None else mask.shape
        return p @ v

    @staticmethod
    @first_order_only
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, p = ctx.saved_tensors
        needs_dq, needs_dk, needs_dv, needs_dmask, _ = ctx.needs_input_grad
        dq = dk = dmask = None
        dv = p.mT @ dy if needs_dv else None
        if needs_dq or needs_dk or needs_dmask:
            ds = softmax_gradient(dy @ v.mT, p, -1)
            dq = ds @ k * ctx.scale if needs_dq else None
            dk = ds.mT @ q * ctx.scale if needs_dk else None
            dmask = unbroadcast(ds, ctx.mask_shape) if needs_dmask else None
        return dq, dk, dv, dmask, None


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn each point (a, b), where a is in the first half of the features and b in the second."""
    a, b = x.chunk(2, dim=-1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1)


class Rotary(Function):
    """Turn pairs of features by fixed angles that grow with the token's position.

    Forward:     y = rotate(x, angle):  (a, b) -> (a * cos - b * sin, a * sin + b * cos)

    Derivation:  A product with a constant matrix, so the backward multiplies by its transpose.
                 The transpose of a rotation is the rotation back, and keeps the signal's length.

    Backward:    dx = rotate(dy, -angle)

    Shapes:      x, y: (..., L, D); angles: (..., L, D / 2)
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, angles: Tensor) -> Tensor:
        cos, sin = angles.cos(), angles.sin()
        ctx.save_for_backward(cos, sin)
        return rotate(x, cos, sin)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, None]:
        cos, sin = ctx.saved_tensors
        return rotate(dy, cos, -sin), None
