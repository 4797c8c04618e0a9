"""From cells to pixels: each pixel chooses among the surfaces around it.

A patch that holds any of a thing's outline matches at the thing's depth, so cells make things fat and end them in
ramps. Next to an outline both depths often explain the other views equally well, and then colour has to decide.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from quorum.depth.agreement import Sheet
from quorum.depth.photo import MAX_NEARNESS, PhotoCost, Proposal
from quorum.depth.planes import FARTHEST, Planes, closeness
from quorum.depth.warp import Grid, resized

# Costs are in grey levels of mismatch with other views.
DOUBT_COST = 1.0  # of a surface from a cell with no trust
OWN_BONUS, PLANE_BONUS, FLOOD_BONUS = 0.3, 0.5, 1.0
FLOOD_COST = 0.4  # per cell
SHIFT = 2  # cells; half a patch and the ramp
PLANE_REACH, PLANE_DENSITY = 3.0, 0.25  # cells, and the share of them on a plane that is full support
RAMP, LEAST_ROUGHNESS = 6.0, 0.001  # the roughness that halves trust, in that of the view's smoother cells
SEED_TRUST = 0.5


def sharpen(image: Grid, start: Grid, cells: Sheet, planes: Planes, photo: PhotoCost) -> Grid:
    """Return the disparity of each pixel of an RGBA image, given a first guess at the same size."""
    cells, colours = _off_ramps(cells), resized(image, cells.trust.shape, cv2.INTER_AREA)
    slopes = _slope(cells.disparity), np.ascontiguousarray(_slope(cells.disparity.T).T)
    own = Proposal(start, colours, DOUBT_COST * (1 - cells.trust) - OWN_BONUS)
    proposals = [own, *_shifted(cells, colours, slopes), _flooded(image, cells, colours, slopes)]
    if len(planes.vectors):
        proposals.append(_planar(cells, colours, planes))
    return cv2.medianBlur(photo.choose(proposals)[0], 5)


def flood(image: Grid, seeds: Grid) -> Grid:
    """Return for each pixel of an RGBA image the positive seed that reaches it across the weakest edges, or 0."""
    # The watershed gives up the outermost pixels, and marks those between basins with -1.
    padded = cv2.copyMakeBorder(cv2.cvtColor(image, cv2.COLOR_RGBA2RGB), 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    basins = cv2.watershed(padded, np.pad(seeds.astype(np.int32), 1))[1:-1, 1:-1].astype(np.float32)
    return np.where(basins > 0, basins, cv2.dilate(basins, np.ones((3, 3), np.uint8))).astype(np.intp).clip(0)


def _off_ramps(cells: Sheet) -> Sheet:
    """Return cells with less trust where the surface bends, as it does on the ramp from one surface to another."""
    roughness = cv2.blur(np.abs(cells.disparity / cv2.blur(cells.disparity, (3, 3)) - 1), (3, 3))
    usual = max(float(np.percentile(roughness[cells.trust >= cells.trust.max() / 2], 30)), LEAST_ROUGHNESS)
    return Sheet(cells.disparity, cells.trust / (1 + np.square(roughness / (RAMP * usual))))


def _slope(disparity: Grid) -> Grid:
    """Return the change per cell along rows, from the gentler side, so that a step is not taken for a slope."""
    steps = np.diff(np.pad(disparity, ((0, 0), (1, 1)), "reflect", reflect_type="odd"))
    left, right = steps[:, :-1], steps[:, 1:]
    return cv2.medianBlur(np.ascontiguousarray(left.clip(np.minimum(right, 0), np.maximum(right, 0))), 5)


def _shifted(cells: Sheet, colours: Grid, slopes: tuple[Grid, Grid]) -> Iterator[Proposal]:
    """Yield the surfaces of the cells a little way off on each side, continued to here."""
    height, width = cells.trust.shape
    for x, y in ((SHIFT, 0), (-SHIFT, 0), (0, SHIFT), (0, -SHIFT)):
        rows, columns = (np.arange(height) + y).clip(0, height - 1), (np.arange(width) + x).clip(0, width - 1)
        grids = cells.disparity - x * slopes[0] - y * slopes[1], colours, DOUBT_COST * (1 - cells.trust)
        yield Proposal(*(grid.take(rows, 0).take(columns, 1) for grid in grids))


def _flooded(image: Grid, cells: Sheet, colours: Grid, slopes: tuple[Grid, Grid]) -> Proposal:
    """Return for each pixel the surface of the trusted cell that floods it."""
    height, width = cells.trust.shape
    numbers = np.arange(1, height * width + 1, dtype=np.int32).reshape(height, width)
    seeds = resized(numbers * (cells.trust > SEED_TRUST), image.shape, cv2.INTER_NEAREST)
    source = flood(image, seeds).clip(1) - 1
    y, x = (resized(place, image.shape) - place.take(source) for place in np.indices((height, width), np.float32))
    disparity = cells.disparity.take(source) + x * slopes[0].take(source) + y * slopes[1].take(source)
    cost = FLOOD_COST * np.sqrt(x * x + y * y) - FLOOD_BONUS
    return Proposal(disparity, colours.view(np.uint32).take(source)[..., None].view(np.uint8), cost)


def _planar(cells: Sheet, colours: Grid, planes: Planes) -> Proposal:
    """Return for each cell the large plane that is best supported around it and would not hide it."""
    surfaces = planes.disparity()
    ratio = surfaces / cells.disparity
    weights = closeness(ratio, planes.thickness) * cells.trust
    sums = np.stack([cv2.GaussianBlur(colours * weight[..., None], (0, 0), PLANE_REACH) for weight in weights])
    support = sums[..., 3] / 255 * (ratio > FARTHEST) * (ratio < 1 + MAX_NEARNESS)  # as alpha is 255 throughout
    best = support.argmax(0), *np.indices(cells.trust.shape)
    colour = (255 * sums[best] / (sums[best][..., 3:] + 1e-9)).round().astype(np.uint8)
    doubt = -0.5 * np.log(support[best] / PLANE_DENSITY + 1e-4).clip(max=0)
    disparity = np.where(support[best] > 1e-3, surfaces[best], cells.disparity)
    return Proposal(disparity, colour, DOUBT_COST * doubt - PLANE_BONUS)
