"""Two rules that most families need: undoing a broadcast, and closing a path."""

import torch
from torch import Tensor

_INTEGER_OF_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def unbroadcast(gradient: Tensor, shape: torch.Size) -> Tensor:
    """The gradient for a tensor of `shape` that the forward broadcast to a larger one.

    Broadcasting uses each value many times, so its gradient is the sum over those uses.
    """
    if gradient.shape == shape:
        return gradient
    added = gradient.dim() - len(shape)
    stretched = [added + dim for dim, size in enumerate(shape) if size == 1]
    return gradient.sum([*range(added), *stretched]).reshape(shape)


def gate(gradient: Tensor, is_open: Tensor) -> Tensor:
    """The gradient where the path is open, and exactly 0 where it is closed.

    Multiplying by 0 would not do, since inf * 0 is NaN.
    """
    if not gradient.is_cpu or torch.is_grad_enabled() or torch.compiler.is_compiling():
        return torch.where(is_open, gradient, 0)
    # On a CPU `where` branches on every element. Multiplying the bit patterns by 0 or 1 does not.
    bits = gradient.view(_INTEGER_OF_SIZE[gradient.element_size()])
    return (bits * is_open.view(torch.uint8)).view(gradient.dtype)
