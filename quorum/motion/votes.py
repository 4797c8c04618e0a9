"""From the residuals of cells to the votes of superpixels, which follow the picture's own edges."""

from collections.abc import Iterator, Sequence
from functools import cache

import cv2
import numpy as np
import torch
from scipy.sparse import coo_array

from quorum.geometry.camera import pixel_grid
from quorum.matching import Matcher
from quorum.motion.backdrop import Backdrop
from quorum.motion.flow import Flows, follow, trace
from quorum.motion.measure import tested
from quorum.motion.monocular import Residuals
from quorum.motion.probes import Probe, Probes
from quorum.motion.superpixels import TILE, Array, carve, pixels, resized
from quorum.passes import each

SUSPECT = 4.0  # the distance at which a cell votes evenly; real errors have longer tails than χ²
EXACT = 1e4  # the precision given to a sensor's depth, and the most given to any
# A warp's usual error is grey levels plus a share of the local contrast, or more if its median exceeds TYPICAL of that.
GREY_NOISE, RESAMPLING, TYPICAL = 1.0, 0.05, 0.4
MISMATCH = 3.0  # usual errors
UNSEEN = 255.0  # the error of a pixel that leaves the picture
# Shares of a superpixel's pixels: that may belong to its neighbour, that settle a suspicion, and that prove a change.
RIM, CONFIRMED, CHANGED = 0.05, 0.15, 0.4


def examine(runs: Sequence[Sequence[int]], backdrop: Backdrop, matcher: Matcher) -> Probes:
    """Measure the motion in every frame of the runs."""
    probes = Probes(runs, backdrop)
    batches = (flows for run in runs for flows in follow(run, backdrop, matcher))
    for records in each(lambda flows: list(_records(*tested(flows, backdrop), backdrop, probes)), batches):
        for probe in records:
            probes.append(probe)
    return probes


def _records(flows: Flows, residuals: Residuals, backdrop: Backdrop, probes: Probes) -> Iterator[Probe]:
    (rows, columns), (height, width) = probes.shape, backdrop.shape
    size = TILE * rows, TILE * columns
    pictures = {
        n: cv2.cvtColor(resized(rgb, size, cv2.INTER_AREA), cv2.COLOR_RGB2Lab) for n, rgb in flows.images.items()
    }
    greys = {n: cv2.GaussianBlur(lab[..., 0].astype(np.float32), (3, 3), 0) for n, lab in pictures.items()}

    tiles, found = torch.tensor([columns / width, rows / height])[:, None, None], trace(flows.information)
    static = (flows.static - pixel_grid(height, width).movedim(-1, 0)) * tiles * flows.visible[:, :, None]
    own = (flows.position - flows.static) * tiles * (found > 0)[:, :, None]
    steady = own - own.flip(1) * (found == 0)[:, :, None]  # where only one view was matched, the pace is kept
    suspect, matched = 1 - 1 / (1 + (residuals.distance / SUSPECT).square().square()), found.sum(1).clamp(max=1)
    sensed = torch.stack([backdrop.sensed(frame)[0] > 0 for frame in flows.frames])
    precision = residuals.precision.clamp(max=EXACT).where(~sensed, EXACT)
    scalars = [suspect, (1 - suspect) * residuals.say, residuals.distance == 0, matched, sensed, precision]
    scalars += [precision * residuals.disparity, residuals.proven, *flows.visible.unbind(1)]
    planes = torch.cat([torch.stack(scalars, 1), static.flatten(1, 2), steady.flatten(1, 2) * matched[:, None]], 1)
    table = planes.movedim(1, -1).flatten(1, 2).contiguous().numpy()
    warps = (TILE * torch.cat([static, static + own], 1)).movedim(2, -1).contiguous().numpy()
    direction = residuals.motion / (residuals.motion.square().sum(1, keepdim=True).sqrt() + 1e-12)
    cell, every, places = _samples(size, backdrop.shape)
    middles = pixel_grid(rows, columns).flatten(0, 1).numpy() + 0.5

    for slot, frame in enumerate(flows.frames):
        probe = np.zeros(1, probes.layout)[0]
        probe["labels"], probe["colour"] = carve(pictures[frame])
        probe["distance"], probe["say"] = residuals.distance[slot].clamp(max=1e3).numpy(), residuals.say[slot].numpy()
        probe["direction"], probe["backdrop"] = direction[slot].movedim(0, -1), flows.expected.disparity[slot].numpy()
        node = probe["labels"][::2, ::2].ravel().astype(np.int32)
        count = np.bincount(node, minlength=rows * columns)
        share = (1 / count[node]).astype(np.float32)
        means = coo_array((share, (node, cell)), (len(count), height * width)) @ table[slot]
        suspicion, agreement, lost, probe["matched"], probe["sensed"], probe["precision"], total, proven = means.T[:8]
        visible = means[:, 8:10]
        probe["static"] = means[:, 10:14] / visible.repeat(2, 1).clip(1e-6)
        probe["own"] = means[:, 14:] / probe["matched"][:, None].clip(1e-6)
        probe["disparity"], probe["area"] = total / probe["precision"].clip(1e-9), count * (4 / TILE**2)

        pair = [greys[other] for other in flows.others[slot]]
        fits = compare(greys[frame], pair, warps[slot], flows.visible[slot].numpy())
        pooling = coo_array((share, (node, every)), (len(count), len(every)))
        probe["centre"] = np.where(count[:, None] > 0, pooling @ places, middles)
        gain, changed = (pooling @ resized(fit, (size[0] // 2, size[1] // 2), cv2.INTER_AREA).ravel() for fit in fits)
        confirmed, changed = ((gain - RIM) / CONFIRMED).clip(0, 1), ((changed - 2 * RIM) / CHANGED).clip(0, 1)
        probe["votes"][0] = np.maximum(
            suspicion * np.maximum(confirmed, changed), proven
        ) + lost * changed * visible.min(1)
        probe["votes"][1] = agreement + suspicion * (-gain / CONFIRMED).clip(0, 1)
        yield probe


@cache
def _samples(size: tuple[int, int], cells: tuple[int, int]) -> tuple[Array, Array, Array]:
    """Return the cell, number and place in tiles of every second pixel, which are enough to take means over."""
    numbers = np.arange(cells[0] * cells[1], dtype=np.float32).reshape(cells)
    cell = resized(numbers, (size[0] // 2, size[1] // 2), cv2.INTER_NEAREST_EXACT).astype(np.int32).ravel()
    return cell, np.arange(len(cell), dtype=np.int32), (pixels(size)[::2, ::2].reshape(-1, 2) + 1) / TILE


def compare(grey: Array, others: Sequence[Array], flows: Array, visible: Array) -> tuple[Array, Array]:
    """Return how much better each pixel fits its measured flow than the map's, in [-1, 1], and if the map's fails.

    A cell's patch reaches beyond a mover's outline, and repeated texture gives false matches that lead back, so a
    suspicion needs the pixels' own word. `flows` are the map's to the two `others` and then the measured ones. Each
    pixel takes the view that suits it better, as a point is seldom hidden in both.
    """
    unseen = [resized(np.float32(UNSEEN) * ~part, grey.shape, cv2.INTER_NEAREST) for part in visible]
    errors, exposures = [], []
    for number, flow in enumerate(flows):
        side, position = number % 2, resized(flow, grey.shape) + pixels(grey.shape)
        warped = cv2.remap(others[side], position, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        if number == side:
            exposures.append(_median((grey[::8, ::8] + 1) / (warped[::8, ::8] + 1)))
        errors.append(cv2.absdiff(grey, exposures[side] * warped) + unseen[side])
    still, followed = np.minimum(errors[0], errors[1]), np.minimum(errors[2], errors[3])
    least = np.minimum(still, followed)
    usual = GREY_NOISE + RESAMPLING * cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    usual *= max(_median(least[::8, ::8] / usual[::8, ::8]) / TYPICAL, 1)
    return ((still - followed) / (least + usual)).clip(-1, 1), (still / (MISMATCH * usual) - 1).clip(0, 1) * (
        still < UNSEEN
    )


def _median(values: Array) -> float:
    return float(np.partition(values.ravel(), values.size // 2)[values.size // 2])
