"""Losses that compare predicted probabilities with the truth.

Each returns one loss per example. Averaging them is the job of Mean.
"""

import torch
from torch import Tensor
from torch.autograd import Function

from manual_bp.layers.context import Context


class NLLLoss(Function):
    """The negative log-probability of the true class t.

    Forward:     y = -x_t

    Derivation:  Only the true class's entry is read, with slope -1.

    Backward:    dx_c = -dy * [c == t]

    Shapes:      x: (N, C, ...) log-probabilities; t, y: (N, 1, ...)
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, t: Tensor) -> Tensor:
        ctx.save_for_backward(t)
        ctx.shape = x.shape
        return -x.gather(1, t)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, None]:
        (t,) = ctx.saved_tensors
        return dy.new_zeros(ctx.shape).scatter_(1, t, -dy), None


class CrossEntropy(Function):
    """Softmax and the negative log-probability of the true class t, in one step.

    Forward:     y = -log(p_t) = log(sum_c exp(x_c)) - x_t,  p = softmax(x)

    Derivation:  The first term's slope is exp(x_c) / sum_k exp(x_k) = p_c, and the second's is
                 -[c == t]. Taken together they need no division by p_t, which may underflow:
                 the gradient is the prediction minus the truth.

    Backward:    dx_c = dy * (p_c - [c == t])

    Shapes:      x: (N, C, ...) scores; t, y: (N, 1, ...)
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, t: Tensor) -> Tensor:
        ctx.save_for_backward(x, t)
        return -x.log_softmax(1).gather(1, t)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, None]:
        x, t = ctx.saved_tensors
        return (dy * x.softmax(1)).scatter_add_(1, t, -dy), None


class SoftCrossEntropy(Function):
    """Cross-entropy against a weight t_c for every class, as soft or smoothed labels give.

    Forward:     y = -sum_c t_c * log(p_c),  p = softmax(x)

    Derivation:  A sum of CrossEntropy terms, one for each class k, weighted by t_k:
                 dy/dx_c = sum_k t_k * (p_c - [c == k]). The t_k need not add up to 1.

    Backward:    dx_c = dy * (p_c * sum_k t_k - t_c)
                 dt_c = -dy * log(p_c)

    Shapes:      x, t: (N, C, ...); y: (N, 1, ...)
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, t: Tensor) -> Tensor:
        ctx.save_for_backward(x, t)
        return -(t * x.log_softmax(1)).sum(1, keepdim=True)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, t = ctx.saved_tensors
        dx = dy * (x.softmax(1) * t.sum(1, keepdim=True) - t) if ctx.needs_input_grad[0] else None
        dt = -dy * x.log_softmax(1) if ctx.needs_input_grad[1] else None
        return dx, dt


class BinaryCrossEntropy(Function):
    """Cross-entropy for a yes or no, from the probability p of a yes.

    Forward:     y = -t * log(p) - (1 - t) * log(1 - p)

    Derivation:  dy/dp = -t / p + (1 - t) / (1 - p) = (p - t) / (p * (1 - p)).
                 The divisor is a sigmoid's slope, and is 0 once the sigmoid saturates. Like
                 torch we floor it at 1e-12; the version with logits cancels it instead.

    Backward:    dp = dy * (p - t) / (p * (1 - p))
                 dt = -dy * log(p / (1 - p))

    Shapes:      p, t, y: any, all the same
    """

    @staticmethod
    def forward(ctx: Context, p: Tensor, t: Tensor) -> Tensor:
        ctx.save_for_backward(p, t)
        return torch.nn.functional.binary_cross_entropy(p, t, reduction="none")

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, Tensor | None]:
        p, t = ctx.saved_tensors
        dp = dy * (p - t) / (p * (1 - p)).clamp(min=1e-12) if ctx.needs_input_grad[0] else None
        dt = -dy * p.logit() if ctx.needs_input_grad[1] else None
        return dp, dt


class BinaryCrossEntropyWithLogits(Function):
    """A sigmoid and binary cross-entropy in one step, with the yes term weighted by k.

    Forward:     y = -k * t * log(p) - (1 - t) * log(1 - p),  p = sigmoid(x)
                   = (1 - t) * x - m * log(p),  m = 1 + (k - 1) * t,  as log(1 - p) = log(p) - x

    Derivation:  The slope of log(p) is p * (1 - p) / p = 1 - p, so dy/dx = 1 - t - m * (1 - p).
                 For k = 1 that is p - t: the prediction minus the truth once more.

    Backward:    dx = dy * (m * p - k * t)
                 dt = -dy * (x + (k - 1) * log(p))

    Shapes:      x, t, y: any, all the same; k broadcasts to them
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, t: Tensor, k: Tensor) -> Tensor:
        ctx.save_for_backward(x, t, k)
        m = 1 + (k - 1) * t
        return (1 - t) * x - m * torch.nn.functional.logsigmoid(x)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        x, t, k = ctx.saved_tensors
        dx = dt = None
        if ctx.needs_input_grad[0]:
            m = 1 + (k - 1) * t
            dx = dy * (m * x.sigmoid() - k * t)
        if ctx.needs_input_grad[1]:
            dt = -dy * (x + (k - 1) * torch.nn.functional.logsigmoid(x))
        return dx, dt, None


class KLDiv(Function):
    """One term of the divergence of a prediction, given as x = log(p), from a target t.

    Forward:     y = t * (log(t) - x),  with 0 * log(0) = 0

    Derivation:  y is linear in x, with slope -t. By the product rule, dy/dt = log(t) - x + 1.

    Backward:    dx = -dy * t
                 dt = dy * (log(t) - x + 1)

    Shapes:      x, t, y: any, all the same
    """

    @staticmethod
    def forward(ctx: Context, x: Tensor, t: Tensor) -> Tensor:
        ctx.save_for_backward(x, t)
        return t.xlogy(t) - t * x

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, t = ctx.saved_tensors
        dx = -dy * t if ctx.needs_input_grad[0] else None
        dt = dy * (t.log() - x + 1) if ctx.needs_input_grad[1] else None
        return dx, dt
