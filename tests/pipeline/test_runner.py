import pytest

import quorum
from quorum import QuorumError


def test_frames_reach_the_session_and_warnings_reach_the_report(fake_sessions, make_scene, tmp_path):
    scene, updates = make_scene(tmp_path / "scene"), []
    (scene / "camera.json").write_text("not read unless it is named")
    with (scene / "rgb.txt").open("a") as listing:
        listing.write("200 gone.png\n")
    run = quorum.run(scene, progress=updates.append)
    assert run.timestamps.tolist() == [100, 100.1, 100.2, 100.3, 100.4]
    assert "gone.png" in run.report.warnings[0]
    assert [(update.frames, update.finishing) for update in updates[-2:]] == [(5, False), (5, True)]
    assert fake_sessions[0].options["camera"] is None


def test_mistakes_are_refused_before_any_tracking(fake_sessions, make_scene, make_run, tmp_path):
    scene = make_scene(tmp_path / "scene")
    make_run([1.0]).save(tmp_path / "run")
    (tmp_path / "wide.json").write_text('{"fx": 9, "fy": 9, "cx": 5, "cy": 5, "w": 160, "h": 90}')
    with pytest.raises(QuorumError, match="already exists"):
        quorum.run(scene, tmp_path / "run")
    with pytest.raises(QuorumError, match="is the input"):
        quorum.run(scene, scene, overwrite=True)
    with pytest.raises(QuorumError, match="cannot write"):
        quorum.run(scene, scene / "rgb.txt" / "run")
    with pytest.raises(QuorumError, match=r"160x90.*64x48"):
        quorum.run(scene, tmp_path / "new", overrides=[f"camera.calibration={tmp_path / 'wide.json'}"])
    assert not fake_sessions
    assert not (tmp_path / "new").exists()
