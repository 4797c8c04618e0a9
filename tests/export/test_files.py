import shutil

import pytest

from quorum import QuorumError, export
from quorum.pipeline.origin import Origin, fingerprint
from quorum.sources import open_source


@pytest.mark.parametrize(
    ("kind", "target"), [("colmap", "."), ("nerfstudio", "."), ("depth", "images"), ("masks", "images")]
)
def test_no_export_puts_pictures_among_the_input_s_frames(filmed, tmp_path, kind, target):
    run, _, frames = filmed()
    frames = shutil.copytree(frames, tmp_path / "images").resolve()
    run.origin, before = Origin(str(frames), fingerprint(open_source(frames).files)), set(tmp_path.rglob("*"))
    with pytest.raises(QuorumError, match="among the input's frames"):
        getattr(export, f"export_{kind}")(run, tmp_path / target, overwrite=True)
    assert set(tmp_path.rglob("*")) == before


def test_the_video_never_replaces_an_input_of_its_own_name(make_run, tmp_path):
    run, clip = make_run([0]), tmp_path / "video.mp4"
    clip.write_text("the only copy")
    with pytest.raises(QuorumError, match="would replace the input"):
        export.export_video(run, tmp_path, overwrite=True, source=clip)
    run.origin = Origin(str(clip), fingerprint([clip]))
    with pytest.raises(QuorumError, match="would replace the input"):
        export.export_video(run, tmp_path, overwrite=True)
    assert clip.read_text() == "the only copy"
