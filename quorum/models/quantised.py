"""The same layers in 8-bit integers, on the kernels of csrc/network.h."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.models.transformer import EPSILON, Branch, Weights
from quorum.native import network
from quorum.native.network import HEAD, HEAD_WORDS, TILE

FUSE = True  # use VNNI where the processor has it; tests turn it off to run as other processors do
ROWS_AT_ONCE = 128  # of a weight matrix, so that its rounding stays in the cache


def _hadamard() -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < HEAD:
        matrix = torch.kron(torch.tensor([[1.0, 1], [1, -1]]), matrix)
    return matrix


UNMIX = _hadamard() / HEAD  # undoes what the kernel does to each group of channels


class _Dense:
    """A linear layer, after a layer norm if there is one. Each row has its own step, so no data is needed to set it."""

    def __init__(self, layer: Weights, norm: Weights | None = None) -> None:
        self._gain = torch.empty(0) if norm is None else norm.weight.clone()
        rounded, self._rows = torch.empty(layer.weight.shape, dtype=torch.int8), torch.empty(len(layer.bias), 3)
        for weight, bias, out, rows in zip(
            *(t.split(ROWS_AT_ONCE) for t in (*layer, rounded, self._rows)), strict=True
        ):
            mixed = (weight.reshape(-1, HEAD) @ UNMIX).view_as(weight)
            steps = mixed.abs().amax(1).clamp_(min=1e-20) / 127
            out.copy_(mixed.div_(steps[:, None]).round_())
            torch.stack([steps, mixed.sum(1), bias if norm is None else bias.addmv(weight, norm.bias)], 1, out=rows)
        self._weights = rounded.view(torch.int32)

    def __call__(self, tiles: Tensor, gelu: bool = False, onto: Tensor | None = None) -> Tensor:
        """Return the result for tokens (tiles, c, TILE), or add it `onto` others."""
        count, inputs, _ = tiles.shape
        out = torch.empty(count, len(self._rows), TILE) if onto is None else onto
        network.dense(
            input=tiles,
            gain=self._gain,
            weights=self._weights,
            rows=self._rows,
            words=torch.empty(count, inputs // 4, TILE, dtype=torch.int32),
            steps=torch.empty(count, TILE),
            out=out,
            normalise=len(self._gain) > 0,
            gelu=gelu,
            add=onto is not None,
            fuse=FUSE,
            epsilon=EPSILON,
        )
        return out


class QuantisedLayers:
    """Branches in a row. Products are of bytes; tokens, norms and softmax stay in float32."""

    def __init__(self, branches: Sequence[Branch]) -> None:
        self._branches = [(_Dense(b.first, b.norm), b.middle == "attention", _Dense(b.second)) for b in branches]

    def __call__(self, tokens: Tensor, bias: Tensor | None = None) -> Tensor:
        """Return what becomes of tokens (batch, n, c). A batch of one may add a `bias` (n, n) to attention's logits."""
        batch, length, _ = tokens.shape
        tiles = _tiled(tokens.flatten(0, 1))
        logits = torch.empty(0, len(tiles) * TILE, TILE) if bias is None else _tiled(F.pad(bias, (0, -length % TILE)))
        for first, attends, second in self._branches:
            second(_attend(first(tiles), length, logits) if attends else first(tiles, gelu=True), onto=tiles)
        return tiles.mT.flatten(0, 1)[: batch * length].view(tokens.shape)


def _tiled(rows: Tensor) -> Tensor:
    """Return a copy of rows (n, c) as (tiles, c, TILE)."""
    return F.pad(rows, (0, 0, 0, -len(rows) % TILE)).unflatten(0, (-1, TILE)).mT.contiguous()


def _attend(tiles: Tensor, length: int, bias: Tensor) -> Tensor:
    count, width = len(tiles), tiles.shape[1] // 3
    out, scratch = (
        torch.empty(count, width, TILE),
        torch.empty(width // HEAD, count, HEAD_WORDS, TILE, dtype=torch.int32),
    )
    network.attention(input=tiles, bias=bias, bytes=scratch, out=out, length=length, biased=len(bias) > 0, fuse=FUSE)
    return out
