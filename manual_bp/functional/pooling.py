"""Pooling."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from manual_bp import layers
from manual_bp.functional.arguments import ShapeError, Sizes, expect_dims, per_dimension
from manual_bp.functional.calling import call, call_in_float32
from manual_bp.functional.reductions import mean


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest pixel of each window; with `return_indices`, also where it was."""
    expect_dims("max_pool2d's input", input, 3, 4)
    windows = _windows(kernel_size, stride, padding, dilation=dilation, ceil_mode=ceil_mode)
    y, winners = call(layers.MaxPool2d, input, windows)
    return (y, winners) if return_indices else y


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The average of each window."""
    expect_dims("avg_pool2d's input", input, 3, 4)
    windows = _windows(
        kernel_size,
        stride,
        padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor_override=divisor_override,
    )
    if input.dim() == 3:
        return call_in_float32(layers.AvgPool2d, input.unsqueeze(0), windows).squeeze(0)
    return call_in_float32(layers.AvgPool2d, input, windows)


def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None] | None) -> Tensor:
    """Average down to `output_size`, in which None keeps the input's size."""
    expect_dims("adaptive_avg_pool2d's input", input, 3, 4)
    wanted = output_size if isinstance(output_size, Sequence) else (output_size, output_size)
    if len(wanted) != 2:
        raise ShapeError(f"output_size must be one number or 2, not {output_size}")
    size = [old if new is None else new for old, new in zip(input.shape[-2:], wanted, strict=True)]
    if size == [1, 1]:
        return mean(input, (-2, -1), keepdim=True)
    return call_in_float32(layers.AdaptiveAvgPool2d, input, tuple(size))


def _windows(
    kernel_size: Sizes, stride: Sizes | None, padding: Sizes, **rest: Any
) -> dict[str, Any]:
    """Where the windows lie, as keywords for torch's forward."""
    if stride is None or stride in ((), []):
        stride = kernel_size
    return {
        "kernel_size": per_dimension("kernel_size", kernel_size, 2),
        "stride": per_dimension("stride", stride, 2),
        "padding": per_dimension("padding", padding, 2),
        **rest,
    }
