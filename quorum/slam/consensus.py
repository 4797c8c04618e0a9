"""Decide what stands still: views vote, regions pool the votes, and verdicts carry over to the next keyframe."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from quorum.config import Config
from quorum.field.stability import Affinity, stability
from quorum.geometry.grid import inside, resize, sample
from quorum.matching import Matches
from quorum.slam import residuals
from quorum.slam.graph import Batch, Graph, Keyframe, concatenate
from quorum.slam.semantics import Semantics
import os
E=lambda k,v: float(os.environ.get(k,v))
# Log odds of being static.
UNKNOWN = E("UN",1.5)
MOVABLE = E("MV",4.0)  # what a movability of 1 takes off
CARRIED = E("CA",3.0)  # what a sure verdict of "moving" in the last keyframe takes off
VOTES = E("VO",12.0)  # per unit of stability above or below UNDECIDED
MOST_FOR = E("MF",3.0)  # agreement proves less than disagreement: a mover may be pausing, or sliding along the epipolar line
UNDECIDED = E("UD",0.55)

MISSING_SAY = E("MS",0.25)  # of a textured cell that should be visible and was not found
OCCLUSION = 1.15  # the ratio of disparities from which the nearer surface hides the other
COLOUR_SHARPNESS = 5.0
KEYFRAMES_AT_ONCE = 8


class Consensus:
    """Keeps each keyframe's stability up to date. Without the field, regions are made of colour."""

    def __init__(self, graph: Graph, config: Config, semantics: Semantics | None) -> None:
        self.graph, self.enabled = graph, config.kernel.mode == "consensus"
        self.semantics = semantics if config.field.stability else None

    def appearance(self, frame: int, image: Tensor) -> Tensor:
        """Return the unit tokens (rows, columns, c) whose cosines tell which parts belong together."""
        if self.semantics is not None:
            return self.semantics.tokens(frame)
        colour = functional.avg_pool2d(image.movedim(-1, 0).float(), 8, ceil_mode=True).movedim(0, -1)
        angle = colour * (COLOUR_SHARPNESS / 255)
        return torch.cat([angle.cos(), angle.sin()], -1) / 3**0.5

    def prior(self, tokens: Tensor, movability: Tensor | None, previous: Keyframe | None) -> Tensor:
        """Return a new keyframe's log odds of being static, per token, from its kind and the last verdicts."""
        odds = torch.full_like(tokens[..., 0], UNKNOWN if self.enabled else 10.0)
        if self.enabled and self.semantics is not None and movability is not None:
            odds -= MOVABLE * movability
        if self.enabled and previous is not None:
            moving = resize((1 - 2 * previous.stability).clamp(min=0)[None, None], odds.shape)[0]
            earlier = self.appearance(previous.frame, previous.image).to(tokens)
            odds -= CARRIED * Affinity.between(tokens, earlier).pool(moving)[0]
        return odds

    def vote(self, keyframes: Sequence[Keyframe]) -> None:
        """Judge the cells of `keyframes` by all the views that they are matched with."""
        voters = [keyframe for keyframe in keyframes if keyframe.edges]
        for start in range(0, len(voters), KEYFRAMES_AT_ONCE):
            group = voters[start : start + KEYFRAMES_AT_ONCE]
            counts = [len(keyframe.edges) for keyframe in group]
            for keyframe, *ballot in zip(group, *(part.split(counts) for part in self._ballots(group)), strict=True):
                self.judge(keyframe, *ballot)

    def _ballots(self, keyframes: Sequence[Keyframe]) -> tuple[Tensor, Tensor]:
        """Return the agreement and say (edges, h, w) of every view of `keyframes`."""
        edges = [(source, target) for source in keyframes for target in source.edges]
        matches = concatenate(source.edges[target] for source, target in edges)
        predicted = Batch.of(edges, self.graph.camera).reproject()
        before = torch.stack([source.stability for source, _ in edges])
        agreement, say = self.geometric(matches, predicted, before)

        # A view has no say against a cell that is hidden in it, by a nearer surface or by a mover.
        surfaces = {k: torch.stack([k.disparity * (k.certainty > 0.5), k.stability]) for k in {t for _, t in edges}}
        nearest, still = sample(torch.stack([surfaces[target] for _, target in edges]), predicted).unbind(1)
        clear = (nearest < OCCLUSION * predicted[:, 2]) * (still + 1 - before).clamp(max=1)
        texture = residuals.say(0.5 * torch.stack([source.texture for source, _ in edges]))
        missing = (say == 0) * inside(predicted, *say.shape[1:]) * (MISSING_SAY * texture * clear)
        agreement, say = agreement * (say > 0), say * torch.maximum(agreement, 0.3 + 0.7 * clear) + missing

        if self.semantics is not None:
            cosine = self.semantics.compare(edges, predicted[:, :2]).cosine
            usual = (cosine * say * before).sum((1, 2)) / ((say * before).sum((1, 2)) + 1e-6)
            agreement = agreement * (cosine / (0.9 * usual[:, None, None]).clamp(min=0.1)).clamp(0, 1)
        return agreement, say

    def geometric(self, matches: Matches, predicted: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
        """Return the agreement and say of each match. An edge that fits badly everywhere is judged more mildly."""
        squared = matches.squared_error(predicted)
        sigma = residuals.deviation(matches, squared, residuals.trust(before)).nan_to_num(0)
        sigma = sigma.clamp(0.5 * self.graph.sigma, 3 * self.graph.sigma)
        return residuals.agreement(squared, sigma[:, None, None]), residuals.say(matches.confidence)

    def judge(self, keyframe: Keyframe, agreement: Tensor, say: Tensor) -> None:
        """Set a keyframe's stability from the ballots (views, h, w) of its cells."""
        keyframe.support = (agreement * say).sum(0)
        if not self.enabled:
            return
        # One view proves little, because the cell's depth was fitted to it.
        mass = (say.sum(0) - 0.5 * say.amax(0)).clamp(max=2) / 2
        own = torch.stack([mass * (stability(agreement, say) - UNDECIDED), mass])
        region = keyframe.regions.pool(keyframe.regions.pool(resize(own[None], keyframe.prior.shape)[0]))
        odds = keyframe.prior + (VOTES * region[0] / (region[1] + 0.03)).clamp(max=MOST_FOR)
        keyframe.stability = resize(odds[None, None], mass.shape)[0, 0].sigmoid()
