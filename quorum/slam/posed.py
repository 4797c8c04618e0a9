"""Keyframes without tracking, for frames that come with a calibration, a pose and depth."""

from itertools import pairwise

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum import ba
from quorum.geometry import Camera
from quorum.geometry.camera import pixel_grid
from quorum.geometry.grid import inside, sample
from quorum.geometry.pose import inverse
from quorum.geometry.view import DepthView
from quorum.matching import CELL
from quorum.slam.measured import Measured
from quorum.slam.semantics import Semantics

MAX_INTERVAL = 2.0  # seconds; the scene can change before a still camera
SAME_SURFACE = 0.03  # relative difference in depth


class Posed:
    """Keeps a view whenever the camera has moved by `flow`, as a share of the image's √area."""

    def __init__(self, camera: Camera, flow: float, semantics: Semantics | None) -> None:
        self.camera = camera.resized(camera.width // CELL, camera.height // CELL)
        self.flow, self.semantics = flow * (self.camera.width * self.camera.height) ** 0.5, semantics
        self.views: list[DepthView] = []

    def add(self, frame: int, timestamp: float, image: NDArray[np.uint8], depth: Tensor, pose: Tensor) -> None:
        """Take a working-size frame with its z in metres and T_world_camera."""
        if self.views and abs(timestamp - self.views[-1].timestamp) < MAX_INTERVAL:
            seen = self._reproject(self.views[-1], pose)[0, :2].movedim(0, -1)
            if (seen - pixel_grid(*seen.shape[:2])).norm(dim=-1).clamp(max=self.camera.width).mean() < self.flow:
                return
        if (measured := Measured.of(depth, sensor=True)) is None:
            return
        if self.semantics is not None:
            self.semantics.add(frame, image)
        small = torch.from_numpy(cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        disparity, confidence = measured.inverse_depth, (measured.precision > 0).float()
        still, alpha = torch.ones_like(disparity), torch.zeros_like(disparity)
        self.views.append(DepthView(frame, timestamp, 0, pose, disparity, confidence, still, alpha, small))

    def consistency(self) -> float:
        """Return the usual share of a view's depth that the next view confirms; little means inputs that disagree."""
        shares = [self._confirmed(*pair) for pair in pairwise(self.views)]
        return float(torch.tensor(shares).nanmedian().nan_to_num(1)) if shares else 1.0

    def _confirmed(self, view: DepthView, later: DepthView) -> float:
        seen = self._reproject(view, later.T_world_camera)
        disparity, confidence = sample(torch.stack([later.disparity, later.confidence])[None], seen)[0]
        shared = inside(seen, *disparity.shape)[0] & (confidence * view.confidence > 0.99)
        return float(((seen[0, 2] / disparity - 1).abs() < SAME_SURFACE)[shared].float().mean())

    def _reproject(self, view: DepthView, T_world_camera: Tensor) -> Tensor:
        poses = inverse(torch.stack([view.T_world_camera, T_world_camera]))
        state = ba.State(poses, view.disparity[None], self.camera.intrinsics())
        return ba.reproject(state, [0], [1])
