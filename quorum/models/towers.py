"""DINOv2-S and the image tower of SigLIP2-B, from their checkpoints."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.models import hub, regions
from quorum.models.quantised import QuantisedLayers
from quorum.models.transformer import Branch, Layers, Weights
from quorum.native.network import HEAD

BLOCKS = 12
GUIDED_BLOCKS = 3  # the last ones; earlier blocks need the whole image to recognise things
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class _Tower:
    """What both share. With a `dtype` of int8, whatever is not in a block runs in float32."""

    def __init__(self, device: torch.device, dtype: torch.dtype, patches: Weights, table: Tensor) -> None:
        self.device, self._quantised = device, dtype == torch.int8
        self.dtype = torch.float32 if self._quantised else dtype
        self._patches, self._table = self._kept(patches), table.to(device, copy=True)
        self._positions = lru_cache(4)(self._resampled)

    def _kept(self, weights: Weights) -> Weights:
        return weights.to(self.device, self.dtype, copy=True)

    def _layers(self, branches: Sequence[Branch]) -> Layers | QuantisedLayers:
        return QuantisedLayers(branches) if self._quantised else Layers(branches, self.device, self.dtype)

    def _resampled(self, rows: int, columns: int) -> Tensor:
        side = round(len(self._table) ** 0.5)
        grid = self._table.T.reshape(1, -1, side, side)
        grid = F.interpolate(grid, (rows, columns), mode="bicubic", antialias=True)
        return grid.flatten(2).mT.to(self.dtype).contiguous()

    def _embed(self, pixels: Tensor) -> Tensor:
        """Return the tokens (n, rows · columns, c) of normalised images (n, h, w, 3)."""
        side = self._patches.weight.shape[-1]
        grid = F.conv2d(pixels.permute(0, 3, 1, 2).to(self.dtype), *self._patches, stride=side)
        return grid.flatten(2).mT + self._positions(*grid.shape[2:])


class Dino(_Tower):
    """Patches of 14 pixels to tokens of 384 numbers."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        stored = hub.read_weights(hub.fetch(hub.STRUCTURE_MODEL, hub.STRUCTURE_WEIGHTS))
        table = stored["embeddings.position_embeddings"]
        super().__init__(device, dtype, Weights.named(stored, "embeddings.patch_embeddings.projection."), table[0, 1:])
        self._summary = (stored["embeddings.cls_token"] + table[:, :1]).to(device, self.dtype)
        self._blocks = self._layers([b for n in range(BLOCKS) for b in _dino_block(stored, f"encoder.layer.{n}.")])
        self._norm = self._kept(Weights.named(stored, "layernorm."))
        self._mean, self._deviation = 255 * torch.tensor([IMAGENET_MEAN, IMAGENET_DEVIATION], device=device)

    def __call__(self, image: Tensor) -> Tensor:
        """Return the float32 patch tokens (rows · columns, 384) of a uint8 RGB image (h, w, 3)."""
        tokens = torch.cat([self._summary, self._embed((image[None] - self._mean) / self._deviation)], 1)
        return self._norm.normalise(self._blocks(tokens)[0, 1:]).float()


class Siglip(_Tower):
    """Patches of 16 pixels to embeddings of 768 numbers that are comparable with text."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        stored = hub.read_weights(hub.fetch(hub.LANGUAGE_MODEL, hub.LANGUAGE_WEIGHTS), "visual.trunk.")
        super().__init__(device, dtype, Weights.named(stored, "patch_embed.proj."), stored["pos_embed"][0])
        blocks = [_siglip_block(stored, f"blocks.{n}.") for n in range(BLOCKS)]
        self._early = self._layers([branch for block in blocks[:-GUIDED_BLOCKS] for branch in block])
        self._late = [self._layers(block) for block in blocks[-GUIDED_BLOCKS:]]
        self._norm = self._kept(Weights.named(stored, "norm."))

        # The pooling head has one fixed query, so each of its heads scores a token by a fixed direction.
        query = F.linear(stored["attn_pool.latent"], *Weights.named(stored, "attn_pool.q.")).view(-1, 1, HEAD)
        keys, values = map(Weights, *(part.chunk(2) for part in Weights.named(stored, "attn_pool.kv.")))
        self._directions = (query @ keys.weight.unflatten(0, (-1, HEAD)) / HEAD**0.5)[:, 0].to(device, self.dtype)
        output = Weights.named(stored, "attn_pool.proj.")
        self._values, self._output = self._kept(values), self._kept(output)
        self._alone = self._kept(Weights(output.weight @ values.weight, F.linear(values.bias, *output)))
        self._head = self._layers([_perceptron(stored, "attn_pool.", "norm.")])

    def patches(self, image: Tensor, alike: Tensor) -> Tensor:
        """Return the float32 embedding (n, 768) of each patch of a uint8 RGB image, as if it were pooled alone.

        In the last blocks a patch attends to those that are `alike` (n, n), and so says less of its neighbours.
        """
        tokens = self._early(self._embed(image[None] / 127.5 - 1))
        for block in self._late:
            tokens = block(tokens, regions.attention_bias(tokens[0], alike))
        return self._head(F.linear(self._norm.normalise(tokens), *self._alone))[0].float()

    def pooled(self, images: Tensor, weights: Tensor) -> Tensor:
        """Return the float32 embeddings (b, 768) of uint8 RGB images, whose patches count by `weights` (b, n)."""
        tokens = self._early(self._embed(images / 127.5 - 1))
        for block in self._late:
            tokens = block(tokens)
        tokens = self._norm.normalise(tokens)
        means = (self._directions @ tokens.mT + weights.log()[:, None]).softmax(-1).to(self.dtype) @ tokens
        values = torch.einsum("bhc,hdc->bhd", means, self._values.weight.unflatten(0, (-1, HEAD))).flatten(1)
        return self._head(F.linear(values + self._values.bias, *self._output)[None])[0].float()


def _perceptron(stored: Mapping[str, Tensor], prefix: str, norm: str) -> Branch:
    return Branch.named(stored, prefix, norm, "mlp.fc1.", "gelu", "mlp.fc2.")


def _siglip_block(stored: Mapping[str, Tensor], prefix: str) -> list[Branch]:
    attention = Branch.named(stored, prefix, "norm1.", "attn.qkv.", "attention", "attn.proj.")
    return [attention, _perceptron(stored, prefix, "norm2.")]


def _dino_block(stored: Mapping[str, Tensor], prefix: str) -> list[Branch]:
    parts = (Weights.named(stored, f"{prefix}attention.attention.{part}.") for part in ("query", "key", "value"))
    norm, second = (Weights.named(stored, prefix + name) for name in ("norm1.", "attention.output.dense."))
    fused = Weights(*map(torch.cat, zip(*parts, strict=True)))
    branches = Branch(norm, fused, "attention", second), _perceptron(stored, prefix, "norm2.")
    scales = (stored[f"{prefix}layer_scale{n}.lambda1"] for n in (1, 2))
    return [
        Branch(b.norm, b.first, b.middle, Weights(scale[:, None] * b.second.weight, scale * b.second.bias))
        for b, scale in zip(branches, scales, strict=True)
    ]
