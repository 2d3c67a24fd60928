"""Activations."""

from torch import Tensor

from manual_bp import layers
from manual_bp.functional.calling import call


def sigmoid(input: Tensor) -> Tensor:
    """1 / (1 + exp(-input))."""
    return call(layers.Sigmoid, input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return call(layers.Tanh, input)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(input, 0)."""
    y = call(layers.ReLU, input)
    return input.copy_(y) if inplace else y
