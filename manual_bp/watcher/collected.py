"""A step's measurements while they are on the device, and their trip to the host."""

from collections import defaultdict
from dataclasses import dataclass, field

import torch
from torch import Tensor

from manual_bp.watcher import sharding, tally
from manual_bp.watcher.snapshot import Layer, Snapshot
from manual_bp.watcher.tally import Binned


@dataclass(slots=True)
class Entry:
    """What is known of a layer before its numbers arrive."""

    name: str
    has_weight: bool
    parameters: list[str]
    depth: int = 0


@dataclass(slots=True)
class Collected:
    signals: list[Binned]
    grads: list[Binned] = field(default_factory=list)  # with the tests of the units
    entries: list[Entry] = field(default_factory=list)
    extremes: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)  # of the outputs
    bypassed: list[str] = field(default_factory=list)
    sharded: bool = False

    def read(self, step: int) -> Snapshot:
        """The only wait for the device. Each replay of a CUDA graph can be read anew."""
        found, signed = tally.read_magnitudes(self.grads), tally.read_signed(self.grads)
        if self.sharded:
            shares = sharding.gather((found, signed))
            found = tally.pool(pair for share, _ in shares for pair in share.items())
            signed = tally.pool(pair for _, share in shares for pair in share.items())
        found |= tally.read_magnitudes(self.signals)
        signed |= tally.read_signed(self.signals)
        finite = self._finite_outputs()

        def share_of(state: str, layer: str) -> float | None:
            return units.zero_share if (units := found.get((state, layer))) else None

        layers = [
            Layer(
                entry.name,
                entry.has_weight,
                entry.depth,
                signal=found.get(("signal", entry.name)),
                grads={
                    name: grad for name in entry.parameters if (grad := found.get(("grad", name)))
                },
                output_finite=finite.get(entry.name),
                dead_units=share_of("dead", entry.name),
                saturated_units=share_of("saturated", entry.name),
            )
            for entry in self.entries
        ]
        measured = [
            layer for layer in layers if layer.signal or layer.grads or layer.output_finite is False
        ]
        by_tag = {f"signed/{name} ({what})": part for (what, name), part in signed.items()}
        return Snapshot(step, measured, self.bypassed, by_tag)

    def _finite_outputs(self) -> dict[str, bool]:
        by_device = defaultdict(list)
        for name, (low, _) in self.extremes.items():
            by_device[low.device].append(name)
        finite: dict[str, bool] = {}
        for names in by_device.values():
            bounds = torch.stack([bound for name in names for bound in self.extremes[name]])
            finite.update(zip(names, bounds.view(-1, 2).isfinite().all(1).tolist(), strict=True))
        return finite
