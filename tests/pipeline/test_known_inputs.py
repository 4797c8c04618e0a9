import json

import cv2
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import quorum
from quorum import Camera, QuorumError
from quorum.geometry.pose import from_parts
from quorum.matching import PatchMatcher
from quorum.pipeline.stack import Stack
from quorum.sources import write_camera, write_trajectory

CAMERA = Camera.centred(256, 192, 250.0)
ELSEWHERE = from_parts(Rotation.from_rotvec([0.4, -1.1, 0.7]).as_matrix(), [5.0, -3.0, 2.0]).numpy()


def handheld(times):
    waves = np.sin(times[:, None] * [2.2, 4.0, 1.5, 4.5, 3.0, 3.5]) * [0.5, 0.15, 0.3, 0.1, 0.2, 0.08]
    return waves[:, :3], waves[:, 3:]


@pytest.fixture(scope="module")
def clip(film):
    return film(CAMERA, handheld, 20)


def write_scene(folder, clip, depth_every=1):
    for kind in ("rgb", "depth"):
        (folder / kind).mkdir(parents=True)
    for n, (image, depth) in enumerate(zip(clip.images, clip.depths, strict=True)):
        cv2.imwrite(str(folder / f"rgb/{n}.png"), image[..., ::-1])
        cv2.imwrite(str(folder / f"depth/{n}.png"), np.uint16(5000 * depth))
    times = list(enumerate(clip.timestamps))
    (folder / "rgb.txt").write_text("".join(f"{time:.6f} rgb/{n}.png\n" for n, time in times))
    (folder / "depth.txt").write_text("".join(f"{t + 0.004:.6f} depth/{n}.png\n" for n, t in times[::-depth_every]))
    write_trajectory(folder / "poses.txt", clip.timestamps, ELSEWHERE @ clip.poses)
    write_camera(folder / "camera.json", CAMERA)
    return folder


@pytest.fixture(scope="module")
def scene(clip, tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("scene"), clip)


def travel(poses):
    return np.linalg.norm(poses[-1, :3, 3] - poses[0, :3, 3])


def depth_error(run, clip):
    view = run.map.views[len(run.map.views) // 2]
    truth = cv2.resize(clip.depths[view.frame], view.disparity.shape[::-1])
    return np.median(abs(view.disparity.numpy() * truth - 1))


@pytest.mark.parametrize("every", [1, 7])
def test_sensor_depth_gives_metres_however_seldom_it_comes(clip, tmp_path, every):
    run = quorum.run(write_scene(tmp_path, clip, every), config="geometry", depth=tmp_path / "depth.txt")
    assert run.report.scale_source == "sensor depth"
    assert travel(run.poses) == pytest.approx(travel(clip.poses), rel=0.03)
    assert depth_error(run, clip) < 0.02
    assert any("covers 3 of the 20" in warning for warning in run.report.warnings) == (every == 7)


@pytest.mark.parametrize("others", [(), ("intrinsics",), ("depth",), ("intrinsics", "depth")])
def test_given_poses_are_the_trajectory_and_the_map_is_in_their_frame(clip, scene, others):
    files = {"intrinsics": scene / "camera.json", "depth": scene / "depth"}
    run = quorum.run(scene, config="geometry", poses=scene / "poses.txt", **{name: files[name] for name in others})
    np.testing.assert_allclose(run.poses, ELSEWHERE @ clip.poses, atol=1e-4)
    assert run.report.warnings == []
    assert run.map.scale.metric
    assert run.report.inputs == sorted([*others, "poses"])
    assert depth_error(run, clip) < 0.04
    in_room = (run.map.centres.numpy() - ELSEWHERE[:3, 3]) @ ELSEWHERE[:3, :3]
    assert np.percentile(in_room[:, 2], 70) == pytest.approx(2.4, abs=0.1)  # the far wall
    assert abs(np.dot(run.map.ground.up, ELSEWHERE[:3, 1])) > 0.99
    assert ("tracking" in run.report.stages) == (len(others) < 2)


@pytest.mark.parametrize("complete", [False, True])
def test_world_to_camera_poses_are_noticed(clip, scene, tmp_path, complete):
    write_trajectory(tmp_path / "inverse.txt", clip.timestamps, np.linalg.inv(ELSEWHERE @ clip.poses))
    others = {"intrinsics": scene / "camera.json", "depth": scene} if complete else {}
    run = quorum.run(scene, config="geometry", poses=tmp_path / "inverse.txt", **others)
    assert any("camera to world" in warning for warning in run.report.warnings)


def test_poses_that_cover_no_travel_give_no_metres(clip, scene, tmp_path):
    write_trajectory(tmp_path / "one.txt", clip.timestamps[:1], clip.poses[:1])
    assert not quorum.run(scene, config="geometry", poses=tmp_path / "one.txt").map.scale.metric


def test_poses_stamped_by_frame_number_go_by_order_and_are_not_kept_for_the_next_video(clip, scene, tmp_path):
    write_trajectory(tmp_path / "counted.txt", np.arange(20.0), clip.poses)
    known = {"intrinsics": scene / "camera.json", "depth": scene, "poses": tmp_path / "counted.txt"}
    run = quorum.run(scene, tmp_path / "run", config="geometry", **known)
    np.testing.assert_allclose(run.poses, clip.poses, atol=1e-6)
    assert quorum.load_config(tmp_path / "run" / "config.toml").inputs == quorum.Config().inputs


def test_depth_without_readings_is_reported(clip):
    session = quorum.Session(quorum.load_config("geometry"), "cpu")
    session.track(clip.images[0], 0.0, np.full((48, 64), np.nan))
    assert any("no valid readings" in warning for warning in session.finish().report.warnings)


def test_a_replica_scene_needs_no_conversion(clip, tmp_path):
    results = tmp_path / "room" / "results"
    results.mkdir(parents=True)
    for n, (image, depth) in enumerate(zip(clip.images, clip.depths, strict=True)):
        cv2.imwrite(str(results / f"frame{n:06}.jpg"), image[..., ::-1])
        cv2.imwrite(str(results / f"depth{n:06}.png"), np.uint16(6553.5 * depth))
    (results / "frame000003.jpg").write_bytes(b"")  # the frames after it must keep their own poses and depth
    np.savetxt(tmp_path / "room" / "traj.txt", clip.poses.reshape(-1, 16))
    camera = {"w": 256, "h": 192, "fx": 250, "fy": 250, "cx": 127.5, "cy": 95.5, "scale": 6553.5}
    (tmp_path / "cam_params.json").write_text(json.dumps({"camera": camera}))
    files = {"intrinsics": tmp_path / "cam_params.json", "depth": results, "poses": tmp_path / "room" / "traj.txt"}
    run = quorum.run(tmp_path / "room", config="geometry", **files)
    np.testing.assert_allclose(run.poses, np.delete(clip.poses, 3, 0), atol=1e-9)
    assert float(run.map.centres[:, 2].quantile(0.7)) == pytest.approx(2.4, abs=0.02)


def test_a_depth_network_gives_metres_though_its_scale_wavers(clip):
    random = np.random.default_rng(0)

    def network(image):
        frame = min(range(len(clip.images)), key=lambda n: cv2.norm(clip.images[n], image))
        return torch.from_numpy(cv2.GaussianBlur(clip.depths[frame], (0, 0), 3) * random.uniform(0.93, 1.07))

    session = quorum.Session(quorum.load_config("geometry"), "cpu", stack=Stack(PatchMatcher(), None, depth=network))
    for image, time in zip(clip.images, clip.timestamps, strict=True):
        session.track(image, time)
    run = session.finish()
    assert "network" in run.report.scale_source
    assert travel(run.poses) == pytest.approx(travel(clip.poses), rel=0.08)


def test_a_still_camera_gets_its_depth_from_the_network(clip):
    stack = Stack(PatchMatcher(), None, depth=lambda _: torch.from_numpy(clip.depths[0]))
    session = quorum.Session(quorum.load_config("geometry"), "cpu", stack=stack)
    for time in range(3):
        session.track(clip.images[0], time)
    run = session.finish()
    assert depth_error(run, clip) < 0.02
    assert run.map.scale.metric


def test_a_calibration_network_starts_the_focal_length(scene, tmp_path):
    for n in range(3):
        (tmp_path / f"{n}.png").write_bytes((scene / "rgb" / "0.png").read_bytes())
    stack = Stack(PatchMatcher(), None, lens=lambda image: (1.5 * image.shape[1], torch.tensor([0.0, -0.8, -0.6])))
    run = quorum.run(tmp_path, config="geometry", stack=stack)
    assert run.camera.fx == pytest.approx(384)
    assert run.poses[0, 2, 2] == pytest.approx(-0.6, abs=0.1)  # it looks down


def test_intrinsics_can_be_four_numbers(scene, fake_sessions):
    quorum.run(scene, config="geometry", intrinsics=[250, 251, 127, 96])
    assert fake_sessions[0].options["camera"] == Camera(256, 192, 250, 251, 127, 96)
    with pytest.raises(QuorumError, match="256x192"):
        quorum.run(scene, config="geometry", intrinsics=[517, 516, 318, 255])


def test_inputs_that_cannot_belong_to_the_frames_are_refused_before_any_work(clip, scene, tmp_path, fake_sessions):
    write_trajectory(tmp_path / "late.txt", clip.timestamps + 1e9, clip.poses)
    np.savetxt(tmp_path / "short.txt", clip.poses[:5, :3].reshape(-1, 12))
    np.savetxt(tmp_path / "columns.txt", (ELSEWHERE @ clip.poses).transpose(0, 2, 1).reshape(-1, 16))
    (tmp_path / "square").mkdir()
    cv2.imwrite(str(tmp_path / "square" / "0.png"), np.ones((99, 99), np.uint16))
    for options, cause in [
        ({"poses": tmp_path / "late.txt"}, "same clock"),
        ({"poses": tmp_path / "short.txt"}, "5 entries without times for 20 frames"),
        ({"poses": tmp_path / "columns.txt"}, "row by row"),
        ({"depth": scene / "rgb"}, "not a depth image"),
        ({"depth": tmp_path / "square"}, "99x99"),
        ({"depth": tmp_path / "nowhere"}, "no such"),
    ]:
        with pytest.raises(QuorumError, match=cause):
            quorum.run(scene, config="geometry", **options)
    assert not fake_sessions
