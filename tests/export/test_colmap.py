from dataclasses import replace

import cv2
import numpy as np
import pycolmap
import pytest
import torch
import trimesh

from quorum import QuorumError
from quorum.cli import main
from quorum.export import export_colmap, export_masks, export_nerfstudio
from quorum.export.capture import spaced
from quorum.geometry import Camera
from quorum.geometry.similarity import Similarity
from quorum.geometry.view import EARLIER_VISIT
from quorum.geometry.zoom import Zooms, magnified
from quorum.mapping import build_map
from quorum.mapping.pictures import Pictures


def loaded(folder):
    model = pycolmap.Reconstruction(folder / "sparse/0")
    stated = model.compute_mean_reprojection_error()
    model.update_point_3d_errors()
    assert model.compute_mean_reprojection_error() == pytest.approx(stated, abs=1e-4)
    return model, np.array([point.xyz for point in model.points3D.values()])


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("lens", ["ideal", "phone"])
def test_pycolmap_finds_long_tracks_on_the_true_surfaces(filmed, off_surfaces, tmp_path, lens):
    run, clip, source = filmed(lens)
    model, points = loaded(export_colmap(run, tmp_path / "new", source=source))
    assert len(points) > 800
    assert model.compute_mean_track_length() > 5
    assert 0.01 < model.compute_mean_reprojection_error() < 0.2
    assert np.median(off_surfaces(points)) < 0.01
    (camera,) = model.cameras.values()
    assert (camera.model.name, *camera.params[2:]) == ("PINHOLE", run.camera.width / 2, run.camera.height / 2)
    for image, pose in zip((model.images[n + 1] for n in range(10)), clip.poses, strict=True):
        np.testing.assert_allclose(image.cam_from_world().inverse().matrix(), pose[:3], atol=1e-9)
        picture, mask = (cv2.imread(str(tmp_path / "new" / name), -1) for name in paths(image.name))
        assert picture.shape[:2] == mask.shape == clip.masks[0].shape
        x, y = np.array([point.xy for point in image.points2D]).astype(int).T
        assert mask[y, x].all()
    assert len(trimesh.load(tmp_path / "new/sparse/0/points3D.ply").vertices) == len(points)


def paths(name):
    return f"images/{name}", f"masks/{name}.png"


def test_readers_from_before_rigs_find_the_same_model(filmed, tmp_path):
    run, _, source = filmed()
    error = loaded(export_colmap(run, tmp_path, source=source, every=3))[0].compute_mean_reprojection_error()
    for name in ("rigs.bin", "frames.bin"):
        (tmp_path / "sparse/0" / name).unlink()
    assert loaded(tmp_path)[0].compute_mean_reprojection_error() == pytest.approx(error)


def test_observations_are_measured_so_a_wrong_pose_or_shutter_shows(filmed, tmp_path):
    run, _, source = filmed("phone")
    shaken = run.poses.copy()
    shaken[::2, 1, 3] += 0.006
    for n, wrong in enumerate([replace(run, poses=shaken), replace(run, camera=replace(run.camera, readout=0.0))]):
        assert loaded(export_colmap(wrong, tmp_path / str(n), source=source))[0].compute_mean_reprojection_error() > 0.3


def test_movers_are_black_in_the_masks_and_that_keeps_points_off_them(filmed, tmp_path):
    run, clip, source = filmed()
    points = loaded(export_colmap(run, tmp_path / "a", source=source))[1]
    mask = cv2.imread(str(tmp_path / "a/masks/000004.jpg.png"), -1)
    assert not mask[clip.masks[4]].any()
    assert (mask[~clip.masks[4]] == 255).mean() > 0.97
    run.map = replace(run.map, masks=Pictures.pack())
    unmasked = loaded(export_colmap(run, tmp_path / "b", source=source))[1]
    assert (points[:, 2] < 1.2).sum() == 0 < (unmasked[:, 2] < 1.2).sum() - 50


def test_a_zoom_gives_each_image_its_own_camera_and_mask(filmed, off_surfaces, tmp_path):
    run, clip, _ = filmed()
    run.zooms = Zooms({n: 1 + 0.04 * n for n in range(1, 10)})
    for n, image in enumerate(clip.images):
        cv2.imwrite(str(tmp_path / f"{n}.png"), magnified(image, run.zooms.of(n)))
    model, points = loaded(export_colmap(run, tmp_path / "model", source=tmp_path))
    assert [model.images[n].camera.focal_length_x for n in (1, 6)] == pytest.approx([280, 336])
    assert model.compute_mean_track_length() > 5
    assert model.compute_mean_reprojection_error() < 0.25
    assert np.median(off_surfaces(points)) < 0.02
    mover = magnified(np.uint8(clip.masks[5]), 1.2) > 0
    assert not cv2.imread(str(tmp_path / "model/masks/000005.jpg.png"), -1)[mover].any()
    assert ((cv2.imread(str(export_masks(run, tmp_path / "masks") / "000005.png"), -1) > 127) != mover).mean() < 0.01


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_units_do_not_matter(filmed, off_surfaces, tmp_path, scale):
    run, _, source = filmed("phone")
    points = loaded(export_colmap(run.transformed(Similarity(scale=scale)), tmp_path, source=source, every=2))[1]
    assert len(points) > 500
    assert np.median(off_surfaces(points / scale)) < 0.01


def test_overwriting_removes_the_earlier_images_and_none_of_the_user_s(filmed, tmp_path):
    run, _, source = filmed()
    run.taken = list(range(100, 120, 2))
    export_colmap(run, tmp_path / "fresh", source=source, every=3)
    export_colmap(run, tmp_path / "used", source=source, every=2)
    mine = ["images/000102.jpg", "images/cover.jpg", "notes.txt"]
    for name in mine:
        cv2.imencode(".jpg", np.zeros((8, 8, 3), np.uint8))[1].tofile(tmp_path / "used" / name)
    with pytest.raises(QuorumError, match="--overwrite"):
        export_colmap(run, tmp_path / "used", source=source, every=3)
    with pytest.raises(QuorumError, match=r"000102\.jpg is not from an export"):
        export_colmap(run, tmp_path / "used", overwrite=True, source=source, every=1)
    with pytest.raises(QuorumError, match="needs the images"):
        export_nerfstudio(run, tmp_path / "used", overwrite=True, source=source, every=3)
    export_colmap(run, tmp_path / "used", overwrite=True, source=source, every=3)
    assert "images/000106.jpg" in listing(tmp_path / "fresh")
    assert listing(tmp_path / "used") == sorted(listing(tmp_path / "fresh") + mine)
    for name in listing(tmp_path / "fresh"):
        assert (tmp_path / "used" / name).read_bytes() == (tmp_path / "fresh" / name).read_bytes()


def test_without_its_input_a_run_gives_small_keyframes_only_when_asked(filmed, tmp_path):
    run, _, _ = filmed("phone")
    run.map = replace(run.map, views=replace(run.map.views, frames=torch.tensor([0, 3, 6, EARLIER_VISIT])))
    with pytest.raises(QuorumError, match=r"--source.*--from-map"):
        export_colmap(run, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    model, points = loaded(export_colmap(run, tmp_path, from_map=True))
    assert sorted(image.name for image in model.images.values()) == ["000000.jpg", "000003.jpg", "000006.jpg"]
    assert (model.cameras[1].width, model.cameras[1].height) == (120, 160)
    assert len(points) > 100


def test_one_segment_is_exported_and_the_command_says_so(filmed, tmp_path, capsys):
    run, _, source = filmed()
    views = [replace(view, segment=int(view.frame >= 3)) for view in run.map.views]
    run.map = replace(build_map(views, run.camera, None), masks=run.map.masks)
    run.segments, run.report = np.int64(run.frames >= 3), replace(run.report, segments=2)
    run.save(tmp_path / "run")
    with pytest.raises(SystemExit, match="0"):
        main(
            ["export", str(tmp_path / "run"), "--format", "colmap", "--source", str(source), "-o", str(tmp_path / "a")]
        )
    assert "segment 1 alone" in capsys.readouterr().err
    assert loaded(tmp_path / "a")[0].num_reg_images() == 7
    assert loaded(export_colmap(run, tmp_path / "b", source=source, segment=0))[0].num_reg_images() == 3
    with pytest.raises(QuorumError, match="no segment 2"):
        export_colmap(run, tmp_path / "c", source=source, segment=2)


def test_without_parallax_or_texture_nothing_is_written(filmed, make_run, tmp_path):
    run, _, source = filmed()
    with pytest.raises(QuorumError, match="no point could be triangulated from 1 images"):
        export_colmap(run, tmp_path, source=source, every=50)
    with pytest.raises(QuorumError, match="no point could be triangulated"):
        export_colmap(make_run([0, 1, 2]), tmp_path, from_map=True)
    run.map = run.map.keeping(torch.zeros(len(run.map.centres), dtype=torch.bool))
    with pytest.raises(QuorumError, match="no depth"):
        export_colmap(run, tmp_path, source=source)
    assert not listing(tmp_path)


def test_images_are_spaced_by_motion_and_not_by_time():
    poses = np.tile(np.eye(4), (6000, 1, 1))
    poses[3000:, 0, 3] = np.linspace(0, 10, 3000)
    chosen = spaced(poses, Camera.centred(640, 480, 500.0), 1.0)
    assert 290 < len(chosen) < 310
    assert chosen[0] == 0
    assert chosen[1] > 3000
