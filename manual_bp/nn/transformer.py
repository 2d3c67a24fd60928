"""Transformers. Torch builds the parts and `convert` swaps them; the residual adds are here."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from manual_bp import functional
from manual_bp.nn.conversion import convert


class _Converted(torch.nn.Module):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        convert(self)


class TransformerEncoderLayer(_Converted, torch.nn.TransformerEncoderLayer):
    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        def attend(x: Tensor) -> Tensor:
            return self._sa_block(x, src_mask, src_key_padding_mask, is_causal)

        x = _residual(src, attend, self.norm1, self.norm_first)
        return _residual(x, self._ff_block, self.norm2, self.norm_first)


class TransformerDecoderLayer(_Converted, torch.nn.TransformerDecoderLayer):
    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        def attend(x: Tensor) -> Tensor:
            return self._sa_block(x, tgt_mask, tgt_key_padding_mask, tgt_is_causal)

        def recall(x: Tensor) -> Tensor:
            return self._mha_block(
                x, memory, memory_mask, memory_key_padding_mask, memory_is_causal
            )

        x = _residual(tgt, attend, self.norm1, self.norm_first)
        x = _residual(x, recall, self.norm2, self.norm_first)
        return _residual(x, self._ff_block, self.norm3, self.norm_first)


class TransformerEncoder(_Converted, torch.nn.TransformerEncoder):
    pass


class TransformerDecoder(_Converted, torch.nn.TransformerDecoder):
    pass


class Transformer(_Converted, torch.nn.Transformer):
    pass


def _residual(
    x: Tensor, branch: Callable[[Tensor], Tensor], norm: torch.nn.Module, norm_first: bool
) -> Tensor:
    if norm_first:
        return functional.add(x, branch(norm(x)))
    return norm(functional.add(x, branch(x)))
