"""A small picture of every frame."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from quorum.errors import QuorumError
from quorum.pictures import compress, decompress
from quorum.pipeline.drawing import fitted, mark_movers, resized
from quorum.pipeline.origin import frames_of
from quorum.pipeline.overview import nearest_view
from quorum.pipeline.palette import PANEL, Pixels
from quorum.pipeline.result import Run
from quorum.shelf import Shelf

SIZE, JPEG_QUALITY = (360, 270), 80
TINT = 0.25


class Film:
    """A run keeps only its keyframes, so they stand in until `read` has been through the input."""

    def __init__(self, run: Run) -> None:
        self._run, self._size = run, fitted((run.camera.width, run.camera.height), SIZE)
        self._files: list[Tensor] = []
        self.problem: str | None = None

    def read(self, source: str | Path | None, stop: Callable[[], bool]) -> None:
        """Decode the input onto disk, or note why that cannot be done."""
        shelf = Shelf()
        try:
            with closing(frames_of(self._run, source)) as frames:
                for frame in frames:
                    if stop():
                        return
                    file = compress(resized(frame.image, self._size), JPEG_QUALITY)
                    self._files.append(shelf.put(torch.frombuffer(bytearray(file), dtype=torch.uint8)))
        except (QuorumError, OSError) as error:
            self._files, self.problem = [], str(error)

    def picture(self, place: int) -> tuple[Pixels, int]:
        """Return a picture for a place in `run.poses`, with its movers marked, and the frame that it is of."""
        run, frame, files = self._run, int(self._run.frames[place]), self._files
        if frame < len(files):
            picture = run.zooms.undone(frame, decompress(files[frame].numpy()))  # as its mask sees it
        elif (index := nearest_view(run, place)) is not None:
            view = run.map.views[index]
            picture, frame = resized(view.image.numpy(), self._size), view.frame
        else:
            return np.full((*self._size[::-1], 3), PANEL, np.uint8), frame
        if frame < len(run.map.masks):
            mark_movers(picture, run.map.masks[frame].numpy(), TINT)
        return picture, frame
