"""Depth and poses that come with a video."""

from dataclasses import dataclass

from quorum.config.schema import InputsConfig
from quorum.errors import QuorumError
from quorum.sources import Source
from quorum.sources.depth import DepthImages
from quorum.sources.poses import GivenPoses

LONGEST_VIDEO = 86_400.0  # seconds; only for telling that two clocks differ


@dataclass(frozen=True)
class Inputs:
    """The files that the settings name, opened."""

    depth: DepthImages | None
    poses: GivenPoses | None

    @classmethod
    def open(cls, config: InputsConfig, source: Source) -> "Inputs":
        """Refuse at once what cannot belong to the source."""
        depth = DepthImages(config.depth, (source.width, source.height), config.depth_scale) if config.depth else None
        inputs = cls(depth, GivenPoses(config.poses, source.input_length) if config.poses else None)
        times = source.listed_times
        start, end = (min(times), max(times)) if times else (source.start, source.start + LONGEST_VIDEO)
        for given in inputs._present():
            if given.span is not None and (given.span[1] < start or given.span[0] > end):
                raise QuorumError(
                    f"{given.path} runs from {given.span[0]:.3f} to {given.span[1]:.3f} s, but the frames start at "
                    f"{start:.3f} s: they must be on the same clock"
                )
        if times and (problems := inputs.miscounts(len(times))):
            raise QuorumError(problems[0])
        return inputs

    def miscounts(self, frames: int) -> list[str]:
        """Return a line for each input that goes by order and has another length than the video."""
        return [
            f"{given.path} has {len(given)} entries without times for {frames} frames; it needs one for each"
            for given in self._present()
            if given.span is None and len(given) != frames
        ]

    def _present(self) -> list[DepthImages | GivenPoses]:
        return [given for given in (self.depth, self.poses) if given is not None]
