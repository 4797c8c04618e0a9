"""The motion masks as pictures, one for each input frame."""

from pathlib import Path

import cv2

from quorum.errors import QuorumError
from quorum.export.files import refuse_foreign, replacing, spare_input, write_picture
from quorum.geometry.zoom import magnified
from quorum.pipeline.result import Run


def export_masks(run: Run, folder: str | Path, overwrite: bool = False) -> Path:
    """Write `NNNNNN.png` at the source's size, 255 times the probability of moving, and return the folder."""
    folder, masks = Path(folder), run.map.masks
    if not len(masks):
        raise QuorumError("this map is from a release that did not measure motion; run the video again")
    names = [f"{number:06d}.png" for number in run.numbering]
    spare_input(folder, names, run.origin)
    if run.origin and folder.resolve().is_relative_to(run.origin.name):  # frames are often named just so
        refuse_foreign(folder, names)
    with replacing(folder, names, r"\d{6,}\.png", overwrite) as scratch:
        for frame, name in enumerate(names):
            picture = cv2.resize(masks[frame].numpy(), (run.camera.width, run.camera.height))
            write_picture(scratch / name, magnified(picture, run.zooms.of(frame)))
    return folder
