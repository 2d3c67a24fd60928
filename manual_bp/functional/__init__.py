"""torch.nn.functional's signatures over the hand-derived Functions."""

from manual_bp.functional.activations import relu, sigmoid, tanh
from manual_bp.functional.arithmetic import add, div, exp, log, masked_fill, mul, pow
from manual_bp.functional.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    nll_loss,
)
from manual_bp.functional.normalization import (
    batch_norm,
    group_norm,
    layer_norm,
    normalize,
    rms_norm,
)
from manual_bp.functional.products import bilinear, linear, matmul
from manual_bp.functional.reductions import amax, logsumexp, mean, sum

__all__ = [
    "add",
    "amax",
    "batch_norm",
    "bilinear",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "div",
    "exp",
    "group_norm",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "linear",
    "log",
    "logsumexp",
    "masked_fill",
    "matmul",
    "mean",
    "mse_loss",
    "mul",
    "nll_loss",
    "normalize",
    "pow",
    "relu",
    "rms_norm",
    "sigmoid",
    "sum",
    "tanh",
]
