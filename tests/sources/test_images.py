import struct
import zlib

import cv2
import numpy as np
import PIL.Image
import pytest
from PIL.ExifTags import IFD, Base

from quorum import QuorumError
from quorum.sources import open_source


def write(path, level=0, size=(64, 48)):
    PIL.Image.new("RGB", size, (level, 0, 0)).save(path, "PNG")


def levels(source):
    return [int(frame.image[0, 0, 0]) for frame in source]


def test_images_come_in_natural_order_and_other_files_are_ignored(tmp_path):
    for number in range(1, 13):
        write(tmp_path / f"{number}.{'PNG' if number % 2 else 'png'}", number)
    for name in (".DS_Store", "._1.png", "notes.txt"):
        (tmp_path / name).write_text("x")
    source = open_source(tmp_path)
    assert levels(source) == list(range(1, 13))
    assert (source.length_hint, source.warnings, source.focal_hint) == (12, [], None)


def test_names_that_are_unix_times_are_the_timestamps(tmp_path):
    for name in ("1305031102.5", "1305031102.25"):
        write(tmp_path / f"{name}.png")
    assert [frame.timestamp for frame in open_source(tmp_path)] == [1305031102.25, 1305031102.5]


def test_exif_gives_rotation_and_focal_length(tmp_path):
    stored = np.zeros((48, 64, 3), np.uint8)
    stored[:, :32] = 255
    exif = PIL.Image.Exif()
    exif[Base.Orientation] = 6  # the stored left edge is the top
    exif.get_ifd(IFD.Exif)[Base.FocalLengthIn35mmFilm] = 35
    PIL.Image.fromarray(stored).save(tmp_path / "a.JPG", exif=exif)
    source = open_source(tmp_path)
    (frame,) = source
    assert frame.image.shape == (64, 48, 3)
    assert frame.image[:30].min() > 240
    assert source.focal_hint == pytest.approx(64, rel=0.04)


def test_grey_16_bit_and_alpha_images_become_8_bit_rgb(tmp_path):
    cv2.imwrite(str(tmp_path / "1.png"), np.full((239, 321), 100, np.uint8))
    cv2.imwrite(str(tmp_path / "2.png"), np.full((239, 321), 100 * 257, np.uint16))
    cv2.imwrite(str(tmp_path / "3.png"), np.full((239, 321, 4), 100, np.uint8))
    images = np.stack([frame.image for frame in open_source(tmp_path)])
    np.testing.assert_array_equal(images, np.full((3, 239, 321, 3), 100, np.uint8), strict=True)


def test_other_sizes_are_resized_and_other_shapes_skipped(tmp_path):
    for number, size in enumerate([(64, 48), (128, 96), (48, 64), (64, 48)]):
        write(tmp_path / f"{number}.png", number, size)
    source = open_source(tmp_path)
    assert levels(source) == [0, 1, 3]
    assert {frame.image.shape for frame in source} == {(48, 64, 3)}
    assert [warning.split()[0] for warning in source.warnings] == ["resized", "skipped"]


def test_a_tum_folder_follows_its_list_and_survives_bad_entries(tmp_path):
    write(tmp_path / "a.png", 1)
    write(tmp_path / "b c.png", 2)
    (tmp_path / "empty.png").touch()
    (tmp_path / "groundtruth.txt").write_bytes(b"\xff never read")
    (tmp_path / "rgb.txt").write_text("9 empty.png\n8 b c.png\n8 a.png\n7 gone.png\n6 a.png\n")
    source = open_source(tmp_path)
    assert [(frame.index, frame.timestamp) for frame in source] == [(0, 8), (1, 6)]
    assert levels(source) == [2, 1]
    assert "empty.png and 1 more" in source.warnings[0]
    assert "repeat a timestamp" in source.warnings[1]


def test_unusable_folders_are_refused_when_opened(tmp_path):
    with pytest.raises(QuorumError, match="no such file"):
        open_source(tmp_path / "absent")
    with pytest.raises(QuorumError, match="neither"):
        open_source(tmp_path)
    (tmp_path / "1.png").write_text("not a picture")
    with pytest.raises(QuorumError, match=r"no readable frame.*1\.png"):
        open_source(tmp_path)


@pytest.mark.parametrize("size", [(20000, 100), (13000, 13000), (60000, 60000)])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_huge_image_is_judged_by_its_header_alone(tmp_path, size, monkeypatch):
    write(tmp_path / "2.png")
    data = (tmp_path / "2.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", *size) + data[24:29]
    (tmp_path / "3.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    decode, decoded = cv2.imdecode, set()
    monkeypatch.setattr(cv2, "imdecode", lambda file, flags: decoded.add(file.tobytes()) or decode(file, flags))
    source = open_source(tmp_path)
    assert len(list(source)) == 1
    assert "3.png" in source.warnings[0]
    (tmp_path / "2.png").unlink()
    with pytest.raises(QuorumError, match=r"3\.png.*up to 16384 pixels"):
        open_source(tmp_path)
    assert decoded == {data}


def test_exif_rotation_holds_for_a_jpeg_that_is_decoded_small(tmp_path):
    stored, exif = np.zeros((480, 640), np.uint8), PIL.Image.Exif()
    stored[:, :320], exif[Base.Orientation] = 255, 6
    PIL.Image.fromarray(stored).save(tmp_path / "a.jpg", exif=exif)
    source = open_source(tmp_path)
    (frame,) = source.frames((48, 64))
    assert (frame.image.shape, source.warnings) == ((64, 48, 3), [])
    assert frame.image[:30].min() > 240 > 15 > frame.image[34:].max()
