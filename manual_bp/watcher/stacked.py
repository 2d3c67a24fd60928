"""Layers that live inside one module, with their tensors stacked along dimension 0."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Tensor

from manual_bp.watcher import units
from manual_bp.watcher.batches import batch_size

if TYPE_CHECKING:
    from manual_bp.watcher.capture import Capture


class StackedLayers:
    """Hooks cannot see inside such a module, so it hands its tensors over itself."""

    def __init__(self, capture: "Capture", names: Sequence[str]) -> None:
        self._capture, self._names = capture, list(names)

    @property
    def listening(self) -> bool:
        """Whether this step is logged. In any other, the methods below do nothing."""
        return self._capture.listening

    def add_signals(self, signals: Tensor) -> None:
        """Call during the backward pass, with the gradient at each layer's output."""
        if len(signals) != len(self._names):
            raise ValueError(f"got {len(signals)} signals for {len(self._names)} stacked layers")
        if self.listening:
            self._capture.signals.add_stacked(self._names, signals, self._capture.loss_scale)

    def add_outputs(self, outputs: Tensor) -> None:
        """Optional: lets a verdict name the layer whose forward overflowed or underflowed."""
        if self.listening:
            rows = outputs.detach().flatten(1)
            peaks = rows.amax(1).maximum(-rows.amin(1))
            self._capture.trace.stacked_peaks.append((self._names, peaks))

    def add_activations(self, y: Tensor, activation: str) -> None:
        """Optional: the output of the "sigmoid" or "tanh" after each of the first layers."""
        if not self.listening or activation not in units.RANGES or not y.numel():
            return
        at_once = max(1, batch_size(y) // y[0].numel())
        for start in range(0, len(y), at_once):
            some = y[start : start + at_once]
            shares = units.saturated_shares(units.distances(some, activation, batch_dim=1))
            names = self._names[start : start + len(some)]
            self._capture.trace.stacked_saturated.append((names, shares))
