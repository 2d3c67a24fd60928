"""A step's measurements while they are on the device, and their trip to the host."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from manual_bp.watcher import readings, sharding, tally, units
from manual_bp.watcher.entries import Entry
from manual_bp.watcher.snapshot import Layer, Snapshot
from manual_bp.watcher.tally import Binned


@dataclass
class Collected:
    entries: list[Entry]
    parameters: list[Tensor]  # of all layers, watched or not, in order of execution
    signals: Binned
    grads: Binned
    peaks: readings.Readings
    saturated: readings.Readings
    bypassed: list[str]

    @cached_property
    def sharded(self) -> bool:
        return any(map(sharding.is_sharded, self.parameters))

    def read(self, step: int) -> Snapshot:
        """This is what waits for the device. Each replay of a CUDA graph can be read anew."""
        grads, signed = self.grads.magnitudes(), self.grads.signed()
        unit_rows = {entry.name: entry.unit_rows for entry in self.entries if entry.unit_rows}
        dead = Counter(units.count_dead(unit_rows, grads))
        if self.sharded:
            all_grads, all_signed, all_dead = zip(
                *sharding.gather((grads, signed, dead)), strict=True
            )
            grads = tally.pool(pair for share in all_grads for pair in share.items())
            signed = tally.pool(pair for share in all_signed for pair in share.items())
            dead = sum(all_dead, Counter())
        signals = self.signals.magnitudes()
        peaks, saturated = readings.read(self.peaks), readings.read(self.saturated)

        layers = []
        for entry in self.entries:
            name, rows = entry.name, entry.unit_rows
            layer = Layer(
                name,
                entry.has_weight,
                entry.depth,
                signal=signals.get(name),
                grads={key: grads[key] for key in entry.grad_names if key in grads},
                output_peak=peaks.get(name),
                dead_units=dead[name] / rows.units if rows and rows.name in grads else None,
                saturated_units=saturated.get(name),
            )
            if layer.signal or layer.grads or layer.output_overflowed:
                layers.append(layer)
        by_tag = {
            f"signed/{name} ({what})": histogram
            for what, found in (("signal", self.signals.signed()), ("grad", signed))
            for name, histogram in found.items()
        }
        return Snapshot(step, layers, self.bypassed, by_tag)
