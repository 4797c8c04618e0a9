"""One picture of the four-panel video."""

from functools import lru_cache

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from quorum.geometry.pose import inverse, transform
from quorum.mapping.surface import TRUSTED, flying, resample
from quorum.pipeline.drawing import Floats, fitted, mark_movers, paint, resized, splat, stroke, tag
from quorum.pipeline.overview import OVERLAP, Overview, Room, edges, frusta, nearest_view, paths
from quorum.pipeline.palette import INK, MOTION, PAGE, PANEL, PATHS, Pixels, depth_colours, field_colours
from quorum.pipeline.result import Run
from quorum.pipeline.things import Movers
from quorum.sources import Frame

PANEL_LIMIT, MIN_SIDE = (640, 480), 160
TILT = 45.0  # degrees below level, for the map
CAMERA_DEPTH = 0.07  # in radii of the room
RECENT = 0.5  # seconds for which a mover at rest is taken to stay where a keyframe saw it
IN_FRONT = 1.1  # times the disparity of the voxels
ADAPTATION = 0.1  # a frame, of the depth colours' range, so that they do not flicker
TITLE_SIZE = 16


class Panels:
    """Draws each frame beside what the finished run knows about it."""

    def __init__(self, run: Run) -> None:
        world, room = run.map, Room.of(run)
        width, height = (
            2 * max(MIN_SIDE // 2, side // 2) for side in fitted((run.camera.width, run.camera.height), PANEL_LIMIT)
        )
        self._run, self._room, self._panel, self.size = run, room, (width, height), (2 * width, 2 * height)
        self._camera = run.camera.resized(width // 2, height // 2)  # voxels and depth are no finer than this
        self._tints = field_colours(world) if world.searchable else world.colours.numpy()
        self._segments = world.views.segments[world.voxels.anchors]
        self._overview, self._movers = Overview(run, room, room.tilted(TILT), self._panel), Movers(world)
        self._first_seen = world.views.frames[world.voxels.anchors].numpy()[self._overview.voxels]
        self._keyframes = np.unique(self._first_seen)
        self._paths = paths(run)
        self._range: Floats | None = None  # the disparities that the colours span
        self._surface, self._map = lru_cache(2)(self._surface_of), lru_cache(1)(self._map_until)

    def draw(self, frame: Frame, seconds: float) -> Pixels:
        """Return the picture of one frame of the input."""
        run, place = self._run, int(np.searchsorted(self._run.frames, frame.index))
        tracked = place < len(run.frames) and run.frames[place] == frame.index
        field, depth = self._seen_from(place) if tracked else np.full((2, *self._panel[::-1], 3), PANEL, np.uint8)
        world = self._overhead(frame.index, place if tracked else None)
        image = run.zooms.undone(frame.index, resized(frame.image, self._panel))  # as the other panels see it
        rows = cv2.hconcat([image, field]), cv2.hconcat([depth, world])
        sheet = Image.fromarray(cv2.vconcat(rows))
        pen, lost = ImageDraw.Draw(sheet, "RGBA"), "" if tracked else ": no pose"
        second = "field" if run.map.searchable else "map's colours (no field)"
        for index, title in enumerate((f"input, {seconds:.1f} s", second + lost, "depth" + lost, "map")):
            tag(pen, index % 2 * self._panel[0] + 8, index // 2 * self._panel[1] + 8, title, INK, TITLE_SIZE)
        return np.asarray(sheet)

    def _seen_from(self, place: int) -> tuple[Pixels, Pixels]:
        """Return the voxels from a frame's pose, and depth: the nearest keyframe's, or else theirs."""
        run, world, frame = self._run, self._run.map, int(self._run.frames[place])
        T_camera_world = inverse(torch.from_numpy(run.poses[place])).float()
        own = self._segments == int(run.segments[place])  # other segments have frames of their own
        index, disparity = self._render(transform(T_camera_world, world.centres), own, world.voxel_size)
        field, paused = cv2.medianBlur(paint(index, self._tints, PANEL), 5), np.zeros(index.shape, bool)
        if (view := nearest_view(run, place)) is not None:
            points, still, resting = self._surface(view)
            recent = abs(float(world.views.timestamps[view]) - run.timestamps[place]) < RECENT
            cells, warped = self._render(transform(T_camera_world, points), still | (resting & bool(recent)), 0)
            paused = (warped > IN_FRONT * disparity) & resting.numpy()[cells]
            disparity = np.where(warped > 0, warped, disparity)
        disparity = np.asarray(cv2.medianBlur(disparity, 5), np.float32)
        if len(known := disparity[disparity > 0][::16]):
            limits = np.percentile(known, [2, 98])
            self._range = limits if self._range is None else self._range + ADAPTATION * (limits - self._range)
        depth = depth_colours(disparity, *(self._range if self._range is not None else (0, 0)))
        depth[disparity <= 0] = PANEL
        field, depth = resized(np.asarray(field, np.uint8), self._panel), resized(depth, self._panel)
        movers = np.asarray(cv2.medianBlur(paused * np.uint8(255), 7), np.uint8)
        if frame < len(world.masks):
            moving = world.masks[frame].numpy()
            mark_movers(depth, moving, 1.0, PANEL)  # one camera cannot measure a mover's depth in every frame
            movers = np.maximum(resized(movers, self._panel), resized(moving, self._panel))
        mark_movers(field, movers, 0.9, INK)
        return field, depth

    def _render(self, points: Tensor, chosen: Tensor, side: float) -> tuple[NDArray[np.int64], Floats]:
        """Return which of some camera-frame points each pixel shows, or -1, and its disparity, or 0."""
        ahead = np.flatnonzero(chosen.numpy() & (points[:, 2] > side).numpy())
        camera, points = self._camera, torch.from_numpy(points.numpy().take(ahead, axis=0))
        pixels, shown = camera.sees(points)
        depth = points[:, 2].numpy()
        places = pixels.where(shown[:, None], -1).numpy()
        index = splat(places, depth, OVERLAP * camera.fx * side / depth, (camera.width, camera.height))
        return np.append(ahead, -1)[index], np.append(1 / depth, np.float32(0))[index]

    def _surface_of(self, index: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return a keyframe's world points (n, 3), one a pixel, which are stable, and which are movers at rest."""
        view, masks = self._run.map.views[index], self._run.map.masks

        def cells(grid: Tensor) -> Tensor:
            return resample(grid[..., None], (self._camera.height, self._camera.width), "nearest-exact").flatten()

        disparity, stable = cells(view.disparity), cells(view.stability) >= TRUSTED
        solid = (disparity > 0) & (cells(flying(view.disparity)) == 0)
        resting = cells(masks[view.frame]) < 128 if len(masks) else torch.zeros_like(stable)
        points = transform(view.T_world_camera.float(), self._camera.rays().flatten(0, 1) / disparity[:, None])
        return points, solid & stable, solid & ~stable & resting

    def _map_until(self, keyframes: int) -> Pixels:
        last = self._keyframes[keyframes - 1] if keyframes else -np.inf
        return self._overview.render(self._first_seen <= last)

    def _overhead(self, frame: int, place: int | None) -> Pixels:
        """Return the voxels seen so far, with the path so far, the camera and the movers."""
        run, project = self._run, self._overview.project
        picture = self._map(int(np.searchsorted(self._keyframes, frame, "right"))).copy()
        for segment, places in self._paths.items():
            if len(past := places[run.frames[places] <= frame]):
                stroke(picture, project(run.poses[past, :3, 3]), PATHS[segment % len(PATHS)])
        for thing in self._movers.at(frame):
            stroke(picture, project(edges(thing.box)), MOTION["moving"], 1)
        if place is not None:
            camera = project(frusta(run.poses[place, None], run.camera, CAMERA_DEPTH * self._room.radius))
            stroke(picture, camera, PAGE, 3)
            stroke(picture, camera, INK, 1)
        return picture
