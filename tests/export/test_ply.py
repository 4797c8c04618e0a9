import numpy as np
import pytest

from quorum import QuorumError
from quorum.export import export_ply


def test_the_file_holds_the_map_s_coloured_points(make_run, tmp_path):
    run = make_run([0, 1, 2])
    header, body = export_ply(run, tmp_path / "new").read_bytes().split(b"end_header\n", 1)
    lines = [line.split() for line in header.decode().splitlines()]
    types = {"float": "<f4", "uchar": "u1"}
    vertices = np.frombuffer(body, [(line[2], types[line[1]]) for line in lines if line[0] == "property"])
    assert lines[:3] == [["ply"], ["format", "binary_little_endian", "1.0"], ["element", "vertex", str(len(vertices))]]
    np.testing.assert_array_equal(np.column_stack([vertices[axis] for axis in "xyz"]), run.map.points()[0].numpy())
    assert np.abs(np.array(vertices[["red", "green", "blue"]].tolist()) - [200, 30, 10]).max() <= 1


def test_an_existing_file_is_replaced_only_when_asked(make_run, tmp_path):
    (tmp_path / "map.ply").write_text("mine")
    with pytest.raises(QuorumError, match="--overwrite"):
        export_ply(make_run([0, 1, 2]), tmp_path)
    assert (tmp_path / "map.ply").read_text() == "mine"
    assert export_ply(make_run([0, 1, 2]), tmp_path, overwrite=True).read_bytes().startswith(b"ply\n")


def test_an_empty_map_is_refused(make_run, tmp_path):
    with pytest.raises(QuorumError, match="no points"):
        export_ply(make_run([]), tmp_path)
