"""The motion masks as pictures, one for each input frame."""

from pathlib import Path

import cv2

from quorum.errors import QuorumError
from quorum.pipeline.folder import check_writable, staged
from quorum.pipeline.result import Run


def export_masks(run: Run, folder: str | Path, overwrite: bool = False) -> Path:
    """Write `NNNNNN.png` at the source's size, 255 times the probability of moving, and return the folder."""
    folder, masks = Path(folder), run.map.masks
    if not len(masks):
        raise QuorumError("this map is from a release that did not measure motion; run the video again")
    names = [f"{frame:06d}.png" for frame in range(len(masks))]
    check_writable(folder, names, overwrite)
    with staged(folder, names) as scratch:
        for frame, name in enumerate(names):
            picture = cv2.resize(masks[frame].numpy(), (run.camera.width, run.camera.height))
            (scratch / name).write_bytes(cv2.imencode(".png", picture)[1].tobytes())
    return folder
