"""Frames in, a run out."""

import math
import statistics
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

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
from quorum.mapping import Map, build_map
from quorum.mapping.overrides import apply_overrides, read_overrides
from quorum.models import text_encoder
from quorum.passes import on_one_thread
from quorum.pipeline.assembly import Solved, assemble, sketch
from quorum.pipeline.layout import laid_out
from quorum.pipeline.live import FairLock, Update, Watch, frozen
from quorum.pipeline.preparation import check_frame, shrunk, trackable, working_size
from quorum.pipeline.result import Report, Run
from quorum.pipeline.routes import Route, Tracked, Untracked
from quorum.pipeline.stack import Stack, load_stack
from quorum.slam import Semantics, Slam
from quorum.slam.posed import Posed
from quorum.sources import Frame, known_camera

FOCAL_PRIOR = 0.85  # of the longer side: 61°, between a phone's video and a webcam
LENS_TIMES = (0.0, 1.0, 2.0)  # seconds into the video at which a calibration network looks
LENS_VIEWS = 8  # keyframes in which it looks for gravity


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
    """The online system: call `track` or `step` with each frame as it arrives, and `finish` after the last.

    `camera` is a known calibration at the frames' size. `focal_hint`, in their pixels, is only a start. `stack`
    replaces the configured matcher and networks. `posed` promises a calibration, poses and depth, and skips tracking.
    With `size`, the frames' own width and height, they may be handed over at their `working_size` already.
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
        size: tuple[int, int] | None = None,
    ) -> None:
        self._started = time.perf_counter()
        self.config, self.device = config or Config(), choose_device(device)
        self._size, self._announced = trackable(self.config, size) if size else (0, 0), size is not None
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
        self._watch, self._turn = Watch(), FairLock()
        self._previewed = False
        self._given: set[str] = set()

    @property
    def keyframes(self) -> int:
        """How many keyframes there are so far."""
        return 0 if self.route is None else self.route.keyframes

    @property
    def state(self) -> Any:
        """All that the frames have changed, for a checkpoint. It refers to the things that are `outside`."""
        return self.route, self._semantics, self._size, self._given

    @state.setter
    def state(self, state: Any) -> None:
        self.route, self._semantics, self._size, self._given = state

    @property
    def outside(self) -> dict[str, object]:
        """The settings and the models, by name."""
        sections = {f"config.{name}": section for name, section in self.config}
        return {"config": self.config} | sections | vars(self.stack)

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
                enlargement = self._size[0] / frame.image.shape[1] if self._announced else 1
                focals.append(self.stack.lens(frame.image)[0] * enlargement)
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
        check_frame(image, timestamp, depth, pose)
        if self._result is not None:
            raise QuorumError("this session is finished; start a new one for more frames")
        height, width = image.shape[:2]
        if self.route is None and not self._announced:
            self._size = trackable(self.config, (width, height))
        size = working_size(self.config, self._size)
        if (width, height) not in (self._size, size if self._announced else None):
            raise QuorumError(f"the frames change size from {self._size[0]}x{self._size[1]} to {width}x{height}")
        working, metres = shrunk(image, depth, size)
        given = None if pose is None else torch.tensor(pose, dtype=torch.float64)
        with self._turn:
            found = (self.route or self._start(image)).add(working, float(timestamp), metres, given)
            self._given.update(name for name, value in (("depth", depth), ("poses", pose)) if value is not None)
        return None if found is None else found.numpy().copy()

    def step(
        self,
        image: NDArray[np.uint8],
        timestamp: float,
        depth: NDArray[np.floating] | None = None,
        pose: NDArray[np.float64] | None = None,
    ) -> Update:
        """Track a frame, and return with its pose the state of tracking, and what it has changed of earlier poses."""
        found = self.track(image, timestamp, depth, pose)
        return self._begun().update(self._watch, found)

    def path(self, start: int = 0) -> dict[int, NDArray[np.float64]]:
        """Return the live T_world_camera of the tracked frames from `start` on, with all corrections so far."""
        with self._turn:
            route = self.route
            poses = {n: route.pose(n) for n in range(start, len(route.timestamps))} if route else {}
        return {frame: pose.numpy().copy() for frame, pose in poses.items() if pose is not None}

    @torch.no_grad()
    @on_one_thread()
    def snapshot(self) -> Run:
        """Return a quick, coarse run of what is known so far, in the frame of the live poses. Any thread may call this.

        It changes nothing, and holds tracking up only while it copies some lists. After `finish` it gives that result.
        """
        with self._turn:
            if self._result is not None:
                return self._result
            route, field = self._begun(), self._semantics.field if self._semantics else None
            gather, given = route.glance(self._size, field and frozen(field)), dict(route.given)
            report = self._report(route, [])
        solved = gather()
        empty = replace(build_map([], solved.camera, None), encoder=field.language_model if field else None)
        world = sketch(solved) if solved.views else empty
        return self._run(solved, {**solved.footage.poses, **given}, world, replace(report, partial=True))

    def _begun(self) -> Route:
        if self.route is None:
            raise QuorumError("there are no frames")
        return self.route

    def _start(self, image: NDArray[np.uint8]) -> Route:
        width, height = self._size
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
        working, stack, semantics = camera.resized(*working_size(self.config, self._size)), self.stack, self._semantics
        if self._posed:
            self.route = Untracked(Posed(working, self.config.tracking.keyframe_flow, semantics))
        else:
            self.route = Tracked(Slam(self.config, working, stack.matcher, semantics, stack.depth, known=bool(known)))
        return self.route

    def finish(self) -> Run:
        """Solve everything once more, and return the final poses with the map."""
        # NumPy's and torch's idle threads spin, and when the two take turns that quadruples the time.
        with self._turn, torch.no_grad(), threadpool_limits(1, "blas"):
            self._result = self._result or self._collect(self._begun())
        return self._result

    def _collect(self, route: Route) -> Run:
        solved, warnings = route.finish(self._size, self._semantics.field if self._semantics else None)
        solved = laid_out(replace(solved, up_hints=self._up_hints(solved)))
        world, change = assemble(solved, self.stack, route.stopwatch)
        poses = {frame: change.poses(pose) for frame, pose in solved.footage.poses.items()}
        if route.given:
            world, poses = world.transformed(change.inverse()), {**solved.footage.poses, **route.given}
        return self._run(solved, poses, world, self._report(route, warnings))

    def _report(self, route: Route, warnings: list[str]) -> Report:
        """Return a report without the counts that `_run` takes from the result."""
        return Report(
            frames=len(route.timestamps),
            tracked=0,
            keyframes=0,
            segments=0,
            loops=route.loops,
            seconds=time.perf_counter() - self._started,
            backend=native.backend_name(self.device.type),
            scale_source="",
            warnings=warnings,
            stages={"loading": self._loading, **route.stopwatch.seconds},
            inputs=sorted(self._given),
        )

    def _run(self, solved: Solved, poses: dict[int, Tensor], world: Map, report: Report) -> Run:
        frames, segments, timestamps = sorted(poses), solved.footage.segments, solved.footage.timestamps
        report.tracked, report.keyframes, report.segments = len(frames), len(world.views), len(set(segments.values()))
        report.scale_source = world.scale.source
        return Run(
            np.array([timestamps[n] for n in frames]),
            torch.stack([poses[n] for n in frames]).numpy() if frames else np.empty((0, 4, 4)),
            np.array(frames, np.int64),
            np.array([segments.get(n, 0) for n in frames], np.int64),
            solved.camera,
            apply_overrides(world, self.movability),
            report,
            self.config,
            zooms=solved.footage.zooms,
        )

    def _up_hints(self, solved: Solved) -> dict[int, Tensor]:
        if (lens := self.stack.lens) is None:
            return {}
        views = solved.views[:: math.ceil(len(solved.views) / LENS_VIEWS)]
        return {view.frame: lens(solved.footage.images[view.frame])[1] for view in views}
