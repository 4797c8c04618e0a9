from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh

from quorum import QuorumError
from quorum.export import export_ply
from quorum.mapping.objects import BestView, Box, MapObject, Observation, Waypoint


def read(path):
    return trimesh.load(path, process=False).metadata["_ply_raw"]["vertex"]["data"]


def test_the_file_holds_the_map_s_coloured_points(make_run, tmp_path):
    run = make_run([0, 1, 2])
    vertices = read(export_ply(run, tmp_path / "new"))
    assert vertices.dtype.names == ("x", "y", "z", "red", "green", "blue", "object_id", "motion")
    np.testing.assert_array_equal(np.column_stack([vertices[axis] for axis in "xyz"]), run.map.points()[0].numpy())
    assert np.abs(np.array(vertices[["red", "green", "blue"]].tolist()) - [200, 30, 10]).max() <= 1
    assert set(vertices[["object_id", "motion"]].tolist()) == {(0, 0)}


def test_points_carry_their_object_and_movers_are_added_when_asked(filmed, tmp_path):
    run, _, _ = filmed()
    box = Box((0.0, -0.3, 1.2), (0.4, 0.4, 0.05))
    wall = MapObject(1, "wall", box, torch.ones(4), BestView(0, (0.0, 0.0, 1.0, 1.0)))
    mover = replace(wall, id=70_000, observed=Observation(moving=True), track=(Waypoint(0, 0.0, box.centre),))
    objects = wall, replace(wall, id=300, movability=0.9), mover
    run.map = replace(run.map, objects=objects, members=torch.where(run.map.centres[:, 2] > 2, 1, 300))
    still, vertices = read(export_ply(run, tmp_path / "a")), read(export_ply(run, tmp_path / "b", movers=True))
    labels = still[["object_id", "motion"]]
    assert set(labels[still["z"] > 2.1].tolist()) == {(1, 1)}
    assert set(labels[still["z"] < 1.9].tolist()) == {(300, 2)}
    added = vertices[len(still) :]
    assert set(added[["object_id", "motion"]].tolist()) == {(70_000, 3)}
    assert [np.ptp(added[axis]) for axis in "xy"] == pytest.approx([0.4, 0.4], abs=0.03)


def test_an_existing_file_is_replaced_only_when_asked(make_run, tmp_path):
    (tmp_path / "map.ply").write_text("mine")
    with pytest.raises(QuorumError, match="--overwrite"):
        export_ply(make_run([0, 1, 2]), tmp_path)
    assert (tmp_path / "map.ply").read_text() == "mine"
    assert export_ply(make_run([0, 1, 2]), tmp_path, overwrite=True).read_bytes().startswith(b"ply\n")


def test_an_empty_map_is_refused(make_run, tmp_path):
    with pytest.raises(QuorumError, match="no points"):
        export_ply(make_run([]), tmp_path)
