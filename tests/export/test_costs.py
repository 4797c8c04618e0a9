from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.transform import Rotation

from quorum import QuorumError
from quorum.export.costs import OCCUPIED, UNKNOWN, cost_grid, export_costs
from quorum.geometry import Camera
from quorum.geometry.pose import from_parts
from quorum.geometry.similarity import Similarity
from quorum.geometry.view import EARLIER_VISIT, DepthView
from quorum.mapping import build_map
from quorum.mapping.frame import Ground, Scale
from quorum.mapping.objects import BestView, Box, Change, MapObject, Observation, Waypoint

EYE = 3.0


@pytest.fixture(scope="module")
def corridor():
    """A floor seen twice from above, between low walls at y = ±1.2, with a beam at x = 1.2 and no depth at x < -2."""
    camera = Camera.centred(200, 140, 100.0)
    rays = camera.rays()
    x, y = rays[..., 0], -rays[..., 1]
    height = torch.where(((EYE - 0.4) * y).abs() > 1.2, 0.4, 0.0)
    height[(((EYE - 1.7) * x - 1.2).abs() < 0.05) & (y.abs() < 0.2)] = 1.7
    pose, ones = from_parts(np.diag([1, -1, -1]), [0, 0, EYE]), torch.ones(140, 200)
    image, seen = torch.zeros(140, 200, 3, dtype=torch.uint8), (EYE * x > -2).float()
    views = [DepthView(n, n, 0, pose, 1 / (EYE - height), seen, ones, ones, image) for n in range(2)]
    return replace(build_map(views, camera, None), scale=Scale("given", 0.0), ground=Ground("given", floor=0.0))


def thing(**fields):
    return MapObject(1, "thing", Box((0, 1.3, 0.5), (0.2, 0.2, 1)), torch.zeros(0), BestView(0, (0, 0, 1, 1)), **fields)


def with_wall_as(world, **fields):
    return replace(world, objects=(thing(**fields),), members=(world.centres[:, 1] > 1.15).long())


def at(grid, x, y):
    column, row = grid.cells(np.array([[x, y]]))[0]
    return grid.costs[row, column]


def passing(grid):
    """Return the y at which the cheapest path along the corridor crosses x = 0.25."""
    costs, index = grid.costs.ravel(), np.arange(grid.costs.size).reshape(grid.costs.shape)
    steps = [(index[:, :-1], index[:, 1:], 1), (index[:-1], index[1:], 1)]
    steps += [(index[:-1, :-1], index[1:, 1:], 2**0.5), (index[:-1, 1:], index[1:, :-1], 2**0.5)]
    a, b, length = np.concatenate([[a.ravel(), b.ravel(), np.full(a.size, n)] for a, b, n in steps], 1)
    a, b, free = a.astype(int), b.astype(int), (costs >= 0) & (costs < OCCUPIED)
    weights, usable = length * (1 + 5 * (costs[a] + costs[b])), free[a] & free[b]
    graph = coo_array((weights[usable], (a[usable], b[usable])), shape=(costs.size,) * 2)
    start, middle, end = grid.cells(np.array([[-1.7, 0], [0.25, 0], [2.2, 0]]))
    totals = dijkstra(graph, False, [index[start[1], start[0]], index[end[1], end[0]]]).sum(0)
    assert np.isfinite(totals.min())
    return grid.origin[1] + grid.resolution * (totals[index[:, middle[0]]].argmin() + 0.5)


def test_cells_are_free_occupied_or_unknown_within_the_robot_s_band(corridor):
    grid = cost_grid(corridor)
    assert 0 <= at(grid, 0, 0) < at(grid, 0, 1) < OCCUPIED == at(grid, 0, 1.4)
    assert at(grid, -2.3, 0) == UNKNOWN
    assert 0 <= at(grid, 1.2, 0) < 0.1
    assert at(cost_grid(corridor, band=(0.1, 2.0)), 1.2, 0) == OCCUPIED
    assert at(cost_grid(corridor, band=(0.6, 1.5)), 0, 1.4) < OCCUPIED


def test_a_path_keeps_further_from_a_mover_than_from_a_movable_thing_or_a_wall(corridor):
    static, movable = passing(cost_grid(corridor)), passing(cost_grid(with_wall_as(corridor, movability=0.9)))
    moving = passing(cost_grid(with_wall_as(corridor, observed=Observation(moving=True))))
    assert abs(static) < 0.06
    assert moving < movable - 0.1 < static - 0.15


def test_a_mover_s_track_is_costly_but_passable_unless_it_is_overhead(corridor):
    def walked(z):
        track = tuple(Waypoint(n, n, (x, 0.9, z)) for n, x in enumerate((-1.0, 1.5)))
        return cost_grid(replace(corridor, objects=(thing(observed=Observation(moving=True), track=track),)))

    assert 0.9 < at(walked(0.5), 0.25, 0.9) < OCCUPIED
    assert passing(walked(0.5)) < -0.3
    assert abs(passing(walked(2.5))) < 0.06


def test_a_removed_thing_blocks_nothing(corridor):
    assert at(cost_grid(with_wall_as(corridor, history=(Change(1, "removed"),))), 0, 1.25) < OCCUPIED


def test_a_map_whose_up_is_not_z_is_levelled(corridor):
    change = Similarity(from_parts(Rotation.from_euler("x", 90, degrees=True).as_matrix(), [0, 2, 0]))
    grid = cost_grid(corridor.transformed(change))
    np.testing.assert_allclose(grid.T_map_world @ change.T_new_old.numpy(), np.eye(4), atol=1e-9)
    assert 0 <= at(grid, 0, 0) < OCCUPIED == at(grid, 0, 1.4)


def test_the_files_follow_map_server_s_conventions(corridor, make_run, tmp_path):
    run = replace(make_run([0, 1]), map=with_wall_as(corridor, movability=0.9))
    text = export_costs(run, tmp_path / "new").read_text()
    header = dict(line.split(": ") for line in text.splitlines() if not line.startswith("#"))
    image = cv2.imread(str(tmp_path / "new" / header["image"]), cv2.IMREAD_UNCHANGED)
    trinary = cv2.imread(str(tmp_path / "new/occupancy.pgm"), cv2.IMREAD_UNCHANGED)
    origin, resolution = np.array(header["origin"].strip("[]").split(","), float), float(header["resolution"])

    def pixel(image, x, y):
        return image[len(image) - 1 - int((y - origin[1]) / resolution), int((x - origin[0]) / resolution)]

    assert (header["mode"], pixel(image, 0, 1.4), pixel(image, -2.3, 0)) == ("raw", 100, 255)
    assert pixel(image, 0, 0.8) > pixel(image, 0, -0.8) + 10
    assert [pixel(trinary, *point) for point in ((0, 1.4), (-2.3, 0), (0, 0))] == [0, 205, 254]
    np.testing.assert_array_equal(np.load(tmp_path / "new/costs.npy"), cost_grid(run.map).costs)
    with pytest.raises(QuorumError, match="--overwrite"):
        export_costs(run, tmp_path / "new")


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"scale": Scale()}, {}, "quorum scale"),
        ({"ground": None}, {}, "which way is up"),
        ({"ground": Ground("given")}, {}, "floor"),
        ({}, {"band": (1.0, 0.5)}, "band"),
        ({}, {"resolution": float("nan")}, "resolution"),
        ({}, {"resolution": 1e-5}, "coarser"),
    ],
)
def test_what_cannot_give_a_grid_is_refused_and_writes_nothing(corridor, make_run, tmp_path, changes, options, message):
    with pytest.raises(QuorumError, match=message):
        export_costs(replace(make_run([0, 1]), map=replace(corridor, **changes)), tmp_path / "new", **options)
    assert not (tmp_path / "new").exists()


def test_a_surface_that_more_keyframes_saw_past_than_saw_is_no_obstacle(corridor):
    clear = corridor.views[0]
    disparity = clear.disparity.clone()
    disparity[55:85, 85:115] = 1 / (EYE - 1)
    blocked = replace(clear, disparity=disparity)
    earlier = replace(clear, frame=EARLIER_VISIT)
    for others, occupied in (([clear] * 3, False), ([clear], True), ([earlier] * 3, True)):
        views = [blocked, blocked, *others]
        world = replace(build_map(views, corridor.camera, None), scale=corridor.scale, ground=corridor.ground)
        assert (at(cost_grid(world), 0, 0) == OCCUPIED) == occupied
