"""The CPU's short cut. There a look at the values costs no wait, and most tensors are ordinary."""

import math

import numpy as np
import torch
from torch import Tensor

from manual_bp.watcher.snapshot import Histogram

_BIAS = 127  # float32's exponent byte is the octave plus this
_SAFE_TO_SQUARE = range(-45, 50)  # octaves


def applies(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32


def histogram(values: np.ndarray, log10_floor: float) -> Histogram | None:
    """Count a float32 vector's exponent bytes. None if it holds a value that they cannot tell."""
    exponents = np.empty(values.size, np.uint8)
    # Narrowing to a byte drops the sign bit.
    np.right_shift(values.view(np.uint32), 23, out=exponents, casting="unsafe")
    # NumPy's bincount starts sooner, and torch's runs faster.
    small = values.size < 4096
    counts = np.bincount(exponents) if small else torch.from_numpy(exponents).bincount().numpy()

    # Byte 255 stands for inf and NaN alike, and byte 0 for zeros and subnormals.
    zeros = int(counts[0])
    if len(counts) == 256 or (zeros and zeros != np.count_nonzero(values == 0)):
        return None
    if zeros == values.size:
        return Histogram.of_zeros(zeros, log10_floor)

    first = 1 + int(counts[1:].nonzero()[0][0])
    if len(counts) - 1 - _BIAS not in _SAFE_TO_SQUARE:
        values = values.astype(np.float64)
    log10_norm = math.log10(values.dot(values)) / 2
    used = counts[first:].tolist()
    return Histogram(first - _BIAS, used, zeros, 0, 0, values.size, log10_norm, log10_floor)
