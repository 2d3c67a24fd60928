"""A layer's units: how large are their outputs, are they saturated, are they dead?"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from manual_bp.watcher.batches import WaitingRoom, batch_size, is_small
from manual_bp.watcher.entries import UnitRows
from manual_bp.watcher.snapshot import Histogram

# Layers' names with a value for each, still on the device.
Readings = list[tuple[list[str], Tensor]]

_SATURATED = 0.95  # of the way to its bound, where tanh's slope is a tenth
_RANGES = {"sigmoid": (0.5, 0.5), "tanh": (0.0, 1.0)}  # the middle, and from there to a bound


class Saturation:
    """The share of each layer's units that a sigmoid or tanh holds near a bound."""

    def __init__(self) -> None:
        self._readings: Readings = []
        self._waiting: WaitingRoom[str] = WaitingRoom()

    def add(self, layer: str, y: Any) -> None:
        """Test `y` if one of those made it: autograd's names find modules and functions alike."""
        made_by = type(getattr(y, "grad_fn", None)).__name__.partition("Backward")[0].lower()
        if made_by not in _RANGES or y.dim() < 2 or not y.numel():
            return
        if is_small(y):
            # No copy is needed, as autograd too relies on y staying as it is.
            self._waiting.add(layer, y.detach(), made_by)
            if self._waiting.is_full:
                self._test_waiting()
        else:
            self.add_stacked([layer], y[None], made_by)

    def add_stacked(self, layers: list[str], y: Tensor, activation: str) -> None:
        """`y` is (layers, batch, units...)."""
        if activation in _RANGES and y.numel():
            middle, reach = _RANGES[activation]
            parts = y.detach().flatten(2).split(max(1, batch_size(y) // y[0].numel()))
            distances = [(part - middle if middle else part).abs().mean(1) for part in parts]
            saturated = torch.cat(distances) > _SATURATED * reach
            self._readings.append((layers, saturated.float().mean(1)))

    def shares(self) -> Readings:
        self._test_waiting()
        return self._readings

    def _test_waiting(self) -> None:
        for layers, y, activation in self._waiting.empty():
            self.add_stacked(layers, y, activation)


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
