import pytest
import torch

from quorum.field.store import Field
from quorum.geometry import Camera
from quorum.geometry.view import DepthView
from quorum.mapping import build_map

CAMERA = Camera.centred(128, 96, 128.0)


def view(frame, depth=2.0, position=(0.0, 0.0, 0.0), confidence=1.0, stability=1.0):
    pose, ones = torch.eye(4, dtype=torch.float64), torch.ones(96, 128)
    pose[:3, 3] = torch.tensor(position)
    image = torch.zeros(96, 128, 3, dtype=torch.uint8)
    return DepthView(frame, 0.0, 0, pose, ones / depth, confidence * ones, stability * ones[::8, ::8], ones, image)


def fused(views, labels):
    """Return the voxels' positions, and the share of label 1 in each, from a grid of labels per view."""
    field = Field(4)
    for each, grid in zip(views, labels, strict=True):
        language = torch.eye(2)[torch.as_tensor(grid).expand(12, 16)]
        field.add(each.frame, language, language)
    world = build_map(views, CAMERA, field)
    return world.centres, world.decoder(world.voxels.codes.float())[:, 1]


@pytest.mark.parametrize(
    ("poorer", "share"),
    [
        ({}, 1 / 2),
        ({"confidence": 0.5}, 1 / 3),
        ({"stability": 0.5}, 1 / 3),
        ({"stability": 0.4}, 0),
        ({"depth": 4.0, "position": (0.0, 0.0, -2.0)}, 1 / 5),
    ],
    ids=["equal", "unsure", "unstable", "moving", "twice as far"],
)
def test_a_poorer_view_counts_less(poorer, share):
    centres, shares = fused([view(0), view(1, **poorer)], [0, 1])
    assert shares[centres[:, :2].norm(dim=1) < 0.4].mean() == pytest.approx(share, abs=0.02)


def test_the_border_of_an_image_counts_less_than_its_middle():
    centres, shares = fused([view(0), view(1, position=(1.0, 0.0, 0.0))], [0, 1])
    assert 0.15 < shares[(centres[:, 0] > 0.02) & (centres[:, 0] < 0.08) & (centres[:, 1].abs() < 0.3)].mean() < 0.3


def test_tokens_do_not_cross_a_depth_edge():
    depth = torch.where(torch.arange(128) < 64, 2.0, 3.0)
    centres, shares = fused([view(0, depth)], [(torch.arange(16) >= 8).long()])
    assert (shares - (centres[:, 2] > 2.5).float()).abs().max() < 0.03


def test_a_coarse_grid_gets_voxels_that_leave_no_holes(make_run):
    assert make_run([0.0]).map.voxel_size > 8 / 60  # the spacing of its cells
