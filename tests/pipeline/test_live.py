import json
import socket
import threading
import time
from contextlib import suppress
from urllib.request import urlopen

import cv2
import numpy as np
import pytest

import quorum
from quorum import QuorumError
from quorum.cli import main
from quorum.pipeline.origin import frames_of
from quorum.viewer import Viewer

SECRETS = ("hunter2", "sesame")


def session(**options):
    return quorum.Session(quorum.load_config("geometry"), "cpu", **options)


def test_updates_tell_the_state_and_their_corrections_keep_a_listener_s_keyframes_right(amble):
    live, black = session(), np.zeros_like(amble.images[0])
    images, known, updates = [black, *amble.images[:20], black, *amble.images[20:]], {}, []
    for number, image in enumerate(images):
        updates.append(update := live.step(image, number / 30))
        known |= {number: update.pose, **update.corrections}
        path = live.path()
        for keyframe in live.route.slam.graph.keyframes:
            np.testing.assert_allclose(known[keyframe.frame], path[keyframe.frame], atol=1e-9)
    states = [update.state for update in updates]
    assert (states[:2], states[20:23]) == (["initialising"] * 2, ["tracking", "lost", "tracking"])
    assert [(u.pose is None, u.segment is None) for u in (updates[0], updates[21])] == [(True, True)] * 2
    assert updates[-1].segment == updates[1].segment
    assert 2 <= sum(bool(update.corrections) for update in updates) < len(images) / 2
    assert (list(live.path(20)), updates[-1].frame) == ([20, 22, 23, 24, 25], 25)


def test_a_false_start_is_taken_back(amble, texture):
    live = session()
    images = [np.ascontiguousarray(texture(77)[:144, :192]), *amble.images[:6]]
    updates = [live.step(image, number / 30) for number, image in enumerate(images)]
    assert updates[0].pose is not None
    assert [frame for update in updates for frame, pose in update.corrections.items() if pose is None] == [0]
    assert 0 not in live.path()


def test_snapshots_from_another_thread_can_be_queried_and_change_nothing(amble, colour_stack, assert_same):
    quiet, watched = (quorum.Session(None, "cpu", stack=colour_stack) for _ in range(2))
    done, seen = threading.Event(), []

    def look():
        while not done.wait(0.02):
            seen.append(watched.snapshot())

    black = np.zeros_like(amble.images[0])
    for live in (quiet, watched):
        live.track(black, -1.0)
    assert (len(watched.snapshot().poses), watched.snapshot().query("wall")) == (0, [])
    (thread := threading.Thread(target=look)).start()
    for live in (watched, quiet):
        for image, timestamp in zip(amble.images, amble.timestamps, strict=True):
            pose = live.track(image, timestamp)
        done.set()
    thread.join()
    snapshot = watched.snapshot()
    assert len({run.report.frames for run in seen}) > 1
    assert all(run.report.tracked == len(run.poses) == run.report.frames - 1 for run in seen)
    np.testing.assert_allclose(snapshot.poses[-1], pose, atol=1e-9)
    assert {hit.label for hit in snapshot.query("wall")} == {"wall"}
    assert_same(watched.finish(), quiet.finish())


@pytest.mark.parametrize("posed", [False, True])
def test_given_poses_are_the_live_ones(amble, posed):
    live = session(camera=quorum.Camera.centred(192, 144, 186.0), posed=posed)
    for number in range(6):
        update = live.step(amble.images[number], number / 30, amble.depths[number], amble.poses[number])
    snapshot = live.snapshot()
    assert (update.state, update.corrections) == ("tracking", {})
    np.testing.assert_array_equal([*live.path().values()], snapshot.poses)
    np.testing.assert_array_equal(snapshot.poses, amble.poses[:6])
    assert snapshot.map.centres[:, 2].median() == pytest.approx(2.4, abs=0.1)  # the far wall


def test_frames_of_an_announced_size_may_come_at_the_working_size(amble):
    config = quorum.load_config("geometry", [f"tracking.pixels={192 * 144}"])
    full, small = quorum.Session(config, "cpu"), quorum.Session(config, "cpu", size=(384, 288))
    for number, image in enumerate(amble.images[:3]):
        poses = full.track(image.repeat(2, 0).repeat(2, 1), number), small.track(image, number)
        np.testing.assert_array_equal(*poses)
    assert small.snapshot().camera == full.snapshot().camera
    with pytest.raises(QuorumError, match="change size"):
        full.track(amble.images[3], 3)


@pytest.fixture
def stream(amble):
    """Return a function that serves motion JPEG on loopback, and then ends or falls silent, and gives its URL."""
    over = threading.Event()

    def send(server, frames, stall):
        with suppress(OSError), server, server.accept()[0] as client:
            client.recv(4096)
            client.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
            for image in amble.images[:frames]:
                file = cv2.imencode(".jpg", image)[1].tobytes()
                head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(file)
                client.sendall(head + file + b"\r\n")
                time.sleep(1 / 30)
            over.wait(60 * stall)

    def serve(frames, stall=False):
        server = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=send, args=(server, frames, stall), daemon=True).start()
        return f"http://me:{SECRETS[0]}@127.0.0.1:{server.getsockname()[1]}/video?key={SECRETS[1]}"

    yield serve
    over.set()


def test_a_stream_is_shown_and_saved_without_its_secrets(stream, tmp_path, capsys, monkeypatch):
    shown, show = [], Viewer.show

    def record(viewer, run, **options):
        with urlopen(viewer.url) as page:
            shown.append((page.status, run.report.frames))
        show(viewer, run, **options)

    monkeypatch.setattr(Viewer, "show", record)
    with pytest.raises(SystemExit, match="0"):
        main(["run", stream(24), "-o", str(tmp_path), "--config", "geometry", "--view", "--port", "0", "--end", "20"])
    run, (out, err) = quorum.load(tmp_path), capsys.readouterr()
    assert (shown[0][0], "live view" in err, "http://127.0.0.1" in out) == (200, False, True)
    assert (run.report.partial, run.numbering[-1] < 20) == (False, True)
    written = b"".join(path.read_bytes() for path in tmp_path.iterdir()) + (out + err).encode()
    assert not any(secret.encode() in written for secret in SECRETS)
    with pytest.raises(QuorumError, match=r"live from http://127\.0\.0\.1"):
        frames_of(run)


def test_a_slow_run_drops_frames_and_says_how_many(stream, tmp_path):
    run = quorum.run(stream(24), tmp_path, config="geometry", progress=lambda _: time.sleep(0.1))
    first, last = run.numbering[[0, -1]]
    assert json.loads((tmp_path / "report.json").read_text())["dropped"] == last + 1 - first - run.report.frames > 0


def test_a_silent_stream_can_be_stopped_and_its_frames_outlive_a_crash(stream, tmp_path):
    url, stop, counts = stream(24, stall=True), threading.Event(), []

    def crash(progress):
        if progress.finishing:
            raise KeyboardInterrupt
        counts.append(progress.frames)
        if progress.frames == 1:
            threading.Timer(1.5, stop.set).start()

    with pytest.raises(KeyboardInterrupt):
        quorum.run(url, tmp_path, config="geometry", stop=stop, progress=crash)
    report = quorum.run(url, tmp_path, config="geometry", resume=True).report  # the server has gone
    assert (report.frames, report.resumed, report.partial) == (counts[-1], counts[-1], False)
    assert not any("stalled" in warning for warning in report.warnings)


def test_a_snapshot_leaves_the_threads_of_tracking_alone(amble, monkeypatch):
    live, changes = session(), []
    for image, timestamp in zip(amble.images[:16], amble.timestamps, strict=False):
        live.track(image, timestamp)
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)
    monkeypatch.setattr("torch.set_num_threads", changes.append)
    assert len(live.snapshot().map.centres) > 0
    assert not changes
