import shutil
from dataclasses import replace

import av
import numpy as np
import pytest

import quorum
from quorum import QuorumError
from quorum.cli import main
from quorum.pipeline.origin import fingerprint, frames_of


def test_a_selection_keeps_the_input_s_numbers_and_its_frames_can_be_read_again(amble, amble_folder, tmp_path):
    clip, folder = shutil.copytree(amble_folder, tmp_path / "clip"), tmp_path / "run"
    options = ["--config", "geometry", "--start", "0.1s", "--end", "10", "--stride", "2", "--video"]
    for again in ([], ["--resume"]):
        with pytest.raises(SystemExit, match="0"):
            main(["run", str(clip), "-o", str(folder), *options, *again])
    run = quorum.load(folder)
    assert np.loadtxt(folder / "frames.txt")[:, 0].tolist() == run.input_frames.tolist() == [3, 5, 7, 9]
    assert [frame.index for frame in frames_of(run)] == run.frames.tolist() == [0, 1, 2, 3]
    np.testing.assert_array_equal([frame.image for frame in frames_of(run)], amble.images[3:10:2])
    with av.open(folder / "video.mp4") as video:
        assert len(list(video.decode())) == 4
    assert quorum.load_config(folder / "config.toml").inputs.start is None

    moved = clip.rename(tmp_path / "moved")
    with pytest.raises(QuorumError, match="no longer at"):
        frames_of(run)
    assert len(list(frames_of(run, moved))) == 4
    with pytest.raises(QuorumError, match="does not record"):
        frames_of(replace(run, origin=None))
    with pytest.raises(QuorumError, match=r"frame 3 is at 0\.100 s"):
        list(frames_of(replace(run, timestamps=run.timestamps + 1), moved))
    shutil.copy(moved / "0.png", shutil.copytree(moved, clip) / "5.png")
    with pytest.raises(QuorumError, match="has changed"):
        frames_of(run)
    for number in range(8, 24):
        (moved / f"{number}.png").unlink()
    with pytest.raises(QuorumError, match="3 frames, not 4"):
        list(frames_of(run, moved))


def test_one_byte_changes_the_fingerprint_of_a_small_file(tmp_path):
    (tmp_path / "a").write_bytes(bytes(300_000))
    (tmp_path / "b").write_bytes(bytes(299_999) + b"x")
    assert fingerprint([tmp_path / "a"]) != fingerprint([tmp_path / "b"])


def test_resuming_replaces_an_older_run_s_video_even_if_the_input_has_moved(amble_folder, tmp_path):
    clip, folder = shutil.copytree(amble_folder, tmp_path / "clip"), tmp_path / "run"
    quorum.run(clip, folder, config="geometry", overrides=["inputs.end=2"])
    (folder / "video.mp4").write_text("of the run that this one replaced")
    options = ["--config", "geometry", "--set", "inputs.end=2", "--video", "--overwrite", "--resume"]
    with pytest.raises(SystemExit, match="0"):
        main(["run", str(clip.rename(tmp_path / "moved")), "-o", str(folder), *options])
    with av.open(folder / "video.mp4") as video:
        assert len(list(video.decode())) == 2
