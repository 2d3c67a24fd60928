"""ReLU's relatives: a straight line on one side of a kink, and something else on the other."""

import torch
from torch import Tensor
from torch.autograd import Function

from manual_bp.layers.context import Context
from manual_bp.layers.rules import gate, unbroadcast

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def rectifier_slope(x: Tensor, left: Tensor | float) -> Tensor:
    """1 where x > 0, and `left` elsewhere."""
    on = x.sign().clamp_(min=0)
    return on.mul_(1 - left).add_(left)


def elu_slope(x: Tensor, alpha: float) -> Tensor:
    """1 where x > 0, and alpha * exp(x) elsewhere."""
    # Without the clamp a large x would overflow in the branch that is not even used.
    return rectifier_slope(x, alpha * x.clamp(max=0).exp_())


class LeakyReLU(Function):
    """ReLU with a small fixed slope on the left.

    Forward:     y = x where x > 0, else a * x

    Derivation:  Two straight lines, with slopes 1 and a. A unit that is off still passes some
                 of the signal, so it can recover.

    Backward:    dx = dy where x > 0, else dy * a

    Shapes:      x, y: any
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, a: float) -> Tensor:
        ctx.save_for_backward(x)
        ctx.a = a
        return torch.nn.functional.leaky_relu(x, a)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        return dy * rectifier_slope(x, ctx.a), None


class PReLU(Function):
    """LeakyReLU whose left slope is learnt.

    Forward:     y = max(x, 0) + a * min(x, 0)

    Derivation:  For x, as in LeakyReLU. For a, dy/da = min(x, 0), summed over every element
                 that shares that a.

    Backward:    dx = dy where x > 0, else dy * a
                 da = sum dy * min(x, 0)

    Shapes:      x, y: any; a broadcasts to x
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, a: Tensor) -> Tensor:
        ctx.save_for_backward(x, a)
        return x.relu() + a * x.clamp(max=0)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, a = ctx.saved_tensors
        dx = dy * rectifier_slope(x, a) if ctx.needs_input_grad[0] else None
        da = unbroadcast(dy * x.clamp(max=0), a.shape) if ctx.needs_input_grad[1] else None
        return dx, da


class ELU(Function):
    """ReLU that levels off at -alpha on the left.

    Forward:     y = x where x > 0, else alpha * (exp(x) - 1)

    Derivation:  The left slope is alpha * exp(x). For alpha = 1 it meets the right one at 0,
                 so there is no kink.

    Backward:    dx = dy where x > 0, else dy * alpha * exp(x)

    Shapes:      x, y: any
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, alpha: float) -> Tensor:
        ctx.save_for_backward(x)
        ctx.alpha = alpha
        return torch.nn.functional.elu(x, alpha)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        return dy * elu_slope(x, ctx.alpha), None


class SELU(Function):
    """ELU with the two constants that keep a standard normal input at mean 0 and variance 1.

    Forward:     y = scale * elu(x, alpha),  scale = 1.0507...,  alpha = 1.6733...

    Derivation:  A constant factor on a function is the same factor on its slope.

    Backward:    dx = dy * scale where x > 0, else dy * scale * alpha * exp(x)

    Shapes:      x, y: any
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return torch.selu(x)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        return dy * SELU_SCALE * elu_slope(x, SELU_ALPHA)


class Hardtanh(Function):
    """Clip to an interval.

    Forward:     y = min(max(x, low), high)

    Derivation:  Between the limits y copies x. At and beyond them it is flat.

    Backward:    dx = dy where low < x < high, else 0

    Shapes:      x, y: any
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, low: float, high: float) -> Tensor:
        ctx.save_for_backward(x)
        ctx.limits = low, high
        return x.clamp(low, high)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, None, None]:
        (x,) = ctx.saved_tensors
        low, high = ctx.limits
        return gate(dy, (low < x) & (x < high)), None, None


class Softplus(Function):
    """A smooth ReLU.

    Forward:     y = log(1 + exp(beta * x)) / beta,  or just x where beta * x > threshold

    Derivation:  dy/dx = exp(beta * x) / (1 + exp(beta * x)) = sigmoid(beta * x).
                 As softplus is a smooth ReLU, so the sigmoid is a smooth step.

    Backward:    dx = dy * sigmoid(beta * x),  or dy where beta * x > threshold

    Shapes:      x, y: any
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, beta: float, threshold: float) -> Tensor:
        ctx.save_for_backward(x)
        ctx.beta, ctx.threshold = beta, threshold
        return torch.nn.functional.softplus(x, beta, threshold)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, None, None]:
        (x,) = ctx.saved_tensors
        z = ctx.beta * x
        return torch.where(z > ctx.threshold, dy, dy * z.sigmoid()), None, None
