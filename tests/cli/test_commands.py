import json
import subprocess
import sys

import pytest

from quorum.cli import main
from quorum.mapping import Answer, Hit, Map, Query

AWKWARD = "[red]$x^{:smile:$"


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path, fake_sessions):
    """Return a function from arguments to exit status, standard output and standard error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return (stop.value.code, *capsys.readouterr())

    return call


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "quorum", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in result.stdout for name in ("run", "query", "export", "eval"))
    assert "torch" not in result.stderr


def test_run_passes_its_options_on_and_the_result_exports(cli, fake_sessions, make_scene, tmp_path):
    (tmp_path / "1").write_text('{"fx": 100, "fy": 100, "cx": 63.5, "cy": 47.5, "w": 128, "h": 96}')
    options = ["--config", "geometry", "--set", "field.enabled=true", "--calibration", "1", "--device", "cpu"]
    status, out, _ = cli("run", make_scene(tmp_path / AWKWARD), "-o", "a/b", *options)
    assert (status, "5 of 5" in out) == (0, True)
    (session,) = fake_sessions
    assert (session.config.field.enabled, session.options["device"], session.options["camera"].fx) == (True, "cpu", 50)
    assert cli("export", "a/b", "--format", "ply", "-o", "c/d")[0] == 0
    assert (tmp_path / "c/d/map.ply").is_file()


def test_run_takes_known_inputs(cli, fake_sessions, make_scene, tmp_path):
    scene = make_scene(tmp_path / "scene")
    assert (
        cli("run", scene, "-o", "run", "--intrinsics", "60, 61,31.5,23.5", "--poses", scene / "groundtruth.txt")[0] == 0
    )
    assert (fake_sessions[0].options["camera"].fy, fake_sessions[0].config.inputs.poses.name) == (61, "groundtruth.txt")
    status, _, err = cli("run", scene, "-o", "other", "--intrinsics", "60,61")
    assert (status, "camera.intrinsics" in err) == (1, True)


def test_the_progress_bar_shows_a_name_as_it_is(cli, make_scene, tmp_path, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    status, out, err = cli("run", make_scene(tmp_path / AWKWARD), "-o", "run")
    assert (status, AWKWARD in err, "5/5 frames" in err, "5/5" in out) == (0, True, True, False)


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", AWKWARD, "-o", "run"],
        ["run", ".", "-o", "run", "--config", AWKWARD],
        ["query", AWKWARD, "chair", "--json"],
        ["export", AWKWARD, "-o", "out"],
        ["eval", "tum", AWKWARD, "--json"],
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(cli, tmp_path, arguments):
    status, out, err = cli(*arguments)
    assert (status, out, err.count("\n"), AWKWARD in err) == (1, "", 1, True)
    assert not any(tmp_path.iterdir())


def test_query_prints_hits_as_a_table_or_as_json(cli, make_run, monkeypatch):
    make_run([0, 1]).save("run")
    assert cli("query", "run", "chair")[0] == 1  # no field
    hit = Hit(7, AWKWARD, 0.75, (1, 2, 3), (4, 5, 6), "moving", 0.9, None)
    monkeypatch.setattr(Map, "query", lambda _, text, limit: Answer([hit] * (text == AWKWARD), Query(text)))
    assert AWKWARD in cli("query", "run", AWKWARD)[1]
    assert json.loads(cli("query", "run", AWKWARD, "--json")[1]) == [hit.to_json()]
    assert json.loads(cli("query", "run", "piano", "--json")[1]) == []
    assert 'like "piano"' in cli("query", "run", "piano", "--json")[2]
    assert "Nothing" in cli("query", "run", "piano")[1]


def test_eval_scores_every_scene_although_one_fails(cli, make_scene, tmp_path):
    (make_scene(tmp_path / "data" / "a_broken") / "frame.png").unlink()
    (make_scene(tmp_path / "data" / "b_untrue") / "groundtruth.txt").unlink()
    make_scene(tmp_path / "data" / "more" / AWKWARD)
    (tmp_path / "data" / "loop").symlink_to(tmp_path / "data")
    status, out, err = cli("eval", "tum", "data", "--json")
    result = json.loads(out)
    assert (status, list(result["failed"]), result["skipped"]) == (1, ["a_broken"], ["b_untrue"])
    assert "a_broken" in err
    score = result["scenes"][f"more/{AWKWARD}"]
    assert (score["ate_cm"], score["scale"], score["tracked"]) == pytest.approx((0, 2, 1), abs=1e-6)
    assert (score["published_ate_cm"], result["mean"]["ate_cm"]) == ({}, None)
    assert (tmp_path / result["plot"]).is_file()


def test_eval_scores_saved_poses_and_sets_only_fr3_beside_the_paper(cli, fake_sessions, make_scene, tmp_path):
    def published_row(name):
        scene = make_scene(tmp_path / name)
        status, out, _ = cli("eval", "tum", scene, "--estimate", scene / "groundtruth.txt")
        assert (status, name in out) == (0, True)
        return next(line.split() for line in out.splitlines() if line.strip().startswith("walking_xyz"))

    assert published_row("rgbd_dataset_freiburg3_walking_xyz") == ["walking_xyz", "0.00", "1.84", "1.20"]
    assert published_row(AWKWARD) == ["walking_xyz", "-", "1.84", "1.20"]
    assert not fake_sessions
