"""Normalisation layers: one rule, and a different choice of which values are pooled."""

import torch
from torch import Tensor
from torch.autograd import Function

from manual_bp.layers.context import Context, first_order_only
from manual_bp.layers.rules import unbroadcast


def standardize(x: Tensor, dims: list[int], eps: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """z = (x - mean) * r, with r = 1 / sqrt(var + eps). Returns z, r, mean and var."""
    mean = x.mean(dims, keepdim=True)
    centred = x - mean
    var = (centred * centred).mean(dims, keepdim=True)
    r = (var + eps).rsqrt()
    return centred.mul_(r), r, mean, var


def standardize_gradient(dz: Tensor, z: Tensor, r: Tensor, dims: list[int]) -> Tensor:
    """Carry a gradient back through `standardize`.

    Each of the n pooled values x_j reaches z_i along three paths:

        directly             r * [i == j]
        through the mean     -r / n               as dmean/dx_j = 1 / n
        through the variance -r * z_i * z_j / n   as dr/dx_j = -r^2 * z_j / n

    Weighing them by dz_i and summing over i gives

        dx = r * (dz - mean(dz) - z * mean(dz * z))
    """
    through_mean = dz.mean(dims, keepdim=True)
    through_variance = (dz * z).mean(dims, keepdim=True)
    return (dz - through_mean).addcmul_(z, through_variance, value=-1).mul_(r)


def affine_gradients(ctx: Context, dy: Tensor, z: Tensor, w: Tensor) -> tuple[Tensor | None, ...]:
    """dw and db for y = z * w + b, where w and b are the Function's second and third inputs."""
    dw = unbroadcast(dy * z, w.shape) if ctx.needs_input_grad[1] else None
    db = unbroadcast(dy, w.shape) if ctx.needs_input_grad[2] else None
    return dw, db


class LayerNorm(Function):
    """Standardise each example over its own features, then scale and shift.

    Forward:     z = (x - mean(x)) * r,  r = 1 / sqrt(var(x) + eps),  over the last dimension
                 y = z * w + b

    Derivation:  dz = dy * w, and `standardize_gradient` takes it from there. It removes the parts
                 of dz that would shift or stretch x, because z would notice neither.

    Backward:    dx = r * (dz - mean(dz) - z * mean(dz * z)),  dz = dy * w
                 dw = sum_n dy * z
                 db = sum_n dy

    Shapes:      x, y: (..., D); w, b: (D,)
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, w: Tensor, b: Tensor, eps: float) -> Tensor:
        z, r, _, _ = standardize(x, [-1], eps)
        ctx.save_for_backward(z, r, w)
        return z * w + b

    @staticmethod
    @first_order_only
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
        z, r, w = ctx.saved_tensors
        dx = standardize_gradient(dy * w, z, r, [-1]) if ctx.needs_input_grad[0] else None
        dw, db = affine_gradients(ctx, dy, z, w)
        return dx, dw, db, None


class BatchNorm(Function):
    """Standardise each channel over the whole batch, then scale and shift.

    Forward:     z = (x - mean(x)) * r,  r = 1 / sqrt(var(x) + eps),  over all but the channels
                 y = z * w + b

    Derivation:  The rule of `standardize_gradient`, pooled over the batch: each example's
                 gradient now depends on all the others. One w serves a whole pool, so it
                 comes out of the means and joins r.

    Backward:    dx = w * r * (dy - mean(dy) - z * mean(dy * z))
                 dw = sum dy * z
                 db = sum dy

    Shapes:      x, y: (N, C, ...); w, b: (C, 1, ...), to broadcast against x

    The batch's mean and variance are returned too, for the running averages.
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, w: Tensor, b: Tensor, eps: float) -> tuple[Tensor, ...]:
        ctx.dims = [0, *range(2, x.dim())]
        z, r, mean, var = standardize(x, ctx.dims, eps)
        ctx.save_for_backward(z, r, w)
        ctx.mark_non_differentiable(mean, var)
        return z * w + b, mean, var

    @staticmethod
    @first_order_only
    def backward(ctx: Context, dy: Tensor, *_statistics: Tensor) -> tuple[Tensor | None, ...]:
        z, r, w = ctx.saved_tensors
        dx = standardize_gradient(dy, z, w * r, ctx.dims) if ctx.needs_input_grad[0] else None
        dw, db = affine_gradients(ctx, dy, z, w)
        return dx, dw, db, None


class BatchNormEval(Function):
    """Batch normalisation with stored statistics, as in evaluation mode.

    Forward:     z = (x - mean) * r,  r = 1 / sqrt(var + eps)
                 y = z * w + b

    Derivation:  The mean and variance are constants now, so of the three paths from x to z only
                 the direct one is left.

    Backward:    dx = dy * w * r
                 dw = sum dy * z
                 db = sum dy

    Shapes:      x, y: (N, C, ...); w, b, mean, var: (C, 1, ...), to broadcast against x
    """

    @staticmethod
    def forward(
        ctx: Context, x: Tensor, w: Tensor, b: Tensor, mean: Tensor, var: Tensor, eps: float
    ) -> Tensor:
        r = (var + eps).rsqrt()
        z = (x - mean).mul_(r)
        ctx.save_for_backward(z, r, w)
        return z * w + b

    @staticmethod
    @first_order_only
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
        z, r, w = ctx.saved_tensors
        dx = dy * (w * r) if ctx.needs_input_grad[0] else None
        dw, db = affine_gradients(ctx, dy, z, w)
        return dx, dw, db, None, None, None


class GroupNorm(Function):
    """Standardise each group of an example's channels, then scale and shift each channel.

    Forward:     z = (x - mean(x)) * r,  r = 1 / sqrt(var(x) + eps),  over one group
                 y = z * w + b

    Derivation:  The rule of `standardize_gradient`, pooled over a group's channels and their
                 positions. w varies within a pool, so it has to stay inside the means.

    Backward:    dx = r * (dz - mean(dz) - z * mean(dz * z)),  dz = dy * w
                 dw = sum dy * z
                 db = sum dy

    Shapes:      x, y: (N, groups, channels in a group, positions); w, b: (groups, channels, 1)
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, w: Tensor, b: Tensor, eps: float) -> Tensor:
        z, r, _, _ = standardize(x, [2, 3], eps)
        ctx.save_for_backward(z, r, w)
        return z * w + b

    @staticmethod
    @first_order_only
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
        z, r, w = ctx.saved_tensors
        dx = standardize_gradient(dy * w, z, r, [2, 3]) if ctx.needs_input_grad[0] else None
        dw, db = affine_gradients(ctx, dy, z, w)
        return dx, dw, db, None


class RMSNorm(Function):
    """Divide each example by its root mean square, then scale.

    Forward:     z = x * r,  r = 1 / sqrt(mean(x^2) + eps),  over the last dimension
                 y = z * w

    Derivation:  LayerNorm without the mean, so two paths remain from x_j to z_i: the direct
                 one, r * [i == j], and the one through r, -r * z_i * z_j / n.

    Backward:    dx = r * (dz - z * mean(dz * z)),  dz = dy * w
                 dw = sum_n dy * z

    Shapes:      x, y: (..., D); w: (D,)
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, w: Tensor, eps: float) -> Tensor:
        r = ((x * x).mean(-1, keepdim=True) + eps).rsqrt()
        z = x * r
        ctx.save_for_backward(z, r, w)
        return z * w

    @staticmethod
    @first_order_only
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
        z, r, w = ctx.saved_tensors
        dx = None
        if ctx.needs_input_grad[0]:
            dz = dy * w
            dx = r * (dz - z * (dz * z).mean(-1, keepdim=True))
        dw = unbroadcast(dy * z, w.shape) if ctx.needs_input_grad[1] else None
        return dx, dw, None


class Normalize(Function):
    """Scale vectors to length 1 in the p-norm.

    Forward:     y = x / max(n, eps),  n = (sum_i |x_i|^p)^(1/p)

    Derivation:  x_j reaches y_i directly, with slope [i == j] / n, and through n, with slope
                 -y_i / n * dn/dx_j. Here dn/dx_j = sign(y_j) * |y_j|^(p - 1), which for p = 2
                 is y_j. Where n < eps the divisor is constant, and the second path is closed.

    Backward:    dx = (dy - dn/dx * sum_i dy_i * y_i) / n

    Shapes:      x, y: any
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, p: float, dims: tuple[int, ...], eps: float) -> Tensor:
        ctx.save_for_backward(x)
        ctx.options = p, dims, eps
        return x / torch.linalg.vector_norm(x, p, dims, keepdim=True).clamp(min=eps)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, None, None, None]:
        (x,) = ctx.saved_tensors
        p, dims, eps = ctx.options
        n = torch.linalg.vector_norm(x, p, dims, keepdim=True)
        y = x / n.clamp(min=eps)
        # sign(0) makes the slope 0 at y = 0; a base of 1 keeps the power finite there.
        dn_dx = y if p == 2 else y.sign() * torch.where(y == 0, 1, y.abs()) ** (p - 1)
        through_norm = (dy * y).sum(dims, keepdim=True) * (n >= eps)
        return (dy - dn_dx * through_norm) / n.clamp(min=eps), None, None, None
