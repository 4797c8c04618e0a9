import av
import cv2
import numpy as np
import pytest

from quorum import QuorumError
from quorum.sources import open_source
from quorum.sources.decoding import Track

KINDS = {
    "closed.mp4": ("libx264", {"g": "12", "bf": "3", "b_strategy": "0"}),
    "open.mkv": ("libx264", {"x264-params": "keyint=12:open-gop=1:bframes=3:b-adapt=0"}),
    "refresh.ts": ("libx264", {"x264-params": "keyint=12:intra-refresh=1"}),
    "hevc.mp4": ("libx265", {"x265-params": "keyint=12:log-level=none:pools=none", "preset": "ultrafast"}),
    "untimed.h264": ("libx264", {"g": "12"}),
    "vp8.webm": ("libvpx", {"g": "12", "deadline": "realtime"}),
}


def described(frames, first=0):
    return [(frame.index + first, frame.position, frame.timestamp, frame.image.tobytes()) for frame in frames]


def unnumbered(frames):
    return [description[1:] for description in described(frames)]


@pytest.fixture(scope="module")
def clips(tmp_path_factory, write_video, panning):
    folder = tmp_path_factory.mktemp("clips")
    for name, (codec, options) in KINDS.items():
        write_video(folder / name, panning, codec=codec, prepare=lambda s, o=options: setattr(s, "options", o))
    (folder / "joined.ts").write_bytes(2 * write_video(folder / "half.ts", panning[:50]).read_bytes())
    with av.open(folder / "closed.mp4") as whole, av.open(folder / "trimmed.mp4", "w") as trimmed:
        stream = trimmed.add_stream_from_template(whole.streams.video[0])
        for packet in (packet for packet in whole.demux() if packet.size):  # an edit list hides the first five frames
            shift = round(0.2 / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
            trimmed.mux(packet)
    (folder / "images").mkdir()
    for number, image in enumerate(panning):
        cv2.imwrite(str(folder / f"images/{number}.png"), image)
    return folder


@pytest.mark.parametrize("name", [*KINDS, "joined.ts", "trimmed.mp4", "images"])
def test_a_selection_is_a_slice_of_the_whole(clips, name):
    whole = list(open_source(clips / name))
    assert len(whole) == (95 if name == "trimmed.mp4" else 100)  # whose header says 100
    for start, end, stride in [(0, 5, 1), (23, 40, 3), (24, 26, 1), (61, None, 7), (len(whole) - 1, 500, 1)]:
        source = open_source(clips / name, start, end, stride)
        frames = list(source)
        assert unnumbered(frames) == unnumbered(whole[start:end:stride])
        assert [frame.index for frame in frames] == list(range(len(frames)))
        assert source.start == frames[0].timestamp
    first, last = (whole[n].timestamp - whole[0].timestamp for n in (59, 70))
    assert unnumbered(open_source(clips / name, f"{first:.6f}s", f"0:{last:.6f}")) == unnumbered(whole[59:70])


@pytest.mark.parametrize("name", [*KINDS, "joined.ts", "images"])
def test_skipping_gives_the_tail_of_a_whole_pass(clips, name):
    source = open_source(clips / name, start=3, stride=2)
    whole = list(source.frames((48, 32)))
    for skip in (1, 35, len(whole)):
        last = whole[skip - 1].position, whole[skip - 1].timestamp
        assert described(source.frames((48, 32), skip)) == described(whole[skip:])
        assert described(source.frames((48, 32), skip, last)) == described(whole[skip:])


@pytest.mark.parametrize("name", ["closed.mp4", "open.mkv", "hevc.mp4", "trimmed.mp4"])
def test_a_late_start_decodes_only_from_the_keyframe_before_it(clips, name, monkeypatch):
    source, decode, decoded = open_source(clips / name, start=90), Track.decode, []
    monkeypatch.setattr(Track, "decode", lambda *args: (decoded.append(f) or f for f in decode(*args)))
    assert next(iter(source)).position == 90
    assert len(decoded) < 25


def test_skipping_counts_only_what_could_be_read(tmp_path, write_video, panning):
    for number, image in enumerate(panning[:9]):
        cv2.imwrite(str(tmp_path / f"{number}.png"), image)
    (tmp_path / "2.png").write_bytes((tmp_path / "2.png").read_bytes()[:300])
    clip = write_video(tmp_path / "clip.mov", panning[:9], codec="mjpeg", pixels="yuvj420p")
    with av.open(clip) as container:
        lost = list(container.demux())[2]
    with clip.open("r+b") as file:
        file.seek(lost.pos)
        file.write(bytes(lost.size))
    for source in (open_source(tmp_path), open_source(clip)):
        whole = list(source)
        assert len(whole) == 8
        for last in (None, (whole[4].position, whole[4].timestamp)):
            assert described(source.frames(skip=5, last=last)) == described(whole[5:])


@pytest.mark.parametrize("name", ["closed.mp4", "images"])
def test_the_expected_count_is_that_of_the_selection(clips, name):
    for selection in [(), (10, 31, 4), ("1s", "2s", 2), (90, "1:00:00")]:
        source = open_source(clips / name, *selection)
        assert (source.length_hint, source.input_length) == (len(list(source)), 100)
        assert source.partial == bool(selection)


@pytest.mark.parametrize("name", ["closed.mp4", "images"])
@pytest.mark.parametrize(
    ("selection", "cause"),
    [
        ({"start": 100}, "its last is frame 99"),
        ({"start": "1:30"}, "from 90 s to the end"),
        ({"start": 7, "end": "7"}, "end must come after"),
        ({"end": "0s"}, "end must come after"),
        ({"start": "2s", "end": 10}, "no readable frame from 2 s to frame 10"),
        ({"start": "1.5"}, "neither a frame number"),
        ({"end": -3}, "neither a frame number"),
        ({"stride": 0}, "stride"),
        ({"topic": "/camera"}, "not a ROS bag"),
    ],
)
def test_a_selection_of_nothing_is_refused_when_opened(clips, name, selection, cause):
    with pytest.raises(QuorumError, match=cause):
        open_source(clips / name, **selection)


@pytest.mark.parametrize("turns", [0, 1])
def test_decoding_to_a_size_is_area_scaling_of_the_upright_frame(tmp_path, write_video, turns):
    fine = cv2.resize(np.random.default_rng(0).integers(0, 256, (90, 160), np.uint8), (480, 270))
    image = np.repeat(fine[:, :, None], 3, 2)
    clip = write_video(tmp_path / "a.mov", [image], prepare=lambda s: s.set_display_rotation(90 * turns))
    source, size = open_source(clip), (144, 88)[:: -1 if turns else 1]
    expected = cv2.resize(next(source.frames()).image, size, interpolation=cv2.INTER_AREA)
    assert np.std(next(source.frames(size)).image.astype(float) - expected) < 1.5


@pytest.mark.parametrize("shape", [(960, 1280), (962, 1282), (961, 1281)])
def test_a_large_jpeg_is_reduced_without_moving_it(tmp_path, shape):
    image = cv2.resize(np.random.default_rng(0).integers(0, 256, (15, 20), np.uint8), shape[::-1])
    cv2.imwrite(str(tmp_path / "a.jpg"), image)
    source = open_source(tmp_path)
    assert (source.height, source.width) == shape
    expected = cv2.resize(image, (128, 96), interpolation=cv2.INTER_AREA)
    assert np.abs(next(source.frames((128, 96))).image[:, :, 0].astype(int) - expected).mean() < 1
    assert source.warnings == []
