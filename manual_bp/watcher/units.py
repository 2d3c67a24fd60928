"""One number per layer about its units: are they finite, saturated, dead?"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from manual_bp.watcher.entries import UnitRows
from manual_bp.watcher.snapshot import Histogram

# Layers' names with a value for each, still on the device.
Readings = list[tuple[list[str], Tensor]]

_SATURATED = 0.95  # of the way to its bound, where tanh's slope is a tenth


def saturation(y: Any) -> Tensor | None:
    """How near each unit is to its bound, on average over the batch, if a sigmoid or tanh made `y`.

    Autograd's name for the operation finds them whether they are modules or functions.
    """
    made_by = type(getattr(y, "grad_fn", None)).__name__
    if not made_by.startswith(("TanhBackward", "SigmoidBackward")) or y.dim() < 2 or not y.numel():
        return None
    centred = y.detach() if made_by.startswith("Tanh") else y.detach().sub(0.5).mul_(2)
    return centred.abs().sum(0, dtype=torch.float32).div_(y.shape[0])


def saturated_shares(saturations: dict[str, Tensor]) -> Readings:
    return _for_alike(saturations, lambda rows: (rows.flatten(1) > _SATURATED).float().mean(1))


def finite_outputs(extremes: dict[str, tuple[Tensor, Tensor]]) -> Readings:
    by_device = defaultdict(list)
    for name, (low, _) in extremes.items():
        by_device[low.device].append(name)
    return [
        (
            names,
            torch.stack([end for name in names for end in extremes[name]])
            .view(-1, 2)
            .isfinite()
            .all(1),
        )
        for names in by_device.values()
    ]


def count_dead(
    layers: Mapping[str, UnitRows], histograms: Mapping[str, Histogram]
) -> dict[str, int]:
    """A unit is dead if its weights get no gradient from the whole batch."""
    # The histograms rule most layers out, so that their gradients need no second look.
    suspects = {
        layer: rows.grad.detach().flatten(1).abs().sum(1)
        for layer, rows in layers.items()
        if rows.grad is not None
        and histograms[rows.name].zeros * rows.grad.shape[0] >= histograms[rows.name].size
    }
    return read(_for_alike(suspects, lambda sums: (sums == 0).sum(1)))


def read(readings: Readings) -> dict[str, Any]:
    return {
        name: value
        for names, values in readings
        for name, value in zip(names, values.tolist(), strict=True)
    }


def _for_alike(tensors: dict[str, Tensor], reduce: Callable[[Tensor], Tensor]) -> Readings:
    alike = defaultdict(list)
    for name, tensor in tensors.items():
        alike[tensor.shape, tensor.device].append(name)
    return [
        (names, reduce(torch.stack([tensors[name] for name in names]))) for names in alike.values()
    ]
