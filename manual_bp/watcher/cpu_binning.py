"""The CPU's short cut. There a look at the values costs no wait, and most tensors are ordinary."""

import numpy as np
import torch
from torch import Tensor

from manual_bp.watcher.snapshot import Histogram, used_spans

_BIAS = 127  # float32's exponent byte is the octave plus this
_SAFE_TO_SQUARE = range(_BIAS - 45, _BIAS + 50)


def applies(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32


def histograms(rows: np.ndarray, log10_floor: float) -> list[Histogram] | None:
    """Count each row's exponent bytes. None if there is a value that they cannot tell."""
    counts = _count_exponents(rows)
    # Byte 255 stands for inf and NaN alike, and byte 0 for zeros and subnormals.
    zeros = counts[:, 0].tolist()
    if counts[:, 255].any() or (any(zeros) and sum(zeros) != np.count_nonzero(rows == 0)):
        return None
    counts[:, 0] = 0
    starts, stops = used_spans(counts)

    if not all(stop in _SAFE_TO_SQUARE for stop in stops if stop):
        rows = rows.astype(np.float64)
    with np.errstate(divide="ignore"):
        norms = (np.log10(np.vecdot(rows, rows), dtype=np.float64) / 2).tolist()
    size = rows.shape[1]
    return [
        Histogram(start - _BIAS, row[start:stop].tolist(), zero, 0, 0, size, norm, log10_floor)
        for row, start, stop, zero, norm in zip(counts, starts, stops, zeros, norms, strict=True)
    ]


def _count_exponents(rows: np.ndarray) -> np.ndarray:
    exponents: np.ndarray = np.empty(rows.shape, np.uint8)
    # Narrowing to a byte drops the sign bit.
    np.right_shift(rows.view(np.uint32), 23, out=exponents, casting="unsafe")
    if len(rows) > 1:
        # Each row gets 256 bins of its own, so that one call counts them all.
        exponents = exponents + np.arange(0, 256 * len(rows), 256, dtype=np.int32)[:, None]
    counts = torch.from_numpy(exponents.ravel()).bincount(minlength=256 * len(rows))
    return counts.numpy().reshape(-1, 256)
