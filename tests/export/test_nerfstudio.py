import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import trimesh

from quorum.export import export_nerfstudio
from quorum.mapping.frame import Ground


@pytest.mark.parametrize("lens", ["ideal", "phone"])
def test_the_rays_of_two_images_meet_the_same_texture(filmed, off_surfaces, tmp_path, lens):
    """By nerfstudio's conventions: the camera looks along -z with y up, and pixel (0, 0) is centred at (0.5, 0.5)."""
    run, _, source = filmed(lens)
    data = json.loads(export_nerfstudio(run, tmp_path, source=source, every=4).read_text())
    assert (data["cx"], data["cy"]) == (data["w"] / 2, data["h"] / 2) == (run.camera.width / 2, run.camera.height / 2)
    cloud = trimesh.load(tmp_path / data["ply_file_path"])
    assert np.median(off_surfaces(cloud.vertices)) < 0.005
    wall = np.c_[np.random.default_rng(0).uniform(-0.6, 0.6, (2000, 2)) * (1, 1.5), np.full(2000, 2.4)]
    seen, usable = [], []
    for frame in data["frames"]:
        x, y, z = trimesh.transform_points(wall, np.linalg.inv(frame["transform_matrix"])).T
        assert (z < 0).all()
        at = np.float32([[data["cx"] + data["fl_x"] * x / -z - 0.5], [data["cy"] - data["fl_y"] * y / -z - 0.5]])
        image, mask = (cv2.imread(str(tmp_path / frame[key]), -1) for key in ("file_path", "mask_path"))
        seen.append(cv2.remap(np.float32(image), *at, cv2.INTER_LINEAR)[0])
        usable.append(cv2.remap(mask, *at, cv2.INTER_NEAREST)[0] > 0)
    both = np.all(usable, 0)
    assert both.mean() > 0.4
    assert np.median(np.ptp(seen, axis=0)[both]) < 4  # the noise; an error of one pixel gives twice that


def test_nerfstudio_is_told_to_keep_a_vertical_that_is_known(filmed, tmp_path):
    run, _, _ = filmed()
    for n, ground in enumerate([None, Ground("floor", (0.0, -1.0, 0.0)), Ground("floor")]):
        run.map = replace(run.map, ground=ground)
        data = json.loads(export_nerfstudio(run, tmp_path / str(n), from_map=True).read_text())
        assert data.get("orientation_override") == ("none" if n == 2 else None)
