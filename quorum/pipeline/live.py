"""What a session can tell while frames still arrive. All of it is in tracking's own frame and units."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from threading import Lock
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from quorum.field.store import Field
from quorum.geometry.pose import inverse
from quorum.slam import Slam

State = Literal["initialising", "tracking", "lost"]


@dataclass(frozen=True, eq=False)
class Update:
    """What one frame has brought."""

    frame: int  # counting from 0
    timestamp: float
    pose: NDArray[np.float64] | None  # T_world_camera (4, 4)
    state: State  # while initialising there is no depth yet, and a pose has only its rotation
    segment: int | None  # poses are comparable within one
    # The earlier keyframes that have moved, by frame, each with its new pose, or None if it has been taken back. The
    # frames that were tracked against one go with it; `Session.path` has their poses.
    corrections: Mapping[int, NDArray[np.float64] | None]
    loop: bool  # whether the corrections come from closing a loop or joining segments


class _Reported(NamedTuple):
    pose: Tensor
    level: float
    segment: int


class Watch:
    """Tells how a tracker's keyframes have changed since it last looked. Between keyframes that takes no search."""

    def __init__(self) -> None:
        self._mark: tuple[object, ...] = ()
        self._reported: dict[int, _Reported] = {}
        self._loops = 0

    def update(self, slam: Slam, pose: NDArray[np.float64] | None) -> Update:
        """Describe the frame that `slam` has just tracked."""
        frame, graph = len(slam.trajectory.timestamps) - 1, slam.graph
        anchor = slam.trajectory.anchors.get(frame)
        segment = None if anchor is None else anchor.keyframe.segment
        state: State = "lost" if anchor is None and graph.keyframes else "initialising"
        loop, self._loops = slam.loops.closed > self._loops, slam.loops.closed
        moved = self._corrections(slam)
        timestamp = slam.trajectory.timestamps[frame]
        return Update(frame, timestamp, pose, "tracking" if segment in graph.solid else state, segment, moved, loop)

    def _corrections(self, slam: Slam) -> dict[int, NDArray[np.float64] | None]:
        keyframes = slam.graph.keyframes
        mark = len(keyframes), len(slam.graph.solid), slam.loops.closed, *((k, id(k.pose)) for k in keyframes[-1:])
        if mark == self._mark:
            return {}
        before, self._mark = self._reported, mark
        self._reported = {k.frame: _Reported(k.pose, k.level, k.segment) for k in keyframes}
        moved: dict[int, NDArray[np.float64] | None] = {}
        for frame, old in before.items():
            if (new := self._reported.get(frame)) is None:
                moved[frame] = None
            elif old[1:] != new[1:] or not (old.pose is new.pose or old.pose.equal(new.pose)):
                moved[frame] = inverse(new.pose).numpy()
        return moved


class FairLock:
    """A lock that goes to a thread that is waiting. A busy tracker would always get a plain one back first."""

    def __init__(self) -> None:
        self._queue, self._lock = Lock(), Lock()

    def __enter__(self) -> None:
        with self._queue:
            self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def frozen(field: Field) -> Field:
    """Return a field that shares this one's tensors, and to which later keyframes make no difference."""
    twin = copy(field)
    vars(twin).update({name: copy(part) for name, part in vars(field).items() if isinstance(part, list | dict | set)})
    return twin
