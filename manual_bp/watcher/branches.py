"""Tell a first layer on a side branch from one on the main path.

Elsewhere the signals tell: a weak layer between two strong ones was bypassed. Before the first
layer nothing is measured, so an adapter that starts at zero would look just like a cut. The
autograd graph shows the skip.
"""

from collections.abc import Iterable
from functools import cache

from torch import nn
from torch.autograd.graph import Node

# More layers than this between a fork and its sum are a main path. Attention with adapters has 12.
LONGEST_BRANCH = 12


def bypassed_layers(outputs: dict[str, Node], later: Iterable[Node]) -> list[str]:
    """Of the first layers' `outputs`, those before a sum that the first layer is one side of."""

    if not outputs:
        return []
    first = next(iter(outputs.values()))

    @cache
    def upstream(node: Node | None) -> set[Node]:
        """As far back as the first layer."""
        found, waiting = set(), [node]
        while waiting:
            current = waiting.pop()
            if current and current not in found and current._sequence_nr() >= first._sequence_nr():
                found.add(current)
                waiting += (source for source, _ in current.next_functions)
        return found

    branches = []
    for node in set().union(*map(upstream, later)):
        if node.name().startswith("AddBackward") and len(node.next_functions) == 2:
            (a, _), (b, _) = node.next_functions
            for branch, skip in (a, b), (b, a):
                is_bias = isinstance(getattr(skip, "variable", None), nn.Parameter)
                if first in upstream(branch) and first not in upstream(skip) and not is_bias:
                    branches.append(upstream(branch))
    longest = max(branches, key=len, default=set())
    return [name for name, node in outputs.items() if node in longest]
