import re
import socket
import struct
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from quorum import QuorumError
from quorum.sources import display_name, is_live, live, open_source

FAST = {"tune": "zerolatency", "g": "10", "threads": "1"}


class Server:
    """Serves one connection on loopback by calling `send` with it, and holds it open for as long as that runs."""

    def __init__(self, send):
        self._socket, self.over, self.request = socket.create_server(("127.0.0.1", 0)), threading.Event(), None
        self.address = f"127.0.0.1:{self._socket.getsockname()[1]}"
        threading.Thread(target=self._serve, args=[send], daemon=True).start()

    def _serve(self, send):
        with suppress(OSError), self._socket.accept()[0] as connection:
            self._socket.close()
            send(self, connection)

    def answer(self, connection, *headers):
        self.request = connection.recv(4096)
        connection.sendall("\r\n".join(["HTTP/1.0 200 OK", *headers, "", ""]).encode())

    def close(self):
        self.over.set()
        self._socket.close()


@pytest.fixture
def serve():
    servers = []
    yield lambda send: servers.append(Server(send)) or servers[-1]
    for server in servers:
        server.close()


@pytest.fixture(scope="module")
def clip(tmp_path_factory, write_video, panning):
    path = tmp_path_factory.mktemp("live") / "clip.ts"
    return write_video(path, panning[:75], prepare=lambda stream: setattr(stream, "options", FAST))


def play(clip, connection, frames=None):
    """Send a transport stream at its own 25 frames a second."""
    with av.open(clip) as container:
        data, starts = clip.read_bytes(), [packet.pos for packet in container.demux() if packet.size]
    began = time.monotonic()
    for number, (start, end) in enumerate(list(zip([0, *starts[1:]], [*starts[1:], None], strict=True))[:frames]):
        time.sleep(max(0, began + number / 25 - time.monotonic()))
        connection.sendall(data[start:end])


def test_a_slow_consumer_gets_the_newest_frames_with_their_own_times(serve, clip):
    truth = {frame.timestamp: frame for frame in open_source(clip)}
    server = serve(lambda _, connection: play(clip, connection))
    with open_source(f"tcp://{server.address}") as source:
        frames = [time.sleep(0.2) or frame for frame in source]
    assert (source.live, source.length_hint, source.files, source.warnings) == (True, None, [], [])
    assert [frame.index for frame in frames] == list(range(len(frames)))
    assert 3 <= len(frames) < 25
    sent = [truth[frame.timestamp] for frame in frames]
    assert sent[-1].position == 74
    assert source.dropped == 75 - sent[0].position - len(frames)
    for frame, original in zip(frames, sent, strict=True):
        assert frame.position - frames[0].position == original.position - sent[0].position
        np.testing.assert_array_equal(frame.image, original.image)


@pytest.mark.parametrize("kind", ["tcp", "http", "mkv"])
def test_a_recording_that_arrives_at_once_loses_nothing(serve, clip, kind, write_video, panning, tmp_path):
    data = (write_video(tmp_path / "a.mkv", panning[:75]) if kind == "mkv" else clip).read_bytes()

    def send(server, connection):
        if kind != "tcp":
            server.answer(connection, f"Content-Length: {len(data)}")
        connection.sendall(data)

    with open_source(f"{'tcp' if kind == 'tcp' else 'http'}://{serve(send).address}", start=5, stride=10) as source:
        time.sleep(0.3)  # as when models load
        positions = [time.sleep(0.05) or frame.position for frame in source]
    assert (positions, source.dropped, source.warnings) == (list(range(5, 75, 10)), 0, [])


def test_a_download_without_a_length_keeps_the_frames_that_wait_for_reordering(serve, write_video, panning, tmp_path):
    path = write_video(tmp_path / "a.ts", panning[:30])
    server = serve(lambda server, connection: (server.answer(connection), connection.sendall(path.read_bytes())))
    times = [frame.timestamp for frame in open_source(f"http://{server.address}")]
    assert times == [frame.timestamp for frame in open_source(path)]


def test_an_rtsp_camera_is_given_its_password_and_read_with_its_own_clock(serve, write_video, panning, tmp_path):
    raw = write_video(tmp_path / "a.h264", panning[:50], prepare=lambda stream: setattr(stream, "options", FAST))
    description = "v=0\r\ns=a\r\nt=0 0\r\na=range:npt=0-\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"

    def send(server, connection):
        request = ""
        while not request.startswith("PLAY"):
            request = connection.recv(4096).decode()
            status = "200 OK" if "Basic bWU6cGFzcw==" in request else "401 Unauthorized"
            body = description * request.startswith("DESCRIBE")
            headers = [re.search(r"CSeq: \d+", request)[0], "Session: 1", 'WWW-Authenticate: Basic realm="a"']
            headers += ["Transport: RTP/AVP/TCP;unicast;interleaved=0-1", f"Content-Length: {len(body)}"]
            connection.sendall("\r\n".join([f"RTSP/1.0 {status}", *headers, "", body]).encode())
        frame = 0
        for number, unit in enumerate(raw.read_bytes().split(b"\0\0\1")[1:]):
            packet = struct.pack(">BBHII", 0x80, 96, number, 3600 * frame + 1, 1) + unit.rstrip(b"\0")
            connection.sendall(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
            if unit[0] & 31 in (1, 5):  # a picture, rather than its parameters
                frame += 1
                time.sleep(0.04)

    with open_source(f"rtsp://me:pass@{serve(send).address}/live") as source:
        frames = list(source)
    assert len(frames) > 3
    for frame in frames:
        assert np.abs(frame.image.astype(int) - panning[round(25 * frame.timestamp)]).mean() < 8


def test_a_burst_in_a_live_stream_is_played_rather_than_dropped():
    def receive(reader):
        yield from (live.Picture(n, n / 25, None) for n in range(20))

    reader = live.LiveReader("burst", receive)
    assert len([time.sleep(0.01) for _ in reader.read(print, None)]) > 10


def test_a_web_camera_s_jpegs_are_timed_by_their_arrival(serve, panning):
    def send(server, connection):
        server.answer(connection, "Content-Type: multipart/x-mixed-replace;boundary=frame")
        for image in panning:
            data = cv2.imencode(".jpg", image)[1].tobytes()
            connection.sendall(b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(data))
            connection.sendall(data + b"\r\n")
            time.sleep(0.06)

    began = time.time()
    with open_source(f"http://{serve(send).address}/video") as source:
        times = [frame.timestamp for _, frame in zip(range(5), source, strict=False)]
    assert began - 1 < times[0] < times[-1] < time.time() + 1


@pytest.mark.parametrize("ending", ["stalled", "broke off"])
def test_a_stream_that_fails_ends_its_frames_with_a_warning(serve, clip, monkeypatch, ending):
    def send(server, connection):
        play(clip, connection, 45)
        if ending == "stalled":
            server.over.wait()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    monkeypatch.setattr(live, "PATIENCE", 1.5)
    with open_source(f"tcp://{serve(send).address}") as source:
        assert list(source)[-1].timestamp > open_source(clip).start + 40 / 25
    assert any(ending in warning for warning in source.warnings)


def test_closing_wakes_a_consumer_that_waits(serve, clip):
    server = serve(lambda server, connection: (play(clip, connection, 40), server.over.wait()))
    source = open_source(f"tcp://{server.address}")
    threading.Timer(0.8, source.close).start()
    assert list(source)
    assert source.warnings == []  # so it was not the stall that ended the frames


@pytest.mark.parametrize("trouble", ["refused", "no video within", "401", "Invalid data"])
def test_a_stream_that_cannot_be_opened_is_named_without_its_secrets(serve, monkeypatch, trouble):
    def send(server, connection):
        connection.recv(4096)
        if status := {"401": b"401 Unauthorized", "Invalid data": b"200 OK"}.get(trouble):
            connection.sendall(b"HTTP/1.0 %s\r\nContent-Length: 6\r\n\r\n<html>" % status)
        server.over.wait()

    monkeypatch.setattr(live, "PATIENCE", 0.5 if trouble == "no video within" else 10)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}" if trouble == "refused" else serve(send).address
        url = f"http://me:hunter2@{address}/hunter2?key={'hunter2' * 50}"
        with pytest.raises(QuorumError, match=f"http://{address}.*{trouble}") as refusal:
            open_source(url)
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("rtsp://me:pass@word@camera.test:554/user=me&password=x", "rtsp://camera.test:554"),
        ("RTMP://camera.test/live/key", "rtmp://camera.test"),
        ("http://[::1]:80?key=x", "http://[::1]:80"),
        ("http://me:12/34@camera.test/", "http://"),
        (Path("rtsp://me:pass@camera.test/1"), "rtsp://camera.test"),
    ],
)
def test_a_url_is_named_by_its_host_alone(url, name):
    assert (is_live(url), display_name(url)) == (True, name)


def test_other_schemes_are_refused():
    with pytest.raises(QuorumError, match=r"^gopher://127.0.0.1 is neither"):
        open_source("gopher://me:pass@127.0.0.1/a")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nhttp://{}/a.ts\n#EXT-X-ENDLIST\n"),
        ("list.mp4", "ffconcat version 1.0\nfile http://{}/a.ts\n"),
    ],
)
def test_a_local_playlist_does_not_open_the_network(serve, tmp_path, name, text):
    server = serve(lambda server, connection: server.answer(connection))
    (tmp_path / name).write_text(text.format(server.address))
    with pytest.raises(QuorumError, match=name):
        open_source(tmp_path / name)
    assert server.request is None


class Camera:
    """Stands in for OpenCV's capture. Number 0 gives blue frames until it is unplugged."""

    frames, released = 10**6, False

    def __init__(self, index):
        self.isOpened = lambda: index == 0
        Camera.released = False

    def read(self):
        time.sleep(0.01)
        self.frames -= 1
        return self.frames >= 0, np.full((48, 64, 3), (200, 0, 0), np.uint8)

    def release(self):
        Camera.released = True


@pytest.fixture
def camera(monkeypatch, tmp_path):
    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    monkeypatch.setattr(live, "CLOSING", 10)
    monkeypatch.chdir(tmp_path)


def test_a_camera_is_read_until_the_end_and_then_released(camera):
    with open_source("0", end="0.5s") as source:
        frames = [time.sleep(0.05) or frame for frame in source.frames((32, 24))]
    assert (source.name, source.live, Camera.released) == ("0", True, True)
    assert source.dropped > 0
    assert frames[-1].timestamp - source.start < 0.5
    np.testing.assert_array_equal(frames[0].image, np.full((24, 32, 3), (0, 0, 200)))


def test_a_camera_that_is_absent_or_unplugged_says_so(camera, monkeypatch):
    with pytest.raises(QuorumError, match="camera 1 is absent"):
        open_source("1")
    monkeypatch.setattr(Camera, "frames", 5)
    source = open_source("0")
    assert list(source)[-1].position == 4
    assert "camera 0 stopped" in source.warnings[0]


def test_a_folder_named_0_comes_before_camera_0(camera, panning):
    Path("0").mkdir()
    cv2.imwrite("0/a.png", panning[0])
    assert not is_live("0")
    assert (open_source("0").live, open_source("0").width) == (False, 96)
