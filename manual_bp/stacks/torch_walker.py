"""The walk's two loops in torch operations, for any device and width."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from manual_bp.layers.activations import relu_slope, sigmoid_slope, tanh_slope
from manual_bp.layers.rules import gate
from manual_bp.stacks.walk import per_layer

# Slopes are worked out for several layers at once: on a CPU, for as many as stay in its cache.
_CPU_VALUES, _GPU_VALUES = 2**17, 2**26


@dataclass(frozen=True)
class TorchWalker:
    activate: Callable[..., Tensor]  # takes `out`
    slope: Callable[[Tensor], Tensor]  # from the activation's output
    through_: Callable[[Tensor, Tensor], Tensor] = Tensor.mul_  # a gradient, times that slope

    def forward(self, x: Tensor, w: Tensor, b: Tensor, s: Tensor | None) -> tuple[Tensor, Tensor]:
        a = per_layer(len(w), x)
        inputs, weights, biases = a.unbind(), w.mT.unbind(), b.unbind()
        # One small z serves every layer, so the products write to memory that is in the cache.
        z = x.clone(memory_format=torch.contiguous_format)
        if s is None:
            inputs[0].copy_(x)
            for a_l, w_l, b_l, a_next in zip(inputs, weights, biases, inputs[1:], strict=False):
                self.activate(torch.addmm(b_l, a_l, w_l, out=z), out=a_next)
            return torch.addmm(biases[-1], inputs[-1], weights[-1]), a

        for a_l, w_l, b_l, s_l in zip(inputs, weights, biases, s.unbind(), strict=True):
            z = z.addcmul(torch.addmm(b_l, self.activate(z, out=a_l), w_l), s_l)
        return z, a

    def backward(self, dy: Tensor, a: Tensor, w: Tensor, s: Tensor | None) -> tuple[Tensor, Tensor]:
        g, dx = per_layer(len(w), dy), dy.new_empty(dy.shape)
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
    "sigmoid": TorchWalker(torch.sigmoid, sigmoid_slope),
    "tanh": TorchWalker(torch.tanh, tanh_slope),
    "relu": TorchWalker(
        partial(torch.clamp_min, min=0), relu_slope, lambda g, is_on: g.copy_(gate(g, is_on))
    ),
}
