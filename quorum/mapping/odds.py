"""Naming many codes of the field at once, without decoding each into the encoder's much larger space."""

import torch
from torch import Tensor

from quorum.field.movability import SHARPNESS
from quorum.field.pca import AffineMap
from quorum.mapping.naming import category_embeddings


class CodeOdds:
    """`category_odds` of the unit features that a decoder would give."""

    def __init__(self, decoder: AffineMap, model: str) -> None:
        rows = torch.cat([decoder.matrix, decoder.offset[None]]).cpu()
        self._products, self._fits = rows @ rows.T, SHARPNESS * rows @ category_embeddings(model).T

    def __call__(self, codes: Tensor) -> Tensor:
        """Return the probability (..., c) of each category, given codes (..., k)."""
        extended = torch.nn.functional.pad(codes.cpu(), (0, 1), value=1)
        length = ((extended @ self._products) * extended).sum(-1, keepdim=True).clamp(min=1e-12).sqrt()
        return (extended / length @ self._fits).softmax(-1)
