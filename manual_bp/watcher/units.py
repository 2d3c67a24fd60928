"""A layer's units: how large are their outputs, are they saturated, are they dead?"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from manual_bp.watcher.entries import UnitRows
from manual_bp.watcher.snapshot import Histogram

# Layers' names with a value for each, still on the device.
Readings = list[tuple[list[str], Tensor]]

_SATURATED = 0.95  # of the way to its bound, where tanh's slope is a tenth


class Saturation(NamedTuple):
    distances: Tensor  # of each unit from the middle of its range, summed over the batch
    at_bound: float  # what that sum is for a unit that is always at a bound

    def shares(self) -> Tensor:
        """Of saturated units, for layers that are stacked along dimension 0."""
        return (self.distances.flatten(1) > _SATURATED * self.at_bound).float().mean(1)


def saturation(y: Any) -> Saturation | None:
    """Test `y` if a sigmoid or tanh made it: autograd's names find modules and functions alike."""
    made_by = type(getattr(y, "grad_fn", None)).__name__
    return saturation_of(y, made_by.partition("Backward")[0].lower(), batch_dim=0)


def saturation_of(y: Tensor, activation: str, batch_dim: int) -> Saturation | None:
    if activation not in ("sigmoid", "tanh") or y.is_nested or y.dim() < 2 or not y.numel():
        return None
    if activation == "tanh":
        return Saturation(y.detach().abs().sum(batch_dim), y.shape[batch_dim])
    return Saturation(y.detach().sub(0.5).abs_().sum(batch_dim), y.shape[batch_dim] / 2)


def saturated_shares(saturations: dict[str, Saturation]) -> Readings:
    alike = defaultdict(list)
    for name, (distances, at_bound) in saturations.items():
        alike[distances.shape, distances.device, at_bound].append(name)
    readings = []
    for (*_, at_bound), names in alike.items():
        distances = torch.stack([saturations[name].distances for name in names])
        readings.append((names, Saturation(distances, at_bound).shares()))
    return readings


def output_peaks(extremes: dict[str, tuple[Tensor, Tensor]]) -> Readings:
    """Each output's largest magnitude, from its lowest and highest value. NaN stays NaN."""
    by_device = defaultdict(list)
    for name, (low, _) in extremes.items():
        by_device[low.device].append(name)
    readings = []
    for names in by_device.values():
        ends = torch.stack([end for name in names for end in extremes[name]])
        readings.append((names, ends.view(-1, 2).abs().amax(1)))
    return readings


def count_dead(
    layers: Mapping[str, UnitRows], histograms: Mapping[str, Histogram]
) -> dict[str, int]:
    """A unit is dead if its weights get no gradient from the whole batch."""
    # The histograms rule most layers out, so that their gradients need no second look.
    suspects = [
        (layer, rows.grad.detach().flatten(1))
        for layer, rows in layers.items()
        if rows.grad is not None
        and histograms[rows.name].zeros * rows.grad.shape[0] >= histograms[rows.name].size
    ]
    by_device = defaultdict(list)
    for layer, grad in suspects:
        by_device[grad.device].append((layer, (grad.abs().sum(1) == 0).sum()))
    pairs = (zip(*group, strict=True) for group in by_device.values())
    return read([(list(names), torch.stack(counts)) for names, counts in pairs])


def read(readings: Readings) -> dict[str, Any]:
    return {
        name: value
        for names, values in readings
        for name, value in zip(names, values.tolist(), strict=True)
    }
