"""Autograd Functions whose backwards are derived by hand, one file per family.

In every derivation `dx` is the gradient of the loss with respect to x, `dy/dx` is a local slope,
and [condition] is 1 where the condition holds and 0 elsewhere. `manual_bp.layers.table` lists the
layers in teaching order.
"""

from manual_bp.layers.activations import ReLU, Sigmoid, Tanh
from manual_bp.layers.arithmetic import Add, Div, Exp, Log, MaskedFill, Mul, Pow, Scale
from manual_bp.layers.classification import (
    BinaryCrossEntropy,
    BinaryCrossEntropyWithLogits,
    CrossEntropy,
    KLDiv,
    NLLLoss,
    SoftCrossEntropy,
)
from manual_bp.layers.linear import Bilinear, Linear, MatMul
from manual_bp.layers.normalization import (
    BatchNorm,
    BatchNormEval,
    GroupNorm,
    LayerNorm,
    Normalize,
    RMSNorm,
)
from manual_bp.layers.reductions import Amax, LogSumExp, Mean, Sum
from manual_bp.layers.regression import HuberLoss, L1Loss, MSELoss

__all__ = [
    "Add",
    "Amax",
    "BatchNorm",
    "BatchNormEval",
    "Bilinear",
    "BinaryCrossEntropy",
    "BinaryCrossEntropyWithLogits",
    "CrossEntropy",
    "Div",
    "Exp",
    "GroupNorm",
    "HuberLoss",
    "KLDiv",
    "L1Loss",
    "LayerNorm",
    "Linear",
    "Log",
    "LogSumExp",
    "MSELoss",
    "MaskedFill",
    "MatMul",
    "Mean",
    "Mul",
    "NLLLoss",
    "Normalize",
    "Pow",
    "RMSNorm",
    "ReLU",
    "Scale",
    "Sigmoid",
    "SoftCrossEntropy",
    "Sum",
    "Tanh",
]
