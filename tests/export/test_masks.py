from dataclasses import replace

import cv2
import pytest
import torch

from quorum.errors import QuorumError
from quorum.export.masks import export_masks
from quorum.mapping.pictures import Pictures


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


def test_a_map_without_masks_is_refused(make_run, tmp_path):
    with pytest.raises(QuorumError, match="did not measure motion"):
        export_masks(make_run([0, 1]), tmp_path / "masks")
    assert not (tmp_path / "masks").exists()
