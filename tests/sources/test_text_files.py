import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from quorum import Camera, QuorumError
from quorum.sources import read_camera, read_frame_list, read_trajectory, write_camera, write_trajectory

CALIBRATION = {"fx": 500, "fy": 501, "cx": 319.5, "cy": 239.5, "w": 640, "h": 480}
dialects = st.fixed_dictionaries(
    {
        "separator": st.sampled_from([" ", "  ", "\t", ",", ", ", ";"]),
        "newline": st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \n", " # note\n"]),
        "start": st.sampled_from(["", "\ufeff", "\ufeff# title\n", "\n"]),
        "encoding": st.sampled_from(["utf-8", "utf-8", "utf-16-le", "utf-16-be"]),
    }
)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "file.txt"


def spell(rows, separator, newline, start, encoding):
    start = start if encoding == "utf-8" else "\ufeff" + start.lstrip("\ufeff")
    return (start + newline.join(separator.join(row) for row in rows)).encode(encoding)


@given(st.integers(0, 1000), st.integers(0, 5), dialects)
def test_a_trajectory_survives_writing_in_any_dialect(file, seed, count, dialect):
    random = np.random.default_rng(seed)
    times, poses = 1.3e9 + random.random(count), np.tile(np.eye(4), (count, 1, 1))
    for pose in poses:
        pose[:3, :3], pose[:3, 3] = Rotation.from_quat(random.normal(size=4)).as_matrix(), random.normal(size=3)
    write_trajectory(file, times, poses)
    file.write_bytes(spell([line.split() for line in file.read_text().splitlines()], **dialect))
    read_times, read_poses = read_trajectory(file)
    np.testing.assert_allclose(read_times, times, rtol=0, atol=1e-6)
    np.testing.assert_allclose(read_poses, poses, atol=1e-8)


@given(dialects, st.sampled_from(["rgb/1.png", "my frames/é,1.png", "a#1.png"]))
def test_a_frame_list_reads_the_same_in_any_dialect(file, dialect, name):
    file.write_bytes(spell([["1.5", name], ["2e0", "rgb\\2.png"]], **dialect))
    assert read_frame_list(file) == [(1.5, file.parent / name), (2.0, file.parent / "rgb/2.png")]


@given(st.binary(max_size=40) | st.text('0123456789 .,;-e#"\n{}:naif', max_size=60).map(str.encode))
def test_any_bytes_are_read_or_refused_cleanly(file, content):
    file.write_bytes(content)
    for read in (read_trajectory, read_frame_list, read_camera):
        with suppress(QuorumError):
            read(file)


@pytest.mark.parametrize(
    "line", ["1 0 0 0 0 0 1", "1,5 0 0 0 0 0 0 1", "1 nan 0 0 0 0 0 1", "1 0 0 0 0 0 0 0", "1,,0,0,0,0,0,1"]
)
def test_a_bad_pose_is_refused_with_its_line(file, line):
    file.write_text(f"0 0 0 0 0 0 0 1\n{line}\n")
    with pytest.raises(QuorumError, match="line 2"):
        read_trajectory(file)


def test_a_camera_survives_writing(file):
    camera = Camera(321, 239, 300.1, 299.7, 160.2, 118.9, -0.1, 0.02, 0.03)
    write_camera(file, camera)
    assert read_camera(file) == camera


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_calibration_saved_on_windows_reads_the_same(file, encoding):
    file.write_text(json.dumps(CALIBRATION, indent="\t"), encoding=encoding, newline="\r\n")
    assert read_camera(file) == Camera(640, 480, 500, 501, 319.5, 239.5)


def test_a_calibration_is_scaled_only_to_the_same_shape(file):
    file.write_text(json.dumps(CALIBRATION | {"p1": 0, "distortion": [0, 0], "name": "mine"}))
    assert read_camera(file, (320, 240)) == Camera(320, 240, 250, 250.5, 159.5, 119.5)
    assert read_camera(file, (333, 250)).width == 333
    for width, height in [(480, 640), (1280, 720)]:
        with pytest.raises(QuorumError, match=f"640x480.*{width}x{height}"):
            read_camera(file, (width, height))


@pytest.mark.parametrize(
    "change",
    [{"p1": 0.01}, {"k3": 1}, {"K1": 0.2}, {"dist_coeffs": [[0.1, 0]]}, {"model": "OPENCV_FISHEYE"}, {"fx": -1}],
)
def test_a_calibration_that_cannot_be_honoured_is_refused(file, change):
    file.write_text(json.dumps(CALIBRATION | change))
    with pytest.raises(QuorumError, match=next(iter(change))):
        read_camera(file)


def test_a_shutter_that_sweeps_upwards_is_read_back(tmp_path):
    camera = Camera(64, 48, 60.0, 60.0, 31.5, 23.5, readout=-0.02)
    write_camera(tmp_path / "camera.json", camera)
    assert read_camera(tmp_path / "camera.json") == camera
