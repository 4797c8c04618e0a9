"""The 3D scene: a fixed number of nodes, whatever the size of the run."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import viser

from quorum.geometry.pose import to_vectors
from quorum.geometry.view import EARLIER_VISIT
from quorum.mapping.objects import Box
from quorum.pipeline.drawing import Floats
from quorum.pipeline.overview import Room, edges, frusta, paths
from quorum.pipeline.palette import FAINT, INK, MOTION, PATHS, Colour, Pixels
from quorum.pipeline.result import Run
from quorum.viewer.cloud import FINE_SIDE, SLABS, Cloud

Mark = tuple[Box, Colour, str]  # with its label

LABELS = 12
TILT, FIELD_OF_VIEW, DISTANCE = 54.0, math.radians(40), 2.4  # degrees below level; upright; in radii of the room
KEYFRAME_DEPTH, CAMERA_DEPTH = 0.022, 0.075  # in radii of the room
DISC = 0.62  # viser draws a point at twice its size, and discs must overlap to leave no holes
GAMMA = 2.2  # viser takes the colours of lines as linear
NO_POINTS, NO_COLOURS = np.empty((0, 3), np.float32), np.empty((0, 3), np.uint8)


class Lines:
    """One node of straight lines, of constant width on the screen."""

    def __init__(self, server: viser.ViserServer, name: str, width: float) -> None:
        ends = np.empty((0, 2, 3), np.uint8)  # as colours too: a node that starts with one colour never takes more
        self.node = server.scene.add_line_segments(name, ends, ends, thickness=width, thickness_units="screen")
        self._server = server

    def toggle(self, event: viser.GuiEvent[viser.GuiCheckboxHandle]) -> None:
        """Show or hide the lines, as a checkbox says."""
        self.node.visible = event.target.value

    def draw(self, groups: Sequence[tuple[Floats, Colour]]) -> None:
        """Replace the lines by groups of end points (n, 2, 3), each of one colour."""
        ends = np.concatenate([np.empty((0, 2, 3)), *(lines for lines, _ in groups)], dtype=np.float32)
        colours = (255 * (np.reshape([colour for _, colour in groups], (-1, 3)) / 255) ** GAMMA).astype(np.uint8)
        with self._server.atomic():
            self.node.points = ends
            self.node.colors = colours.repeat([2 * len(lines) for lines, _ in groups], axis=0).reshape(-1, 2, 3)


class Marks:
    """Boxes, the first few of them labelled at `height`: -0.5 is a box's bottom, and 0.5 its top."""

    def __init__(self, server: viser.ViserServer, name: str, width: float, height: float = 0.5) -> None:
        self._lines, self._height, scene = Lines(server, name, width), height, server.scene
        self._labels = [
            scene.add_label(f"{name}/{n}", "", visible=False, anchor="bottom-center") for n in range(LABELS)
        ]

    def draw(self, marks: Sequence[Mark], more: Sequence[tuple[Floats, Colour]] = ()) -> None:
        """Replace the boxes, and any further lines."""
        self._lines.draw([*((edges(box), colour) for box, colour, _ in marks), *more])
        for label, (box, _, text) in zip(self._labels, marks, strict=False):
            label.text, label.position = text, box.centre + self._height * box.size[2] * np.array(box.axes[2])
        for index, label in enumerate(self._labels):
            label.visible = index < len(marks) and bool(label.text)


class Stage:
    """What every browser sees."""

    def __init__(self, server: viser.ViserServer) -> None:
        self._server, scene = server, server.scene
        scene.configure_default_lights(enabled=False)
        scene.configure_environment_map(None)
        self._slabs = [self._points(f"/map/{index}") for index in range(2 * SLABS)]
        self._unstable = self._points("/unstable")
        self.path, self.keyframes = Lines(server, "/path", 3), Lines(server, "/keyframes", 1)
        self.tracks, self._camera = Lines(server, "/tracks", 2), Lines(server, "/camera", 3)
        self.hits, self.attention = Marks(server, "/hits", 2), Marks(server, "/attention", 2, 0)
        self.movers, self.selected = Marks(server, "/movers", 2, -0.5), Marks(server, "/selected", 3.5)
        self._home: Room | None = None

    def _points(self, name: str) -> viser.PointCloudHandle:
        return self._server.scene.add_point_cloud(
            name, NO_POINTS, INK, point_shape="rounded", point_shading="flat", precision="float32"
        )

    def draw_run(self, run: Run, room: Room) -> None:
        """Draw the path, the keyframes and the movers' tracks."""
        self.path.draw([(joined(run.poses[own, :3, 3]), PATHS[n % len(PATHS)]) for n, own in paths(run).items()])
        poses, depth = run.map.views.T_world_camera.numpy(), KEYFRAME_DEPTH * room.radius
        places = np.hstack([poses[:, :3, 3] / (2 * depth), 2 * poses[:, :3, 2]]).round()
        apart = np.unique(places, axis=0, return_index=True)[1]  # more would only make a blot
        poses, earlier = poses[apart], run.map.views.frames.numpy()[apart] == EARLIER_VISIT
        visits = (~earlier, PATHS[0]), (earlier, FAINT)
        self.keyframes.draw([(frusta(poses[own], run.camera, depth), colour) for own, colour in visits])
        tracks = [np.array([point.centre for point in thing.track]) for thing in run.map.objects if thing.track]
        self.tracks.draw([(joined(track), MOTION["moving"]) for track in tracks])
        self._camera.draw([(frusta(np.eye(4)[None], run.camera, CAMERA_DEPTH * room.radius), INK)])
        if self._home is None or _differs(self._home, room):  # small changes must not disturb whoever is looking
            self._home = room
            self._server.scene.set_up_direction(room.axes[2])
            first = self._server.initial_camera
            first.fov, first.near, first.far, first.up = (
                FIELD_OF_VIEW,
                room.radius / 200,
                200 * room.radius,
                room.axes[2],
            )
            first.position, first.look_at = room.centre - DISTANCE * room.radius * room.tilted(TILT)[2], room.centre
            for client in self._server.get_clients().values():
                self.look(client, first.position, first.look_at)

    def draw_cloud(self, cloud: Cloud, colours: Pixels) -> None:
        """Draw other points."""
        with self._server.atomic():
            for index, (start, end) in enumerate(pairwise(cloud.ends)):
                node = self._slabs[index]
                node.points, node.colors = cloud.points[start:end], _or_one(colours[start:end])
                node.point_size = DISC * cloud.side * (FINE_SIDE if index % 2 else 1)
            self._unstable.point_size = DISC * cloud.side * FINE_SIDE

    def paint(self, cloud: Cloud, colours: Pixels) -> None:
        """Send new colours for the points that are there."""
        with self._server.atomic():
            for node, (start, end) in zip(self._slabs, pairwise(cloud.ends), strict=True):
                node.colors = _or_one(colours[start:end])

    def draw_unstable(self, points: Floats = NO_POINTS, colours: Pixels = NO_COLOURS) -> None:
        """Draw points that are no part of the map."""
        with self._server.atomic():
            self._unstable.points, self._unstable.colors = points, _or_one(colours)

    def cut(self, slabs: int) -> None:
        """Show only so many slabs, from the floor up."""
        for index, node in enumerate(self._slabs):
            node.visible = index < 2 * slabs

    def move_camera(self, T_world_camera: Floats | None) -> None:
        """Place the drawn camera, or hide it."""
        node = self._camera.node
        node.visible = T_world_camera is not None
        if T_world_camera is not None:
            vector = to_vectors(np.asarray(T_world_camera, np.float64)[None])[0]
            node.position, node.wxyz = vector[:3], np.roll(vector[3:], 1)

    def look(self, client: viser.ClientHandle, position: Floats, target: Floats) -> None:
        """Move one browser's own view."""
        camera, first = client.camera, self._server.initial_camera
        with client.atomic():
            camera.position, camera.look_at, camera.near, camera.far = position, target, first.near, first.far
            camera.fov = first.fov
            if self._home is not None:
                camera.up_direction = self._home.axes[2]


def joined(points: Floats) -> Floats:
    """Return the lines (n - 1, 2, 3) through points (n, 3)."""
    return np.stack([points[:-1], points[1:]], 1)


def _differs(old: Room, new: Room) -> bool:
    moved = np.linalg.norm(new.centre - old.centre) > old.radius / 2
    return bool(moved or not 2 / 3 < new.radius / old.radius < 3 / 2 or old.axes[2] @ new.axes[2] < 0.97)


def _or_one(colours: Pixels) -> Pixels:
    """Viser wants a colour even for no points."""
    return colours if len(colours) else np.zeros(3, np.uint8)
