"""The one forward hook, and the tensors in a module's output that it listens to."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook
from torch.utils.hooks import RemovableHandle

from manual_bp.watcher import compiled


class ForwardHook:
    """Calls `on_output` after every module's forward, while it is on.

    The hook is global and exists only while it is on: the model carries nothing that a pickle or
    a copy would take along, and a step that is not logged pays nothing.
    """

    def __init__(self, on_output: Callable[[nn.Module, tuple, Any], None]) -> None:
        self._on_output = on_output
        self._handle: RemovableHandle | None = None
        self.is_on = False
        # Compiled code never sees a hook come back. So there it stays, and `is_on` picks between
        # a version with taps and one without.
        self.stays = False

    def turn_on(self) -> None:
        self.is_on = True
        if self._handle is None:
            # torch warns that its wrapper fires the hook as well. The wrapper is no layer.
            warnings.filterwarnings("ignore", r"Using `torch.compile.* global hooks")
            self._handle = register_module_forward_hook(self._hook)

    def turn_off(self) -> None:
        self.is_on = False
        if self._handle and not self.stays:
            self._handle.remove()
            self._handle = None

    def _hook(self, module: nn.Module, args: tuple, output: Any) -> Any:
        if not self.is_on:
            return None
        if torch.compiler.is_compiling():
            return compiled.tapped(module, output)
        return None if is_transformed() else self._on_output(module, args, output)


def is_transformed() -> bool:
    """Under vmap, torch.func or a TorchScript trace, tensors are not what they seem."""
    return torch._C._are_functorch_transforms_active() or torch.jit.is_tracing()


def float_tensors(output: Any) -> Iterator[Tensor]:
    """The tensors in an output, however it nests them."""
    if isinstance(output, Tensor):
        if (output.is_floating_point() or output.is_complex()) and not output.is_nested:
            yield output
        return
    if isinstance(output, Mapping):
        output = list(output.values())
    elif is_dataclass(output):
        output = [getattr(output, field.name) for field in fields(output)]
    if isinstance(output, tuple | list):
        for part in output:
            yield from float_tensors(part)


def hookable(output: Tensor) -> Tensor:
    """A view loses its hooks when it is changed in place. Its base, if as large, does not."""
    base = output._base
    if base is not None and base.grad_fn is not None and base.numel() == output.numel():
        return base
    return output
