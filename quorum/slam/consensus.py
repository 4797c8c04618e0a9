"""Decide what stands still: views vote, regions pool the votes, and verdicts carry over to the next keyframe."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from quorum import shelf
from quorum.config import Config
from quorum.field import memory
from quorum.field.stability import Affinity, stability
from quorum.geometry.grid import resize, sample
from quorum.matching import Matches
from quorum.passes import releasing
from quorum.slam import residuals
from quorum.slam.graph import Batch, Graph, Keyframe, concatenate
from quorum.slam.semantics import Semantics

# Log odds of being static.
UNKNOWN = 1.5
CERTAIN = 10.0
MOVABLE = 2.7  # what a movability of 1 takes off
CARRIED = 2.0  # what a sure verdict of "moving" in the last keyframe takes off
VOTES = 12.0  # per unit of stability above or below UNDECIDED
MOST_FOR = 3.5  # agreement proves less than disagreement: a mover may be pausing, or sliding along the epipolar line
UNDECIDED = 0.5

HARMLESS = 0.25  # the doubt that a blank wall can attract
CAUTION = 9.0  # what each unit of further doubt takes off the log of a cell's weight
FORGETTING = 0.8  # what remains of doubt in the next keyframe
MIN_VOTE_SIGMA = 0.015  # cells; patches across a depth edge are this far off even in a flawless image
FAINT, SHARP = 0.15, 0.45  # confidences; a faint match may have been borrowed from a mover beside the cell
MISSING_SAY = 0.25  # of a textured cell that should be visible and was not found
OCCLUSION = 1.15  # the ratio of disparities from which the nearer surface hides the other
COLOUR_SHARPNESS = 5.0
KEYFRAMES_AT_ONCE = 8
REMEMBERED_KEYFRAMES = 40
UPSET = 0.25  # the share of a keyframe's support whose loss calls its pose into question


class Consensus:
    """Keeps each keyframe's stability up to date. Without the field, regions are made of colour."""

    def __init__(self, graph: Graph, config: Config, semantics: Semantics | None) -> None:
        self.graph, self.enabled = graph, config.kernel.mode == "consensus"
        self.semantics = semantics if config.field.stability else None
        self.memory: tuple[int, Tensor] | None = None  # the field's version, and the coefficients

    def appearance(self, frame: int, image: Tensor) -> Tensor:
        """Return the unit tokens (rows, columns, c) whose cosines tell which parts belong together."""
        if self.semantics is not None:
            return self.semantics.tokens(frame)
        colour = functional.avg_pool2d(image.movedim(-1, 0).float(), 8, ceil_mode=True).movedim(0, -1)
        angle = colour * (COLOUR_SHARPNESS / 255)
        return torch.cat([angle.cos(), angle.sin()], -1) / 3**0.5

    def expect(self, tokens: Tensor, movability: Tensor | None, previous: Keyframe | None) -> tuple[Tensor, Tensor]:
        """Return a new keyframe's prior and doubt, from the kind of each token and from earlier verdicts."""
        suspicion = doubt = torch.zeros_like(tokens[..., 0])
        if not self.enabled:
            return suspicion + CERTAIN, doubt
        if previous is not None:
            earlier = self.appearance(previous.frame, previous.image).to(tokens)
            carried = torch.stack([_moving(previous), torch.maximum(_moving(previous), FORGETTING * previous.doubt)])
            suspicion, doubt = Affinity.between(tokens, earlier).pool(carried)
        if self.semantics is None or movability is None:
            return UNKNOWN - CARRIED * suspicion, doubt
        if self.graph.keyframes:
            suspicion = torch.maximum(suspicion, memory.suspicion(tokens, self._remember(self.semantics)))
        return UNKNOWN - CARRIED * suspicion - MOVABLE * movability, torch.stack([doubt, suspicion, movability]).amax(0)

    def _remember(self, semantics: Semantics, *, afresh: bool = False) -> Tensor:
        """Return the memory's coefficients, learnt again from keyframes spread over the video if they are stale."""
        if afresh or self.memory is None or self.memory[0] != semantics.field.version:
            keyframes = self.graph.keyframes[:: -1 - len(self.graph.keyframes) // REMEMBERED_KEYFRAMES]
            examples = ((semantics.tokens(k.frame), _moving(k), k.heard) for k in keyframes)
            self.memory = semantics.field.version, memory.learn(examples)
        return self.memory[1]

    def reconsider(self) -> bool:
        """Withdraw trust from what the video as a whole shows to be a mover. Return whether much rested on it."""
        if self.semantics is None or not self.enabled:
            return False
        coefficients, upset = self._remember(self.semantics, afresh=True), False
        for keyframe in releasing(self.graph.keyframes):
            suspicion = memory.suspicion(self.semantics.tokens(keyframe.frame), coefficients)
            keyframe.prior = torch.minimum(keyframe.prior, UNKNOWN - CARRIED * suspicion)
            keyframe.doubt = torch.maximum(keyframe.doubt, suspicion)
            before = (keyframe.weight * keyframe.support).sum()
            weigh(keyframe)
            upset |= bool((keyframe.weight * keyframe.support).sum() < (1 - UPSET) * before)
        return upset

    def vote(self, keyframes: Sequence[Keyframe]) -> None:
        """Judge the cells of `keyframes` by all the views that they are matched with.

        Until a segment has parallax its edges are few, and initialisation judges by the frames between them.
        """
        voters = [keyframe for keyframe in keyframes if keyframe.edges and keyframe.segment in self.graph.solid]
        for group in shelf.batches(voters, KEYFRAMES_AT_ONCE):
            counts = [len(keyframe.edges) for keyframe in group]
            for keyframe, *ballot in zip(group, *(part.split(counts) for part in self._ballots(group)), strict=True):
                self.judge(keyframe, *ballot)

    def _ballots(self, keyframes: Sequence[Keyframe]) -> tuple[Tensor, Tensor]:
        """Return the agreement and say (edges, h, w) of every view of `keyframes`."""
        edges = [(source, target) for source in keyframes for target in source.edges]
        matches = concatenate(source.edges[target] for source, target in edges)
        predicted = Batch.of(edges, self.graph.camera).reproject()
        before = torch.stack([source.stability for source, _ in edges])
        agreement, say = self.geometric(matches, predicted, torch.stack([source.weight for source, _ in edges]))

        # A view has no say against a cell that is hidden in it, by a nearer surface or by a mover.
        surfaces = {k: torch.stack([k.disparity * (k.certainty > 0.5), k.stability]) for k in {t for _, t in edges}}
        nearest, still = sample(torch.stack([surfaces[target] for _, target in edges]), predicted).unbind(1)
        unhidden = nearest < OCCLUSION * predicted[:, 2]
        clear = unhidden * (still + 1 - before).clamp(max=1)
        best = torch.cat(
            [part.amax(0, keepdim=True).expand_as(part) for part in say.split([len(k.edges) for k in keyframes])]
        )
        found = matches.confidence > 0
        missing = (~found & unhidden & self.graph.visible(edges, predicted)) * (MISSING_SAY * best * still)
        agreement, say = agreement * found, say * torch.maximum(agreement, 0.2 + 0.8 * clear) + missing

        if self.semantics is not None:
            cosine = self.semantics.compare(edges, predicted[:, :2]).cosine
            usual = (cosine * say * before).sum((1, 2)) / ((say * before).sum((1, 2)) + 1e-6)
            agreement = agreement * (cosine / (0.9 * usual[:, None, None]).clamp(min=0.1)).clamp(0, 1)
        return agreement, say

    def geometric(self, matches: Matches, predicted: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Return the agreement and say of each match. An edge that fits badly everywhere is judged more mildly."""
        squared = matches.squared_error(predicted)
        sigma = residuals.deviation(matches, squared, weight).nan_to_num(0)
        sigma = sigma.clamp(0.5 * self.graph.sigma, 3 * self.graph.sigma).clamp(min=MIN_VOTE_SIGMA)
        say = ((matches.confidence - FAINT) / (SHARP - FAINT)).clamp(0, 1)
        return residuals.agreement(squared, sigma[:, None, None]), say

    def judge(self, keyframe: Keyframe, agreement: Tensor, say: Tensor) -> None:
        """Set a keyframe's stability from the ballots (views, h, w) of its cells."""
        keyframe.support = (agreement * say).sum(0)
        if self.enabled:
            # One view proves little, because the cell's depth was fitted to it.
            mass = (say.sum(0) - 0.5 * say.amax(0)).clamp(max=2) / 2
            own = torch.stack([mass * (stability(agreement, say) - UNDECIDED), mass])
            margin, heard = keyframe.regions.pool(keyframe.regions.pool(resize(own[None], keyframe.prior.shape)[0]))
            odds = keyframe.prior + (VOTES * margin / (heard + 0.03)).clamp(max=MOST_FOR)
            keyframe.stability, keyframe.heard = resize(odds[None, None], mass.shape)[0, 0].sigmoid(), heard
        weigh(keyframe)
        keyframe.worth = float((keyframe.weight * keyframe.support.clamp(max=2)).mean()) / 2


def weigh(keyframe: Keyframe) -> None:
    """Set the weight of a keyframe's cells from their stability and doubt.

    Only ratios of weights matter. A still person therefore holds the camera when nothing else is in view,
    but cannot drag it along at the first slow step, before any vote could notice.
    """
    keyframe.weight = residuals.trust(keyframe.stability) * caution(keyframe.doubt, keyframe.stability.shape)


def caution(doubt: Tensor, size: tuple[int, ...]) -> Tensor:
    """Return the factor (h, w) by which doubt, given per token, lowers the weight of cells."""
    return resize((-CAUTION * (doubt - HARMLESS).clamp(min=0)).exp()[None, None], size)[0, 0]


def _moving(keyframe: Keyframe) -> Tensor:
    """Return how surely each token was judged to move."""
    return resize((1 - 2 * keyframe.stability).clamp(min=0)[None, None], keyframe.prior.shape)[0, 0]
