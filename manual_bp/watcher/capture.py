"""Listen to one step of a model. Nothing here waits for the device, so a CUDA graph can hold it."""

import weakref
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from manual_bp.watcher import compiled, sharding, units
from manual_bp.watcher.branches import LONGEST_BRANCH, bypassed_layers
from manual_bp.watcher.collected import Collected, Entry
from manual_bp.watcher.hooks import ForwardHook, float_tensors, hookable
from manual_bp.watcher.modules import Modules, Owner, find_modules
from manual_bp.watcher.tally import Binned, Tally


class Capture:
    """`start`, run forward and backward any number of times, `collect`, `stop`."""

    def __init__(self, model: nn.Module, include: Sequence[str] = (), signed: bool = False) -> None:
        self.loss_scale = 1.0  # signals are divided by it
        self.on_signal: Callable[[], None] | None = None
        self._model = weakref.ref(model)
        self._include = include
        self._signed = signed
        self._hook = ForwardHook(self._on_output)
        self._stacked: dict[int, Sequence[str]] = {}
        self._order: dict[int, int] = {}  # by the module's id, in the latest forward that was seen
        self._reset()

    @property
    def listening(self) -> bool:
        return self._hook.is_on

    def start(self) -> None:
        self._reset()
        self._hook.turn_on()
        compiled.receivers.add(self)

    def pause(self) -> None:
        self._hook.turn_off()
        compiled.receivers.discard(self)

    def stop(self) -> None:
        self.pause()
        self._reset()

    def close(self) -> None:
        self._hook.stays = False
        self.stop()

    def stacked(self, module: nn.Module, names: Sequence[str]) -> Callable[[Tensor], None]:
        """Treat `module` as the layers `names`, with a slice of each of its parameters apiece.

        Returns a function for its backward to call with the signals, stacked in the same way.
        """
        self._stacked[id(module)] = names

        def add_signals(signals: Tensor) -> None:
            if len(signals) != len(names):
                raise ValueError(f"got {len(signals)} signals for {len(names)} stacked layers")
            if self.listening:
                keys = [("signal", name) for name in names]
                self._signals.add_stacked(keys, signals, self.loss_scale)

        return add_signals

    def end_pass(self) -> None:
        self._passes.append(self._signals.take())

    def collect(
        self, grad_scale: Callable[[Tensor], float] = lambda _: 1.0, passes: int = 1
    ) -> Collected:
        """Bin the parameters' gradients, and pool the signals of the latest `passes`."""
        signals = [*chain(*self._passes[-passes:]), *self._signals.take()]
        if self._ran:
            self._order = self._ran
        elif self._reached:
            self._order = {key: place for place, key in enumerate(reversed(self._reached))}

        collected = Collected(signals)
        grads, per_unit = Tally(self._signed), Tally()
        counted: set[int] = set()
        depth = 0
        for owner in self.owners():
            parameters = [pair for pair in owner.parameters() if not nn.parameter.is_lazy(pair[1])]
            collected.sharded |= any(sharding.is_sharded(p) for _, p in parameters)
            key = id(owner.module())
            if key in self._stacked:
                entries = _add_stacked(self._stacked[key], parameters, grads, grad_scale)
            else:
                entries = [Entry(owner.name, any(p.dim() > 1 for _, p in parameters), [])]
                for name, parameter in parameters if self.includes(owner.name) else ():
                    # A tied parameter goes by the first of its names, as in named_parameters.
                    if self._first_names()[id(parameter)] == name and id(parameter) not in counted:
                        counted.add(id(parameter))
                        entries[0].parameters.append(name)
                        _add_grad(owner, name, parameter, grads, per_unit, grad_scale(parameter))
            for entry in entries:
                entry.depth = depth
                depth += entry.has_weight and (key in self._order or not self._order)
            collected.entries += [entry for entry in entries if self.includes(entry.name)]

        for name, unsaturated in self._unsaturated.items():
            per_unit.add(("saturated", name), unsaturated, copy=False)
        collected.grads = grads.take() + per_unit.take()
        collected.extremes = dict(self._extremes)
        if self._first_outputs and self._later_node:
            collected.bypassed = bypassed_layers(self._first_outputs, self._later_node)
        return collected

    def owners(self) -> list[Owner]:
        """In order of execution. One that is never called, as an attention's projection is not,
        follows the one defined before it."""
        places, place = {}, -1
        for key in self._modules().owners:
            place = places[key] = self._order.get(key, place)
        return [self._modules().owners[key] for key in sorted(places, key=places.__getitem__)]

    def weights(self, among: frozenset[int]) -> dict[str, Tensor]:
        """Each layer's largest parameter that has a gradient and whose id is `among` these."""
        weights: dict[str, Tensor] = {}
        for key, owner in self._modules().owners.items():
            trained = [p for _, p in owner.parameters() if id(p) in among and p.grad is not None]
            if trained and key not in self._stacked and self.includes(owner.name):
                weights[owner.name] = max(trained, key=Tensor.numel)
        return weights

    def includes(self, name: str) -> bool:
        return not self._include or any(fnmatchcase(name, glob) for glob in self._include)

    def receive(self, module_key: tuple[int, str], signal: Tensor) -> None:
        """A signal from compiled code."""
        if self._by_module_key is None:
            self._by_module_key = {
                compiled.module_key(module): key
                for key, owner in self._modules().owners.items()
                if (module := owner.module()) is not None
            }
        if (key := self._by_module_key.get(module_key)) is not None:
            self._hook.stays = True
            self._reached.pop(key, None)
            self._reached[key] = None
            if self.includes(name := self._modules().owners[key].name):
                self._on_gradient(name, signal)

    def _reset(self) -> None:
        self._found: Modules | None = None
        self._names: dict[int, str] | None = None
        self._by_module_key: dict[tuple[int, str] | None, int] | None = None
        self._signals = Tally(self._signed)
        self._passes: list[list[Binned]] = []
        self._ran: dict[int, int] = {}
        self._reached: dict[int, None] = {}
        self._latest_layer: str | None = None
        self._extremes: dict[str, tuple[Tensor, Tensor]] = {}
        self._unsaturated: dict[str, Tensor] = {}
        self._first_outputs: dict[str, Node] = {}
        self._later_node: Node | None = None

    def _modules(self) -> Modules:
        if self._found is None:
            model = self._model()
            self._found = Modules({}, set()) if model is None else find_modules(model)
        return self._found

    def _first_names(self) -> dict[int, str]:
        if self._names is None:
            pairs = [
                pair for owner in self._modules().owners.values() for pair in owner.parameters()
            ]
            self._names = {id(parameter): name for name, parameter in reversed(pairs)}
        return self._names

    def _on_output(self, module: nn.Module, args: tuple, output: Any) -> None:
        modules, key = self._modules(), id(module)
        if key in modules.leaves and self._latest_layer and args:
            unsaturated = units.unsaturated_units(args[0])
            if unsaturated is not None:
                self._unsaturated[self._latest_layer] = unsaturated
        owner = modules.owners.get(key)
        if owner:
            self._ran.setdefault(key, len(self._ran))
            self._latest_layer = None
            if self.includes(owner.name) and key not in self._stacked:
                self._latest_layer = owner.name
                for tensor in float_tensors(output):
                    self._listen(owner.name, tensor)
        if len(self._ran) <= LONGEST_BRANCH and (owner or module is self._model()):
            for tensor in float_tensors(output):
                if node := hookable(tensor).grad_fn:
                    self._later_node = node
                    if owner:
                        self._first_outputs[owner.name] = node
                    break

    def _listen(self, name: str, output: Tensor) -> None:
        if output.requires_grad and not output.is_leaf:
            hookable(output).register_hook(partial(self._on_gradient, name))
        plain = type(output) is Tensor and output.layout == torch.strided
        if torch.is_grad_enabled() and plain and output.is_floating_point() and output.numel():
            low, high = output.detach().aminmax()
            if earlier := self._extremes.get(name):
                low, high = low.minimum(earlier[0]), high.maximum(earlier[1])
            self._extremes[name] = low, high

    def _on_gradient(self, name: str, signal: Tensor | None) -> None:
        # A gradient penalty's inner autograd.grad passes here too, and is no gradient of the loss.
        inner = torch.is_grad_enabled() and not torch.autograd._is_checkpoint_valid()
        # An output that the loss does not use gets None.
        if signal is not None and self.listening and not inner:
            if (part := sharding.local_part(signal)) is not None:
                self._signals.add(("signal", name), part, self.loss_scale)
            if self.on_signal:
                self.on_signal()


def _add_grad(
    owner: Owner, name: str, parameter: Tensor, grads: Tally, per_unit: Tally, scale: float
) -> None:
    if parameter.grad is not None and (grad := sharding.local_part(parameter.grad)) is not None:
        grads.add(("grad", name), grad, scale, copy=False)
        if (live := units.live_units(owner.module(), name, grad.detach())) is not None:
            per_unit.add(("dead", owner.name), live, copy=False)


def _add_stacked(
    names: Sequence[str],
    parameters: list[tuple[str, nn.Parameter]],
    grads: Tally,
    grad_scale: Callable[[Tensor], float],
) -> list[Entry]:
    has_weight = any(parameter.dim() > 2 for _, parameter in parameters)
    entries = [Entry(name, has_weight, []) for name in names]
    for full_name, parameter in parameters:
        for entry in entries:
            entry.parameters.append(f"{entry.name}.{full_name.rpartition('.')[2]}")
        if parameter.grad is not None:
            keys = [("grad", entry.parameters[-1]) for entry in entries]
            grads.add_stacked(keys, parameter.grad, grad_scale(parameter))
    return entries
