import json
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from typer import Typer
from typer.testing import CliRunner

from quorum.cli.eval_motion import command
from quorum.errors import QuorumError
from quorum.evaluation.motion import evaluate_motion
from quorum.evaluation.motion_scores import average_precision, calibration, score_motion
from quorum.evaluation.motion_truth import Truth
from quorum.mapping.objects import BestView, Box, MapObject, Observation, Waypoint
from quorum.mapping.pictures import Pictures

TIMES = [100 + n / 10 for n in range(5)]


@pytest.fixture
def scene(make_scene, tmp_path):
    """Five frames, in which objects 4 and 5 move on the left and on the right."""
    folder, ids = make_scene(tmp_path / "scenes" / "room"), np.ones((48, 64), np.uint16)
    ids[12:36, 4:28], ids[12:36, 36:60] = 4, 5
    for name, picture in (("instance", ids), ("moving", np.uint8(255) * (ids > 1))):
        (folder / name).mkdir()
        for frame in range(5):
            cv2.imwrite(str(folder / name / f"{frame}.png"), picture)
    objects = [{"id": 1, "truth": "static"}, {"id": 4, "truth": "moving"}, {"id": 5, "truth": "moving"}]
    (folder / "objects.json").write_text(json.dumps(objects))
    return folder


@pytest.fixture
def run(make_run):
    """A run whose masks have the left mover only."""
    result, mask = make_run(TIMES), torch.zeros(48, 64, dtype=torch.uint8)
    mask[12:36, 4:28] = 255
    result.map = replace(result.map, masks=Pictures.pack([mask] * 5))
    return result


def test_misses_and_duplicates_lower_the_average_precision():
    assert average_precision([1, 2], {1, 2}) == 1
    assert average_precision([1], {1, 2}) == 0.5
    assert average_precision([1, 1, 2], {1, 2}) == pytest.approx((1 + 2 / 3) / 2)
    assert average_precision([1], set()) is None


def test_calibration_compares_forecasts_with_outcomes():
    figures = calibration([(0.9, True), (0.9, False), (0.0, False), (0.0, False)])
    assert list(figures.values()) == pytest.approx([0.2, 0.205, 0.1875])


def test_movers_are_matched_along_their_tracks(scene, run, monkeypatch):
    def mover(number, x, y, probability):
        track = tuple(Waypoint(n, TIMES[n], tuple(run.poses[n, :3, 3] + [x, y, 1])) for n in range(5))
        box, observed = Box(track[0].centre, (0.4, 0.4, 0.4)), Observation(True, 9, 1, probability, 1)
        return MapObject(number, "dog", box, torch.ones(1), BestView(0, (0, 0, 1, 1)), 1, observed, track)

    texts = SimpleNamespace(encode_cached=lambda prompts: torch.ones(len(prompts), 1))
    monkeypatch.setattr("quorum.evaluation.motion_scores.text_encoder", lambda _: texts)
    objects = mover(1, -0.27, 0, 0.7), mover(2, 0, 2, 0.9)
    run.map = replace(run.map, objects=objects, encoder="any")
    figures = score_motion(run, Truth(scene)).figures
    assert (figures["moving_ap"], figures["false_movers"], figures["mask_iou"]) == (0.25, 1, 0.5)


def test_a_failed_scene_leaves_no_mean(scene, run, make_run, make_scene, tmp_path):
    make_scene(scene.parent / "plain")
    runs = {"room": run, "plain": make_run(TIMES)}
    evaluation = evaluate_motion(scene.parent, lambda name, *_: runs[name], tmp_path / "a")
    assert (evaluation.skipped, evaluation.to_json()["rgb"]["mean"]["mask_iou"]) == (["plain"], 0.5)
    evaluation = evaluate_motion(scene.parent, lambda name, *_: runs[name], tmp_path / "b", still=True)
    assert "masks for 0 frames" in evaluation.failed["plain"]
    assert evaluation.to_json()["rgb"]["mean"] is None
    with pytest.raises(QuorumError, match="has a people/ folder"):
        evaluate_motion(scene.parent, lambda *_: run, tmp_path / "c", masks="people")


def test_the_command_scores_a_saved_run(scene, run, tmp_path):
    run.save(tmp_path / "run")
    app, arguments = Typer(), [str(scene), "--estimate", str(tmp_path / "run"), "-o", str(tmp_path / "out")]
    app.command()(command)
    assert "0.50" in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    printed = json.loads(CliRunner().invoke(app, [*arguments, "--json", "--overwrite"]).stdout)
    assert printed["rgb"]["scenes"]["room"]["mask_iou"] == 0.5
    assert cv2.imread(printed["plot"]) is not None
