"""Arithmetic: the smallest Functions, from which any other could be built."""

import torch
from torch import Tensor
from torch.autograd import Function

from manual_bp.layers.context import Context
from manual_bp.layers.rules import unbroadcast


class Scale(Function):
    """Multiply by a fixed number.

    Forward:     y = c * x

    Derivation:  Nudge x by h and y moves by c * h, so dy/dx = c. The chain rule multiplies
                 that slope by dy, the gradient that arrives from the loss.

    Backward:    dx = dy * c

    Shapes:      x, y: any
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, c: float) -> Tensor:
        ctx.c = c
        return x * c

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, None]:
        return dy * ctx.c, None


class Add(Function):
    """Add two tensors, as a residual connection does.

    Forward:     y = a + b

    Derivation:  dy/da = dy/db = 1, so both receive the gradient unchanged. That is why a skip
                 connection carries a signal through any depth.

    Backward:    da = dy
                 db = dy

    Shapes:      a and b broadcast to y
    """

    @staticmethod
    def forward(ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        ctx.shapes = a.shape, b.shape
        return a + b

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a_shape, b_shape = ctx.shapes
        da = unbroadcast(dy, a_shape) if ctx.needs_input_grad[0] else None
        db = unbroadcast(dy, b_shape) if ctx.needs_input_grad[1] else None
        return da, db


class Mul(Function):
    """Multiply two tensors, element by element.

    Forward:     y = a * b

    Derivation:  Each factor's slope is the other factor: dy/da = b and dy/db = a.

    Backward:    da = dy * b
                 db = dy * a

    Shapes:      a and b broadcast to y
    """

    @staticmethod
    def forward(ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return a * b

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = ctx.saved_tensors
        da = unbroadcast(dy * b, a.shape) if ctx.needs_input_grad[0] else None
        db = unbroadcast(dy * a, b.shape) if ctx.needs_input_grad[1] else None
        return da, db


class Div(Function):
    """Divide two tensors, element by element.

    Forward:     y = a / b

    Derivation:  dy/da = 1 / b
                 dy/db = -a / b^2 = -(a / b) / b, which cannot overflow by squaring b.

    Backward:    da = dy / b
                 db = -dy * (a / b) / b

    Shapes:      a and b broadcast to y
    """

    @staticmethod
    def forward(ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return a / b

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = ctx.saved_tensors
        da = unbroadcast(dy / b, a.shape) if ctx.needs_input_grad[0] else None
        db = unbroadcast(-dy * (a / b / b), b.shape) if ctx.needs_input_grad[1] else None
        return da, db


class Exp(Function):
    """The exponential.

    Forward:     y = exp(x)

    Derivation:  The exponential is its own slope: dy/dx = exp(x) = y.

    Backward:    dx = dy * y

    Shapes:      x, y: any
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor) -> Tensor:
        y = x.exp()
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> Tensor:
        (y,) = ctx.saved_tensors
        return dy * y


class Log(Function):
    """The natural logarithm.

    Forward:     y = log(x)

    Derivation:  x = exp(y) has the slope x, and an inverse has the reciprocal slope: 1 / x.

    Backward:    dx = dy / x

    Shapes:      x, y: any
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.log()

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        return dy / x


class Power(Function):
    """Raise to a fixed power.

    Forward:     y = x^c

    Derivation:  (x + h)^c = x^c + c * x^(c - 1) * h + smaller terms. For c = 0, y is constant,
                 though at x = 0 the formula would read 0 * inf.

    Backward:    dx = dy * c * x^(c - 1)

    Shapes:      x, y: any
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, c: float) -> Tensor:
        ctx.save_for_backward(x)
        ctx.c = c
        return x**c

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        c = ctx.c
        return dy * c * x ** (c - 1) if c else torch.zeros_like(x), None


class Pow(Function):
    """Raise to a power that is a tensor itself.

    Forward:     y = a^b

    Derivation:  Write y = exp(b * log(a)). Then dy/da = y * b / a and dy/db = y * log(a).
                 At a = 0 both can read 0 * inf, where y is in fact flat: a^0 is always 1,
                 and 0^b is 0 for every b > 0. A base of 1 in those places gives the true 0.

    Backward:    da = dy * b * a^(b - 1)
                 db = dy * a^b * log(a)

    Shapes:      a and b broadcast to y
    """

    @staticmethod
    def forward(ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return a**b

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = ctx.saved_tensors
        da = db = None
        if ctx.needs_input_grad[0]:
            base = torch.where((1 / a).isinf() & (b == 0), 1, a)
            da = unbroadcast(dy * b * base ** (b - 1), a.shape)
        if ctx.needs_input_grad[1]:
            base = torch.where((a == 0) & (b >= 0), 1, a).to(dy.dtype)
            db = unbroadcast(dy * base**b * base.log(), b.shape)
        return da, db
