"""Depth in metres from one image, by Depth Anything V2."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from quorum.models import hub
from quorum.models.catalogue import Model
from quorum.models.pretrained import load_pretrained

MIN_DEPTH = 0.01  # metres; the network's sigmoid can reach 0, which has no disparity


class MetricDepth:
    """Fills the role `Stack.depth`."""

    def __init__(self, model: Model, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        self.network = load_pretrained("DepthAnythingForDepthEstimation", model, self.device)
        from transformers import DPTImageProcessor

        with hub.loading(model):
            if self.network.config.depth_estimation_type != "metric":
                raise ValueError("it predicts relative disparity, not metres")
            self.processor = DPTImageProcessor.from_pretrained(hub.folder(model), local_files_only=True)

    @torch.no_grad()
    def __call__(self, image: NDArray[np.uint8]) -> Tensor:
        """Return z in metres (height, width), float32 on the CPU, of an RGB image."""
        pixels = self.processor(torch.tensor(image).movedim(-1, 0), return_tensors="pt")["pixel_values"]
        depth = self.network(pixels.to(self.device)).predicted_depth
        # The processor's own bicubic resizing overshoots at edges, to depths below zero.
        return F.interpolate(depth[None], image.shape[:2], mode="bilinear")[0, 0].clamp(min=MIN_DEPTH).cpu()
