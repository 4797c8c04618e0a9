from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from quorum.errors import QuorumError
from quorum.export.masks import export_masks
from quorum.mapping.pictures import Pictures
from quorum.pipeline.origin import Origin


def test_every_frame_gets_a_picture_of_the_source_size(make_run, tmp_path):
    run, masks = make_run([0, 1, 2]), torch.zeros(3, 24, 32, dtype=torch.uint8)
    masks[1, :, 16:] = 200
    run.map = replace(run.map, masks=Pictures.pack(masks))
    files = sorted(export_masks(run, tmp_path / "masks").iterdir())
    assert [file.name for file in files] == ["000000.png", "000001.png", "000002.png"]
    picture = cv2.imread(str(files[1]), cv2.IMREAD_UNCHANGED)
    assert picture.shape == (48, 64)
    assert (picture[:, :31].max(), picture[:, 33:].min()) == (0, 200)
    with pytest.raises(QuorumError, match="already exists"):
        export_masks(run, tmp_path / "masks")
    export_masks(run, tmp_path / "masks", overwrite=True)


def test_names_are_the_input_s_and_overwriting_removes_only_an_earlier_export(make_run, tmp_path):
    run = make_run([0, 1, 2])
    run.map = replace(run.map, masks=Pictures.pack(torch.zeros(3, 24, 32, dtype=torch.uint8)))
    export_masks(run, tmp_path)
    cv2.imwrite(str(tmp_path / "000009.png"), np.zeros((4, 4), np.uint8))
    (tmp_path / "000001.png").rename(tmp_path / "kept.png")
    run.taken = [30, 32, 34]
    with pytest.raises(QuorumError, match="already exists"):
        export_masks(run, tmp_path)
    names = sorted(file.stem for file in export_masks(run, tmp_path, overwrite=True).iterdir())
    assert names == ["000009", "000030", "000032", "000034", "kept"]
    with Image.open(tmp_path / "000030.png") as picture:
        assert picture.text == {"Software": "QUORUM export"}


def test_the_input_s_own_frames_are_never_replaced(make_run, tmp_path):
    run = replace(make_run([0]), origin=Origin(str(tmp_path.resolve()), ""))
    run.map = replace(run.map, masks=Pictures.pack(torch.zeros(1, 24, 32, dtype=torch.uint8)))
    (frames := tmp_path / "rgb").mkdir()
    (frames / "000000.png").write_text("a frame")
    with pytest.raises(QuorumError, match="not from an export"):
        export_masks(run, frames, overwrite=True)
    assert (frames / "000000.png").read_text() == "a frame"


def test_a_map_without_masks_is_refused(make_run, tmp_path):
    with pytest.raises(QuorumError, match="did not measure motion"):
        export_masks(make_run([0, 1]), tmp_path / "masks")
    assert not (tmp_path / "masks").exists()
