import threading
from fractions import Fraction

import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, ColorTrc

from quorum import QuorumError
from quorum.sources import open_source
from quorum.sources.prefetch import prefetch


def picture(level=200, width=96, height=64):
    """Dark, with a bright top-left corner."""
    image = np.full((height, width, 3), 20, np.uint8)
    image[: height // 2, : width // 2] = level
    return image


def noise(count):
    return list(np.random.default_rng(0).integers(0, 256, (count, 64, 96, 3), np.uint8))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_variable_frame_rate_keeps_presentation_times(write_video, tmp_path, suffix):
    times = [0, 40, 80, 500, 520, 1400]
    source = open_source(write_video(tmp_path / f"clip{suffix}", [picture()] * 6, times))
    assert [frame.timestamp for frame in source] == pytest.approx(np.array(times) / 1000)
    assert [frame.index for frame in source] == list(range(6))
    assert source.warnings == []


def test_a_stream_without_timestamps_is_timed_by_its_rate(write_video, tmp_path):
    times = [frame.timestamp for frame in open_source(write_video(tmp_path / "raw.h264", [picture()] * 4))]
    assert len(times) == 4
    assert (np.diff(times) > 0).all()


def test_joined_recordings_keep_time_moving_forwards(write_video, tmp_path):
    part = write_video(tmp_path / "part.ts", noise(10)).read_bytes()
    (tmp_path / "joined.ts").write_bytes(part + part)
    source = open_source(tmp_path / "joined.ts")
    times = [frame.timestamp for frame in source]
    assert len(times) == 20
    assert (np.diff(times) > 0).all()
    assert any("backwards" in warning for warning in source.warnings)


@pytest.mark.parametrize("turns", [1, 2, -1])
def test_a_rotation_tag_is_applied_once(write_video, tmp_path, turns):
    path = write_video(tmp_path / "clip.mp4", [picture()] * 2, prepare=lambda s: s.set_display_rotation(90 * turns))
    image = next(iter(open_source(path))).image
    assert image.flags.c_contiguous
    assert np.abs(image.astype(int) - np.rot90(picture(), turns)).mean() < 3


@pytest.mark.parametrize("pixels", ["gray", "gray16le", "yuv444p10le"])
def test_grey_and_deep_video_of_odd_size_becomes_8_bit_rgb(write_video, tmp_path, pixels):
    original = picture(width=321, height=239)
    image = next(iter(open_source(write_video(tmp_path / "clip.mkv", [original], codec="ffv1", pixels=pixels)))).image
    assert image.dtype == np.uint8
    assert np.abs(image.astype(int) - original).max() <= 3


# Reference white, 203 nits, in each; read as ordinary video it is a washed-out grey.
@pytest.mark.parametrize(("transfer", "white"), [(ColorTrc.SMPTE2084, 148), (ColorTrc.ARIB_STD_B67, 191)])
def test_hdr_is_converted_for_an_ordinary_display(write_video, tmp_path, transfer, white):
    def tag(stream):
        stream.codec_context.color_trc = transfer
        stream.codec_context.color_primaries = ColorPrimaries.BT2020

    path = write_video(tmp_path / "hdr.mkv", [picture(white)], codec="ffv1", pixels="yuv420p10le", prepare=tag)
    assert next(open_source(path).frames((48, 32))).image[4, 4].min() > white + 10


def test_4k_comes_whole_or_at_the_size_asked_for(write_video, tmp_path):
    original = picture(width=3840, height=2160)
    source = open_source(write_video(tmp_path / "a.mov", [original], codec="mjpeg", pixels="yuvj420p"))
    assert next(source.frames()).image.shape == original.shape
    assert np.abs(next(source.frames((592, 336))).image.astype(int) - picture(width=592, height=336)).mean() < 2


def test_a_video_beyond_the_limits_is_refused_from_its_header(write_video, tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mkv", [picture(width=16400, height=32)], codec="ffv1")
    monkeypatch.delattr("quorum.sources.decoding.Track.decode")
    with pytest.raises(QuorumError, match="16400x32; frames may have"):
        open_source(path)


def test_anamorphic_video_gets_square_pixels(write_video, tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    source = open_source(write_video(tmp_path / "clip.mp4", [picture()], prepare=widen))
    assert (source.width, source.height) == (128, 64)
    assert np.abs(next(source.frames((64, 32))).image.astype(int) - picture(width=64, height=32)).mean() < 3


def test_a_phone_s_focal_length_becomes_a_hint(write_video, tmp_path):
    def tag(stream):
        stream.container.metadata["com.apple.quicktime.camera.focal_length.35mm_equivalent"] = "28"

    path = write_video(tmp_path / "a.mov", [picture()], prepare=tag, options={"movflags": "use_metadata_tags"})
    assert open_source(path).focal_hint == pytest.approx(96 * 28 / 36, rel=0.04)
    assert open_source(write_video(tmp_path / "b.mov", [picture()])).focal_hint is None


@pytest.mark.parametrize(("name", "options"), [("clip.mp4", {"movflags": "faststart"}), ("clip.mkv", {})])
def test_a_truncated_file_keeps_its_frames_and_warns(write_video, tmp_path, name, options):
    path = write_video(tmp_path / name, noise(60), options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    source = open_source(path)
    assert 15 < len(list(source)) < 45
    assert ["cut short" in warning for warning in source.warnings] == [True]


@pytest.mark.parametrize(("name", "content"), [("a.mp4", b""), ("b.mov", b"junk" * 99), ("c.txt", b"words\n" * 999)])
def test_a_file_that_is_no_video_is_refused_by_name(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(QuorumError, match=name):
        open_source(tmp_path / name)


def test_a_name_with_a_colon_is_a_file(write_video, tmp_path, monkeypatch):
    write_video(tmp_path / "take:1.mp4", [picture()] * 2)
    monkeypatch.chdir(tmp_path)
    assert len(list(open_source("take:1.mp4"))) == 2


def test_a_real_portrait_hdr_clip_is_upright(test_data):
    source = open_source(test_data / "videos/iphone_hdr_portrait.MOV")
    images = [frame.image for frame in source]
    assert [image.shape for image in images] == [(1280, 720, 3)] * 4
    assert images[0][:400].mean() > images[0][-400:].mean() + 50  # the sky is at the top
    assert source.warnings == []


def test_prefetch_is_bounded_and_stops_with_its_consumer():
    made = []
    items = prefetch((made.append(n) or n for n in range(1000)), depth=3)
    assert [next(items), next(items)] == [0, 1]
    items.close()
    assert len(made) <= 5
    assert not any(thread.name.startswith("quorum-decode") for thread in threading.enumerate())


def test_prefetch_raises_a_producer_s_error_in_its_turn():
    items = prefetch((1 / n for n in (1, 0)), depth=3)
    assert next(items) == 1
    with pytest.raises(ZeroDivisionError):
        next(items)
