"""Losses on the difference between a prediction x and a target t.

Each returns one loss per element. Averaging them is the job of Mean.
"""

import torch
from torch import Tensor
from torch.autograd import Function

from manual_bp.layers.context import Context


class MSELoss(Function):
    """The squared error.

    Forward:     y = (x - t)^2

    Derivation:  dy/dx = 2 * (x - t). Raising the target does what lowering x does.

    Backward:    dx = dy * 2 * (x - t)
                 dt = -dx

    Shapes:      x, t, y: any, all the same
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, t: Tensor) -> Tensor:
        ctx.save_for_backward(x, t)
        return (x - t) ** 2

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, Tensor | None]:
        x, t = ctx.saved_tensors
        dx = (x - t).mul_(2).mul_(dy)
        return dx, -dx if ctx.needs_input_grad[1] else None


class L1Loss(Function):
    """The absolute error.

    Forward:     y = |x - t|

    Derivation:  The slope is 1 above the target and -1 below it, however far away x is, so an
                 outlier pulls no harder than any other point.

    Backward:    dx = dy * sign(x - t)
                 dt = -dx

    Shapes:      x, t, y: any, all the same
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, t: Tensor) -> Tensor:
        ctx.save_for_backward(x, t)
        return (x - t).abs()

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, Tensor | None]:
        x, t = ctx.saved_tensors
        dx = dy * (x - t).sign_()
        return dx, -dx if ctx.needs_input_grad[1] else None


class HuberLoss(Function):
    """Squared error near the target, absolute error far from it.

    Forward:     y = e^2 / 2 where |e| < delta, else delta * (|e| - delta / 2),  e = x - t

    Derivation:  The slope is e on the parabola, and +-delta on the straight lines that continue
                 it. In one expression, that is e clipped to [-delta, delta].

    Backward:    dx = dy * clamp(x - t, -delta, delta)
                 dt = -dx

    Shapes:      x, t, y: any, all the same
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, t: Tensor, delta: float) -> Tensor:
        ctx.save_for_backward(x, t)
        ctx.delta = delta
        return torch.nn.functional.huber_loss(x, t, reduction="none", delta=delta)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, Tensor | None, None]:
        x, t = ctx.saved_tensors
        dx = dy * (x - t).clamp_(-ctx.delta, ctx.delta)
        return dx, -dx if ctx.needs_input_grad[1] else None, None
