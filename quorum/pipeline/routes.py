"""The two ways from frames to posed keyframes: tracking them, or being told."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.errors import QuorumError
from quorum.field.store import Field
from quorum.geometry.pose import inverse
from quorum.geometry.view import Footage
from quorum.matching import CELL
from quorum.pipeline.assembly import Solved
from quorum.pipeline.collection import collect, depth_warnings, path_warnings
from quorum.pipeline.given import CONVENTION, GIVEN_SCALE, adopt
from quorum.slam import Slam
from quorum.slam.posed import Posed
from quorum.slam.spool import DepthSpool, Spool
from quorum.slam.stopwatch import Stopwatch

MIN_CONSISTENCY = 0.5


class Route(ABC):
    """Keeps what comes with the frames."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self.stopwatch, self.frames, self.loops = stopwatch, 0, 0
        self.given: dict[int, Tensor] = {}

    def add(self, image: NDArray[np.uint8], time: float, depth: Tensor | None, pose: Tensor | None) -> Tensor | None:
        """Take a working-size frame, and return its T_world_camera if there is one."""
        if pose is not None:
            self.given[self.frames] = pose
        self.frames += 1
        return self._place(image, time, depth, pose)

    @property
    @abstractmethod
    def keyframes(self) -> int:
        """How many keyframes there are so far."""

    @abstractmethod
    def _place(self, image: NDArray[np.uint8], time: float, depth: Tensor | None, pose: Tensor | None) -> Tensor | None:
        """Return the newest frame's pose."""

    @abstractmethod
    def finish(self, size: tuple[int, int], field: Field | None) -> tuple[Solved, list[str]]:
        """Return the result for frames of this source size, and warnings."""


class Tracked(Route):
    """Solves for whatever was not given."""

    def __init__(self, slam: Slam) -> None:
        super().__init__(slam.stopwatch)
        self.slam = slam

    @property
    def keyframes(self) -> int:
        return len(self.slam.graph.keyframes)

    def _place(self, image: NDArray[np.uint8], time: float, depth: Tensor | None, pose: Tensor | None) -> Tensor | None:
        found = self.slam.track(image, time, depth)
        if self.given:  # tracking's own frame is another one
            return pose
        return None if found is None else inverse(found)

    def finish(self, size: tuple[int, int], field: Field | None) -> tuple[Solved, list[str]]:
        if not self.keyframes:
            raise QuorumError("no frame has enough texture to track")
        with torch.inference_mode():
            self.slam.finish()
        self.loops = self.slam.loops.closed
        solved = collect(self.slam, size, field)
        solved, warnings = adopt(solved, self.given) if self.given else (solved, path_warnings(self.slam))
        return solved, warnings + depth_warnings(self.slam, solved)


class Untracked(Route):
    """Takes the calibration, the poses and the depth as they are."""

    def __init__(self, posed: Posed) -> None:
        super().__init__(Stopwatch())
        self.posed, self.images, self.depths = posed, Spool(), DepthSpool()
        self.timestamps: list[float] = []

    @property
    def keyframes(self) -> int:
        return len(self.posed.views)

    def _place(self, image: NDArray[np.uint8], time: float, depth: Tensor | None, pose: Tensor | None) -> Tensor | None:
        self.images.append(image)
        self.timestamps.append(time)
        if depth is not None and pose is not None:
            self.depths.add(self.frames - 1, depth)
            with self.stopwatch("field"):
                self.posed.add(self.frames - 1, time, image, depth, pose)
        return pose

    def finish(self, size: tuple[int, int], field: Field | None) -> tuple[Solved, list[str]]:
        if not self.keyframes:
            raise QuorumError("no frame has both a given pose and valid depth")
        camera, warnings = self.posed.camera, []
        if self.posed.consistency() < MIN_CONSISTENCY:
            warnings.append(f"the given depth, poses and calibration disagree: check the depth's units; {CONVENTION}")
        working, segments = camera.resized(CELL * camera.width, CELL * camera.height), dict.fromkeys(self.given, 0)
        footage = Footage(working, self.timestamps, self.given, segments, self.images, self.depths)
        return Solved(camera.resized(*size), self.posed.views, footage, field, GIVEN_SCALE), warnings
