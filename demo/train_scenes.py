"""Short clips with exact poses, for train.py: patterned rooms with hanging panels, two of which drift."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

import quorum

CAMERA = quorum.Camera.centred(320, 240, 270.0)
FRAME_RATE = 30
ROOM = np.array([1.9, 1.3, 2.8])  # half sides in metres
STILL_PANELS, MOVING_PANELS = 4, 2
NOISE = 3.0  # grey levels

Image = NDArray[np.uint8]


def texture(random: np.random.Generator, side: int) -> Image:
    """Return overlapping boxes and discs of every size, around one colour and with one contrast."""
    base, contrast, count = random.uniform(60, 200, 3), random.uniform(8, 45), side * side // 100
    image = np.full((side, side, 3), base, np.uint8)
    colours = base + contrast * (random.normal(size=(count, 1)) + 0.4 * random.normal(size=(count, 3)))
    radii = np.sort((2.5 * random.random(count) ** -0.5).clip(max=side / 6))[::-1].astype(int).tolist()
    for (x, y), radius, colour in zip(random.integers(side, size=(count, 2)).tolist(), radii, colours, strict=True):
        if (x + y) % 2:
            cv2.circle(image, (x, y), radius, colour, -1)
        else:
            cv2.rectangle(image, (x - 2 * radius, y - radius // 2), (x + 2 * radius, y + radius // 2), colour, -1)
    return cv2.GaussianBlur(image, (5, 5), 0.9)


class Scene:
    """Textured rectangles, each a centre and two half sides, and a path through them. Every seed gives another."""

    def __init__(self, seed: int, frames: int) -> None:
        random = self.random = np.random.default_rng(seed)
        x, y, z = np.diag(ROOM)
        self.rectangles = [np.array(wall) for wall in ((z, x, y), (x, z, y), (-x, z, y), (y, x, z), (-y, x, z))]
        self.textures = [texture(random, 384) for _ in self.rectangles]
        self.velocities = [np.zeros(3)] * (len(self.rectangles) + STILL_PANELS)
        self.velocities += [random.normal(size=3) * [0.1, 0.05, 0.05] for _ in range(MOVING_PANELS)]
        while len(self.rectangles) < len(self.velocities):
            half, turn = random.uniform(0.2, 0.4), Rotation.from_rotvec(random.normal(size=3) * 0.25).as_matrix()
            centre = random.uniform([-1.1, -0.7, 1.4], [1.1, 0.7, 2.3])
            self.rectangles.append(np.array([centre, *half * turn[:2]]))
            self.textures.append(texture(random, 96))

        self.timestamps = np.arange(frames) / FRAME_RATE
        phase = random.uniform(2.0, 4.0, 6) * self.timestamps[:, None] + random.uniform(0, 2 * np.pi, 6)
        path = np.sin(phase) * [0.5, 0.25, 0.3, 0.08, 0.15, 0.05]
        self.poses = np.tile(np.eye(4), (frames, 1, 1))  # T_world_camera
        self.poses[:, :3, 3], self.poses[:, :3, :3] = path[:, :3], Rotation.from_rotvec(path[:, 3:]).as_matrix()

    def frames(self) -> Iterator[tuple[Image, float]]:
        rays = CAMERA.rays().numpy()
        for time, pose in zip(self.timestamps, self.poses, strict=True):
            image, nearest = np.zeros(rays.shape, np.uint8), np.zeros(rays.shape[:2], np.float32)
            for (centre, *sides), velocity, paper in zip(self.rectangles, self.velocities, self.textures, strict=True):
                basis = pose[:3, :3].T @ np.stack([*sides, centre + time * velocity - pose[:3, 3]], 1)
                u, v, disparity = cv2.split(cv2.transform(rays, np.linalg.inv(basis)))
                hit = (np.maximum(abs(u), abs(v)) <= disparity) & (disparity > nearest)
                scale, (height, width) = 0.5 / disparity.clip(min=1e-3), paper.shape[:2]
                column, row = (u * scale + 0.5) * (width - 1), (v * scale + 0.5) * (height - 1)
                cv2.copyTo(cv2.remap(paper, column, row, cv2.INTER_LINEAR), hit.view(np.uint8), image)
                np.copyto(nearest, disparity, where=hit)
            noisy = cv2.GaussianBlur(image, (3, 3), 0.6) + NOISE * self.random.standard_normal(image.shape, np.float32)
            yield noisy.clip(0, 255).astype(np.uint8), float(time)
