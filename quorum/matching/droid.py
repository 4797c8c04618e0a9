"""The learned matcher: DROID's update operator, repeated from the geometric guess."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from quorum.geometry.camera import pixel_grid
from quorum.geometry.grid import inside, sample
from quorum.matching.correlation import Correlation
from quorum.matching.droid_network import DroidNetwork
from quorum.matching.protocol import CELL, Matches, Reach, distinct
from quorum.native.kernels import WINDOW

UPDATES = {Reach.NEAR: 3, Reach.MEDIUM: 4, Reach.FAR: 8}
EDGES_AT_ONCE = 16
# The network centres cell u on pixel 8u, and we on 8u + 3.5. Left alone, that is an error of the principal point.
OFFSET = (CELL - 1) / 2
# DROID's solver adds 0.2·η + 1e-7 to a curvature whose confidences it has multiplied by 0.001.
DAMPING_GAIN, MIN_DAMPING = 200.0, 1e-4
FAR_AWAY = 1e4  # cells


def _shifted(image: Tensor, pixels: float) -> Tensor:
    """Return what lies `pixels` to the right of and below each pixel of an image (c, h, w)."""
    position = pixel_grid(image.shape[1], image.shape[2], image.device).movedim(-1, 0) + pixels
    return sample(image[None], position[None])[0]


class DroidMatcher:
    """Matches with a `DroidNetwork`, in half precision on a GPU unless `half` says otherwise."""

    def __init__(self, network: DroidNetwork, device: torch.device | str = "cpu", half: bool | None = None) -> None:
        self.device = torch.device(device)
        self.network = network.to(self.device).eval()
        # Convolutions work with the channels last, and would otherwise transpose every input and output.
        self.network.update.to(memory_format=torch.channels_last)
        self.half = self.device.type == "cuda" if half is None else half

    def precision(self) -> torch.autocast:
        """Return the context that the network runs in. Positions and correlations stay float32."""
        return torch.autocast(self.device.type, torch.float16, enabled=self.half)

    @torch.no_grad()
    def describe(self, image: NDArray[np.uint8]) -> Tensor:
        """Return the features, first hidden state and context (3, 128, h, w)."""
        pixels = _shifted(torch.tensor(image, device=self.device).movedim(-1, 0) / 255, OFFSET)
        with self.precision():
            return self.network.encode(pixels[None])[0]

    def match(
        self,
        sources: Sequence[Tensor],
        targets: Sequence[Tensor],
        guess: Tensor,
        reach: Reach,
        hint: Tensor | None = None,
    ) -> Matches:
        """Match each pair of features, from `guess` (edges, 2, h, w), or `guess + hint` where that looks better."""
        return self.match_with_state(sources, targets, guess, reach, hint)[0]

    @torch.no_grad()
    def match_with_state(
        self, sources: Sequence[Tensor], targets: Sequence[Tensor], guess: Tensor, reach: Reach, hint: Tensor | None
    ) -> tuple[Matches, Tensor]:
        """Return the matches, and the last hidden state (edges, 128, h, w)."""
        # The GRU averages over the image, so one cell that is not finite would spoil all the others.
        starts = torch.stack([guess] if hint is None else [guess, guess + hint])
        starts = starts.nan_to_num(FAR_AWAY).clamp(-FAR_AWAY, FAR_AWAY)
        groups = (slice(start, start + EDGES_AT_ONCE) for start in range(0, len(guess), EDGES_AT_ONCE))
        results = (self._iterate(sources[group], targets[group], starts[:, group], UPDATES[reach]) for group in groups)
        position, confidence, hidden = map(torch.cat, zip(*results, strict=True))
        x, y = (confidence * inside(position, *guess.shape[2:4])[:, None]).unbind(1)
        return Matches(position.contiguous(), torch.stack([x, torch.zeros_like(x), y], 1)), hidden

    def _iterate(
        self, sources: Sequence[Tensor], targets: Sequence[Tensor], starts: Tensor, updates: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        frames, source, target = distinct(sources, targets)
        correlation = Correlation(frames[:, 0], source, target)
        hidden, context = (frames[source, n].contiguous(memory_format=torch.channels_last) for n in (1, 2))
        position, previous = starts[0], starts[-1]
        if len(starts) > 1:
            own, hinted = (functional.avg_pool2d(correlation(s)[:, WINDOW**2 // 2, None], 3, 1, 1) for s in starts)
            position = torch.where(hinted > own, previous, position)
        for _ in range(updates):
            correlations = correlation(position)
            with self.precision():
                hidden, delta, confidence = self.network.update(hidden, context, correlations, position, previous)
            position = previous = position + delta
        return position, confidence.contiguous(), hidden.contiguous()

    @torch.no_grad()
    def advise(self, states: Tensor, earlier: "DroidAdvice | None", share: float) -> "DroidAdvice":
        """Return the advice from the states of `share` of a keyframe's edges; `earlier` stands for the others."""
        heads = self.network.update.agg
        with self.precision():
            summary = heads.vote(states).mean(0, keepdim=True)
            summary = summary if earlier is None else earlier.summary.lerp(summary, share)
            return DroidAdvice(self, summary, DAMPING_GAIN * heads.damping(summary)[0] + MIN_DAMPING)


@dataclass(frozen=True)
class DroidAdvice:
    """The network's damping and upsampling for one keyframe."""

    matcher: DroidMatcher
    summary: Tensor  # (1, 128, h, w); the upsampling mask follows from it, and is 4.5 times as large
    damping: Tensor

    @torch.no_grad()
    def upsample(self, disparity: Tensor) -> Tensor:
        """Return a disparity (h, w) at the working size."""
        with self.matcher.precision():
            fine = self.matcher.network.update.agg.upsample(self.summary, disparity[None].to(self.matcher.device))
        return _shifted(fine, -OFFSET)[0].to(disparity.device)
