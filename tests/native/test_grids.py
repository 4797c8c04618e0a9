"""The kernels of csrc/grids.h against plain NumPy, on a size that fills no whole vector."""

import cv2
import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates

from quorum.depth import agreement, photo
from quorum.depth.agreement import Sheet
from quorum.depth.planes import FARTHEST
from quorum.depth.warp import Station, Warp
from quorum.geometry import Camera
from quorum.geometry.pose import from_twist
from quorum.native.grids import solve_banded

SHAPE = 27, 37


@pytest.mark.parametrize(("size", "offsets"), [(1, [0, 1]), (7, [0]), (9, [0, 1, 2, 2]), (150, [0, 1, 17, 34])])
def test_a_banded_system_is_solved_as_a_dense_one_is(size, offsets):
    random = np.random.default_rng(0)
    diagonals, values = random.uniform(-1, 1, (len(offsets), size)), random.normal(size=(size, 3))
    diagonals[0] += 2 * len(offsets)
    lower = sum(np.eye(size, k=-offset) * diagonal for offset, diagonal in zip(offsets, diagonals, strict=True))
    expected = np.linalg.solve(lower + np.tril(lower, -1).T, values)
    np.testing.assert_allclose(solve_banded(offsets, diagonals, values), expected, atol=1e-12)
    np.testing.assert_allclose(solve_banded(offsets, diagonals, values[:, 0]), expected[:, 0], atol=1e-12)


def test_an_unknown_that_nothing_determines_is_zero():
    assert solve_banded([0], np.array([[4.0, 0.0]]), np.array([2.0, 1.0])).tolist() == [0.5, 0]


@pytest.fixture
def warp():
    twists = 0.1 * torch.randn(4, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    own, *others = (Station(from_twist(twist), 0 * twist, 1.0) for twist in twists)
    return Warp.between(Camera.centred(74, 54, 60.0), [own] * 3, others)


def look_up(grid, seen, order=1):
    return map_coordinates(grid.astype(np.float32), seen[1::-1], order=order, mode="nearest")


def inside(seen):
    return np.hypot(seen[0] - seen[0].clip(0, SHAPE[1] - 1), seen[1] - seen[1].clip(0, SHAPE[0] - 1)) < 0.5


def test_votes_are_those_of_looking_each_view_up(warp):
    random = np.random.default_rng(0)
    sheets = random.uniform([[[0.95]], [[0]]], [[[1.05]], [[1]]], (4, 2, *SHAPE)).astype(np.float32)
    own, later = Sheet(*sheets[0]), np.array([False, True, True])
    own.disparity[5:15] *= 1.3
    agreeing, shift, *through = np.zeros((4, *SHAPE))
    for seen, (disparity, trust), side in zip(warp(own.disparity), sheets[1:], later.tolist(), strict=True):
        say, difference = look_up(trust, seen, 0) * inside(seen), look_up(disparity, seen) / seen[2] - 1
        agreeing += say * (abs(difference) < agreement.TOLERANCE)
        shift += say * (abs(difference) < agreement.TOLERANCE) * difference
        nearest = look_up(cv2.dilate(disparity, np.ones((3, 3), np.uint8)), seen, 0)
        through[side] += say * (nearest < (1 - agreement.CLEARANCE) * seen[2])
    against = sum(through) * (1 - own.trust * agreeing.clip(max=1)) + 2 * np.minimum(*through)
    for found, expected in zip(agreement.vote(own, warp, sheets[1:], later), (agreeing, shift, against), strict=True):
        assert (expected != 0).mean() > 0.1
        assert np.isclose(found, expected, atol=1e-4).mean() > 0.995  # rounding may tip a pixel over a threshold


def test_each_pixel_chooses_the_cheapest_proposal(warp):
    random = np.random.default_rng(0)
    image, *others = (photo.with_alpha(rgb) for rgb in random.integers(100, 130, (4, *SHAPE, 3), np.uint8))
    start = np.ones(SHAPE, np.float32)
    cost = photo.PhotoCost(image, others, warp, Sheet(start[::3, ::3], start[::3, ::3]))
    candidates = [start, *np.float32([random.uniform(1 - reach, 1 + reach, SHAPE) for reach in (0.9, 0.01)])]
    priors = random.uniform(0, 3, (3, *SHAPE)).astype(np.float32)
    proposals = [photo.Proposal(*parts) for parts in zip(candidates, others, priors, strict=True)]

    def total(candidate, colour, prior):
        candidate = candidate.clip(FARTHEST)
        errors = [
            np.mean([abs(look_up(other[..., c], seen) - own[..., c]) for c in range(3)], 0) + 99 * ~inside(seen)
            for other, own, seen in zip(
                others, cost.references, warp(np.where(abs(candidate - 1) > photo.SAME, candidate, start)), strict=True
            )
        ]
        best, second = np.sort(errors, 0)[:2].clip(max=photo.WORST)
        unlike = abs(colour.astype(float) - image)[..., :3].mean(-1).clip(max=photo.MAX_COLOUR)
        nearness = photo.NEARNESS_COST * (candidate - 1).clip(-photo.MAX_NEARNESS, photo.MAX_NEARNESS)
        return second + photo.BEST_SHARE * (best - second) + prior + nearness + photo.COLOUR_COST * unlike

    totals, (disparity, least) = np.array([total(*proposal) for proposal in proposals]), cost.choose(proposals)
    assert np.isclose(least, totals.min(0), atol=1e-2).mean() > 0.995
    assert (disparity == np.choose(totals.argmin(0), candidates).clip(FARTHEST)).mean() > 0.995
