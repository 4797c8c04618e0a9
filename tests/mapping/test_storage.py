from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from quorum.errors import QuorumError
from quorum.geometry import Camera
from quorum.mapping import Map
from quorum.models import LANGUAGE_MODEL, text_encoder

VERSION_1 = Path(__file__).with_name("version1.safetensors")  # written once; never regenerate it


def rewritten(folder, tensors=(), **metadata):
    with safe_open(VERSION_1, "pt") as file:
        save_file(load_file(VERSION_1) | dict(tensors), folder / "map", file.metadata() | metadata)
    return folder / "map"


def test_a_saved_map_comes_back_equal(wall, tmp_path):
    world = wall.map()
    world.save(tmp_path / "new" / "map")
    loaded = Map.load(tmp_path / "new" / "map")
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["map"]
    assert (loaded.camera, loaded.voxel_size, loaded.encoder) == (world.camera, world.voxel_size, world.encoder)
    for part in ("views", "voxels", "decoder"):
        torch.testing.assert_close(vars(getattr(loaded, part)), vars(getattr(world, part)), atol=0, rtol=0)
    view, original = loaded.views[-1], wall.view(9, 0.6)
    assert (view.frame, view.timestamp) == (original.frame, original.timestamp)
    assert (view.image.float() - original.image).abs().mean() < 2


def test_a_version_1_file_opens_whole_and_gains_objects(tmp_path):
    # The file has four language dimensions to keep it small. Here they get their real size.
    poster = text_encoder(LANGUAGE_MODEL).encode(["a photo of a poster"])[0]
    world = Map.load(rewritten(tmp_path, {"decoder.matrix": torch.zeros(4, 768), "decoder.offset": poster}))
    assert world.camera == Camera(80, 60, 400.0, 401.0, 39.5, 29.5, 0.01, 0.0, 0.02)
    assert (world.encoder, world.voxel_size) == ("timm/ViT-B-16-SigLIP2-256", 0.05)
    assert [(view.frame, view.timestamp, view.segment) for view in world.views] == [(0, 1e9, 0), (7, 1e9 + 0.25, 1)]
    view = world.views[1]
    assert view.T_world_camera[0, 3] == 0.1
    grids = view.disparity, view.confidence, view.stability, view.alpha
    assert [grid.unique().tolist() for grid in grids] == [[0.5], [0.75], [0.625], [-1.0]]
    for colours in (view.image, world.colours, world.points()[1]):
        assert (colours.float() - torch.tensor([200, 30, 10])).abs().max() <= 2
    (hit,) = world.query("poster")
    assert hit.centre == pytest.approx((0.05, 0, 2), abs=0.03)
    assert not world.scale.metric
    assert "did not measure motion" in world.query("what is moving").note


def test_a_newer_version_asks_for_an_upgrade(tmp_path):
    with pytest.raises(QuorumError, match=r"version 3 .* upgrade"):
        Map.load(rewritten(tmp_path, version="3"))


@pytest.mark.parametrize("length", [0, 5, 300, -1])
def test_a_truncated_file_is_refused(tmp_path, length):
    (tmp_path / "map").write_bytes(VERSION_1.read_bytes()[:length])
    with pytest.raises(QuorumError, match="damaged"):
        Map.load(tmp_path / "map")


@pytest.mark.parametrize(
    "damage",
    [
        {"version": "one"},
        {"properties": "{}"},
        {"tensors": {"voxels.colours": torch.zeros(1, 3, dtype=torch.uint8)}},
        {"tensors": {"voxels.anchors": load_file(VERSION_1)["voxels.anchors"] + 2}},
    ],
)
def test_inconsistent_contents_are_refused(tmp_path, damage):
    with pytest.raises(QuorumError, match="damaged"):
        Map.load(rewritten(tmp_path, **damage))


def test_foreign_and_missing_files_are_refused(tmp_path):
    save_file({"weight": torch.ones(2)}, tmp_path / "model")
    torch.save({"weight": torch.ones(2)}, tmp_path / "pickle")
    for name, message in (("model", "not a QUORUM map"), ("pickle", "not a QUORUM map"), ("absent", "no map")):
        with pytest.raises(QuorumError, match=message):
            Map.load(tmp_path / name)


def test_a_failed_save_leaves_nothing_behind(wall, tmp_path):
    (tmp_path / "map").mkdir()
    with pytest.raises(QuorumError, match="Cannot write"):
        wall.map().save(tmp_path / "map")
    assert [path.name for path in tmp_path.iterdir()] == ["map"]
