"""When to use the CPU's kernels, and how to hand them a tensor."""

from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.dlpack import to_dlpack

# Numba takes half a second to load, and two more when it first compiles the kernels. A small run
# is over sooner with torch's operators alone.
_VALUES_BEFORE_LOADING = 2**23

_values_seen = 0
_kernels: ModuleType | None = None


def is_plain(tensor: Tensor) -> bool:
    """Whether it is float32 in the host's memory, where a look at the values costs no wait."""
    has_memory = type(tensor) in (Tensor, nn.Parameter) and not tensor._is_zerotensor()
    return has_memory and tensor.is_cpu and tensor.dtype is torch.float32


def kernels_for(tensor: Tensor) -> ModuleType | None:
    """None if torch's operators have to do the work."""
    return _kernels if _kernels and is_plain(tensor) else None


def load_kernels_if_due(tensor: Tensor) -> None:
    """Call with each tensor that is about to be binned."""
    global _values_seen, _kernels
    if _values_seen < _VALUES_BEFORE_LOADING and is_plain(tensor):
        _values_seen += tensor.numel()
        if _values_seen >= _VALUES_BEFORE_LOADING:
            # Numba may refuse this NumPy, or find no room for its cache. Training must go on.
            with suppress(Exception):
                _kernels = import_module("manual_bp.watcher.cpu_kernels")


def as_array(tensor: Tensor) -> np.ndarray:
    """The same memory. `Tensor.numpy` would forbid ever resizing it, which FSDP must do."""
    return np.from_dlpack(_Export(tensor))


class _Export:
    """`Tensor.__dlpack__` without its checks, which take as long as counting 10,000 values."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        return to_dlpack(self._tensor)
