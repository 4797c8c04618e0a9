"""A probe is an examined frame: its superpixels with their evidence of motion, kept on disk."""

import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from scipy.sparse import coo_array

from quorum.geometry.camera import pixel_grid
from quorum.matching import Matcher
from quorum.motion.backdrop import Backdrop
from quorum.motion.flow import Flows, trace
from quorum.motion.lattice import LINKS, OFFSETS
from quorum.motion.measure import measure
from quorum.motion.monocular import Residuals
from quorum.motion.superpixels import TILE, Array, carve, lattice_shape, resized

Probe = Any  # one record of `Probes.layout`

CHANNELS = 32  # the field's leading components
SUSPECT = 4.0  # the distance at which a cell votes evenly; real errors have longer tails than χ²
GREY_NOISE = 1.0
MISMATCH = 3.0  # times the usual error of a static warp
TYPICAL = 0.4
RIM = 0.05
CONFIRMED = 0.15
CHANGED = 0.4


class Probes:
    """The probes of a video in an unnamed temporary file, so that memory does not follow its length."""

    def __init__(self, runs: Sequence[Sequence[int]], backdrop: Backdrop) -> None:
        self.frames = [frame for run in runs for frame in run]
        ends = np.cumsum([0, *map(len, runs)])
        self.runs = [range(start, stop) for start, stop in zip(ends[:-1], ends[1:], strict=True)]
        camera = backdrop.footage.camera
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
                ("fitted", "f4", cells),
                ("sharpness", "f4", cells),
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
                ("carried", "f4", (nodes, CHANNELS + 2)),  # from the keyframes: trust, instability and tokens
                ("moving", "f4", nodes),
                ("track", "i4", nodes),  # set by `spread`: the mover that it belongs to, from 1, or 0
            ]
        )
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def on_cells(self, probe: Probe, values: Array) -> Array:
        """Return one value for each superpixel on the matcher's grid."""
        return values[resized(probe["labels"], probe["distance"].shape, cv2.INTER_NEAREST_EXACT)]

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> Probe:
        probe = np.empty(1, self.layout)
        self._file.seek(index * self.layout.itemsize)
        self._file.readinto(probe.view(np.uint8).data)
        return probe[0]

    def __setitem__(self, index: int, probe: Probe) -> None:
        self._file.seek(index * self.layout.itemsize)
        self._file.write(probe.tobytes())


def examine(runs: Sequence[Sequence[int]], backdrop: Backdrop, matcher: Matcher) -> Probes:
    """Measure the motion in every frame of the runs."""
    probes = Probes(runs, backdrop)
    batches = (batch for run in runs for batch in measure(run, backdrop, matcher))
    records = (probe for flows, residuals in batches for probe in _records(flows, residuals, backdrop, probes))
    for index, probe in enumerate(records):
        probes[index] = probe
    return probes


def _records(flows: Flows, residuals: Residuals, backdrop: Backdrop, probes: Probes) -> Iterator[Probe]:
    (rows, columns), (height, width) = probes.shape, backdrop.shape
    size = TILE * rows, TILE * columns
    pictures = {
        n: cv2.cvtColor(resized(image, size, cv2.INTER_AREA), cv2.COLOR_RGB2Lab) for n, image in flows.images.items()
    }
    greys = {
        n: cv2.GaussianBlur(cv2.extractChannel(lab, 0), (3, 3), 0).astype(np.float32) for n, lab in pictures.items()
    }

    tiles = torch.tensor([columns / width, rows / height])[:, None, None]
    found = trace(flows.information)
    static = (flows.static - pixel_grid(height, width).movedim(-1, 0)) * tiles * flows.visible[:, :, None]
    own = (flows.position - flows.static) * tiles * (found > 0)[:, :, None]
    mirrored = own - own.flip(1) * (found == 0)[:, :, None]  # where only one view was matched, the pace is steady
    suspect = 1 - 1 / (1 + (residuals.distance / SUSPECT).pow(4))
    matched = found.sum(1).clamp(max=1)
    sensed = torch.stack([backdrop.sensed(frame)[0] > 0 for frame in flows.frames])
    precision = residuals.precision.clamp(max=1e4).where(~sensed, 1e4)
    scalars = [suspect, (1 - suspect) * residuals.say, (matched == 0) & (residuals.distance == 0), matched, sensed]
    scalars += [precision, precision * residuals.disparity, flows.expected.stability, *flows.visible.unbind(1)]
    planes = torch.cat([torch.stack(scalars, 1), static.flatten(1, 2), mirrored.flatten(1, 2) * matched[:, None]], 1)
    planes = planes.movedim(1, -1).flatten(1, 2).contiguous().numpy()
    warps = (TILE * torch.cat([static, static + own], 1)).movedim(2, -1).contiguous().numpy()
    direction = torch.nn.functional.normalize(residuals.motion, dim=1).movedim(1, -1).numpy()
    half = size[0] // 2, size[1] // 2
    cell = resized(np.arange(height * width, dtype=np.float32).reshape(height, width), half, cv2.INTER_NEAREST_EXACT)
    cell, pixels = cell.astype(np.int32).ravel(), pixel_grid(*size).numpy()
    places, every = (pixels[::2, ::2] + 1) / TILE, np.arange(half[0] * half[1], dtype=np.int32)

    for slot, frame in enumerate(flows.frames):
        probe = np.zeros(1, probes.layout)[0]
        probe["labels"], probe["colour"] = carve(pictures[frame])
        probe["distance"], probe["say"] = residuals.distance[slot].clamp(max=1e3).numpy(), residuals.say[slot].numpy()
        probe["direction"], probe["backdrop"] = direction[slot], flows.expected.disparity[slot].numpy()
        probe["fitted"], probe["sharpness"] = residuals.disparity[slot].numpy(), precision[slot].numpy()
        node = probe["labels"][::2, ::2].ravel().astype(np.int32)
        count = np.bincount(node, minlength=rows * columns)
        share = (1 / count[node]).astype(np.float32)
        means = coo_array((share, (node, cell)), (len(count), height * width)) @ planes[slot]
        suspicion, agreement, lost, probe["matched"], probe["sensed"], probe["precision"], total, stable = means.T[:8]
        probe["static"] = means[:, 10:14] / means[:, [8, 8, 9, 9]].clip(1e-6)
        probe["own"] = means[:, 14:] / probe["matched"][:, None].clip(1e-6)
        probe["disparity"], probe["area"] = total / probe["precision"].clip(1e-9), count * (4 / TILE**2)

        pair = [greys[other] for other in flows.others[slot]]
        shares = resized(compare(greys[frame], pair, warps[slot], flows.visible[slot].numpy()), half, cv2.INTER_AREA)
        fine = coo_array((share, (node, every)), (len(count), len(every))) @ np.dstack([shares, places]).reshape(
            len(every), -1
        )
        tile = np.stack(np.divmod(np.arange(len(count)), columns)[::-1], 1) + 0.5
        probe["centre"] = np.where(count[:, None] > 0, fine[:, 3:], tile)
        better, worse, changed = fine.T[:3]
        confirmed = ((better - worse - RIM) / CONFIRMED).clip(0, 1)
        changed = ((changed - 2 * RIM) / CHANGED).clip(0, 1)
        refuted = ((worse - better) / CONFIRMED).clip(0, 1)
        probe["votes"] = (
            suspicion * np.maximum(confirmed, changed) + lost * changed * means[:, 8:10].min(1),
            agreement + suspicion * refuted,
        )
        yield probe


def compare(grey: Array, others: Sequence[Array], flows: Array, visible: Array) -> Array:
    """Return, in [0, 1], which pixels (h, w, 3) fit their measured flow better than the map's, worse, and not the map.

    A cell's patch reaches beyond a mover's outline, and repeated texture gives false matches that lead back, so a
    suspicion needs the pixels' own word. `flows` are the map's to the two `others` and then the measured ones. Each
    pixel takes the view that suits it better, as a point is seldom hidden in both.
    """
    pixels = pixel_grid(*grey.shape).numpy()
    hidden = [resized(np.float32(~part) * 255, grey.shape, cv2.INTER_NEAREST) for part in visible]
    errors, gains = [], []
    for number, flow in enumerate(flows):
        side = number % 2
        warped = cv2.remap(
            others[side], resized(flow, grey.shape) + pixels, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )
        if number == side:  # a change of exposure is undone
            gains.append(_median((grey[::8, ::8] + 1) / (warped[::8, ::8] + 1)))
        errors.append(cv2.absdiff(grey, gains[side] * warped) + hidden[side])
    still, followed = np.minimum(*errors[:2]), np.minimum(*errors[2:])
    scale = 0.05 * cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) + GREY_NOISE
    scale *= max(_median(np.minimum(still, followed)[::8, ::8] / scale[::8, ::8]) / TYPICAL, 1)
    gain = (still - followed) / (np.minimum(still, followed) + scale)
    return cv2.merge([gain, -gain, (still / (MISMATCH * scale) - 1) * (still < 255)]).clip(0, 1)


def _median(values: Array) -> np.float32:
    return np.partition(values.ravel(), values.size // 2)[values.size // 2]
