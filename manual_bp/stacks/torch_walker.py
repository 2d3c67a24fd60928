"""The walk's two loops in torch operations, for any device and width."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from manual_bp.layers.activations import relu_slope, sigmoid_slope, tanh_slope
from manual_bp.layers.rules import gate

# Slopes are worked out for several layers at once: on a CPU, for as many as stay in its cache.
_CPU_VALUES, _GPU_VALUES = 2**17, 2**26


@dataclass(frozen=True)
class TorchWalker:
    activate_: Callable[[Tensor], Tensor]  # in place
    slope: Callable[[Tensor], Tensor]  # from the activation's output
    through_: Callable[[Tensor, Tensor], Tensor] = Tensor.mul_  # a gradient, times that slope

    def forward(self, x: Tensor, w: Tensor, b: Tensor, s: Tensor | None) -> tuple[Tensor, Tensor]:
        a = _buffer(len(w), x)
        inputs, weights, biases = a.unbind(), w.mT.unbind(), b.unbind()
        if s is None:
            inputs[0].copy_(x)
            for a_l, w_l, b_l, a_next in zip(inputs, weights, biases, inputs[1:], strict=False):
                self.activate_(torch.addmm(b_l, a_l, w_l, out=a_next))
            return torch.addmm(biases[-1], inputs[-1], weights[-1]), a

        z = x
        for a_l, w_l, b_l, s_l in zip(inputs, weights, biases, s.unbind(), strict=True):
            z = z.addcmul(torch.addmm(b_l, self.activate_(a_l.copy_(z)), w_l), s_l)
        return z, a

    def backward(self, dy: Tensor, a: Tensor, w: Tensor, s: Tensor | None) -> tuple[Tensor, Tensor]:
        g, dx = _buffer(len(w), dy), dy.new_empty(dy.shape)
        # All from the last layer to the first.
        arriving, weights, slopes = g.unbind()[::-1], w.unbind()[::-1], self._slopes_backward(a)
        layers = zip(arriving, weights, slopes, (*arriving[1:], dx), strict=True)
        arriving[0].copy_(dy)
        if s is None:
            for g_l, w_l, slope, leaving in layers:
                torch.mm(g_l, w_l, out=leaving)
                if leaving is not dx:
                    self.through_(leaving, slope)
        else:
            for (g_l, w_l, slope, leaving), s_l in zip(layers, s.unbind()[::-1], strict=True):
                torch.addcmul(g_l, self.through_(g_l @ w_l, slope), s_l, out=leaving)
        return dx, g

    def _slopes_backward(self, a: Tensor) -> Iterator[Tensor]:
        values = _CPU_VALUES if a.is_cpu else _GPU_VALUES
        for some in reversed(a.split(max(1, values // max(1, a[0].numel())))):
            yield from reversed(self.slope(some).unbind())


TORCH_WALKERS = {
    "sigmoid": TorchWalker(Tensor.sigmoid_, sigmoid_slope),
    "tanh": TorchWalker(Tensor.tanh_, tanh_slope),
    "relu": TorchWalker(Tensor.relu_, relu_slope, lambda g, is_on: g.copy_(gate(g, is_on))),
}


def _buffer(depth: int, like: Tensor) -> Tensor:
    if like.is_cpu and like.dtype == torch.float32:
        # NumPy asks for huge pages, which spares a page fault for every 4 kB at every step.
        return torch.from_numpy(np.empty((depth, *like.shape), np.float32))
    return like.new_empty(depth, *like.shape)
