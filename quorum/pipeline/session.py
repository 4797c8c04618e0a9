"""Frames in, a run out."""

import math
import statistics
import time
from collections.abc import Iterable
from dataclasses import replace

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from torch import Tensor

from quorum import native
from quorum.config import Config
from quorum.errors import QuorumError
from quorum.field.movability import PROMPTS
from quorum.field.store import Field
from quorum.geometry import Camera
from quorum.geometry.pose import is_rigid
from quorum.mapping.overrides import apply_overrides, read_overrides
from quorum.matching import CELL
from quorum.models import text_encoder
from quorum.pipeline.assembly import Solved, assemble
from quorum.pipeline.result import Report, Run
from quorum.pipeline.routes import Route, Tracked, Untracked
from quorum.pipeline.stack import Stack, load_stack
from quorum.slam import Semantics, Slam
from quorum.slam.posed import Posed
from quorum.sources import Frame, known_camera

FOCAL_PRIOR = 0.85  # of the longer side: 61°, between a phone's video and a webcam
MIN_SIDE = 64
LENS_TIMES = (0.0, 1.0, 2.0)  # seconds into the video at which a calibration network looks
LENS_VIEWS = 8  # keyframes in which it looks for gravity
MAX_DEPTH = 10_000.0  # metres


def choose_device(name: str | None) -> torch.device:
    """Return the named device, or the GPU if there is one and this install has kernels for it."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() and native.built("cuda") else "cpu")
    if name.partition(":")[0] not in ("cpu", "cuda"):
        raise QuorumError(f"unknown device {name!r}; use cpu or cuda")
    if name != "cpu" and not torch.cuda.is_available():
        raise QuorumError("torch finds no CUDA device; use --device cpu")
    return torch.device(name)


class Session:
    """The online system: call `track` with each frame as it arrives, and `finish` after the last.

    `camera` is a known calibration at the frames' size. `focal_hint`, in their pixels, is only a start. `stack`
    replaces the configured matcher and networks. `posed` promises a calibration, poses and depth, and skips tracking.
    """

    def __init__(
        self,
        config: Config | None = None,
        device: str | None = None,
        camera: Camera | None = None,
        focal_hint: float | None = None,
        *,
        stack: Stack | None = None,
        posed: bool = False,
    ) -> None:
        self._started = time.perf_counter()
        self.config, self.device = config or Config(), choose_device(device)
        native.library(self.device.type)
        self._camera, self._focal, self._posed = camera, focal_hint, posed
        movability = self.config.motion.movability
        self.movability = read_overrides(movability) if movability else {}
        self.stack, self._semantics = stack or load_stack(self.config, self.device), None
        if (encoder := self.stack.encoder) is not None:
            prompts = text_encoder(encoder.language_model).encode_cached(PROMPTS).to(self.device)
            self._semantics = Semantics(encoder, prompts, Field(self.config.field.dimensions, encoder.language_model))
        self._loading = time.perf_counter() - self._started
        self.route: Route | None = None
        self._result: Run | None = None
        self._size = self._working_size = (0, 0)
        self._previewed = False
        self._given: set[str] = set()

    @property
    def keyframes(self) -> int:
        """How many keyframes there are so far."""
        return 0 if self.route is None else self.route.keyframes

    def preview(self, frames: Iterable[Frame]) -> None:
        """Let a calibration network see the first seconds. Without one, `frames` is not read."""
        self._previewed = True
        if self.stack.lens is None:
            return
        focals: list[float] = []
        start = None
        for frame in frames:
            start = frame.timestamp if start is None else start
            if frame.timestamp - start >= LENS_TIMES[len(focals)]:
                focals.append(self.stack.lens(frame.image)[0])
            if len(focals) == len(LENS_TIMES):
                break
        self._focal = statistics.median(focals) if focals else self._focal

    @torch.inference_mode()
    def track(
        self,
        image: NDArray[np.uint8],
        timestamp: float,
        depth: NDArray[np.floating] | None = None,
        pose: NDArray[np.float64] | None = None,
    ) -> NDArray[np.float64] | None:
        """Return T_world_camera (4, 4) of an RGB frame (height, width, 3), or None if it is lost.

        `depth` is a sensor's z in metres over the same view, 0 or NaN where it has none. `pose` is a known
        T_world_camera in metres.
        """
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
            raise QuorumError(f"a frame must be uint8 RGB of shape (height, width, 3), not {image.dtype} {image.shape}")
        if self._result is not None:
            raise QuorumError("this session is finished; start a new one for more frames")
        if not math.isfinite(timestamp):
            raise QuorumError(f"a timestamp must be a finite number of seconds, not {timestamp}")
        if depth is not None and (depth.ndim != 2 or depth.dtype.kind != "f"):
            raise QuorumError(
                f"depth must be floats in metres of shape (height, width), not {depth.dtype} {depth.shape}"
            )
        if pose is not None and not is_rigid(np.asarray(pose)):
            raise QuorumError("a given pose must be a rigid 4x4 matrix")
        height, width = image.shape[:2]
        route = self.route or self._start(image)
        if (width, height) != self._size:
            raise QuorumError(f"the frames change size from {self._size[0]}x{self._size[1]} to {width}x{height}")
        working = np.asarray(cv2.resize(image, self._working_size, interpolation=cv2.INTER_AREA), np.uint8)
        metres = None
        if depth is not None:  # averaging would invent surfaces between near and far
            small = cv2.resize(depth.astype(np.float32), self._working_size, interpolation=cv2.INTER_NEAREST_EXACT)
            metres = torch.from_numpy(np.where((small > 0) & (small < MAX_DEPTH), small, np.float32(0)))
        self._given.update(name for name, value in (("depth", depth), ("poses", pose)) if value is not None)
        given = None if pose is None else torch.tensor(pose, dtype=torch.float64)
        found = route.add(working, float(timestamp), metres, given)
        return None if found is None else found.numpy().copy()

    def _start(self, image: NDArray[np.uint8]) -> Route:
        height, width = image.shape[:2]
        scale = min(1.0, math.sqrt(self.config.tracking.pixels / max(width * height, 1)))
        if scale * min(width, height) < MIN_SIDE:
            raise QuorumError(
                f"{width}x{height} frames are too small or narrow: each side needs {MIN_SIDE} working pixels"
            )
        known = self._camera or known_camera(self.config.camera, (width, height))
        if known is not None and (known.width, known.height) != (width, height):
            raise QuorumError(f"the camera is for {known.width}x{known.height} frames, not {width}x{height}")
        if known is None and self._posed:
            raise QuorumError("a posed session needs a calibration")
        if not self._previewed:
            self.preview([Frame(0, 0.0, image, 0)])
        focal = self.config.camera.focal or self._focal or FOCAL_PRIOR * max(width, height)
        camera = known or Camera.centred(width, height, focal)
        self._given.update(["intrinsics"] if known else [])
        self._size = width, height
        self._working_size = CELL * round(scale * width / CELL), CELL * round(scale * height / CELL)
        working, stack, semantics = camera.resized(*self._working_size), self.stack, self._semantics
        if self._posed:
            self.route = Untracked(Posed(working, self.config.tracking.keyframe_flow, semantics))
        else:
            self.route = Tracked(Slam(self.config, working, stack.matcher, semantics, stack.depth, known=bool(known)))
        return self.route

    def finish(self) -> Run:
        """Solve everything once more, and return the final poses with the map."""
        if self.route is None:
            raise QuorumError("there are no frames")
        if self._result is None:
            # NumPy's and torch's idle threads spin, and when the two take turns that quadruples the time.
            with torch.no_grad(), threadpool_limits(1, "blas"):
                self._result = self._collect(self.route)
        return self._result

    def _collect(self, route: Route) -> Run:
        solved, warnings = route.finish(self._size, self._semantics.field if self._semantics else None)
        solved = replace(solved, up_hints=self._up_hints(solved))
        world, change = assemble(solved, self.stack, route.stopwatch)
        segments, timestamps = solved.footage.segments, solved.footage.timestamps
        poses = {frame: change.poses(pose) for frame, pose in solved.footage.poses.items()}
        if route.given:
            world, poses = world.transformed(change.inverse()), {**solved.footage.poses, **route.given}
        frames = sorted(poses)
        report = Report(
            frames=len(timestamps),
            tracked=len(frames),
            keyframes=len(world.views),
            segments=len(set(segments.values())),
            loops=route.loops,
            seconds=time.perf_counter() - self._started,
            backend=native.backend_name(self.device.type),
            scale_source=world.scale.source,
            warnings=warnings,
            stages={"loading": self._loading, **route.stopwatch.seconds},
            inputs=sorted(self._given),
        )
        return Run(
            np.array([timestamps[n] for n in frames]),
            torch.stack([poses[n] for n in frames]).numpy(),
            np.array(frames),
            np.array([segments.get(n, 0) for n in frames]),
            solved.camera,
            apply_overrides(world, self.movability),
            report,
            self.config,
        )

    def _up_hints(self, solved: Solved) -> dict[int, Tensor]:
        if (lens := self.stack.lens) is None:
            return {}
        views = solved.views[:: math.ceil(len(solved.views) / LENS_VIEWS)]
        return {view.frame: lens(solved.footage.images[view.frame])[1] for view in views}
