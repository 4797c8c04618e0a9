"""A run as programs for photogrammetry want it: some of its frames, from ideal pinhole cameras."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.depth.warp import sweep
from quorum.errors import QuorumError
from quorum.export.files import refuse_foreign, replacing, spare_input, write_picture
from quorum.export.rectify import Picture, pinhole, source_pixels
from quorum.geometry import Camera
from quorum.geometry.grid import fill
from quorum.geometry.pose import inverse, transform
from quorum.geometry.view import EARLIER_VISIT, Footage
from quorum.geometry.zoom import magnified
from quorum.pipeline.origin import frames_of
from quorum.pipeline.result import Run

NUMBERED = r"images/\d{6,}\.jpg|masks/\d{6,}\.jpg\.png"
COLMAP_INDEX, NERFSTUDIO_INDEX = "sparse/0/images.bin", "transforms.json"
USUAL_COUNT = 300  # images; trainers hold them all in memory
MIN_STEP, MAX_STEP = 0.01, 0.08  # of the longer side, by which the view moves from one image to the next
MOVER_MARGIN = 0.01  # of the longer side; outlines are coarse, and movers are blurred
DEPTH_CELLS = 32  # a side


@dataclass(frozen=True)
class Shot:
    """One exported image."""

    camera: Camera
    T_world_camera: Tensor
    image: Picture  # RGB
    usable: Picture  # 0 on movers and beyond the source's border, else 255
    disparity: Tensor  # (DEPTH_CELLS, DEPTH_CELLS), roughly


class Capture:
    """The chosen frames of one segment.

    `every` takes each n-th frame instead of spacing them by the camera's motion. `from_map` takes the keyframes' small
    pictures instead of reading the input, which is at `source` if the run does not know where.
    """

    def __init__(
        self, run: Run, source: str | Path | None, every: int | None, segment: int | None, from_map: bool
    ) -> None:
        views = run.map.views
        if every is not None and every < 1:
            raise QuorumError(f"--every must be at least 1, not {every}")
        if from_map and source is not None:
            raise QuorumError("--from-map reads no input, so it cannot be given with --source")
        segments = views.segments[run.map.voxels.anchors]
        segment = chosen_segment(run) if segment is None else segment
        if segment not in run.segments:
            raise QuorumError(f"the run has no segment {segment}; frames.txt gives each frame's")
        self.points, self.colours = run.map.centres[segments == segment], run.map.colours[segments == segment]
        if not len(self.points):
            raise QuorumError(f"segment {segment} has no depth: that needs a camera that moves, and not only turns")
        own = (views.segments == segment) & (views.frames != EARLIER_VISIT)
        self._views = {int(views.frames[index]): index for index in own.nonzero()[:, 0].tolist()}
        self._level = 1 / float(run.map.voxels.positions[segments == segment, 2].median())
        try:
            self._run, self._source = run, source
            self._input = None if from_map else frames_of(run, source)
        except QuorumError as error:
            raise QuorumError(f"{error}; --from-map takes the map's small keyframes instead") from error

        rows = np.flatnonzero(run.segments == segment)
        if from_map:
            rows = rows[np.isin(run.frames[rows], list(self._views))]
        rows = rows[::every] if every or from_map else rows[spaced(run.poses[rows], run.camera, self._level)]
        self.frames: list[int] = run.frames[rows].tolist()
        self.poses = torch.from_numpy(run.poses[rows])
        self.names = [f"{number:06d}.jpg" for number in run.input_frames[rows]]
        size = views[0].image.shape[1::-1] if from_map else (run.camera.width, run.camera.height)
        self._zooms = [1.0 if from_map else run.zooms.of(frame) for frame in self.frames]  # the map has undone them
        self._lenses = [run.camera.resized(*size).zoomed(zoom) for zoom in self._zooms]
        self.cameras = [pinhole(lens) for lens in self._lenses]

    @contextmanager
    def staged(self, folder: Path, others: Sequence[str], overwrite: bool) -> Iterator[Path]:
        """Yield a scratch folder for the images, the masks and the `others`, which then replace an earlier export."""
        for index in {COLMAP_INDEX, NERFSTUDIO_INDEX}.difference(others):
            if (folder / index).exists():
                raise QuorumError(f"{folder / index} needs the images that this would replace; choose another folder")
        pictures = [path for name in self.names for path in picture_paths(name)]
        refuse_foreign(folder, pictures)
        spare_input(folder, pictures, self._run.origin, self._source)
        with replacing(folder, [*pictures, *others], NUMBERED, overwrite) as scratch:
            yield scratch

    def write(self, folder: Path) -> Iterator[Shot]:
        """Write the images and their masks one by one, and yield each."""
        run = self._run
        clock = np.zeros(run.report.frames)
        clock[run.frames] = run.timestamps
        poses, segments = (
            dict(zip(run.frames.tolist(), values, strict=True))
            for values in (torch.from_numpy(run.poses), run.segments.tolist())
        )
        footage = Footage(run.camera, clock.tolist(), poses, segments, {}, {})
        with closing(self._images()) as images:
            for n, image in enumerate(images):
                frame, camera, pose, zoom = self.frames[n], self.cameras[n], self.poses[n], self._zooms[n]
                disparity, usable = self._disparity(camera, pose), self._still(frame, camera, zoom)
                if camera != self._lenses[n]:
                    x, y = source_pixels(camera, self._lenses[n], sweep(frame, footage) / zoom, disparity)
                    image = np.asarray(cv2.remap(image, x, y, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE), np.uint8)
                    usable = np.asarray(cv2.remap(usable, x, y, cv2.INTER_NEAREST), np.uint8)
                for path, picture in zip(picture_paths(self.names[n]), (image, usable), strict=True):
                    write_picture(folder / path, picture)
                yield Shot(camera, pose, image, usable, disparity)

    def _images(self) -> Generator[Picture, None, None]:
        if self._input is None:
            yield from (self._run.map.views[self._views[frame]].image.numpy() for frame in self.frames)
            return
        wanted = set(self.frames)
        with closing(self._input) as frames:
            for frame in frames:
                if frame.index in wanted:
                    yield frame.image
                if frame.index == self.frames[-1]:
                    return

    def _still(self, frame: int, camera: Camera, zoom: float) -> Picture:
        """Return 255 where nothing moves in a frame as it was filmed."""
        masks = self._run.map.masks
        moving = magnified(masks[frame].numpy(), zoom) if len(masks) else np.zeros((1, 1), np.uint8)
        side = 2 * round(MOVER_MARGIN * max(moving.shape)) + 1
        grown = cv2.dilate(moving, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)))
        return (cv2.resize(grown, (camera.width, camera.height)) < 128) * np.uint8(255)

    def _disparity(self, camera: Camera, T_world_camera: Tensor) -> Tensor:
        """Return that of the nearest voxel in each cell of a view, filled in where there is none."""
        points = transform(inverse(T_world_camera).float(), self.points)
        pixels, shown = camera.resized(DEPTH_CELLS, DEPTH_CELLS).sees(points)
        shown &= points[:, 2] * self._level > 0.1  # a stray voxel on the camera's path would tear the image
        x, y = pixels[shown].round().long().T
        cells = torch.zeros(DEPTH_CELLS**2).scatter_reduce_(0, y * DEPTH_CELLS + x, 1 / points[shown, 2], "amax")
        cells = cells.view(1, DEPTH_CELLS, DEPTH_CELLS)
        return fill(cells.where(cells > 0, self._level), (cells > 0).float())[0]


def chosen_segment(run: Run) -> int:
    """Return the segment with the most keyframes among those that have depth, or among all if none has."""
    segments = run.map.views.segments
    solid = segments[torch.isin(segments, segments[run.map.voxels.anchors.unique()])]
    return int((solid if len(solid) else segments).mode().values) if len(segments) else 0


def picture_paths(name: str) -> tuple[str, str]:
    """Return where an image and its mask are in the export."""
    return f"images/{name}", f"masks/{name}.png"


def spaced(poses: NDArray[np.float64], camera: Camera, disparity: float) -> NDArray[np.intp]:
    """Return the indices of those poses (n, 4, 4) between which a scene at this disparity moves by even steps."""
    turn = np.linalg.norm(np.diff(poses[:, :3, :3], axis=0), axis=(1, 2)) / np.sqrt(2)
    shift = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1) * disparity
    travel = np.r_[0, np.cumsum(turn + shift)] * camera.fx / max(camera.width, camera.height)
    return np.unique(travel // np.clip(travel[-1] / USUAL_COUNT, MIN_STEP, MAX_STEP), return_index=True)[1]
