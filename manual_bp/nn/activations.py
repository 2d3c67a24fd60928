"""Activations."""

import torch
from torch import Tensor

from manual_bp import functional


class Sigmoid(torch.nn.Sigmoid):
    def forward(self, input: Tensor) -> Tensor:
        return functional.sigmoid(input)


class Tanh(torch.nn.Tanh):
    def forward(self, input: Tensor) -> Tensor:
        return functional.tanh(input)


class ReLU(torch.nn.ReLU):
    def forward(self, input: Tensor) -> Tensor:
        return functional.relu(input, self.inplace)
