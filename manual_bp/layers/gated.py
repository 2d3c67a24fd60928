"""Activations of the form value * gate. Every backward here is the product rule."""

import math

import torch
from torch import Tensor
from torch.autograd import Function

from manual_bp.layers.activations import sigmoid_slope, tanh_slope
from manual_bp.layers.context import Context


def silu_slope(x: Tensor) -> Tensor:
    """The slope of x * sigmoid(x)."""
    s = x.sigmoid()
    return s + x * sigmoid_slope(s)


class SiLU(Function):
    """x, gated by its own sigmoid. Also called swish.

    Forward:     y = x * s,  s = sigmoid(x)

    Derivation:  x acts twice, as the value and through the gate, so the slope has two terms:
                 1 * s, and x times the gate's slope s * (1 - s).

    Backward:    dx = dy * (s + x * s * (1 - s))

    Shapes:      x, y: any
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return torch.nn.functional.silu(x)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        return dy * silu_slope(x)


class GELU(Function):
    """x, gated by the chance that a standard normal draw is below it.

    Forward:     y = x * cdf(x),  cdf(x) = (1 + erf(x / sqrt(2))) / 2

    Derivation:  The slope of a distribution function is its density, here
                 pdf(x) = exp(-x^2 / 2) / sqrt(2 * pi). The product rule gives the rest.

    Backward:    dx = dy * (cdf(x) + x * pdf(x))

    Shapes:      x, y: any
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return torch.nn.functional.gelu(x)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        cdf = (x / math.sqrt(2)).erf_().add_(1).div_(2)
        pdf = (x * x).div_(-2).exp_() / math.sqrt(2 * math.pi)
        return dy * cdf.addcmul_(x, pdf)


class GELUTanh(Function):
    """GELU with its gate approximated by a tanh.

    Forward:     y = x * (1 + tanh(u / 2)) / 2,  u = sqrt(8 / pi) * (x + k * x^3),  k = 0.044715

    Derivation:  (1 + tanh(u / 2)) / 2 is s = sigmoid(u). So this is SiLU with one more link in
                 the gate's chain: du/dx = sqrt(8 / pi) * (1 + 3 * k * x^2).

    Backward:    dx = dy * (s + x * s * (1 - s) * du/dx)

    Shapes:      x, y: any
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return torch.nn.functional.gelu(x, approximate="tanh")

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        c, k = math.sqrt(8 / math.pi), 0.044715
        s = (c * (x + k * x**3)).sigmoid()
        du_dx = c + 3 * c * k * x**2
        return dy * (s + x * sigmoid_slope(s) * du_dx)


class Mish(Function):
    """x, gated by the tanh of its softplus.

    Forward:     y = x * t,  t = tanh(softplus(x))

    Derivation:  The gate is a chain of two links: tanh has the slope 1 - t^2, and softplus has
                 the slope sigmoid(x).

    Backward:    dx = dy * (t + x * (1 - t^2) * sigmoid(x))

    Shapes:      x, y: any
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return torch.nn.functional.mish(x)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        t = torch.nn.functional.softplus(x).tanh()
        return dy * (t + x * tanh_slope(t) * x.sigmoid())


class GLU(Function):
    """A value a, gated by the sigmoid of a second input b.

    Forward:     y = a * s,  s = sigmoid(b)

    Derivation:  SiLU's two terms, each going to an input of its own. The path to a crosses no
                 squashing slope, only the gate.

    Backward:    da = dy * s
                 db = dy * a * s * (1 - s)

    Shapes:      a, b, y: any, all the same
    """

    @staticmethod
    def forward(ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return a * b.sigmoid()

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = ctx.saved_tensors
        s = b.sigmoid()
        da = dy * s if ctx.needs_input_grad[0] else None
        db = dy * a * sigmoid_slope(s) if ctx.needs_input_grad[1] else None
        return da, db


class SwiGLU(Function):
    """A value a, gated by the SiLU of a second input b.

    Forward:     y = a * silu(b)

    Derivation:  GLU with another gate, and so another slope on the path to b.

    Backward:    da = dy * silu(b)
                 db = dy * a * (s + b * s * (1 - s)),  s = sigmoid(b)

    Shapes:      a, b, y: any, all the same
    """

    @staticmethod
    def forward(ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return a * torch.nn.functional.silu(b)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = ctx.saved_tensors
        da = dy * torch.nn.functional.silu(b) if ctx.needs_input_grad[0] else None
        db = dy * a * silu_slope(b) if ctx.needs_input_grad[1] else None
        return da, db
