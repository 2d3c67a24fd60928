"""Convolutions."""

from collections.abc import Callable

import torch
from torch import Tensor

from manual_bp import functional


class Conv1d(torch.nn.Conv1d):
    def forward(self, input: Tensor) -> Tensor:
        return _convolve(functional.conv1d, self, input)


class Conv2d(torch.nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        return _convolve(functional.conv2d, self, input)


class ConvTranspose2d(torch.nn.ConvTranspose2d):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        stride, padding = list(self.stride), [int(width) for width in self.padding]
        kernel, dilation = list(self.kernel_size), list(self.dilation)
        extra = self._output_padding(input, output_size, stride, padding, kernel, 2, dilation)
        return functional.conv_transpose2d(
            input, self.weight, self.bias, stride, padding, extra, self.groups, dilation
        )


def _convolve(conv: Callable[..., Tensor], layer: Conv1d | Conv2d, x: Tensor) -> Tensor:
    padding = layer.padding
    if layer.padding_mode != "zeros":
        x = functional.pad(x, layer._reversed_padding_repeated_twice, layer.padding_mode)
        padding = "valid"
    return conv(x, layer.weight, layer.bias, layer.stride, padding, layer.dilation, layer.groups)
