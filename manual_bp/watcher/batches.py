"""Work on tensors in batches of the size that suits their device."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor

Kind = TypeVar("Kind")

# As many values as stay in a CPU's cache, or as keep a GPU busy.
_CPU_BATCH, _GPU_BATCH = 2**18, 2**23


def batch_size(tensor: Tensor) -> int:
    return _CPU_BATCH if tensor.is_cpu else _GPU_BATCH


def is_small(tensor: Tensor) -> bool:
    return tensor.numel() < batch_size(tensor) // 8


def pieces(names: Sequence[str], stacked: Tensor) -> Iterator[tuple[Sequence[str], Tensor]]:
    """With a row for each name: several short rows at once, or a long one in parts."""
    if not stacked.numel():
        return
    rows = stacked.detach().reshape(len(names), -1)
    batch = batch_size(rows)
    rows_at_once = max(1, batch // max(rows.shape[1], 256))
    for start in range(0, len(names), rows_at_once):
        some = slice(start, start + rows_at_once)
        for column in range(0, rows.shape[1], batch):
            yield names[some], rows[some, column : column + batch]


class WaitingRoom(Generic[Kind]):
    """Small tensors wait here for others of their shape and kind, to share the launches."""

    def __init__(self) -> None:
        self._groups: dict[tuple, list[tuple[str, Tensor]]] = defaultdict(list)
        self._values = 0
        self.is_full = False

    def add(self, name: str, tensor: Tensor, kind: Kind) -> None:
        self._groups[kind, tensor.shape, tensor.dtype, tensor.device].append((name, tensor))
        self._values += tensor.numel()
        self.is_full = self._values >= 2 * batch_size(tensor)

    def empty(self) -> Iterator[tuple[list[str], Tensor, Kind]]:
        """Each group's names, its tensors stacked, and its kind."""
        groups, self._groups = self._groups, defaultdict(list)
        self._values, self.is_full = 0, False
        for (kind, *_), group in groups.items():
            names, tensors = zip(*group, strict=True)
            yield list(names), torch.stack(tensors), kind
