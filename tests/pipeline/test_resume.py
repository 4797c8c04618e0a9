import json
import resource
import shutil
import signal
import subprocess
import sys
from threading import Event

import cv2
import numpy as np
import pytest

import quorum
from quorum import QuorumError
from quorum.pipeline.result import RUN_FILES
from quorum.pipeline.workspace import WORK

# The command, with a checkpoint after every frame. It reports each frame, and goes on when it is told to.
GATED = """
import sys, quorum.cli.run, quorum.pipeline.workspace as workspace
from contextlib import nullcontext
workspace.MIN_INTERVAL, workspace.SHARE = 0, 1e9
def report(progress):
    print("finishing" if progress.finishing else progress.frames, flush=True)
    sys.stdin.readline()
quorum.cli.run.progress_bar = lambda name: nullcontext(report)
quorum.cli.main(sys.argv[1:])
"""


class Crash(BaseException):
    pass


def stopped_after(frames):
    stop = Event()
    return {"stop": stop, "progress": lambda progress: progress.frames >= frames and stop.set()}


def crashing_after(frames):
    def crash(progress):
        if progress.frames >= frames:
            raise Crash

    return crash


def names(folder):
    return {path.name for path in folder.iterdir()}


def results(folder):
    return {name: (folder / name).read_bytes() for name in RUN_FILES}


@pytest.fixture
def eager(monkeypatch):
    """Make checkpoints and shelve keyframes as soon as possible, as only a long run would."""
    monkeypatch.setattr("quorum.pipeline.workspace.MIN_INTERVAL", 0)
    monkeypatch.setattr("quorum.pipeline.workspace.SHARE", 1e9)
    monkeypatch.setattr("quorum.slam.graph.RESIDENT_KEYFRAMES", 2)


@pytest.fixture(scope="module")
def whole(amble_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return quorum.run(amble_folder, folder, config="geometry", device="cpu"), folder


@pytest.fixture
def run(amble_folder, tmp_path):
    return lambda source=amble_folder, **options: quorum.run(
        source, tmp_path / "run", **{"config": "geometry", "device": "cpu"} | options
    )


@pytest.fixture
def launch(amble_folder, tmp_path):
    """Return a function that starts the command and leaves it waiting after a frame, or at "finishing"."""
    started = []

    def start(until, *options):
        arguments = ["run", amble_folder, "-o", tmp_path / "run", "--config", "geometry", "--device", "cpu", *options]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        started.append(process := subprocess.Popen([sys.executable, "-c", GATED, *arguments], text=True, **pipes))
        advance(process, until)
        return process

    yield start
    for process in started:
        with process:
            process.kill()


def advance(process, until):
    while (line := process.stdout.readline().strip()) != str(until):
        assert line, process.stderr.read()
        print(file=process.stdin, flush=True)


def test_a_stopped_run_is_valid_and_resumes_to_the_same_result(run, whole, tmp_path, assert_same):
    for frames, resumed in ((2, 0), (15, 2)):  # before there is any depth, and after
        run(resume=True, **stopped_after(frames))
        report = quorum.load(tmp_path / "run").report
        assert (report.partial, report.frames, report.resumed) == (True, frames, resumed)
        assert "partial" in report.warnings[0]
    with pytest.raises(QuorumError, match="--resume"):
        run()
    assert_same(run(resume=True), whole[0])
    assert names(tmp_path / "run") == set(RUN_FILES)
    before, updates = results(tmp_path / "run"), []
    (tmp_path / "run" / ".committed").mkdir()  # as a kill just after the commit leaves it
    (tmp_path / "run" / "report.json").rename(tmp_path / "run" / ".committed" / "report.json")
    assert run(resume=True, overwrite=True, progress=updates.append).report.resumed == 15
    assert (updates, results(tmp_path / "run")) == ([], before)


@pytest.mark.parametrize("given", ["field", "depth", "everything"])
def test_resuming_is_exact_with(given, run, eager, amble, amble_folder, colour_stack, tmp_path, assert_same):
    options = {"config": "default", "stack": colour_stack} if given == "field" else {"depth": tmp_path / "depth"}
    (tmp_path / "depth").mkdir()
    for number, depth in enumerate(amble.depths):
        cv2.imwrite(str(tmp_path / "depth" / f"{number}.png"), np.uint16(1000 * depth))
    if given == "everything":
        np.savetxt(tmp_path / "poses.txt", amble.poses.reshape(-1, 16))
        options |= {"poses": tmp_path / "poses.txt", "intrinsics": (186, 186, 95.5, 71.5)}
    options |= {"start": 1, "end": "0.7s", "stride": 2 - (given == "field")}
    expected = quorum.run(amble_folder, **{"config": "geometry", "device": "cpu"} | options)
    with pytest.raises(Crash):
        run(progress=crashing_after(expected.report.frames - 3), **options)
    resumed = run(resume=True, **options)
    assert 0 < resumed.report.resumed < resumed.report.frames
    assert_same(resumed, expected)
    if given == "everything":  # depth and poses go by the input's own numbers
        assert resumed.input_frames.tolist() == list(range(1, 21, 2))
        np.testing.assert_allclose(resumed.poses, amble.poses[1:21:2], atol=1e-9)


def test_only_the_same_run_is_resumed(run, eager, whole, amble_folder, tmp_path):
    with pytest.raises(Crash):
        run(progress=crashing_after(2))
    with pytest.raises(QuorumError, match=r"tracking\.window was 6, and is now 5"):
        run(resume=True, overwrite=True, overrides=["tracking.window=5"])
    with pytest.raises(QuorumError, match=r"inputs\.stride"):
        run(resume=True, stride=2)
    moved = shutil.copytree(amble_folder, tmp_path / "moved")
    shutil.copy(moved / "3.png", moved / "20.png")
    with pytest.raises(QuorumError, match="the input is not the same"):
        run(moved, resume=True)
    with pytest.raises(QuorumError, match=r"the input is not the same.*--overwrite"):
        quorum.run(moved, whole[1], config="geometry", resume=True)
    with pytest.raises(QuorumError, match="no such file"):
        run(tmp_path / "absent", overwrite=True)
    shutil.copy(amble_folder / "20.png", moved)
    assert run(moved, resume=True, **stopped_after(3)).report.resumed


def test_bad_input_leaves_nothing_in_the_way(run, eager, amble, tmp_path):
    with pytest.raises(QuorumError, match="no such file"):
        quorum.run(tmp_path / "absent", tmp_path / "a" / "b")
    assert not names(tmp_path)
    (depth := tmp_path / "depth").mkdir()
    for number in range(len(amble.images)):
        cv2.imwrite(str(depth / f"{number}.png"), np.full((144, 192), 200, np.uint8 if number == 3 else np.uint16))
    with pytest.raises(QuorumError, match="not a depth image"):
        run(depth=depth)
    assert run(end=2).report.frames == 2
    assert names(tmp_path / "run") == set(RUN_FILES)


@pytest.mark.parametrize("finishing", [False, True])
def test_a_full_disk_is_named_and_costs_nothing(finishing, run, eager, whole, tmp_path, assert_same):
    folder, limits = shutil.copytree(whole[1], tmp_path / "run"), resource.getrlimit(resource.RLIMIT_FSIZE)
    report = json.loads((folder / "input.json").read_text())
    (folder / "input.json").write_text(json.dumps(report | {"origin": None}))  # some other run
    before = results(folder)

    def fill(progress):
        if progress.finishing if finishing else progress.frames == 12:
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))

    try:
        with pytest.raises(QuorumError, match=r"cannot write to .*: file too large.*--resume"):
            run(overwrite=True, progress=fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (results(folder), names(folder)) == (before, {*RUN_FILES, WORK})
    resumed = run(resume=True)
    assert resumed.report.resumed == 24 if finishing else resumed.report.resumed > 0
    assert_same(resumed, whole[0])


def test_a_killed_run_keeps_others_out_while_it_lives_and_loses_nothing(run, launch, whole, tmp_path, assert_same):
    quorum.run(whole[0].origin.name, tmp_path / "run", config="geometry", end=2)
    before = results(tmp_path / "run")
    process = launch(14, "--overwrite")
    with pytest.raises(QuorumError, match="another run is writing"):
        run(overwrite=True)
    print(file=process.stdin, flush=True)
    process.kill()
    process.wait()
    process = launch("finishing", "--resume")
    process.kill()
    process.wait()
    assert results(tmp_path / "run") == before
    (tmp_path / "run" / ".partial-abcd1234" / "files").mkdir(parents=True)  # as a kill while saving leaves it
    resumed = run(resume=True)
    assert (resumed.report.resumed, names(tmp_path / "run")) == (24, set(RUN_FILES))
    assert_same(resumed, whole[0])


def test_one_signal_saves_a_partial_run_and_a_second_stops_at_once(run, launch, whole, tmp_path, assert_same):
    process = launch(5)
    process.terminate()
    out, _ = process.communicate()
    assert (process.returncode, "partial run" in out) == (128 + signal.SIGTERM, True)
    before = results(tmp_path / "run")
    process = launch(12, "--resume")
    process.send_signal(signal.SIGINT)
    print(file=process.stdin, flush=True)
    advance(process, "finishing")
    while process.poll() is None:  # until one is late enough not to be taken for the first one's echo
        process.send_signal(signal.SIGINT)
        Event().wait(0.1)
    errors = process.stderr.read()
    assert ("--resume" in errors, "Traceback" in errors, results(tmp_path / "run")) == (True, False, before)
    resumed = run(resume=True)
    assert resumed.report.resumed == 12
    assert_same(resumed, whole[0])


def test_a_stop_never_replaces_a_finished_run(run, launch, whole, tmp_path, assert_same):
    run(end=2)
    before, process = results(tmp_path / "run"), launch(5, "--overwrite")
    process.terminate()
    _, errors = process.communicate()
    assert (process.returncode, "as it was" in errors) == (128 + signal.SIGTERM, True)
    assert results(tmp_path / "run") == before
    resumed = run(resume=True)
    assert resumed.report.resumed == 5
    assert_same(resumed, whole[0])


def test_a_checkpoint_is_given_up_only_for_its_own_saved_result(run, eager, tmp_path, monkeypatch):
    run(end=3)
    with pytest.raises(Crash):  # the same input and settings, as a camera's every run has
        run(end=3, overwrite=True, progress=crashing_after(3))
    with monkeypatch.context() as patched:  # as if killed just after saving
        patched.setattr("quorum.pipeline.checkpoint.Checkpoint.discard", lambda _: None)
        assert run(end=3, resume=True).report.resumed
    updates = []
    run(end=3, resume=True, progress=updates.append)
    assert (updates, names(tmp_path / "run")) == ([], set(RUN_FILES))


def test_a_run_s_summary_is_not_taken_for_a_clip(run, whole):
    with pytest.raises(QuorumError, match="is a run, not an input"):
        run(whole[1])
