import base64
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
import torch

from quorum.geometry import Camera
from quorum.geometry.view import DepthView
from quorum.mapping import MapObject, build_map
from quorum.mapping.frame import Ground, Scale
from quorum.mapping.objects import BestView, Box
from quorum.pictures import decompress
from quorum.pipeline.drawing import splat
from quorum.pipeline.overview import Room
from quorum.pipeline.page import write_page
from quorum.pipeline.summary import summary_picture

MARKUP = '<script>alert("$x")</script>'
FLOOR, CEILING = (20, 200, 40), (200, 20, 200)


class Page(HTMLParser):
    def __init__(self, run, folder):
        super().__init__()
        self.tags, self.text, self.links = set(), "", []
        write_page(run, folder / "report.html")
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_holds_the_facts_and_pictures_and_no_markup_of_the_user_s(make_run, tmp_path):
    run = make_run([1.0, 2.0, 3.0])
    thing = MapObject(7, MARKUP, Box((0, 0, 1), (0.1, 0.2, 0.3)), torch.ones(1), BestView(1, (0.9, 0.9, 1, 1)))
    run.map = replace(run.map, objects=(thing,), scale=Scale(MARKUP, 0.05))
    run.report.warnings, run.report.stages = [MARKUP + "\udcff"], {MARKUP: 2.5}
    page = Page(run, tmp_path)
    assert "script" not in page.tags
    assert page.text.count(MARKUP) == 4
    assert all(fact in page.text for fact in ("3of 3 frames tracked", "64 × 48 px", "±5%", "2.5 s", "0.10 × 0.20"))
    summary, thumbnail = (
        base64.b64decode(link.removeprefix("data:image/jpeg;base64,"), validate=True) for link in page.links
    )
    assert decompress(np.frombuffer(summary, np.uint8)).shape == (750, 1500, 3)
    assert decompress(np.frombuffer(thumbnail, np.uint8))[5, 5].tolist() == pytest.approx([200, 30, 10], abs=4)


@pytest.mark.parametrize(
    ("warning", "shown"),
    [
        ("cannot read /home/ada lovelace/clips/a.mp4 to its end", "cannot read …/a.mp4 to its end"),
        (r"skipped (C:\Users\ada\1.png and 2 more)", "skipped (…/1.png and 2 more)"),
        ("rtsp://ada:secret@camera.test/live?key=1 broke", "(address) broke"),
        ("3 / 4 of the frames in rgb/ move at 2 m/s", "3 / 4 of the frames in rgb/ move at 2 m/s"),
    ],
)
def test_the_page_names_no_folders_or_addresses(make_run, tmp_path, warning, shown):
    run = make_run([])
    run.report.warnings = [warning]
    assert f"\n{shown}\n" in Page(run, tmp_path).text


@pytest.mark.parametrize("unit", [1e-3, 1.0])
def test_a_ceiling_does_not_hide_the_floor(make_run, unit):
    def view(frame, colour, turn):
        pose, ones = torch.diag(torch.tensor([1.0, turn, turn, 1.0], dtype=torch.float64)), torch.ones(48, 64)
        image = torch.tensor(colour, dtype=torch.uint8).repeat(48, 64, 1)
        return DepthView(frame, frame, 0, pose, ones / unit, ones, ones, ones, image)

    run, camera = make_run([0.0, 1.0]), Camera.centred(64, 48, 40.0)
    run.poses[:, :3, 3] = 0
    run.map = replace(build_map([view(0, FLOOR, -1), view(1, CEILING, 1)], camera, None), ground=Ground("given"))
    assert 0 < Room.of(run).roof < unit
    plan = summary_picture(run)[:, :750]
    floor, ceiling = (np.isclose(plan, colour, atol=8).all(-1).mean() for colour in (FLOOR, CEILING))
    assert (floor > 0.3, ceiling) == (True, 0)
    run.map = run.map.keeping(run.map.centres[:, 2] < 0)
    assert Room.of(run).roof == np.inf


def test_a_near_point_hides_a_far_one_whatever_their_sizes():
    index = splat(np.array([[10.0, 10], [10, 10], [-5, 3]]), np.array([2.0, 1, 0.5]), np.array([13.0, 3, 3]), (30, 20))
    assert [int((index == point).sum()) for point in range(3)] == [13 * 13 - 9, 9, 0]


def test_drawing_does_not_import_matplotlib():
    check = "import sys, quorum.pipeline.page; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
