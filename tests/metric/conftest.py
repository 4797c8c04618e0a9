import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from quorum.field.store import Field
from quorum.field.vocabulary import CATEGORIES
from quorum.geometry import Camera
from quorum.geometry.view import DepthView
from quorum.mapping.naming import category_embeddings
from quorum.models import LANGUAGE_MODEL

NAMES = [category.name for category in CATEGORIES]
FURNISHED = (
    ("floor", (-4, -4, -0.1), (4, 4, 0)),
    ("wall", (-4, 3, 0), (4, 3.1, 4)),
    ("wall", (-2.6, -4, 0), (-2.5, 4, 4)),
    ("desk", (-1.6, 1.2, 0), (-0.3, 2.0, 0.74)),
    ("kitchen counter", (0.3, 1.6, 0), (1.8, 2.3, 0.91)),
    ("door", (-0.4, 2.9, 0), (0.5, 3.0, 2.07)),
)


class Boxes:
    """Films labelled boxes, in metres with z up. Each token is the text embedding of its box's label."""

    camera, furnished = Camera.centred(256, 192, 200.0), FURNISHED

    def embedding(self, name):
        return category_embeddings(LANGUAGE_MODEL)[NAMES.index(name)]

    def cast(self, boxes, pose, width, height):
        """Return the depth, the box and the axis of the face that each pixel sees."""
        rays = self.camera.resized(width, height).rays().double() @ pose[:3, :3].T
        corners = torch.tensor([box[1:] for box in boxes], dtype=torch.float64)
        reach = (corners - pose[:3, 3]) / rays[..., None, None, :]
        (enter, face), leave = reach.amin(-2).max(-1), reach.amax(-2).amin(-1)
        depth, box = enter.where((enter < leave) & (enter > 0), torch.inf).min(-1)
        return depth.float(), box, face.gather(-1, box[..., None])[..., 0]

    def film(self, boxes=FURNISHED, pitch=25, roll=0, yaws=(-10, 5, 20), eye=1.5):
        """Return views and their field. The cameras look along y, `pitch` degrees down."""
        views, field = [], Field(8, LANGUAGE_MODEL)
        field_tokens = torch.stack([self.embedding(box[0]) for box in boxes])
        for frame, yaw in enumerate(yaws):
            pose = torch.eye(4, dtype=torch.float64)
            turn = Rotation.from_euler("ZXZ", [yaw, -90 - pitch, roll], degrees=True)
            pose[:3, :3], pose[:3, 3] = torch.tensor(turn.as_matrix()), torch.tensor([0.2 + 0.1 * frame, -0.5, eye])
            depth, box, face = self.cast(boxes, pose, 256, 192)
            grey = (30 + (50 * box + 70 * face) % 200).where(depth.isfinite(), 255).byte()
            depth, _, _ = self.cast(boxes, pose, 128, 96)
            seen, ones = depth.isfinite().float(), torch.ones(24, 32)
            image = grey[..., None].repeat(1, 1, 3)
            views.append(DepthView(frame, frame / 30, 0, pose, 1 / depth.clamp(max=99), seen, ones, ones, image))
            field.add(frame, torch.ones(24, 32, 1), field_tokens[self.cast(boxes, pose, 32, 24)[1]])
        return views, field

    def angle(self, change, views, truth):
        """Return the degrees between the found and the true up, in the frame of the first camera."""
        found = change.poses(views[0].T_world_camera)[2, :3]
        return np.degrees(float((found @ truth[0].T_world_camera[2, :3]).clamp(-1, 1).acos()))


@pytest.fixture(scope="session")
def boxes():
    return Boxes()


@pytest.fixture(scope="session")
def furnished(boxes):
    return boxes.film()
