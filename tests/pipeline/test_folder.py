import shutil
from pathlib import Path

import pytest

import quorum


def test_a_crash_at_any_step_of_saving_over_a_run_leaves_one_whole_run(make_run, tmp_path, monkeypatch):
    folder, crashes = tmp_path / "run", []
    make_run([0, 1]).save(folder)
    (folder / "notes.txt").write_text("mine")

    def photographed(operation):
        def call(*arguments, **options):  # a kill runs no clean-up, so what counts is the folder at this moment
            crashes.append(shutil.copytree(folder, tmp_path / str(len(crashes))))
            return operation(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink", "rmdir"):
            patch.setattr(Path, name, photographed(getattr(Path, name)))
        make_run([0, 1, 2]).save(folder, overwrite=True)

    runs = [quorum.load(crash) for crash in crashes]
    counts = [{len(run.poses), len(run.map.views), run.report.frames} for run in runs]
    assert counts == [{2}] * counts.count({2}) + [{3}] * counts.count({3})
    assert counts[0] != counts[-1]

    interrupted = crashes[-4]
    with pytest.raises(quorum.QuorumError, match="overwrite"):
        make_run([0]).save(interrupted)
    make_run([0]).save(interrupted, overwrite=True)
    assert len(quorum.load(interrupted).poses) == 1
    assert (interrupted / "notes.txt").read_text() == "mine"
