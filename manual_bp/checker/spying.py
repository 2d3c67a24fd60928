"""Seeing what a backward receives and returns, without changing the user's class."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from manual_bp.checker.isolation import identical
from manual_bp.checker.subject import Run
from manual_bp.checker.tracing import tensors_in


class Snapshot:
    """Tells whether a tensor has been written to since now."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.version, self.copy = tensor, tensor._version, tensor.detach().clone()

    @property
    def written(self) -> bool:
        # The version sees a write that happens to change nothing; the copy, one behind its back.
        return self.tensor._version != self.version or not identical(
            self.tensor.detach(), self.copy
        )


@dataclass
class Spy:
    """Stands between autograd and the backward of one node."""

    node: Any
    received: tuple[Any, ...] = ()
    snapshots: list[Snapshot] = field(default_factory=list)
    returned: tuple[Any, ...] | None = None

    def __call__(self, *upstream: Any) -> Any:
        self.received = upstream
        self.snapshots = [Snapshot(dy) for dy in tensors_in(upstream)]
        result = type(self.node).apply(self.node, *upstream)
        self.returned = result if isinstance(result, tuple) else (result,)
        return result


def spied_backward(
    run: Run, upstream: Tensor, **options: Any
) -> tuple[list[Spy], Exception | None]:
    spies = [Spy(node) for node in run.custom_nodes()]
    for spy in spies:
        spy.node.apply = spy
    try:
        run.backward(upstream, **options)
    except Exception as error:
        return spies, error
    finally:
        for spy in spies:
            del spy.node.apply
    return spies, None
