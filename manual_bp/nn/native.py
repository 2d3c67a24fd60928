"""Find what PyTorch's own backwards still do in an autograd graph."""

import re

from torch import Tensor
from torch.autograd.function import BackwardCFunction

# Nodes that only move values about: they change a shape, a layout or a dtype.
_RESHAPING = re.compile(
    r"AccumulateGrad|CopyBackwards|"
    r"(Alias|AsStrided|Clone|Expand|Permute|ReshapeAlias|Select|Slice|Split|SplitWithSizes|Squeeze"
    r"|T|ToCopy|Transpose|Unbind|UnsafeView|Unsqueeze|View)Backward\d"
)


def native_nodes(*outputs: Tensor) -> list[str]:
    """The names of the nodes behind `outputs` that are neither a Python Function nor reshaping.

    An empty list proves that every gradient on the way to the leaves is hand-derived.
    """
    pending = [output.grad_fn for output in outputs]
    seen, names = set(), []
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        name = type(node).__name__
        if not isinstance(node, BackwardCFunction) and not _RESHAPING.fullmatch(name):
            names.append(name)
        pending.extend(parent for parent, _ in node.next_functions)
    return names
