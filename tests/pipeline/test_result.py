import json
import shutil

import cv2
import numpy as np
import pytest

import quorum
from quorum import QuorumError
from quorum.pipeline.result import RUN_FILES


@pytest.fixture(scope="module")
def original(make_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    make_run([1.0, 2.0, 3.0]).save(folder)
    return folder


@pytest.fixture
def saved(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_run_survives_saving(make_run, tmp_path, count):
    run = make_run(1305031102.175304 + np.arange(count))
    run.frames, run.segments, run.report.frames = 2 * run.frames, run.frames // 2, 2 * count
    run.taken = list(range(10, 10 + 6 * count, 3))
    run.save(tmp_path / "new" / "run")
    loaded = quorum.load(tmp_path / "new" / "run")
    for name in ("timestamps", "poses", "frames", "segments", "input_frames", "numbering"):
        np.testing.assert_allclose(getattr(loaded, name), getattr(run, name), rtol=0, atol=1e-6)
    assert (loaded.camera, loaded.report, loaded.config) == (run.camera, run.report, run.config)
    listed = (tmp_path / "new" / "run" / "frames.txt").read_text().splitlines()[1:]
    assert [int(line.split()[0]) for line in listed] == [10, 16, 22][:count]
    assert loaded.map.centres.equal(run.map.centres)
    assert set(contents(tmp_path / "new" / "run")) == set(RUN_FILES)


def test_a_run_is_replaced_only_when_asked_and_other_files_stay(make_run, saved):
    (saved / "notes.txt").write_text("mine")
    with pytest.raises(QuorumError, match="--overwrite"):
        make_run([5.0]).save(saved)
    make_run([5.0]).save(saved, overwrite=True)
    assert quorum.load(saved).timestamps.tolist() == [5.0]
    assert (saved / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["camera.json", "report.json"])
def test_a_user_s_file_with_one_of_our_names_is_never_replaced(make_run, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(QuorumError, match=name):
        make_run([1.0]).save(tmp_path, overwrite=True)
    assert contents(tmp_path) == {name: b"{}"}


def test_a_failed_save_leaves_the_earlier_run_whole(make_run, saved, monkeypatch):
    def fail(*_):
        raise OSError("disk full")

    before = contents(saved)
    monkeypatch.setattr("quorum.pipeline.summary.draw_summary", fail)
    with pytest.raises(OSError, match="disk full"):
        make_run([5.0]).save(saved, overwrite=True)
    assert contents(saved) == before


def test_new_keys_are_tolerated_but_a_new_format_is_not(saved):
    report = json.loads((saved / "report.json").read_text())
    (saved / "report.json").write_text(json.dumps(report | {"extra": 1}))
    (saved / "config.toml").write_text("field.enabled = false\nretired.setting = 3\n")
    assert not quorum.load(saved).config.field.enabled
    (saved / "report.json").write_text(json.dumps(report | {"version": 2}))
    with pytest.raises(QuorumError, match="format 2"):
        quorum.load(saved)


@pytest.mark.parametrize("name", sorted(set(RUN_FILES) - {"summary.png", "report.html", "input.json", "focals.txt"}))
def test_a_damaged_or_missing_file_is_named(saved, name):
    (saved / name).write_text("rubbish")
    with pytest.raises(QuorumError, match=name):
        quorum.load(saved)
    (saved / name).unlink()
    with pytest.raises(QuorumError, match=name):
        quorum.load(saved)


def test_a_run_from_before_inputs_were_recorded_opens_and_saves_again(saved):
    (saved / "input.json").write_text("rubbish")
    with pytest.raises(QuorumError, match=r"input\.json"):
        quorum.load(saved)
    (saved / "input.json").unlink()
    run = quorum.load(saved)
    assert (run.origin, run.input_frames.tolist(), run.numbering.tolist()) == (None, [0, 1, 2], [0, 1, 2])
    run.save(saved, overwrite=True)
    assert quorum.load(saved).input_frames.tolist() == [0, 1, 2]


def test_the_summary_shows_the_cloud_and_the_keyframes(original):
    wall = np.isclose(cv2.imread(str(original / "summary.png")), [10, 30, 200], atol=2).all(-1)
    assert all(half.any() for half in np.hsplit(wall, 2))
