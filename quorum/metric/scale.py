"""Metres per unit, as the value that best explains the sizes of what was recognised."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from quorum.field.vocabulary import CATEGORIES
from quorum.mapping import Map
from quorum.mapping.frame import Scale
from quorum.metric.measurements import Measurement, Survey
from quorum.metric.sizes import Measure, usual_sizes

VIEWING_DISTANCE = 3.0, 1.3  # the prior on the median depth: metres, and the deviation of its logarithm
STEPS, SPAN = 4001, 6.0  # of the logarithm of the scale, either side of that prior
CAMERA_HEIGHT = 1.4, 0.2  # likewise, for a camera that a person carries
CARRIED = 0.7  # the share of cameras that are

# How often a length is what its label says. Otherwise it is a stray one, with this density in its logarithm.
RIGHT: dict[Measure, float] = {"surface": 0.7, "underside": 0.7, "top": 0.6, "middle": 0.6, "length": 0.5, "tall": 0.5}
STRAY = 0.4
PARTIAL, PARTIAL_IF_CUT = 0.2, 0.6  # the share of things of which only a part was measured
MISSING = 0.3, 0.25  # the mean and the deviation of the logarithm of what is then missing
ALIKE = 0.6  # correlation between the errors of one thing's lengths, and between things of one category
MAP_ERROR = 0.03  # the map's own distortion, which no number of things averages out
MAX_UNCERTAINTY = 0.3
MIN_EVIDENCE = 0.3  # log-likelihood ratio from which a measurement is named as evidence
NAMED = 6
WORDS: dict[Measure, str] = {"surface": "height", "underside": "height", "top": "height", "middle": "height"}


def estimate_scale(world: Map) -> tuple[float, Scale]:
    """Return the metres per unit of a map whose z is up, and what that rests on; 1 if it cannot be told."""
    if not len(world.members):
        return 1.0, Scale("none: no depth was measured, so the units are arbitrary")
    if not world.searchable:
        return 1.0, Scale("none: nothing is recognised without the field, so the units are arbitrary")
    survey = Survey(world)
    depths = world.voxels.positions[survey.views[world.voxels.anchors], 2]
    if not len(depths):
        return 1.0, Scale("none: the largest segment has no depth, so the units are arbitrary")
    return combine([*survey.surfaces(), *survey.things()], survey.camera_height(), float(depths.abs().median()))


def combine(measurements: Sequence[Measurement], camera_height: float | None, depth: float) -> tuple[float, Scale]:
    """Return the posterior's median and spread, given lengths, the cameras' height and the median depth in units."""
    offsets = torch.linspace(-SPAN, SPAN, STEPS, dtype=torch.float64)
    logs = math.log(VIEWING_DISTANCE[0] / depth) + offsets
    posterior = -0.5 * (offsets / VIEWING_DISTANCE[1]).square()
    if camera_height is not None and camera_height > 0:
        density = _normal(logs + math.log(camera_height / CAMERA_HEIGHT[0]), CAMERA_HEIGHT[1])
        posterior += (1 - CARRIED + CARRIED * density / STRAY).log()
    evidence = _evidence(measurements, logs)
    posterior += sum(curve for _, curve in evidence)

    shares = torch.tensor([0.025, 0.16, 0.5, 0.84, 0.975], dtype=torch.float64)
    lowest, low, best, high, highest = torch.searchsorted(posterior.softmax(0).cumsum(0), shares).tolist()
    spread = max(float(logs[high] - logs[low]) / 2, float(logs[highest] - logs[lowest]) / 4)
    support: dict[str, float] = defaultdict(float)
    for name, curve in evidence:
        support[name] += float(curve[best])
    names = sorted((name for name in support if support[name] >= MIN_EVIDENCE), key=lambda name: -support[name])
    if not names or spread > MAX_UNCERTAINTY:
        return 1.0, Scale("none: too few things of a usual size were recognised, so the units are arbitrary")
    more = f" and {len(names) - NAMED} more" if len(names) > NAMED else ""
    return math.exp(logs[best]), Scale(f"usual sizes: {', '.join(names[:NAMED])}{more}", math.hypot(spread, MAP_ERROR))


def _evidence(measurements: Sequence[Measurement], logs: Tensor) -> list[tuple[str, Tensor]]:
    """Return each measurement's name and log-likelihood ratio over the scales, discounted for what it repeats."""
    found = []
    for measurement in measurements:
        sizes = usual_sizes(measurement.measure)
        weights = RIGHT[measurement.measure] * sizes.shares * measurement.odds[sizes.categories]
        if (likely := weights > 0.01).any():
            errors = logs[:, None] + math.log(measurement.length) - sizes.log_metres[likely]
            spreads = (sizes.spreads[likely].square() + measurement.noise**2).sqrt()
            density = _normal(errors, spreads)
            if measurement.thing is not None:
                part = _normal(errors + MISSING[0], (spreads.square() + MISSING[1] ** 2).sqrt())
                density = density.lerp(part, PARTIAL_IF_CUT if measurement.cut else PARTIAL)
            ratio = 1 - weights[likely].sum() + density @ weights[likely].double() / STRAY
            category = CATEGORIES[int(sizes.categories[weights.argmax()])].name
            belief = float(weights[likely].sum()) / RIGHT[measurement.measure]
            found.append((category, measurement, belief, ratio.log()))
    # Six chairs of one make say little more than one does.
    repeats: dict[str | int | None, float] = defaultdict(float)
    for category, measurement, belief, _ in found:
        repeats[category] += belief
        repeats[measurement.thing] += belief
    evidence = []
    for category, measurement, belief, curve in found:
        others = max(repeats[category], repeats[measurement.thing] if measurement.thing else 0) - belief
        evidence.append((f"{category} {WORDS.get(measurement.measure, 'size')}", curve / (1 + ALIKE * others)))
    return evidence


def _normal(errors: Tensor, spread: Tensor | float) -> Tensor:
    return (-0.5 * (errors / spread).square()).exp() / (spread * math.sqrt(math.tau))
