"""Dead and saturated units. Each test gives a vector with a zero for every such unit."""

from typing import Any

from torch import Tensor, nn

# In these, row i of the weight belongs to unit i.
_ROW_PER_UNIT = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_SATURATED = 0.95  # of the way to its bound, where tanh's slope is a tenth


def live_units(module: nn.Module | None, name: str, grad: Tensor) -> Tensor | None:
    """A unit is dead if its weights get no gradient from the whole batch."""
    if isinstance(module, _ROW_PER_UNIT) and name.endswith("weight") and grad.dim() > 1:
        return grad.flatten(1).abs().sum(1)
    return None


def unsaturated_units(y: Any) -> Tensor | None:
    """Test the output of a sigmoid or tanh, be it a module or a function. None for any other."""
    made_by = type(getattr(y, "grad_fn", None)).__name__
    if not made_by.startswith(("TanhBackward", "SigmoidBackward")) or y.dim() < 2:
        return None
    centred = y.detach() if made_by.startswith("Tanh") else 2 * y.detach() - 1
    return (_SATURATED - centred.abs().mean(0)).relu_()
