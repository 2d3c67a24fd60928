"""What a forward hands to its backward, and the guard for when that is not differentiable."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias

import torch

# Autograd's notepad for one call: forward writes on it and backward reads it.
Context: TypeAlias = Any


def first_order_only(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Make a backward refuse to be differentiated again.

    Autograd knows how a saved input or output depends on the inputs, but takes a saved
    intermediate value for a constant. A second derivative through one would be silently wrong.
    """
    layer = backward.__qualname__.removesuffix(".backward")

    @wraps(backward)
    def guarded(ctx: Context, *gradients: Any) -> Any:
        if torch.is_grad_enabled():
            raise NotImplementedError(f"{layer} has no second derivative (create_graph=True)")
        return backward(ctx, *gradients)

    return guarded
