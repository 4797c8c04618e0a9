"""Frames in, a run out."""

import math
import time

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from quorum import native
from quorum.config import Config
from quorum.errors import QuorumError
from quorum.field.movability import PROMPTS
from quorum.field.store import Field
from quorum.geometry import Camera
from quorum.geometry.pose import inverse
from quorum.geometry.view import DepthView, Footage
from quorum.matching import CELL
from quorum.models import text_encoder
from quorum.pipeline.assembly import Solved, assemble
from quorum.pipeline.result import Report, Run
from quorum.pipeline.stack import load_stack
from quorum.slam import Keyframe, Semantics, Slam
from quorum.sources import read_camera

FOCAL_PRIOR = 0.85  # of the longer side: 61°, between a phone's video and a webcam
MIN_SIDE = 64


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

    `camera` is a known calibration at the frames' size. `focal_hint`, in their pixels, is only a start.
    """

    def __init__(
        self,
        config: Config | None = None,
        device: str | None = None,
        camera: Camera | None = None,
        focal_hint: float | None = None,
    ) -> None:
        self._started = time.perf_counter()
        self.config, self.device = config or Config(), choose_device(device)
        native.library(self.device.type)
        self._camera, self._focal = camera, self.config.camera.focal or focal_hint
        self._stack, self._semantics = load_stack(self.config, self.device), None
        if (encoder := self._stack.encoder) is not None:
            prompts = text_encoder(encoder.language_model).encode_cached(PROMPTS).to(self.device)
            self._semantics = Semantics(encoder, prompts, Field(self.config.field.dimensions, encoder.language_model))
        self._loading = time.perf_counter() - self._started
        self._slam: Slam | None = None
        self._result: Run | None = None
        self._size = self._working_size = (0, 0)

    @property
    def keyframes(self) -> int:
        """How many keyframes there are so far."""
        return 0 if self._slam is None else len(self._slam.graph.keyframes)

    @torch.inference_mode()
    def track(self, image: NDArray[np.uint8], timestamp: float) -> NDArray[np.float64] | None:
        """Return T_world_camera (4, 4) of an RGB frame (height, width, 3), or None if it is lost."""
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
            raise QuorumError(f"a frame must be uint8 RGB of shape (height, width, 3), not {image.dtype} {image.shape}")
        if self._result is not None:
            raise QuorumError("this session is finished; start a new one for more frames")
        if not math.isfinite(timestamp):
            raise QuorumError(f"a timestamp must be a finite number of seconds, not {timestamp}")
        height, width = image.shape[:2]
        slam = self._slam or self._start(width, height)
        if (width, height) != self._size:
            raise QuorumError(f"the frames change size from {self._size[0]}x{self._size[1]} to {width}x{height}")
        working = cv2.resize(image, self._working_size, interpolation=cv2.INTER_AREA)
        pose = slam.track(np.asarray(working, np.uint8), float(timestamp))
        return None if pose is None else inverse(pose).numpy()

    def _start(self, width: int, height: int) -> Slam:
        scale = min(1.0, math.sqrt(self.config.tracking.pixels / max(width * height, 1)))
        if scale * min(width, height) < MIN_SIDE:
            raise QuorumError(
                f"{width}x{height} frames are too small or narrow: each side needs {MIN_SIDE} working pixels"
            )
        known, calibration = self._camera, self.config.camera.calibration
        if known is None and calibration is not None:
            known = read_camera(calibration, (width, height))
        if known is not None and (known.width, known.height) != (width, height):
            raise QuorumError(f"the camera is for {known.width}x{known.height} frames, not {width}x{height}")
        camera = known or Camera.centred(width, height, self._focal or FOCAL_PRIOR * max(width, height))
        self._size = width, height
        self._working_size = CELL * round(scale * width / CELL), CELL * round(scale * height / CELL)
        working, matcher = camera.resized(*self._working_size), self._stack.matcher
        self._slam = Slam(self.config, working, matcher, self._semantics, known=known is not None)
        return self._slam

    def finish(self) -> Run:
        """Solve everything once more, and return the final poses with the map."""
        if self._slam is None or not self._slam.graph.keyframes:
            raise QuorumError("no frame has enough texture to track" if self._slam else "there are no frames")
        if self._result is None:
            with torch.inference_mode():
                self._slam.finish()
            self._result = self._collect(self._slam)
        return self._result

    def _collect(self, slam: Slam) -> Run:
        graph, anchors = slam.graph, slam.trajectory.anchors
        frames, camera = sorted(anchors), graph.camera.resized(*self._size)
        segment = {old: new for new, old in enumerate(dict.fromkeys(anchors[n].keyframe.segment for n in frames))}
        T_first_world = anchors[frames[0]].pose
        keyframes = sorted(graph.keyframes, key=lambda k: k.frame)
        views = [_view(slam, k, segment[k.segment], T_first_world) for k in keyframes]
        poses = T_first_world @ inverse(torch.stack([anchors[n].pose for n in frames]))
        footage = Footage(
            camera.resized(*self._working_size),
            slam.trajectory.timestamps,
            dict(zip(frames, poses, strict=True)),
            {n: segment[anchors[n].keyframe.segment] for n in frames},
            slam.spool,
            {},
        )
        solved = Solved(camera, views, footage, self._semantics.field if self._semantics else None)
        world, change = assemble(solved, self._stack, slam.stopwatch)
        report = Report(
            frames=len(slam.trajectory.timestamps),
            tracked=len(frames),
            keyframes=len(views),
            segments=len(segment),
            loops=slam.loops.closed,
            seconds=time.perf_counter() - self._started,
            backend=native.backend_name(self.device.type),
            scale_source=world.scale.source,
            warnings=_warnings(slam, len(segment)),
            stages={"loading": self._loading, **slam.stopwatch.seconds},
        )
        return Run(
            np.array([slam.trajectory.timestamps[n] for n in frames]),
            change.poses(poses).numpy(),
            np.array(frames),
            np.array([segment[anchors[n].keyframe.segment] for n in frames]),
            camera,
            world,
            report,
            self.config,
        )


def _view(slam: Slam, keyframe: Keyframe, segment: int, T_first_world: torch.Tensor) -> DepthView:
    confidence = torch.minimum(keyframe.certainty, keyframe.support / (keyframe.support + 1))
    grids = torch.stack([keyframe.disparity, confidence, keyframe.stability, slam.adjuster.alpha(keyframe.stability)])
    disparity, confidence, stability, alpha = grids.cpu()
    pose = T_first_world @ inverse(slam.trajectory.anchors[keyframe.frame].pose)
    return DepthView(
        keyframe.frame,
        slam.trajectory.timestamps[keyframe.frame],
        segment,
        pose,
        disparity,
        confidence,
        stability,
        alpha,
        keyframe.image,
    )


def _warnings(slam: Slam, segments: int) -> list[str]:
    warnings = []
    if lost := len(slam.trajectory.timestamps) - len(slam.trajectory.anchors):
        warnings.append(f"{lost} frames could not be tracked and have no pose")
    if segments > 1:
        warnings.append(
            f"the path is in {segments} segments, whose places and scales relative to each other are unknown"
        )
    if flat := segments - len(slam.graph.solid):
        where = "" if segments == 1 else f" in {flat} of the segments"
        warnings.append(f"no parallax{where}: the camera stood still or only turned, so depth is unobserved")
    return warnings
