"""Embedding and dropout."""

import torch
from torch import Tensor

from manual_bp import functional


class Embedding(torch.nn.Embedding):
    def forward(self, input: Tensor) -> Tensor:
        return functional.embedding(
            input,
            self.weight,
            self.padding_idx,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.sparse,
        )


class Dropout(torch.nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return functional.dropout(input, self.p, self.training, self.inplace)
