"""Work on tensors in batches of the size that suits their device."""

from collections.abc import Iterator, Sequence

from torch import Tensor

# As many values as stay in a CPU's cache, or as keep a GPU busy.
_CPU_BATCH, _GPU_BATCH = 2**18, 2**23


def batch_size(tensor: Tensor) -> int:
    return _CPU_BATCH if tensor.is_cpu else _GPU_BATCH


def is_small(tensor: Tensor) -> bool:
    return tensor.numel() < batch_size(tensor) // 8


def pieces(names: Sequence[str], stacked: Tensor) -> Iterator[tuple[Sequence[str], Tensor]]:
    """With a row for each name: several short rows at once, or a long one in parts."""
    rows = stacked.reshape(len(names), -1)
    batch = batch_size(rows)
    rows_at_once = max(1, batch // max(rows.shape[1], 256))
    for start in range(0, len(names), rows_at_once):
        some = slice(start, start + rows_at_once)
        for column in range(0, rows.shape[1], batch):
            yield names[some], rows[some, column : column + batch]
