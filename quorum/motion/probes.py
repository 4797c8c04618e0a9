"""A probe is an examined frame: its superpixels with their evidence of motion, kept on disk."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import cv2
import numpy as np
import torch

from quorum.motion.backdrop import Backdrop
from quorum.motion.lattice import LINKS, OFFSETS
from quorum.motion.superpixels import TILE, Array, lattice_shape, resized
from quorum.shelf import Shelf, release

Probe = Any  # one record of `Probes.layout`

HELD = 256  # probes that are read before they are dropped from memory again
CHAPTER = 600  # probes, about a minute, within which everything is compared with everything
CHANNELS = 32  # the field's leading components
# What is carried from keyframes to the probes between them. All of it fades as the first channel does.
TRUST, INSTABILITY, UNMAPPED, MOVABILITY, TOKEN = 0, 1, 2, 3, slice(4, None)


class Probes:
    """The probes of a video on a shelf, so that memory does not follow its length. They are changed in place."""

    def __init__(self, runs: Sequence[Sequence[int]], backdrop: Backdrop) -> None:
        self.frames = [frame for run in runs for frame in run]
        self.runs = [range(*ends) for ends in pairwise(accumulate(map(len, runs), initial=0))]
        camera, self._segments = backdrop.footage.camera, backdrop.footage.segments
        self.shape = rows, columns = lattice_shape(camera.height, camera.width)
        self.times = np.array([backdrop.footage.timestamps[frame] for frame in self.frames])
        self.durations = np.concatenate([[], *(np.abs(np.gradient(self.times[run])) for run in self.runs)])  # seconds
        cells, nodes = backdrop.shape, rows * columns
        self.layout = np.dtype(
            [
                ("labels", "u2", (TILE * rows, TILE * columns)),  # the superpixel of each pixel
                ("distance", "f2", cells),
                ("say", "f2", cells),
                ("direction", "f2", (*cells, 3)),
                ("backdrop", "f4", cells),  # the disparity of the map
                ("colour", "f4", (nodes, 3)),
                ("centre", "f4", (nodes, 2)),  # in tiles, from the corner of the picture
                ("area", "f4", nodes),  # in tiles
                ("votes", "f4", (2, nodes)),  # for moving, and against
                ("static", "f4", (nodes, 4)),  # the map's flow to the probes before and after, in tiles
                ("own", "f4", (nodes, 4)),  # the measured flow, less that
                ("matched", "f4", nodes),  # how well it was measured
                ("disparity", "f4", nodes),  # if it stands still
                ("precision", "f4", nodes),  # of that, relative to its value
                ("sensed", "f4", nodes),  # the share that has a sensor's depth
                # Set by `find_moving`:
                ("weights", "f4", (len(OFFSETS), nodes)),
                ("kinship", "f4", (len(OFFSETS), nodes)),
                ("link", "u2", (2, nodes, LINKS)),
                ("strength", "f4", (2, nodes, LINKS)),
                ("carried", "f4", (nodes, CHANNELS + 4)),  # from the keyframes
                ("moving", "f4", nodes),
                ("track", "i4", nodes),  # set by `spread`: the mover that it belongs to, from 1, or 0
                ("absent", "f4", nodes),  # set by `find_absence`
                ("drift", "f2", cells),  # set by `find_drift`: the distance from standing still, over a longer time
            ],
            align=True,
        )
        self._shelf, self._reads = Shelf(), 0
        self._records: list[Probe] = []

    def append(self, probe: Probe) -> None:
        """Keep the next probe."""
        stored = self._shelf.put(torch.from_numpy(np.asarray(probe)[None].view(np.uint8)))
        self._records.append(stored.numpy().view(self.layout)[0])

    def chapter(self, index: int) -> tuple[int, int]:
        """Return a probe's segment, and which stretch of the video it is in."""
        return self._segments[self.frames[index]], index * -(-len(self) // CHAPTER) // len(self)

    def on_cells(self, probe: Probe) -> Array:
        """Return the superpixel of each cell of the matcher's grid."""
        return resized(probe["labels"], probe["distance"].shape, cv2.INTER_NEAREST_EXACT)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> Probe:
        self._reads += 1
        if self._reads % HELD == 0:
            release()
        return self._records[index]
