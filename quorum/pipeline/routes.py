"""The two ways from frames to posed keyframes: tracking them, or being told."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.errors import QuorumError
from quorum.field.store import Field
from quorum.geometry.pose import inverse
from quorum.geometry.view import Footage
from quorum.pipeline.assembly import Solved
from quorum.pipeline.collection import collect, depth_warnings, glance, in_pixels, path_warnings, thinned
from quorum.pipeline.given import CONVENTION, GIVEN_SCALE, adopt
from quorum.pipeline.live import State, Update, Watch
from quorum.slam import Slam
from quorum.slam.posed import Posed
from quorum.slam.spool import DepthSpool, Spool
from quorum.slam.stopwatch import Stopwatch

MIN_CONSISTENCY = 0.5


class Route(ABC):
    """Keeps what comes with the frames. `size` is always that of the source."""

    def __init__(self, stopwatch: Stopwatch, timestamps: list[float]) -> None:
        self.stopwatch, self.timestamps = stopwatch, timestamps
        self.given: dict[int, Tensor] = {}

    def add(self, image: NDArray[np.uint8], time: float, depth: Tensor | None, pose: Tensor | None) -> Tensor | None:
        """Take a working-size frame, and return its T_world_camera if there is one."""
        if pose is not None:
            self.given[len(self.timestamps)] = pose
        return self._place(image, time, depth, pose)

    @property
    def loops(self) -> int:
        """How many loops have been closed so far."""
        return 0

    def update(self, watch: Watch, pose: NDArray[np.float64] | None) -> Update:
        """Describe the newest frame, whose pose is known."""
        state: State = "lost" if pose is None else "tracking"
        segment = None if pose is None else 0
        return Update(len(self.timestamps) - 1, self.timestamps[-1], pose, state, segment, {}, loop=False)

    def pose(self, frame: int) -> Tensor | None:
        """Return a frame's T_world_camera as it now stands."""
        return self.given.get(frame)

    @property
    @abstractmethod
    def keyframes(self) -> int:
        """How many keyframes there are so far."""

    @abstractmethod
    def _place(self, image: NDArray[np.uint8], time: float, depth: Tensor | None, pose: Tensor | None) -> Tensor | None:
        """Return the newest frame's pose."""

    @abstractmethod
    def glance(self, size: tuple[int, int], field: Field | None) -> Callable[[], Solved]:
        """Return a function that gives what is known at this moment, whatever frames are added before it is called."""

    @abstractmethod
    def finish(self, size: tuple[int, int], field: Field | None) -> tuple[Solved, list[str]]:
        """Return the result, and warnings."""


class Tracked(Route):
    """Solves for whatever was not given. Given poses are in another frame than tracking's, so they are reported."""

    def __init__(self, slam: Slam) -> None:
        super().__init__(slam.stopwatch, slam.trajectory.timestamps)
        self.slam = slam

    @property
    def keyframes(self) -> int:
        return len(self.slam.graph.keyframes)

    @property
    def loops(self) -> int:
        return self.slam.loops.closed

    def _place(self, image: NDArray[np.uint8], time: float, depth: Tensor | None, pose: Tensor | None) -> Tensor | None:
        found = self.slam.track(image, time, depth)
        if self.given:
            return pose
        return None if found is None else inverse(found)

    def update(self, watch: Watch, pose: NDArray[np.float64] | None) -> Update:
        return super().update(watch, pose) if self.given else watch.update(self.slam, pose)

    def pose(self, frame: int) -> Tensor | None:
        anchor = self.slam.trajectory.anchors.get(frame)
        return super().pose(frame) if self.given or anchor is None else inverse(anchor.pose)

    def glance(self, size: tuple[int, int], field: Field | None) -> Callable[[], Solved]:
        gather, given = glance(self.slam, size, field), dict(self.given)
        if given.keys().isdisjoint(self.slam.trajectory.anchors):
            return gather
        return lambda: adopt(gather(), given)[0]

    def finish(self, size: tuple[int, int], field: Field | None) -> tuple[Solved, list[str]]:
        if not self.keyframes:
            raise QuorumError("no frame has enough texture to track")
        with torch.inference_mode():
            self.slam.finish()
        solved = collect(self.slam, size, field)
        solved, warnings = adopt(solved, self.given) if self.given else (solved, path_warnings(self.slam))
        return solved, warnings + depth_warnings(self.slam, solved)


class Untracked(Route):
    """Takes the calibration, the poses and the depth as they are."""

    def __init__(self, posed: Posed) -> None:
        super().__init__(Stopwatch(), [])
        self.posed, self.images, self.depths = posed, Spool(), DepthSpool()

    @property
    def keyframes(self) -> int:
        return len(self.posed.views)

    def _place(self, image: NDArray[np.uint8], time: float, depth: Tensor | None, pose: Tensor | None) -> Tensor | None:
        frame = len(self.timestamps)
        self.images.append(image)
        self.timestamps.append(time)
        if depth is not None and pose is not None:
            self.depths.add(frame, depth)
            with self.stopwatch("field"):
                self.posed.add(frame, time, image, depth, pose)
        return pose

    def glance(self, size: tuple[int, int], field: Field | None) -> Callable[[], Solved]:
        solved = replace(self._solved(size, field), views=thinned(self.posed.views))
        return lambda: solved

    def finish(self, size: tuple[int, int], field: Field | None) -> tuple[Solved, list[str]]:
        if not self.keyframes:
            raise QuorumError("no frame has both a given pose and valid depth")
        warnings = []
        if self.posed.consistency() < MIN_CONSISTENCY:
            warnings.append(f"the given depth, poses and calibration disagree: check the depth's units; {CONVENTION}")
        return self._solved(size, field), warnings

    def _solved(self, size: tuple[int, int], field: Field | None) -> Solved:
        camera, poses, timestamps = self.posed.camera, dict(self.given), list(self.timestamps)
        footage = Footage(in_pixels(camera), timestamps, poses, dict.fromkeys(poses, 0), self.images, self.depths)
        return Solved(camera.resized(*size), self.posed.views, footage, field, GIVEN_SCALE)
