import cv2
import numpy as np
import pytest
import torch

from quorum.field.store import Field
from quorum.geometry import Camera
from quorum.geometry.view import DepthView
from quorum.mapping import build_map
from quorum.mapping.search import find_hits, prompt
from quorum.models import load_encoder


def hits_along_a_line(scores):
    centres = torch.arange(len(scores))[:, None] * torch.tensor([1.0, 0, 0])
    return find_hits("thing", torch.tensor(scores), centres, torch.ones(len(scores)), 1.0)


def test_clusters_come_best_first_and_specks_are_dropped():
    hits = hits_along_a_line(10 * [0.7] + 10 * [0.1] + 10 * [0.9] + 10 * [0.1] + 2 * [0.99])
    assert [(hit.centre[0], hit.score) for hit in hits] == [
        pytest.approx((24.5, 0.9)),
        pytest.approx((4.5, 0.7), abs=0.03),
    ]
    assert hits[0].extent == (10, 1, 1)


def test_a_weak_bridge_does_not_join_two_objects():
    assert len(hits_along_a_line(10 * [0.9] + 10 * [0.55] + 10 * [0.9])) == 2


def test_articles_case_and_punctuation_do_not_change_a_query():
    assert prompt("The Chair!") == prompt("a chair") == prompt("chair")


@pytest.fixture(scope="module")
def desk(test_data):
    """A map of the first frame of TUM fr1/xyz, with its measured depth."""
    folder = test_data / "tum_fr1_xyz"
    image = cv2.cvtColor(cv2.VideoCapture(str(folder / "rgb.mp4")).read()[1], cv2.COLOR_BGR2RGB)
    depth = cv2.imread(str(min((folder / "depth").iterdir())), cv2.IMREAD_UNCHANGED)[5::10, 5::10]
    disparity, ones, field = 5000 / torch.from_numpy(depth.astype(np.float32)), torch.ones(48, 64), Field()
    field.add(0, *load_encoder().encode(image))
    small = torch.from_numpy(cv2.resize(image, (256, 192)))
    view = DepthView(0, 0.0, 0, torch.eye(4).double(), disparity, ones, ones, ones, small)
    return build_map([view], Camera(640, 480, 517.3, 516.5, 318.6, 255.3), field)


@pytest.mark.parametrize(
    ("text", "box"),  # model-labelled: left, top, right, bottom
    [
        ("keyboard", (280, 290, 570, 420)),
        ("monitor", (270, 20, 640, 270)),
        ("the screen", (270, 20, 640, 270)),
        ("book", (0, 100, 150, 290)),
    ],
)
def test_things_on_a_real_desk_are_found(desk, text, box):
    x, y = desk.camera.project(torch.tensor(desk.query(text)[0].centre)).tolist()
    assert box[0] < x < box[2]
    assert box[1] < y < box[3]


@pytest.mark.parametrize("text", ["elephant", "bathtub", "a red car"])
def test_things_that_are_not_on_a_real_desk_are_not_found(desk, text):
    assert desk.query(text) == []
