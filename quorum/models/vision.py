"""The default image encoder: SigLIP2 tokens, averaged within the regions that DINOv2 sees."""

import math

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from quorum.models import hub, regions
from quorum.models.encoder import Encoder, Tokens
from quorum.models.towers import Dino, Siglip
from quorum.native import network

TOKEN_COUNT = 32 * 24
STRUCTURE_PATCH = 14
LANGUAGE_SIDE = 256  # the size SigLIP2 was trained at; larger inputs give worse tokens
LANGUAGE_PATCH = 16
LANGUAGE_GRID = LANGUAGE_SIDE // LANGUAGE_PATCH
CROP_BATCH = 16
SURROUNDINGS = 0.02  # the weight of a patch outside the focus of a crop


def token_grid(height: int, width: int) -> tuple[int, int]:
    """Return the rows and columns of about `TOKEN_COUNT` square cells that cover an image."""
    side = math.sqrt(height * width / TOKEN_COUNT)
    return max(1, round(height / side)), max(1, round(width / side))


class PooledSiglip:
    """SigLIP2 names things but its tokens are speckled; DINOv2 knows where things end but not their names.

    `dtype` is that of the networks' products: by default int8 on x86, and else the fastest kind of float.
    """

    language_model = hub.LANGUAGE_MODEL

    def __init__(self, device: torch.device | str = "cpu", dtype: torch.dtype | None = None) -> None:
        self.device = torch.device(device)
        self.dtype = dtype or (torch.int8 if network.available(self.device) else hub.fast_dtype(self.device))
        self._siglip, self._dino = Siglip(self.device, self.dtype), Dino(self.device, self.dtype)

    @torch.no_grad()
    def encode(self, image: NDArray[np.uint8]) -> Tokens:
        """Return the tokens, on the encoder's device, of an (H, W, 3) RGB image."""
        rows, columns = token_grid(*image.shape[:2])
        structure = self.structure(image, rows, columns)
        return Tokens(structure, regions.pool(self.language(image, structure), structure, image))

    @torch.no_grad()
    def describe(self, images: Tensor, focus: Tensor) -> Tensor:
        """Return unit embeddings (n, 768), on the CPU, of the parts `focus` (n, s, s) of RGB crops (n, s, s, 3)."""
        shares = F.adaptive_avg_pool2d(focus, images.shape[1] // LANGUAGE_PATCH).flatten(1) + SURROUNDINGS
        batches = (part.to(self.device).split(CROP_BATCH) for part in (images, shares))
        return F.normalize(torch.cat(list(map(self._siglip.pooled, *batches))), dim=-1).cpu()

    def structure(self, image: NDArray[np.uint8], rows: int, columns: int) -> Tensor:
        """Return DINOv2's patch tokens (rows, columns, 384)."""
        return self._dino(self._resize(image, rows * STRUCTURE_PATCH, columns * STRUCTURE_PATCH)).view(
            rows, columns, -1
        )

    def language(self, image: NDArray[np.uint8], structure: Tensor) -> Tensor:
        """Return SigLIP2's embeddings (16, 16, 768) of single patches, kept to those of like `structure` (h, w, c)."""
        coarse = F.interpolate(structure.permute(2, 0, 1)[None], (LANGUAGE_GRID,) * 2, mode="bilinear", antialias=True)
        alike = regions.likeness(coarse[0].flatten(1).T)
        embeddings = self._siglip.patches(self._resize(image, LANGUAGE_SIDE, LANGUAGE_SIDE), alike)
        return embeddings.view(LANGUAGE_GRID, LANGUAGE_GRID, -1)

    def _resize(self, image: NDArray[np.uint8], height: int, width: int) -> Tensor:
        shrinking = height * width < image.shape[0] * image.shape[1]
        resized = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC)
        return torch.from_numpy(resized).to(self.device, non_blocking=True)


def load_encoder(device: torch.device | str = "cpu") -> Encoder:
    """Return the default encoder, downloading its weights on first use."""
    return PooledSiglip(device)
