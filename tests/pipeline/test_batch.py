import json
import os
import signal
import socket
from contextlib import suppress
from pathlib import Path
from threading import Event

import cv2
import numpy as np
import psutil
import pytest

import quorum
from quorum import QuorumError
from quorum.cli import main
from quorum.pipeline import batch, cluster
from quorum.pipeline.cluster import Share, connected, distribute, share_out
from quorum.sources.finding import find_clips

GIGABYTES = 1e9


@pytest.fixture(scope="module")
def own_ray(tmp_path_factory):
    """A private instance, although the environment names another cluster. Yields its nodes and its processes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ADDRESS", "127.0.0.1:9")
        patch.setenv("RAY_AUTH_TOKEN", "for-this-test")  # or Ray would write one in the home folder
        before = set(psutil.Process().children(recursive=True))
        with connected(None) as nodes:
            yield nodes, lambda: set(psutil.Process().children(recursive=True)) - before


@pytest.fixture(scope="module")
def write_clip(texture):
    def write(path, seed=0):
        path.parent.mkdir(parents=True, exist_ok=True)
        video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 30, (128, 96))
        for shift in range(6):
            video.write(np.ascontiguousarray(texture(seed)[:96, 3 * shift : 3 * shift + 128]))
        video.release()
        return path

    return write


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_clips_are_found_in_folders_once_each(tmp_path):
    touch(tmp_path, "10.MOV", "2.mp4", "._2.mp4", "notes.txt", *(f"{n}.jpg" for n in range(3)), "deep/er/a.bag")
    touch(
        tmp_path, "tum/rgb.txt", "tum/preview.mp4", "room/results/frame000000.jpg", "run/summary.png", "out/a/video.mp4"
    )
    touch(tmp_path, *(f"stills/{folder}{n}.png" for n in range(3) for folder in ("", "depth/")))
    (tmp_path / "loop").symlink_to(tmp_path)
    found = find_clips([tmp_path, tmp_path / "2.mp4", tmp_path / "gone.mp4"], excluded=tmp_path / "out")
    expected = ["2.mp4", "10.MOV", "deep/er/a.bag", "room", "stills", "tum", "gone.mp4"]
    assert found == [tmp_path.resolve() / name for name in expected]


def test_clips_of_one_stem_keep_their_own_folders_in_later_batches(tmp_path):
    def names(*clips):
        return [folder.name for folder in batch.assign_folders([Path(clip) for clip in clips], tmp_path)]

    touch(tmp_path, "mine/notes.txt")
    assert names("/a/x.mp4", "/b/X.mp4", "/a/x.mov", "/a/mine.mp4") == ["x", "X-2", "x-3", "mine-2"]
    assert names("/c/x.mp4", "/a/x.mov", "/a/x-2.mp4") == ["x-4", "x-3", "x-2-2"]


@pytest.mark.parametrize(
    ("nodes", "jobs", "workers", "share"),
    [
        ([(2, 16, 0)], 9, None, Share(1, 2, 2, 0)),
        ([(16, 64, 0)], 99, None, Share(8, 2, 2, 0)),
        ([(16, 9, 0)], 99, None, Share(2, 8, 8, 0)),
        ([(16, 64, 0)], 3, None, Share(3, 5, 5, 0)),
        ([(2, 16, 0)], 9, 3, Share(3, 1, 0.5, 0)),
        ([(0, 8, 0), (4, 64, 0), (16, 64, 0)], 99, None, Share(10, 2, 2, 0)),
        ([(64, 64, 0), (16, 64, 2)], 99, None, Share(2, 8, 8, 1)),
        ([(16, 64, 1)], 99, 3, Share(3, 5, 5, 0.333)),
    ],
)
def test_processors_memory_and_gpus_are_shared_out(nodes, jobs, workers, share):
    resources = [{"CPU": cpus, "memory": memory * GIGABYTES, "GPU": gpus} for cpus, memory, gpus in nodes]
    assert share_out(resources, jobs, workers, gpu=True) == share


def test_a_worker_loads_its_models_once_and_skips_or_resumes_what_was_begun(tmp_path, write_clip, monkeypatch):
    clips, load, loads = [write_clip(tmp_path / f"{n}.avi", n) for n in range(2)], batch.load_stack, []
    stop, settings = Event(), quorum.load_config("geometry")
    quorum.run(clips[0], tmp_path / "0", config=settings, stop=stop, progress=lambda p: p.frames == 3 and stop.set())
    monkeypatch.setattr(batch, "load_stack", lambda *arguments: loads.append(1) or load(*arguments))
    monkeypatch.delattr("quorum.pipeline.session.load_stack")

    def outcomes():
        mapper = batch.Mapper(settings, None, overwrite=False)
        return [mapper((clip, clip.with_suffix(""))) for clip in clips]

    assert [(one.status, one.report.frames) for one in outcomes()] == [("resumed", 6), ("done", 6)]
    write_clip(clips[1], seed=2)
    same, changed = outcomes()
    assert (same.status, changed.status, len(loads)) == ("skipped", "failed", 1)
    assert "--overwrite" in changed.error


def test_what_cannot_be_a_batch_is_refused_before_ray_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "find_spec", lambda _: None)
    for inputs, cause in [
        ("rtsp://me:pass@127.0.0.1/1", "^rtsp://127.0.0.1 is a camera or a stream"),
        (tmp_path, "no video"),
        (tmp_path / "out", "is an input"),
        (tmp_path / "a.mp4", "pip install ray"),
    ]:
        with pytest.raises(QuorumError, match=cause):
            batch.batch(inputs, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_address_without_a_cluster_is_refused():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(QuorumError, match=r"cannot join .*refused"):
            cluster._start(f"127.0.0.1:{deaf.getsockname()[1]}")


def test_a_dead_or_crashed_worker_costs_only_its_job(own_ray):
    def work(job):
        if job == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if job == "crash":
            raise ValueError("unforeseen")
        return os.getpid(), cv2.getNumThreads()

    results = dict(distribute(work, ["a", "b", "die", "c", "crash"], Share(1, 3, 1, 0)))
    assert results["a"] == results["b"] != results["c"]
    assert results["c"][1] == 3
    assert "worker died" in results["die"]
    assert results["crash"] == "ValueError: unforeseen"


def test_the_command_survives_a_bad_clip_and_ends_with_status_1(own_ray, tmp_path, write_clip, capsys):
    write_clip(tmp_path / "in/b/[red]x.avi")
    (tmp_path / "in/[red]x.mp4").write_bytes(b"junk")
    arguments = ["batch", str(tmp_path / "in"), "-o", str(tmp_path / "out"), "--config", "geometry", "--workers", "1"]
    with pytest.raises(SystemExit, match="1"):
        main(arguments)
    assert "already connected" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="1"):
        main([*arguments, "--address", "auto", "--json"])
    out, err = capsys.readouterr()
    bad, good = json.loads(out)
    assert (bad["status"], good["status"], good["report"]["frames"]) == ("failed", "done", 6)
    assert "cannot read" in bad["error"] in err
    assert quorum.load(tmp_path / "out/[red]x-2").origin.name == good["input"]


def test_the_private_instance_listens_on_loopback_and_has_no_server_for_statistics(own_ray):
    _, processes = own_ray
    listening, commands = set(), []
    for process in processes():
        with suppress(psutil.NoSuchProcess):
            listening |= {link.laddr.ip for link in process.net_connections() if link.status == psutil.CONN_LISTEN}
            commands.append(" ".join(process.cmdline()))
    assert listening
    assert listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert any("gcs_server" in command for command in commands)
    assert not any("dashboard.py" in command for command in commands)
