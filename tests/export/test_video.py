from dataclasses import replace

import av
import cv2
import numpy as np
import pytest
import torch

from quorum import QuorumError
from quorum.export.video import export_video
from quorum.export.video_panels import Panels
from quorum.geometry import Camera
from quorum.mapping.pictures import Pictures
from quorum.pipeline.palette import INK, PANEL
from quorum.sources import Frame

TIMES = [100.0, 100.04, 100.05, 100.3, 100.34]
WALL, INPUT = (200, 30, 10), (20, 160, 220)


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "input").mkdir()
    cv2.imwrite(str(folder / "frame.png"), np.full((48, 64, 3), INPUT[::-1], np.uint8))
    (folder / "rgb.txt").write_text("".join(f"{time} frame.png\n" for time in TIMES))
    return folder


def test_the_video_has_four_panels_at_the_input_s_times(make_run, source, tmp_path):
    run, mask = make_run(TIMES), torch.zeros(24, 32, dtype=torch.uint8)
    mask[12:, :8] = 255
    run.map = replace(run.map, masks=Pictures.pack([mask] * 5))
    tracked = {name: np.delete(getattr(run, name), 3, 0) for name in ("timestamps", "poses", "frames", "segments")}
    path = export_video(replace(run, **tracked), tmp_path / "a: b", source=source)
    with path.open("rb") as file, av.open(file) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.pix_fmt) == ("h264", "yuv420p")
        frames = list(container.decode(stream))
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")  # plays while it downloads
    assert [frame.time for frame in frames] == pytest.approx(np.subtract(TIMES, 100), abs=1e-4)
    first, lost = (frames[index].to_ndarray(format="rgb24").astype(int) for index in (0, 3))
    assert first[240, 320] == pytest.approx(INPUT, abs=6)
    assert first[240, 960] == pytest.approx(WALL, abs=6)  # without a field, the map's own colours
    assert first[400, 700] == pytest.approx(INK, abs=25)  # the mover
    assert first[880, 60] == pytest.approx(PANEL, abs=6)
    assert first[720, 320] != pytest.approx(PANEL, abs=30)
    assert np.isclose(first[480:, 640:], WALL, atol=20).all(-1).mean() > 0.05
    assert lost[240, 320] == pytest.approx(INPUT, abs=6)
    assert lost[240, 960] == pytest.approx(PANEL, abs=6)


def test_a_wrong_input_leaves_no_file_and_an_old_video_stays(make_run, source, tmp_path):
    with pytest.raises(QuorumError, match="not the run's input"):
        export_video(make_run([100.0, 100.04, 101.0]), tmp_path / "out", source=source)
    assert not list((tmp_path / "out").iterdir())
    before = export_video(make_run(TIMES[:1]), tmp_path / "out", source=source).read_bytes()
    with pytest.raises(QuorumError, match="--overwrite"):
        export_video(make_run(TIMES), tmp_path / "out", source=source)
    assert (tmp_path / "out" / "video.mp4").read_bytes() == before


@pytest.mark.parametrize("size", [(239, 321), (4000, 70)])
def test_any_shape_of_frame_and_an_empty_map_give_even_sides(make_run, size):
    run = make_run([1.0])
    run.camera, run.map = Camera.centred(*size, 300.0), make_run([]).map
    panels = Panels(run)
    picture = panels.draw(Frame(0, 1.0, np.zeros((*size[::-1], 3), np.uint8), 0), 0.0)
    assert picture.shape[1::-1] == panels.size
    assert all(side % 2 == 0 for side in panels.size)


def test_the_input_panel_undoes_a_zoom(make_run):
    run, image = make_run([1.0]), np.zeros((48, 64, 3), np.uint8)
    image[16:32, 24:40] = 255
    run.zooms.set(0, 2.0)
    row = Panels(run).draw(Frame(0, 1.0, image, 0), 0.0)[240, :640, 0]
    assert (row > 127).sum() == pytest.approx(80, abs=3)
