"""Find a model's layers, under PyTorch's own names."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field

from torch import nn

# These hold parameters for the module above them, and are never called.
_HOLDERS = (nn.ParameterList, nn.ParameterDict, nn.ModuleList, nn.ModuleDict)
# torch.compile and checkpoint_wrapper put these into every name below them.
_WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module")
ROOT_NAME = "(model)"


@dataclass(slots=True)
class Owner:
    """A module that owns parameters. References are weak, so that watching keeps nothing alive."""

    name: str
    module: weakref.ref[nn.Module]
    holders: list[tuple[str, weakref.ref[nn.Module]]] = field(default_factory=list)

    def parameters(self) -> Iterator[tuple[str, nn.Parameter]]:
        """Looked up afresh, since lazy modules and FSDP replace theirs."""
        for prefix, holder in self.holders:
            if (module := holder()) is not None:
                for name, parameter in module._parameters.items():
                    if parameter is not None:
                        yield prefix + name, parameter


@dataclass(slots=True)
class Modules:
    owners: dict[int, Owner]  # by the module's id, in order of definition
    leaves: set[int]  # the ids of the modules without children


def find_modules(model: nn.Module) -> Modules:
    found = Modules({}, set())
    seen: set[int] = set()

    def visit(module: nn.Module, prefix: str, owner: Owner | None) -> None:
        seen.add(id(module))
        if owner is None or not isinstance(module, _HOLDERS):
            owner = Owner(prefix[:-1] or ROOT_NAME, weakref.ref(module))
        if any(parameter is not None for parameter in module._parameters.values()):
            owner.holders.append((prefix, weakref.ref(module)))
            found.owners[id(owner.module())] = owner
        if not module._modules:
            found.leaves.add(id(module))
        for name, child in module._modules.items():
            if child is not None and id(child) not in seen:
                visit(child, prefix if name in _WRAPPERS else f"{prefix}{name}.", owner)

    visit(model, "", None)
    return found


def unwrap(model: nn.Module) -> nn.Module:
    """The model inside DistributedDataParallel or torch.compile."""
    if isinstance(model, nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    inner = model._modules.get("_orig_mod")
    return model if inner is None else unwrap(inner)
