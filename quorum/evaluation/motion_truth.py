"""What really moved in a scene, and which true object each of a map's objects is."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import find_objects

from quorum.errors import QuorumError
from quorum.evaluation.trajectory import associate
from quorum.geometry.grid import inside
from quorum.mapping.objects import MapObject
from quorum.pipeline.result import Run
from quorum.sources.images import UNIX_TIME, list_images
from quorum.sources.text import read_text
from quorum.sources.tum import FRAME_LIST, read_frame_list

OBJECTS, INSTANCES, MASKS = "objects.json", "instance", "moving"
STRIDE = 2  # instances are read at every second pixel
LEAST_PIXELS, LEAST_FRAMES = 50, 10  # for a true object to have been seen, or seen moving
LEAST_OVERLAP = 0.2  # mean IoU between a mover's box, drawn along its track, and a true object's rectangle


@dataclass(frozen=True)
class Sightings:
    """Each true object in each frame, indexed by frame and id."""

    pixels: NDArray[np.int64]
    moving: NDArray[np.int64]  # those of its pixels that move
    rectangles: NDArray[np.float64]  # left, top, right and bottom, as shares of the picture


class Truth:
    """A scene's folder of masks, and for a rendered room its objects and their instance pictures.

    In a scene without masks nothing moves.
    """

    def __init__(self, scene: Path, masks: str = MASKS) -> None:
        self.scene, self.frames = scene, read_frame_list(scene / FRAME_LIST)
        self.masks = self._by_frame(scene / masks) if (scene / masks).is_dir() else {}
        self.objects: dict[int, dict[str, Any]] = {}
        if (scene / OBJECTS).is_file() and (scene / INSTANCES).is_dir():
            self._instances = self._by_frame(scene / INSTANCES)
            try:
                listed = json.loads(read_text(scene / OBJECTS))
                self.objects = {int(entry["id"]): entry | {"truth": str(entry["truth"])} for entry in listed}
            except (ValueError, KeyError, TypeError) as error:
                raise QuorumError(f"{scene / OBJECTS} is not a list of objects, each with an id and a truth") from error

    def _by_frame(self, folder: Path) -> dict[int, Path]:
        """Pair pictures with frames by name, or else by time, or else in order."""
        times, files = zip(*list_images(folder), strict=True)
        named = {file.stem: file for file in files}
        if paired := {n: named[path.stem] for n, (_, path) in enumerate(self.frames) if path.stem in named}:
            return paired
        if all(UNIX_TIME.fullmatch(stem) for stem in named):
            frames, nearest = associate(np.array([time for time, _ in self.frames]), np.array(times))
            paired = {int(frame): files[index] for frame, index in zip(frames, nearest, strict=True)}
        elif len(files) == len(self.frames):
            paired = dict(enumerate(files))
        if not paired:
            raise QuorumError(f"the pictures in {folder} match the frames neither by name, nor by time, nor in number")
        return paired

    def mask(self, frame: int) -> NDArray[np.bool_]:
        """Return where a frame that has a mask moves: wherever the picture is not black."""
        picture = _read(self.masks[frame])
        return picture > 0 if picture.ndim == 2 else picture[..., :3].max(2) > 0

    def instances(self, frame: int) -> NDArray[np.uint16]:
        """Return the true id at every `STRIDE`-th pixel of a frame."""
        if frame not in self._instances:
            raise QuorumError(f"{self.scene / INSTANCES} has no picture for frame {frame}")
        return _read(self._instances[frame])[::STRIDE, ::STRIDE]

    @cached_property
    def sightings(self) -> Sightings:
        """Where every true object is in every frame."""
        shape = len(self.frames), max(self.objects) + 1
        found = Sightings(np.zeros(shape, np.int64), np.zeros(shape, np.int64), np.zeros((*shape, 4)))
        for frame in self._instances:
            ids = self.instances(frame)
            moving = self.mask(frame)[::STRIDE, ::STRIDE] if frame in self.masks else np.zeros(ids.shape, bool)
            for counts, chosen in ((found.pixels, ids.ravel()), (found.moving, ids[moving])):
                counts[frame] = STRIDE**2 * np.bincount(chosen, minlength=shape[1])[: shape[1]]
            for number, spans in enumerate(find_objects(ids, shape[1] - 1), 1):
                if spans is not None:
                    down, across = spans
                    corners = np.array([across.start, down.start, across.stop, down.stop])
                    found.rectangles[frame, number] = corners / np.tile(ids.shape[::-1], 2)
        return found

    @cached_property
    def movers(self) -> set[int]:
        """The objects that were in view while they moved."""
        return self._seen(self.sightings.moving, ("moving",))

    @cached_property
    def unseen_movers(self) -> set[int]:
        """The objects that moved only out of view. To call them moving is neither right nor wrong."""
        return {number for number, entry in self.objects.items() if entry["truth"] == "moving"} - self.movers

    @cached_property
    def movable(self) -> set[int]:
        """The objects in view that moved or could."""
        return self._seen(self.sightings.pixels, ("moving", "movable_static"))

    def _seen(self, pixels: NDArray[np.int64], classes: tuple[str, ...]) -> set[int]:
        frames, needed = (pixels >= LEAST_PIXELS).sum(0), min(LEAST_FRAMES, len(self.frames))
        return {n for n, entry in self.objects.items() if entry["truth"] in classes and frames[n] >= needed}

    def identity(self, run: Run, thing: MapObject) -> int:
        """Return the id of the true object that an object is, or 0.

        This is decided in the pictures, so it needs no alignment and holds for a camera that stands still.
        """
        if thing.track:
            frames, drawn = rectangles(run, thing)
            overlaps = _overlap(drawn[:, None], self.sightings.rectangles[frames]).sum(0) / max(len(frames), 1)
            return int(overlaps.argmax()) if overlaps.max() >= LEAST_OVERLAP else 0
        world = run.map
        frame = int(world.views.frames[thing.best_view.view])
        if frame < 0:
            return 0
        ids, pose = self.instances(frame), world.views.T_world_camera[thing.best_view.view].float()
        local = (world.centres[world.members == thing.id] - pose[:3, 3]) @ pose[:3, :3]
        pixels = world.camera.resized(*ids.shape[::-1]).project(local[local[:, 2] > 0]).T
        x, y = pixels[:, inside(pixels[None], *ids.shape)[0]].round().long().numpy()
        return int(np.bincount(ids[y, x], minlength=1).argmax())


def rectangles(run: Run, thing: MapObject) -> tuple[list[int], NDArray[np.float64]]:
    """Return the frames of a mover's track, and in each the rectangle (n, 4) that its box covers, as shares."""
    slots = {frame: slot for slot, frame in enumerate(run.frames.tolist())}
    track, camera = [point for point in thing.track if point.frame in slots], run.camera
    poses = run.poses[[slots[point.frame] for point in track]]
    offsets = np.array([point.centre for point in track]).reshape(-1, 3) - poses[:, :3, 3]
    centres = np.einsum("ni,nij->nj", offsets, poses[:, :3, :3])
    centres[:, 2] = centres[:, 2].clip(1e-6)
    width, height = max(thing.box.size[:2]), thing.box.size[2]
    half = np.array([camera.fx * width, camera.fy * height]) / (2 * centres[:, 2:])
    middle = camera.project(torch.from_numpy(centres)).numpy() + 0.5
    corners = np.concatenate([middle - half, middle + half], 1) / np.tile([camera.width, camera.height], 2)
    return [point.frame for point in track], np.nan_to_num(corners).clip(0, 1)


def _overlap(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    shared = (np.minimum(a, b)[..., 2:] - np.maximum(a, b)[..., :2]).clip(0).prod(-1)
    return shared / (sum((part[..., 2:] - part[..., :2]).prod(-1) for part in (a, b)) - shared + 1e-12)


def _read(path: Path) -> NDArray[Any]:
    data = np.fromfile(path, np.uint8)
    picture = cv2.imdecode(data, cv2.IMREAD_UNCHANGED) if len(data) else None
    if picture is None:
        raise QuorumError(f"{path} cannot be decoded")
    return picture
