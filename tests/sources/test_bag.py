import sqlite3
import sys

import cv2
import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from quorum import QuorumError
from quorum.sources import open_source

WIDTH, HEIGHT, EPOCH = 64, 48, 1_700_000_000
ORANGE = np.full((HEIGHT, WIDTH, 3), (200, 120, 40), np.uint8)
GREY = np.full((HEIGHT, WIDTH, 3), 200, np.uint8)


def raw(values, encoding, padding=0, height=HEIGHT):
    rows = np.pad(np.frombuffer(values.tobytes(), np.uint8).reshape(len(values), -1), [(0, 0), (0, padding)])
    fields = {"height": height, "width": values.shape[1], "encoding": encoding, "step": rows.shape[1]}
    return "Image", fields | {"is_bigendian": int(values.dtype.byteorder == ">"), "data": rows.ravel()}


def compressed(image, suffix, description):
    return "CompressedImage", {"format": description, "data": cv2.imencode(suffix, image)[1].ravel()}


def camera_info(focal):
    fields = {"height": 2 * HEIGHT, "width": 2 * WIDTH, "distortion_model": "plumb_bob", "binning_x": 2, "binning_y": 2}
    matrices = {"d": np.zeros(5), "k": np.diag([focal, focal, 1.0]), "r": np.eye(3), "p": 0.9 * focal * np.eye(3, 4)}
    return "CameraInfo", fields | {name: matrix.ravel() for name, matrix in matrices.items()}


def mosaic(pattern):
    cell = [ORANGE[0, 0, "rgb".index(letter)] for letter in pattern]
    return np.tile(np.reshape(cell, (2, 2)), (HEIGHT // 2, WIDTH // 2))


def write_bag(path, topics, storage=rosbag2.StoragePlugin.SQLITE3, stamped=True):
    """Each topic is a list of messages, stamped ten a second and recorded a little later."""
    old = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if old else Stores.ROS2_HUMBLE)
    types = {name.rpartition("/")[2]: kind for name, kind in store.types.items() if "visualization" not in name}
    with rosbag1.Writer(path) if old else rosbag2.Writer(path, version=9, storage_plugin=storage) as writer:
        for topic, messages in topics.items():
            name = f"sensor_msgs/msg/{messages[0][0]}"
            connection = writer.add_connection(topic, name, typestore=store)
            for number, (kind, fields) in enumerate(messages):
                time = store.types["builtin_interfaces/msg/Time"](EPOCH * stamped, number * 10**8 * stamped)
                fields = {key.upper() if old and len(key) == 1 else key: value for key, value in fields.items()}
                fields["header"] = types["Header"](*[number] * old, time, "camera")
                if kind == "CameraInfo":
                    fields["roi"] = types["RegionOfInterest"](0, 0, 0, 0, False)
                data = (store.serialize_ros1 if old else store.serialize_cdr)(store.types[name](**fields), name)
                writer.write(connection, EPOCH * 10**9 + (number + 3) * 10**8, data)
    return path


@pytest.mark.parametrize("kind", ["ros1", "sqlite3", "mcap", "bare db3", "bare mcap", "without definitions"])
def test_every_kind_of_bag_gives_its_colour_topic_with_stamps_and_focal_length(tmp_path, kind):
    topics = {
        "/cam/depth/image_raw": [raw(np.ones((HEIGHT, WIDTH), "<u2"), "16UC1")],
        "/cam/depth/camera_info": [camera_info(70)],
        "/cam/infra/image_raw": [raw(GREY[:, :, 0], "mono8")],
        "/cam/colour/image_raw": [raw(ORANGE + n, "rgb8") for n in range(6)],
        "/cam/colour/image_raw/compressed": [compressed(ORANGE, ".jpg", "jpeg")],
        "/cam/colour/camera_info": [camera_info(100)],
    }
    storage = rosbag2.StoragePlugin.MCAP if "mcap" in kind else rosbag2.StoragePlugin.SQLITE3
    path = write_bag(tmp_path / ("a.bag" if kind == "ros1" else "a"), topics, storage)
    if kind.startswith("bare"):
        path = next(path.glob(f"*.{kind.split()[1]}"))
    if kind == "without definitions":
        sqlite3.connect(next(path.glob("*.db3"))).executescript("DELETE FROM message_definitions").connection.close()
    source = open_source(path, start="0.1s", stride=2)
    frames = list(source)
    assert [(frame.position, frame.image[0, 0, 0]) for frame in frames] == [(1, 201), (3, 203), (5, 205)]
    assert [frame.timestamp - EPOCH for frame in frames] == pytest.approx([0.1, 0.3, 0.5], abs=1e-6)
    assert (source.focal_hint, source.input_length, source.warnings, len(source.files)) == (50, 6, [], 1)


def test_common_encodings_become_rgb(tmp_path):
    y, u, v = cv2.cvtColor(ORANGE, cv2.COLOR_RGB2YUV_I420).ravel()[[0, WIDTH * HEIGHT, -1]]
    alpha = np.full((HEIGHT, WIDTH, 1), 255, np.uint8)

    def packed(*pair):
        return np.tile(np.reshape(pair, (2, 2)), (HEIGHT, WIDTH // 2, 1))

    planes = np.vstack([np.full((HEIGHT, WIDTH), y), np.tile([u, v], (HEIGHT // 2, WIDTH // 2))])
    colour = [
        raw(ORANGE, "rgb8", padding=5),
        raw(ORANGE[:, :, ::-1], "bgr8"),
        raw(np.dstack([ORANGE, alpha]), "rgba8"),
        raw(np.dstack([ORANGE[:, :, ::-1], alpha]), "bgra8"),
        raw(ORANGE.astype("<u2") * 256, "rgb16"),
        *(raw(mosaic(pattern), f"bayer_{pattern}8") for pattern in ("rggb", "bggr", "gbrg", "grbg")),
        raw(mosaic("rggb").astype("<u2") * 256, "bayer_rggb16"),
        raw(packed(u, y, v, y), "yuv422", padding=4),
        raw(packed(y, u, y, v), "yuv422_yuy2"),
        raw(planes, "nv12"),
        compressed(ORANGE[:, :, ::-1], ".jpg", "rgb8; jpeg compressed bgr8"),
        compressed(ORANGE[:, :, ::-1], ".png", "png"),
        compressed(mosaic("grbg"), ".png", "bayer_grbg8; png compressed "),
    ]
    level = GREY[:, :, 0].astype("<u2")
    grey = [raw(GREY[:, :, 0], "mono8", 3), raw((level * 256).astype(">u2"), "mono16", 1), raw(level * 16, "mono16")]
    path = write_bag(tmp_path / "a.bag", {f"/{n}": [message] for n, message in enumerate([*colour, *grey])})
    for n, expected in enumerate([ORANGE] * len(colour) + [GREY] * len(grey)):
        (frame,) = open_source(path, topic=str(n))
        assert frame.image.dtype == np.uint8
        assert np.abs(frame.image.astype(int) - expected).max() <= 3, n


def test_a_choice_of_topics_is_put_to_the_user(tmp_path):
    depth = [raw(np.ones((HEIGHT, WIDTH), "<f4"), "32FC1")]
    left, right = [raw(GREY[:, :, 0], "mono8")], [raw(GREY[:, :, 0] // 2, "mono8")]
    path = write_bag(tmp_path / "a.bag", {"/left": left, "/right": right, "/z": depth})
    for topic, cause in [(None, "several.*/left, /right$"), ("/up", "no images on /up.*/left"), ("/z", "32FC1")]:
        with pytest.raises(QuorumError, match=cause):
            open_source(path, topic=topic)
    assert next(open_source(path, topic="/right").frames()).image.max() == 100
    assert open_source(write_bag(tmp_path / "b.bag", {"/left": left, "/z": depth})).width == WIDTH
    with pytest.raises(QuorumError, match="no Image"):
        open_source(write_bag(tmp_path / "c.bag", {"/camera_info": [camera_info(50)]}))


def test_malformed_and_unstamped_images_are_survived(tmp_path):
    messages = [raw(ORANGE, "rgb8"), raw(ORANGE[:20], "rgb8"), raw(ORANGE, "rgb8")]
    source = open_source(write_bag(tmp_path / "a.bag", {"/image": messages}, stamped=False))
    assert [frame.timestamp - EPOCH for frame in source] == pytest.approx([0.3, 0.5], abs=1e-6)
    assert [warning.split()[0] for warning in source.warnings] == ["used", "skipped"]


def test_a_garbled_message_costs_only_its_frame(tmp_path):
    path = write_bag(tmp_path / "a", {"/image": [raw(ORANGE, "rgb8")] * 3})
    garble = "UPDATE messages SET data = substr(data, 1, 9) WHERE id = 2"
    sqlite3.connect(next(path.glob("*.db3"))).executescript(garble).connection.close()
    source = open_source(path)
    assert [frame.position for frame in source] == [0, 2]
    assert source.warnings == ["skipped unreadable images (frame 1)"]


def test_a_rectified_image_takes_the_rectified_focal_length(tmp_path):
    path = write_bag(tmp_path / "a.bag", {"/image_rect": [raw(ORANGE, "rgb8")], "/camera_info": [camera_info(100)]})
    assert open_source(path).focal_hint == pytest.approx(45)


@pytest.mark.parametrize("name", ["a.bag", "a.mcap", "a.db3"])
def test_a_broken_bag_and_a_missing_library_are_each_one_line(tmp_path, name, monkeypatch):
    (tmp_path / name).write_bytes(b"junk" * 99)
    with pytest.raises(QuorumError, match=f"cannot read .*{name} as a bag"):
        open_source(tmp_path / name)
    monkeypatch.setitem(sys.modules, "rosbags.highlevel", None)
    with pytest.raises(QuorumError, match="pip install rosbags"):
        open_source(tmp_path / name)
