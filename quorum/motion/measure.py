"""Observed motion with its uncertainty, cell by cell."""

from collections.abc import Iterator, Sequence

from quorum.matching import Matcher
from quorum.motion import rgbd
from quorum.motion.backdrop import Backdrop
from quorum.motion.ego import compensate
from quorum.motion.flow import Flows, follow
from quorum.motion.monocular import Residuals, monocular_residuals


def measure(run: Sequence[int], backdrop: Backdrop, matcher: Matcher) -> Iterator[tuple[Flows, Residuals]]:
    """Yield the flows and residuals of a run of frames, a few at a time."""
    return (tested(flows, backdrop) for flows in follow(run, backdrop, matcher))


def tested(flows: Flows, backdrop: Backdrop) -> tuple[Flows, Residuals]:
    """Return flows without the camera's own, and their residuals, with sensor depth wherever there is some."""
    if not any(frame in backdrop.footage.depths for frame in flows.frames):
        flows, sigma = compensate(flows)
        return flows, monocular_residuals(flows, sigma)
    flows, readings = rgbd.read(flows, backdrop)
    flows, sigma = compensate(rgbd.realign(flows, readings, backdrop))
    return flows, rgbd.rgbd_residuals(flows, sigma, readings, backdrop, monocular_residuals(flows, sigma))
