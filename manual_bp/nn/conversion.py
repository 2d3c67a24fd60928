"""Swap the torch.nn layers of any model for hand-derived ones."""

from typing import TypeVar

import torch

from manual_bp import functional, nn

Model = TypeVar("Model", bound=torch.nn.Module)

# A layer that uses one of these stays native, since ours would refuse to run.
_UNSUPPORTED_OPTIONS = ("proj_size", "scale_grad_by_freq", "sparse")

# By id, as attributes need not be hashable. Where torch and torch.nn.functional share a name,
# their signatures may differ, and ours is the latter's.
_FUNCTIONS = {
    id(original): getattr(functional, name)
    for name in functional.__all__
    if (original := getattr(torch.nn.functional, name, None) or getattr(torch, name, None))
} | {id(getattr(torch, name)): getattr(functional, name) for name in ("relu", "sigmoid", "tanh")}


def convert(model: Model) -> Model:
    """Give the model's layers hand-derived backwards, in place, and return it.

    A layer changes only its class. Parameters, ties, buffers, hooks and mode all stay, and an
    optimiser made earlier still works. `native_operations` lists whatever is left.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"convert needs a torch.nn.Module, not {type(model).__name__}")
    for module in model.modules():
        _swap_class(module)
        # A function kept as an attribute, like a transformer layer's activation.
        for name, value in vars(module).items():
            if id(value) in _FUNCTIONS:
                setattr(module, name, _FUNCTIONS[id(value)])
        _close_fast_path(module)
    return model


def _close_fast_path(module: torch.nn.Module) -> None:
    """In eval mode torch would pass the converted parts by, for a fused kernel of its own."""
    if isinstance(module, torch.nn.TransformerEncoder):
        module.use_nested_tensor = False
    elif isinstance(module, torch.nn.TransformerEncoderLayer):
        module.activation_relu_or_gelu = 0


def _swap_class(module: torch.nn.Module) -> None:
    name = type(module).__name__
    # A subclass may have a forward of its own, so only torch's very class is swapped.
    if type(module) is not getattr(torch.nn, name, None) or name not in nn.__all__:
        return
    if not any(getattr(module, option, False) for option in _UNSUPPORTED_OPTIONS):
        module.__class__ = getattr(nn, name)
