"""The focal length and the vertical from one image, by GeoCalib (Veicht et al., 2024)."""

from importlib import import_module

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.models import hub
from quorum.models.catalogue import GEOCALIB

PREPROCESSING = {"resize": 320, "edge_divisible_by": 32}


class GeoCalibLens:
    """Fills the role `Stack.lens`.

    It builds the library's network itself, because the library's own wrapper downloads without asking, leaves
    `weights_only` to torch's default, and accepts a checkpoint that lacks tensors.
    """

    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        hub.require([GEOCALIB])
        self.network = import_module("geocalib.geocalib").GeoCalib()
        self.preprocess = import_module("geocalib.utils").ImagePreprocessor(PREPROCESSING)
        with hub.loading(GEOCALIB):
            self.network.load_state_dict(hub.read_checkpoint(GEOCALIB)["model"])
        self.network.eval().to(self.device)

    @torch.no_grad()
    def __call__(self, image: NDArray[np.uint8]) -> tuple[float, Tensor]:
        """Return the focal length in an RGB image's pixels, and the unit up direction (3,) in the camera's frame."""
        inputs = self.preprocess(torch.tensor(image, device=self.device).movedim(-1, 0)[None] / 255)
        # The decoder starts a matrix factorisation from the CPU's random numbers on every call.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            result = self.network(inputs)
        # What the library calls gravity points up: it is (0, -1, 0) for a level camera.
        return float(result["camera"].undo_scale_crop(inputs).f[0, 1]), result["gravity"].vec3d[0].cpu().double()
