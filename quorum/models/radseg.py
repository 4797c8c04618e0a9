"""The paper's encoder: RADSeg, which makes C-RADIO's tokens answer to text without any weights of its own."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F

from quorum.models import hub
from quorum.models.catalogue import RADIO, RADIO_TEXT
from quorum.models.encoder import Tokens
from quorum.models.pretrained import load_pretrained
from quorum.models.radio import PATCH, Radio
from quorum.models.text import BATCH, TextEncoder
from quorum.models.vision import token_grid

WINDOW, STRIDE = 336 // PATCH, 224 // PATCH  # tokens
CROP = 224  # pixels
SHARPNESS = 10.0


def _cosines(tokens: Tensor) -> Tensor:
    directions = F.normalize(tokens.float(), dim=-1)
    return directions @ directions.mT


def _gather(likeness: Tensor, values: Tensor) -> Tensor:
    """Return each token's mean of `values` over the tokens that it is like."""
    # Where all tokens are the same, rounding can put a whole row below zero; its best entry must stay.
    unlike = likeness < likeness.amax(-1, keepdim=True).clamp(max=0)
    return (SHARPNESS * likeness).masked_fill(unlike, -torch.inf).softmax(-1).to(values) @ values


def aggregate(tokens: Tensor) -> Tensor:
    """Return tokens (n, c), each averaged over those in the image that are more like it than the average pair is."""
    cosines = _cosines(tokens)
    return _gather(cosines - cosines.mean(), tokens)


class SelfCorrelation(nn.Module):
    """Replaces a timm attention layer: tokens attend again, to those whose ordinary output is like their own."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.attention = attention

    def forward(self, tokens: Tensor, **_: Any) -> Tensor:
        """Return the layer's output for tokens (n, length, width)."""
        layer = self.attention
        query, key, value = layer.qkv(tokens).unflatten(-1, (3, layer.num_heads, -1)).permute(2, 0, 3, 1, 4)
        ordinary = layer.proj(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        likeness = _cosines(ordinary.unflatten(-1, (layer.num_heads, -1)).transpose(1, 2))
        return layer.proj(_gather(likeness, value).transpose(1, 2).flatten(2))


def windows(length: int) -> list[slice]:
    """Return the windows along an axis of at least `WINDOW` tokens. The last one ends at the border."""
    return [slice(start, start + WINDOW) for start in (*range(0, length - WINDOW, STRIDE), length - WINDOW)]


class RadSeg:
    """An `Encoder` and `Describer` on C-RADIOv3-B."""

    language_model = RADIO_TEXT.source

    def __init__(self, device: torch.device | str = "cpu", dtype: torch.dtype | None = None) -> None:
        self.device = torch.device(device)
        self.dtype = dtype or hub.fast_dtype(self.device)
        with hub.loading(RADIO):
            self.network = Radio.from_checkpoint(hub.read_checkpoint(RADIO))
        last: Any = self.network.blocks[-1]
        last.attn = SelfCorrelation(last.attn)
        self.network.eval().requires_grad_(False).to(self.device)

    @torch.no_grad()
    def encode(self, image: NDArray[np.uint8]) -> Tokens:
        """Return the tokens of an (H, W, 3) RGB image: C-RADIO's own as structure, and the head's as language."""
        rows, columns = (max(count, WINDOW) for count in token_grid(*image.shape[:2]))
        pixels = self._resized(torch.tensor(image)[None], PATCH * rows, PATCH * columns)[0]
        cells, places = pixels.view(3, rows, PATCH, columns, PATCH), list(product(windows(rows), windows(columns)))
        parts = self._tokens(torch.stack([cells[:, y, :, x].reshape(3, PATCH * WINDOW, -1) for y, x in places]))
        total, count = parts.new_zeros(rows, columns, parts.shape[-1]), parts.new_zeros(rows, columns, 1)
        for place, part in zip(places, parts, strict=True):
            total[place] += part
            count[place] += 1
        structure = total / count
        return Tokens(structure, self._language(aggregate(structure.flatten(0, 1))).unflatten(0, (rows, columns)))

    @torch.no_grad()
    def describe(self, images: Tensor, focus: Tensor) -> Tensor:
        """Return unit embeddings (n, d), on the CPU, of the parts `focus` (n, s, s) of uint8 RGB crops (n, s, s, 3)."""
        pooled = [torch.empty(0, self.network.prefix.shape[1], device=self.device)]
        for start in range(0, len(images), BATCH):
            tokens = self._tokens(self._resized(images[start : start + BATCH], CROP, CROP))
            weight = F.adaptive_avg_pool2d(focus[start : start + BATCH].to(tokens), CROP // PATCH)[..., None] + 1e-4
            pooled.append((weight * tokens).sum((1, 2)) / weight.sum((1, 2)))
        return self._language(torch.cat(pooled)).cpu()

    def _resized(self, images: Tensor, height: int, width: int) -> Tensor:
        pixels = images.to(self.device).movedim(-1, 1) / 255
        return F.interpolate(pixels, (height, width), mode="bilinear", antialias=True).contiguous()

    def _tokens(self, pixels: Tensor) -> Tensor:
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.network(pixels).float()

    def _language(self, tokens: Tensor) -> Tensor:
        return F.normalize(self.network.head(tokens), dim=-1)


class RadSegText(TextEncoder):
    """The text tower that C-RADIO's head learnt from. Nothing is loaded until a text has to be encoded."""

    language_model = RADIO_TEXT.source

    @torch.no_grad()
    def encode(self, texts: Sequence[str]) -> Tensor:
        """Return unit float32 vectors (n, d) on the encoder's device."""
        if not texts:
            return torch.empty(0, self._tower.config.projection_size, device=self.device)
        # SigLIP2 reads its last position, which is padding, so there is no attention mask.
        pooled = [self._tower(ids.to(self.device)).pooler_output for ids in self.tokenize(texts).split(BATCH)]
        return F.normalize(torch.cat(pooled), dim=-1)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        with hub.loading(RADIO_TEXT):
            return Tokenizer.from_file(str(hub.folder(RADIO_TEXT) / "tokenizer.json"))

    @cached_property
    def _tower(self) -> Any:
        return load_pretrained("Siglip2TextModel", RADIO_TEXT, self.device)
