"""The default image encoder: SigLIP2 tokens, averaged within the regions that DINOv2 sees."""

import math
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from quorum.models import hub, regions
from quorum.models.encoder import Encoder, Tokens

TOKEN_COUNT = 32 * 24
STRUCTURE_PATCH = 14
LANGUAGE_SIDE = 256  # the size SigLIP2 was trained at; larger inputs give worse tokens
LANGUAGE_PATCH = 16
LANGUAGE_GRID = LANGUAGE_SIDE // LANGUAGE_PATCH
GUIDED_BLOCKS = 3  # the last ones; earlier blocks need the whole image to recognise things
CROP_BATCH = 16
SURROUNDINGS = 0.02  # the weight of a patch outside the focus of a crop
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TIMM_NAMES = {  # parts of DINOv2's parameter names in transformers, and in timm
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.attention.query": "attn.qkv",
    "attention.output.dense": "attn.proj",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


def token_grid(height: int, width: int) -> tuple[int, int]:
    """Return the rows and columns of about `TOKEN_COUNT` square cells that cover an image."""
    side = math.sqrt(height * width / TOKEN_COUNT)
    return max(1, round(height / side)), max(1, round(width / side))


def _structure_weights() -> dict[str, Tensor]:
    """Return DINOv2's parameters in timm's layout, which fuses query, key and value."""
    stored = hub.read_weights(hub.fetch(hub.STRUCTURE_MODEL, hub.STRUCTURE_WEIGHTS))
    del stored["embeddings.mask_token"]
    for name in [name for name in stored if ".query." in name]:
        stored[name] = torch.cat([stored.pop(name.replace("query", part)) for part in ("query", "key", "value")])
    for old, new in TIMM_NAMES.items():
        stored = {name.replace(old, new): tensor for name, tensor in stored.items()}
    return stored


def _assemble(architecture: str, weights: dict[str, Tensor], **options: Any) -> Any:
    """Return a timm model around existing weights, skipping their random initialisation."""
    import timm  # two seconds that queries and exports need not pay

    with torch.device("meta"):
        model = timm.create_model(architecture, num_classes=0, weight_init="skip", **options)
    model.load_state_dict(weights, assign=True)
    return model.eval().requires_grad_(False)


class PooledSiglip:
    """SigLIP2 names things but its tokens are speckled; DINOv2 knows where things end but not their names."""

    language_model = hub.LANGUAGE_MODEL

    def __init__(self, device: torch.device | str = "cpu", dtype: torch.dtype | None = None) -> None:
        self.device = torch.device(device)
        self.dtype = dtype or hub.fast_dtype(self.device)
        language = hub.read_weights(hub.fetch(hub.LANGUAGE_MODEL, hub.LANGUAGE_WEIGHTS), "visual.trunk.")
        self._siglip = _assemble("vit_base_patch16_siglip_256", language, dynamic_img_size=True)
        self._dino = _assemble("vit_small_patch14_dinov2", _structure_weights(), dynamic_img_size=True)
        for model in (self._siglip, self._dino):
            model.to(self.device, self.dtype)
            if self.device.type == "cpu" and self.dtype == torch.bfloat16:
                for block in model.blocks:
                    block.attn.fused_attn = False  # there, torch's fused attention takes twice as long

    @torch.no_grad()
    def encode(self, image: NDArray[np.uint8]) -> Tokens:
        """Return the tokens, on the encoder's device, of an (H, W, 3) RGB image."""
        rows, columns = token_grid(*image.shape[:2])
        structure = self.structure(image, rows, columns)
        return Tokens(structure, regions.pool(self.language(image, structure), structure, image))

    @torch.no_grad()
    def describe(self, images: Tensor, focus: Tensor) -> Tensor:
        """Return unit embeddings (n, 768), on the CPU, of the parts `focus` (n, s, s) of RGB crops (n, s, s, 3)."""
        embeddings = []
        for crops, parts in zip(images.split(CROP_BATCH), focus.split(CROP_BATCH), strict=True):
            pixels = crops.to(self.device).permute(0, 3, 1, 2) / 127.5 - 1
            shares = F.adaptive_avg_pool2d(parts.to(self.device), crops.shape[1] // LANGUAGE_PATCH).flatten(1)
            bias = (shares + SURROUNDINGS).log()[:, None, None].to(self.dtype)
            tokens = self._siglip.forward_features(pixels.to(self.dtype))
            embeddings.append(self._siglip.attn_pool(tokens, attn_mask=bias))
        return F.normalize(torch.cat(embeddings).float(), dim=-1).cpu()

    def structure(self, image: NDArray[np.uint8], rows: int, columns: int) -> Tensor:
        """Return DINOv2's patch tokens (rows, columns, 384)."""
        pixels = self._resize(image, rows * STRUCTURE_PATCH, columns * STRUCTURE_PATCH)
        pixels = (pixels - pixels.new_tensor(IMAGENET_MEAN)) / pixels.new_tensor(IMAGENET_DEVIATION)
        tokens: Tensor = self._dino.forward_features(self._batch(pixels))[0, self._dino.num_prefix_tokens :]
        return tokens.float().view(rows, columns, -1)

    def language(self, image: NDArray[np.uint8], structure: Tensor) -> Tensor:
        """Return the embeddings (16, 16, 768) that SigLIP2 would give if it pooled each patch alone.

        In its last blocks a patch attends to those of like `structure` (h, w, c), and so says less of its neighbours.
        """
        model, head = self._siglip, self._siglip.attn_pool
        coarse = F.interpolate(structure.permute(2, 0, 1)[None], (LANGUAGE_GRID,) * 2, mode="bilinear", antialias=True)
        alike = regions.likeness(coarse[0].flatten(1).T)
        pixels = self._batch(2 * self._resize(image, LANGUAGE_SIDE, LANGUAGE_SIDE) - 1)
        (tokens,) = model.forward_intermediates(
            pixels, [-GUIDED_BLOCKS - 1], stop_early=True, output_fmt="NLC", intermediates_only=True
        )
        for block in model.blocks[-GUIDED_BLOCKS:]:
            tokens = block(tokens, attn_mask=regions.attention_bias(tokens[0], alike))
        values = head.proj(F.linear(model.norm(tokens), head.kv.weight.chunk(2)[1], head.kv.bias.chunk(2)[1]))
        embeddings: Tensor = values.float() + head.mlp(head.norm(values)).float()
        return embeddings.view(LANGUAGE_GRID, LANGUAGE_GRID, -1)

    def _resize(self, image: NDArray[np.uint8], height: int, width: int) -> Tensor:
        shrinking = height * width < image.shape[0] * image.shape[1]
        resized = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC)
        return torch.from_numpy(resized).to(self.device) / 255

    def _batch(self, pixels: Tensor) -> Tensor:
        return pixels.permute(2, 0, 1)[None].to(self.dtype)


def load_encoder(device: torch.device | str = "cpu") -> Encoder:
    """Return the default encoder, downloading its weights on first use."""
    return PooledSiglip(device)
