"""The three classic activations. Each one's slope can be read off its output."""

from torch import Tensor
from torch.autograd import Function

from manual_bp.layers.context import Context
from manual_bp.layers.rules import gate


def sigmoid_slope(y: Tensor) -> Tensor:
    """The slope of the sigmoid where its output is y."""
    return y * (1 - y)


def tanh_slope(y: Tensor) -> Tensor:
    """The slope of tanh where its output is y."""
    return 1 - y * y


def relu_slope(y: Tensor) -> Tensor:
    """The slope of ReLU where its output is y, as booleans: 1 unless y is 0."""
    return y.bool()


class Sigmoid(Function):
    """Squash into (0, 1).

    Forward:     y = 1 / (1 + exp(-x))

    Derivation:  dy/dx = exp(-x) / (1 + exp(-x))^2
                       = y * (1 - y),  since exp(-x) / (1 + exp(-x)) = 1 - y.
                 The slope is at most 1/4, which is why deep sigmoid stacks lose their signal.

    Backward:    dx = dy * y * (1 - y)

    Shapes:      x, y: any
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor) -> Tensor:
        y = x.sigmoid()
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> Tensor:
        (y,) = ctx.saved_tensors
        return dy * sigmoid_slope(y)


class Tanh(Function):
    """Squash into (-1, 1).

    Forward:     y = sinh(x) / cosh(x)

    Derivation:  By the quotient rule, dy/dx = (cosh(x)^2 - sinh(x)^2) / cosh(x)^2 = 1 - y^2.
                 The slope is 1 at x = 0, so small inputs pass the signal almost whole.

    Backward:    dx = dy * (1 - y^2)

    Shapes:      x, y: any
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor) -> Tensor:
        y = x.tanh()
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> Tensor:
        (y,) = ctx.saved_tensors
        return dy * tanh_slope(y)


class ReLU(Function):
    """Keep what is positive.

    Forward:     y = max(x, 0)

    Derivation:  A unit that is on copies x, with slope 1; one that is off is flat. At the kink
                 any slope from 0 to 1 is valid, and we take 0.

    Backward:    dx = dy where y > 0, else 0

    Shapes:      x, y: any
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor) -> Tensor:
        y = x.relu()
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> Tensor:
        (y,) = ctx.saved_tensors
        return gate(dy, relu_slope(y))
