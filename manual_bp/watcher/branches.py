"""Tell a first layer on a side branch from one on the main path.

Elsewhere the signals tell: a weak layer between two strong ones was bypassed. Before the first
layer nothing is measured, so an adapter that starts at zero would look just like a cut. The
autograd graph shows the skip.
"""

from collections.abc import Collection, Iterable

from torch import nn
from torch.autograd.graph import Node

# More layers than this between a fork and its sum are a main path. Attention with adapters has 12.
LONGEST_BRANCH = 12


class Branches:
    """Searches a step's graph only if it differs from the one before."""

    def __init__(self) -> None:
        self._outline: tuple = ()
        self._bypassed: list[str] = []

    def bypassed(self, outputs: dict[str, Node], later: Collection[Node]) -> list[str]:
        """Of the first layers' `outputs`, those before a sum that the first is one side of."""
        if not outputs:
            return []
        first = next(iter(outputs.values()))
        # Autograd numbers its nodes, so a sum that comes or goes moves all the later ones.
        start = first._sequence_nr()
        outline = *outputs, *((type(node), node._sequence_nr() - start) for node in later)
        if outline != self._outline:
            self._outline, self._bypassed = outline, _search(first, outputs, later)
        return list(self._bypassed)


def _search(first: Node, outputs: dict[str, Node], later: Iterable[Node]) -> list[str]:
    inputs = _inputs_since(first, later)
    reached, branch_ends = {first}, []
    for node in sorted(inputs, key=lambda node: node._sequence_nr()):
        if from_first := [source for source in inputs[node] if source in reached]:
            reached.add(node)
            if len(from_first) == 1 and _adds_a_skip(node, inputs[node]):
                branch_ends += from_first
    branch = _inputs_since(first, branch_ends)
    return [name for name, node in outputs.items() if node in branch]


def _inputs_since(first: Node, ends: Iterable[Node]) -> dict[Node, list]:
    """The inputs of each node before `ends`, as far back as the first layer."""
    inputs: dict[Node, list] = {}
    waiting, start = list(ends), first._sequence_nr()
    while waiting:
        node = waiting.pop()
        if node and node not in inputs and node._sequence_nr() >= start:
            inputs[node] = [source for source, _ in node.next_functions]
            waiting += inputs[node]
    return inputs


def _adds_a_skip(node: Node, inputs: list) -> bool:
    if not node.name().startswith("AddBackward") or len(inputs) != 2:
        return False
    return not any(map(_is_a_parameter, inputs))


def _is_a_parameter(node: Node | None) -> bool:
    if node and node.name().startswith("ToCopyBackward"):  # autocast's cast
        return _is_a_parameter(node.next_functions[0][0])
    return isinstance(getattr(node, "variable", None), nn.Parameter)
