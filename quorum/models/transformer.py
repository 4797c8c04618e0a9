"""The layers that the default networks are made of. Building them here spares every run the import of a model zoo."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.native.network import HEAD

EPSILON = 1e-6
Middle = Literal["attention", "gelu", "tanh gelu"]


class Weights(NamedTuple):
    """The parameters of a linear layer or of a layer norm."""

    weight: Tensor
    bias: Tensor

    @classmethod
    def named(cls, tensors: Mapping[str, Tensor], prefix: str) -> "Weights":
        """Return those whose names in a checkpoint start with `prefix`."""
        return cls(tensors[f"{prefix}weight"], tensors[f"{prefix}bias"])

    def to(self, device: torch.device, dtype: torch.dtype, copy: bool = False) -> "Weights":
        """Return the same on a device. Without `copy`, they may keep their checkpoint mapped."""
        return Weights(self.weight.to(device, dtype, copy=copy), self.bias.to(device, dtype, copy=copy))

    def normalise(self, tokens: Tensor) -> Tensor:
        """Apply them as a layer norm."""
        return F.layer_norm(tokens, self.weight.shape, self.weight, self.bias, EPSILON)


@dataclass(frozen=True)
class Branch:
    """Half of a block: `x + second(middle(first(norm(x))))`. Before attention, `first` gives query, key and value."""

    norm: Weights
    first: Weights
    middle: Middle
    second: Weights

    @classmethod
    def named(
        cls, tensors: Mapping[str, Tensor], prefix: str, norm: str, first: str, middle: Middle, second: str
    ) -> "Branch":
        """Return the branch whose parts have these names in a checkpoint, after a common `prefix`."""
        gain, before, after = (Weights.named(tensors, prefix + name) for name in (norm, first, second))
        return cls(gain, before, middle, after)


class Layers:
    """Branches in a row, in floating point."""

    def __init__(self, branches: Sequence[Branch], device: torch.device, dtype: torch.dtype) -> None:
        self._branches = [
            Branch(b.norm.to(device, dtype), b.first.to(device, dtype), b.middle, b.second.to(device, dtype))
            for b in branches
        ]

    def __call__(self, tokens: Tensor, bias: Tensor | None = None) -> Tensor:
        """Return what becomes of tokens (batch, n, c). A batch of one may add a `bias` (n, n) to attention's logits."""
        for branch in self._branches:
            hidden = F.linear(branch.norm.normalise(tokens), *branch.first)
            if branch.middle == "attention":
                query, key, value = hidden.unflatten(2, (3, -1, HEAD)).permute(2, 0, 3, 1, 4)
                hidden = F.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2).flatten(2)
            else:
                hidden = F.gelu(hidden, approximate="tanh" if branch.middle == "tanh gelu" else "none")
            tokens = tokens + F.linear(hidden, *branch.second)
        return tokens
