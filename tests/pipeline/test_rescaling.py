import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import typer
from typer.testing import CliRunner

import quorum
from quorum import QuorumError
from quorum.cli.scale import command
from quorum.mapping.frame import Ground
from quorum.mapping.objects import BestView, Box, MapObject
from quorum.pipeline.rescaling import rescale


@pytest.fixture
def run(make_run):
    run, view = make_run(range(20)), BestView(0, (0, 0, 1, 1))
    things = tuple(
        MapObject(n, "door", Box((x, 0, 1), (0.4, 0.1, 2.0)), torch.zeros(0), view) for n, x in ((1, 0), (2, 3))
    )
    return replace(run, map=replace(run.map, objects=things, ground=Ground("given", floor=-1.0)))


@pytest.mark.parametrize(
    ("known", "length"),
    [
        ({"points": ((0, 0, 0), (0, -3, 4))}, 5),
        ({"objects": (1, 2)}, 3),
        ({"frames": (0, 10)}, np.hypot(0.5, 0.02 * np.sin(10))),
        ({"height": 2}, 2),
    ],
)
def test_one_distance_scales_the_path_and_the_map_together(run, known, length):
    scaled = rescale(run, 2.5 * length, **known)
    np.testing.assert_allclose(scaled.poses[:, :3, 3], 2.5 * run.poses[:, :3, 3])
    torch.testing.assert_close(scaled.map.centres, 2.5 * run.map.centres)
    assert (scaled.map.objects[1].box.centre[0], scaled.map.ground.floor) == pytest.approx((7.5, -2.5))
    assert scaled.report.scale_source == scaled.map.scale.source
    assert scaled.map.scale.source.startswith("given")
    assert 0 < scaled.map.scale.uncertainty < 0.2
    assert not run.map.scale.metric


@pytest.mark.parametrize(
    ("metres", "known", "message"),
    [
        (0, {"height": 1}, "positive"),
        (float("nan"), {"height": 1}, "positive"),
        (1e300, {"height": 1}, "cannot be right"),
        (1, {}, "exactly one"),
        (1, {"height": 1, "frames": (0, 1)}, "exactly one"),
        (1, {"height": 9}, "no object 9"),
        (1, {"objects": (1, 1)}, "too short"),
        (1, {"frames": (0, 99)}, "frame 99"),
        (1, {"frames": (0, 19)}, "never joined"),
        (1, {"points": ((0, 0, 0), (1, float("inf"), 0))}, "finite"),
    ],
)
def test_a_distance_that_cannot_be_used_is_refused(run, metres, known, message):
    run.segments[-1] = 1
    with pytest.raises(QuorumError, match=message):
        rescale(run, metres, **known)


def test_the_command_writes_a_copy_or_rescales_in_place(run, tmp_path):
    app, old, new = typer.Typer(), tmp_path / "old", tmp_path / "new"
    app.command()(command)
    run.save(old)

    def call(*options):
        return CliRunner().invoke(app, [str(old), *map(str, options)])

    assert "by 2." in call("--metres", 6, "--objects", 1, 2, "-o", new).output
    assert (quorum.load(old).map.scale.metric, quorum.load(new).poses[10, 0, 3]) == (False, pytest.approx(1))
    assert "--overwrite" in str(call("--metres", 6, "--objects", 1, 2, "-o", new).exception)
    assert call("--metres", 6, "--points", -1, 0, 0, 1, 0, 0).exit_code == 0
    assert quorum.load(old).poses[10, 0, 3] == pytest.approx(1.5)
    assert json.loads((old / "report.json").read_text())["scale_source"] == "given: 6 m between two points"
