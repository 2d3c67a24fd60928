"""Capture one step of a model. A single pass waits for no device, so a CUDA graph can hold it."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from manual_bp.watcher import compiled, sharding
from manual_bp.watcher.branches import Branches
from manual_bp.watcher.collected import Collected
from manual_bp.watcher.entries import GradScale, gather_entries
from manual_bp.watcher.hooks import ForwardHook
from manual_bp.watcher.modules import COMPILED_CHILD, Owner, Selection
from manual_bp.watcher.passes import is_reset
from manual_bp.watcher.stacked import StackedLayers
from manual_bp.watcher.tally import Binned, Tally
from manual_bp.watcher.trace import Trace


class Capture:
    """`start`, run forward and backward any number of times, `collect`, `stop`."""

    def __init__(self, model: nn.Module, include: Sequence[str] = (), signed: bool = False) -> None:
        self.selection = Selection(model, include)
        self.loss_scale = 1.0  # signals are divided by it
        self.after_signal: Callable[[], None] = lambda: None
        self.after_compiled_call: Callable[[nn.Module], None] = lambda _: None
        self._signed = signed
        self._hook = ForwardHook(self._add_output)
        self._branches = Branches()
        self._places: dict[int, int] = {}  # by module id, in the latest forward that was seen
        self._reached_by: dict[str, int]  # the id of the pass, by layer
        self._forget()

    @property
    def listening(self) -> bool:
        return self._hook.is_on

    def start(self) -> None:
        self._forget()
        self._hook.turn_on()
        compiled.receivers.add(self)

    def stop(self) -> None:
        self._forget()
        self._hook.turn_off()
        compiled.receivers.discard(self)

    def close(self) -> None:
        self._hook.stays = False
        self.stop()

    def stacked(
        self, module: nn.Module, names: Sequence[str], parameters: Sequence[str] = ()
    ) -> StackedLayers:
        groups = self.selection.stacked.setdefault(id(module), {})
        groups[tuple(parameters)] = names
        return StackedLayers(self, names)

    def receive(self, module_key: compiled.Key, signal: Tensor) -> None:
        self._hook.stays |= self.trace.add_compiled_signal(module_key, signal)

    def end_pass(self) -> None:
        self._passes.append(self.signals.take())

    def collect(self, grad_scale: GradScale = lambda _: 1.0, passes: int = 1) -> Collected:
        """Bin the parameters' gradients, and pool the signals of the latest `passes`."""
        trace, grads = self.trace, Tally(self._signed)
        self._places = {key: place for place, key in enumerate(trace.order())} or self._places
        owners = self._owners_in_order()
        entries = gather_entries(owners, self._places.keys(), grads, grad_scale)
        return Collected(
            entries=[entry for entry in entries if self.selection.includes(entry.name)],
            parameters=[parameter for entry in entries for parameter in entry.parameters],
            signals=sum(self._passes[-passes:], self.signals.take()),
            grads=grads.take(),
            peaks=[*trace.peaks.readings(), *trace.stacked_peaks],
            saturated=[*trace.saturation.readings(), *trace.stacked_saturated],
            bypassed=trace.bypassed(self._branches),
        )

    def _owners_in_order(self) -> list[Owner]:
        """One that is never called, as an attention's projection is not, follows the one that was
        defined before it."""
        owners, places, place = self.trace.modules.owners, {}, -1
        for key in owners:
            place = places[key] = self._places.get(key, place)
        return [owners[key] for key in sorted(places, key=places.__getitem__)]

    def _add_output(self, module: nn.Module, args: tuple, output: object) -> None:
        if COMPILED_CHILD in module._modules:
            self.after_compiled_call(module)
        self.trace.add_output(module, args, output)

    def _add_signal(self, name: str, signal: Tensor) -> None:
        if self.listening:
            self._drop_discarded_passes(name)
            if (part := sharding.local_part(signal)) is not None:
                self.signals.add(name, part, self.loss_scale)
            self.after_signal()

    def _drop_discarded_passes(self, layer: str) -> None:
        """A layer is reached by a second pass. If the loop has reset the gradients since, as a
        GAN's does, the first was no part of this step."""
        current = torch._C._current_graph_task_id()
        # FSDP hides its accumulated gradients during a pass.
        if self._reached_by.setdefault(layer, current) != current and not sharding.is_distributed():
            owners = self.trace.modules.owners.values()
            if all(is_reset(parameter) for owner in owners for _, parameter in owner.parameters()):
                self.signals.take()
            self._reached_by = {layer: current}

    def _forget(self) -> None:
        self.trace: Trace = Trace(self.selection, self._add_signal)
        self.signals: Tally = Tally(self._signed)
        self._reached_by = {}
        self._passes: list[Binned] = []
