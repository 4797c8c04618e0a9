import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from quorum import QuorumError
from quorum.export.depth import export_depth
from quorum.geometry.view import EARLIER_VISIT
from quorum.mapping.frame import Scale


def exported(run, folder):
    index = json.loads(export_depth(run, folder).read_text())
    entry = index["keyframes"][-1]
    depth, confidence = (cv2.imread(str(folder / entry[kind]), -1) for kind in ("depth", "confidence"))
    return index, depth / entry["steps_per_unit"], confidence


def test_each_keyframe_of_this_visit_is_listed_at_the_source_s_size_in_tum_s_units(make_run, tmp_path):
    run = make_run([10.0, 10.5, 11.0])
    run.map = replace(run.map, scale=Scale("given", 0.0))
    run.map.views.frames[0] = EARLIER_VISIT
    index, depth, confidence = exported(run, tmp_path / "new")
    assert index["units"] == "metres"
    listed = [(entry["depth"], entry["timestamp"], entry["steps_per_unit"]) for entry in index["keyframes"]]
    assert listed == [("depth_000001.png", 10.5, 5000), ("depth_000002.png", 11.0, 5000)]
    np.testing.assert_array_equal(depth, np.ones((48, 64)))
    np.testing.assert_array_equal(confidence, np.full((48, 64), 255))


@pytest.mark.parametrize(("near", "scale"), [(1e-4, Scale()), (1e5, Scale()), (3.0, Scale("given", 0.0))])
def test_near_and_far_survive_in_any_units_with_nothing_invented_between(make_run, tmp_path, near, scale):
    run = make_run([0, 1])
    run.map = replace(run.map, scale=scale)
    run.map.views.disparity[:] = 1 / near
    run.map.views.disparity[1, :2] /= 100
    index, depth, _ = exported(run, tmp_path)
    assert index["units"] == ("metres" if scale.metric else "arbitrary")
    np.testing.assert_allclose(depth[:16], 100 * near, rtol=1e-3)
    np.testing.assert_allclose(depth[16:], near, rtol=3e-3)


def test_unobserved_pixels_are_zero_and_movers_are_not_confident(make_run, tmp_path):
    run = make_run([0, 1])
    views = run.map.views
    views.confidence[1, 0], views.disparity[1, 1], views.stability[1, 4:] = 0, torch.nan, 0
    _, depth, confidence = exported(run, tmp_path)
    assert not depth[:16].any()
    assert not confidence[:16].any()
    assert depth[16:].all()
    assert confidence[32:].max() < 128 < confidence[16:32].min()


def test_an_export_is_replaced_only_when_asked(make_run, tmp_path):
    (tmp_path / "depth_000001.png").write_text("mine")
    with pytest.raises(QuorumError, match="--overwrite"):
        export_depth(make_run([0, 1]), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    export_depth(make_run([0, 1]), tmp_path, overwrite=True)
    assert (tmp_path / "depth_000001.png").read_bytes().startswith(b"\x89PNG")


def test_names_are_the_input_s_and_no_earlier_keyframe_is_left(make_run, tmp_path):
    export_depth(make_run([0, 1, 2]), tmp_path)
    cv2.imwrite(str(tmp_path / "depth_000000.png"), np.ones((48, 64), np.uint16))  # unmarked, as from release 0.2
    run = replace(make_run([0, 1]), taken=[2, 7])
    index = json.loads(export_depth(run, tmp_path, overwrite=True).read_text())
    assert [entry["frame"] for entry in index["keyframes"]] == [2, 7]
    assert sorted(path.name for path in tmp_path.glob("depth_*")) == ["depth_000002.png", "depth_000007.png"]
    assert len(list(tmp_path.iterdir())) == 5


@pytest.mark.parametrize("timestamps", [[], [0, 1]])
def test_a_map_with_no_depth_is_refused(make_run, tmp_path, timestamps):
    run = make_run(timestamps)
    run.map.views.confidence[:] = 0
    with pytest.raises(QuorumError, match="no depth"):
        export_depth(run, tmp_path)
