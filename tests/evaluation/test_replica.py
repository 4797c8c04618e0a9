import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from typer import Typer
from typer.testing import CliRunner

import quorum
from quorum.cli.eval_replica import command
from quorum.errors import QuorumError
from quorum.evaluation import semantic
from quorum.evaluation.replica import align, evaluate_replica, map_with_true_geometry
from quorum.evaluation.semantic_truth import read_truth
from quorum.field.pca import AffineMap
from quorum.geometry.pose import from_twist
from quorum.geometry.similarity import Similarity
from quorum.mapping import build_map
from quorum.models import LANGUAGE_MODEL

CLASSES = {"classes": [{"id": 93, "name": "wall"}, {"id": 20, "name": "chair"}, {"id": 7, "name": "bed"}]}
ELSEWHERE = Similarity(from_twist(torch.tensor([1, 2, 3, 0.3, -0.2, 0.5]).double()), 4.0)


@pytest.fixture(autouse=True)
def axes_as_text(monkeypatch):
    monkeypatch.setattr(semantic, "class_embeddings", lambda names, _: torch.eye(len(names)))


@pytest.fixture
def perfect(make_run):
    """A run whose voxels say "chair" left of x = 0.4 and "wall" right of it, except in a gap between them."""
    run = make_run(np.arange(12) / 30)
    world = build_map(list(run.map.views), run.camera, None)
    codes = torch.eye(3)[1 + (world.centres[:, 0] > 0.4).long()].half()
    world = replace(world, voxels=replace(world.voxels, codes=codes), decoder=AffineMap(torch.eye(3), torch.zeros(3)))
    return replace(run, map=replace(world, encoder=LANGUAGE_MODEL).keeping((world.centres[:, 0] - 0.4).abs() > 0.15))


@pytest.fixture
def write_scene(perfect):
    def write(folder):
        (folder / "results").mkdir(parents=True)
        for index in range(12):
            cv2.imwrite(str(folder / f"results/frame{index:06}.jpg"), np.full((96, 128, 3), 99, np.uint8))
        np.savetxt(folder / "traj.txt", perfect.poses.reshape(-1, 16))
        (folder / "info_semantic.json").write_text(json.dumps(CLASSES))
        points = perfect.map.centres
        truth = {"semseg_gt_xyz": points, "semseg_gt_label": torch.where(points[:, 0] > 0.4, 93, 20)}
        torch.save(truth, folder / "external_semseg_gt.pt")
        return folder

    return write


def invoke(*arguments):
    app = Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_a_map_at_the_wrong_scale_scores_fully_only_after_alignment(perfect, write_scene, tmp_path):
    write_scene(tmp_path / "data/any [name]")
    perfect.transformed(ELSEWHERE).save(tmp_path / "run")
    arguments = tmp_path / "data", "--estimate", tmp_path / "run", "-o", tmp_path / "out"
    results = json.loads(invoke(*arguments, "--json").stdout)
    assert results["mean"] == {setting: {"miou": 100, "fmiou": 100, "acc": 100} for setting in semantic.SETTINGS}
    assert results["mean_first_pose"]["with_background"]["miou"] < 99
    assert results["scenes"]["any [name]"]["scale"] == pytest.approx(0.25, rel=1e-3)
    assert results["published"]["RayFronts"]["with_background"] == {"miou": 27.73, "fmiou": 43.37, "acc": 54.45}
    assert results == json.loads((tmp_path / "out/results.json").read_text())
    assert cv2.imread(str(tmp_path / "out/any [name]/segmentation.png")).std() > 0
    assert "already exists" in str(invoke(*arguments).exception)
    text = " ".join(invoke(*arguments, "--overwrite").stdout.split())
    assert all(part in text for part in ("any [name]", "chair", "RayFronts", "not comparable"))
    assert "not made with the true poses" in invoke(*arguments, "--overwrite", "--true-geometry").stderr


def test_a_failed_scene_voids_the_mean_and_keeps_the_others(perfect, write_scene, tmp_path):
    good, bad, unlabelled = (write_scene(tmp_path / "data" / name) for name in ("good", "bad", "deep/unlabelled"))
    (bad / "traj.txt").write_text("".join((good / "traj.txt").read_text().splitlines(True)[:5]))
    (unlabelled / "external_semseg_gt.pt").unlink()
    metric = perfect.transformed(replace(ELSEWHERE, scale=1.0))
    evaluation = evaluate_replica(tmp_path / "data", lambda *_: metric, tmp_path / "out")
    assert evaluation.scores["good"]["first_pose"]["with_background"]["miou"] == 100
    assert "5 poses for 12 frames" in evaluation.failed["bad"]
    assert evaluation.skipped == ["deep/unlabelled"]
    assert evaluation.mean()["with_background"]["miou"] is None


def test_a_run_from_colour_is_given_nothing_else(write_scene, fake_sessions, tmp_path):
    scene = write_scene(tmp_path / "scene")
    (scene / "cam_params.json").write_text("not to be read")
    invoke(scene, "-o", tmp_path / "out")
    (session,) = fake_sessions
    assert (len(session.timestamps), session.options["camera"], session.options["posed"]) == (12, None, False)
    assert session.config == quorum.load_config("default")


def test_true_geometry_maps_every_eleventh_frame_where_it_is(write_scene, perfect, tmp_path):
    scene = write_scene(tmp_path / "scene")
    camera = {"w": 128, "h": 96, "fx": 120, "fy": 120, "cx": 63.5, "cy": 47.5, "scale": 6553.5}
    (tmp_path / "cam_params.json").write_text(json.dumps({"camera": camera}))
    for index in range(12):
        cv2.imwrite(str(scene / f"results/depth{index:06}.png"), np.full((96, 128), 13107, np.uint16))
    run = map_with_true_geometry(scene, quorum.load_config("geometry"), "cpu")
    np.testing.assert_allclose(run.poses, perfect.poses[[0, 11]], atol=1e-6)
    assert (run.map.centres[:, 2] - 2).abs().max() < 1e-3


def test_a_straight_path_is_aligned_by_orientation_and_a_still_one_is_refused():
    poses = torch.eye(4).double().repeat(5, 1, 1)
    with pytest.raises(QuorumError, match="does not move"):
        align(poses, poses)
    poses[:, 0, 3] = torch.arange(5)
    found = align(poses, ELSEWHERE.poses(poses))
    torch.testing.assert_close((found.T_new_old, found.scale), (ELSEWHERE.T_new_old, ELSEWHERE.scale))


def test_the_real_class_list_is_found_where_rayfronts_keeps_it(test_data, tmp_path):
    for folder in ("room0", "semantic_info/room_0"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(test_data / "replica/room0/info_semantic.json", tmp_path / "semantic_info/room_0")
    np.savez(tmp_path / "room0/semseg_gt.npz", semseg_gt_xyz=np.zeros((4, 3)), semseg_gt_label=[93, -1, 0, 20])
    truth = read_truth(tmp_path / "room0")
    assert len(truth.names) == 101
    assert [truth.names[label] if label >= 0 else None for label in truth.labels] == ["wall", None, None, "chair"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("external_semseg_gt.pt", {"semseg_gt_xyz": torch.zeros(2, 3)}, "is damaged"),
        ("external_semseg_gt.pt", {"semseg_gt_xyz": torch.zeros(2, 3), "semseg_gt_label": torch.ones(3)}, "one label"),
        ("external_semseg_gt.pt", {"semseg_gt_xyz": [[0, 0, 0]], "semseg_gt_label": [7], "x": range(1)}, "is damaged"),
        ("info_semantic.json", {}, "must be JSON"),
    ],
    ids=["no labels", "unequal lengths", "more than tensors", "not JSON"],
)
def test_unusable_truth_is_named(write_scene, tmp_path, name, content, message):
    torch.save(content, write_scene(tmp_path / "scene") / name)
    with pytest.raises(QuorumError, match=message):
        read_truth(tmp_path / "scene")


def test_what_cannot_be_scored_is_refused_before_any_run(write_scene, tmp_path):
    assert "found no scene" in str(invoke(tmp_path).exception)
    assert "without the field" in str(invoke(write_scene(tmp_path / "scene"), "--config", "geometry").exception)
