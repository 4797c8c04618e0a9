"""The front end: make a keyframe, link it to its neighbours, and solve the window around it."""

from dataclasses import replace

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from quorum.config import Config
from quorum.field.stability import Affinity
from quorum.geometry.camera import pixel_grid
from quorum.geometry.grid import inside, resize
from quorum.matching import Matcher, Reach
from quorum.slam.adjustment import Adjuster, fill_layers
from quorum.slam.consensus import Consensus, weigh
from quorum.slam.graph import Batch, Graph, Keyframe, Shot
from quorum.slam.linking import Linker
from quorum.slam.loops import neighbourhood
from quorum.slam.semantics import Semantics


class Frontend:
    """Grows the graph by one keyframe at a time."""

    def __init__(
        self,
        graph: Graph,
        config: Config,
        matcher: Matcher,
        linker: Linker,
        adjuster: Adjuster,
        consensus: Consensus,
        semantics: Semantics | None,
    ) -> None:
        self.graph, self.config, self.matcher, self.semantics = graph, config.tracking, matcher, semantics
        self.linker, self.adjuster, self.consensus = linker, adjuster, consensus

    def texture(self, shot: Shot) -> torch.Tensor:
        """Return the confidence (h, w) with which a frame matches itself."""
        cells = pixel_grid(self.graph.camera.height, self.graph.camera.width, shot.features.device).movedim(-1, 0)
        matches = self.matcher.match([shot.features], [shot.features], cells[None], Reach.NEAR)
        return self.graph.framed([(shot, shot)], matches).confidence[0]

    def create(self, shot: Shot, image: NDArray[np.uint8], segment: int, previous: Keyframe | None) -> Keyframe:
        """Add a keyframe with flat depth and no edges. It inherits the scale and verdicts of `previous`."""
        texture = self.texture(shot)
        small = torch.from_numpy(cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        movability = None if self.semantics is None else self.semantics.add(shot.frame, image)
        tokens = self.consensus.appearance(shot.frame, small).to(texture)
        prior, doubt = self.consensus.expect(tokens, movability, previous)
        level = 1.0 if previous is None else previous.level
        stored = self.graph.stored
        keyframe = Keyframe(
            **vars(replace(shot, features=stored(shot.features))),
            segment=segment,
            image=stored(small),
            disparity=torch.full_like(texture, level),
            level=level,
            precision=torch.zeros_like(texture),
            texture=texture,
            regions=Affinity(*map(stored, Affinity.between(tokens, tokens))),
            prior=prior,
            stability=resize(prior[None, None], texture.shape)[0, 0].sigmoid(),
            movability=movability if movability is not None and self.consensus.semantics else torch.zeros_like(doubt),
            doubt=doubt,
            weight=texture,
            heard=torch.zeros_like(prior),
            support=torch.zeros_like(texture),
        )
        weigh(keyframe)
        self.graph.keyframes.append(keyframe)
        return keyframe

    def remove(self, keyframes: list[Keyframe]) -> None:
        """Take keyframes out of the graph and the field."""
        self.graph.remove(keyframes)
        if self.semantics is not None:
            for keyframe in keyframes:
                self.semantics.remove(keyframe.frame)

    def connect(self, keyframe: Keyframe, reference: Keyframe) -> None:
        """Give a new keyframe depth and edges, starting from the keyframe that it was tracked against."""
        self._inherit_depth(keyframe, reference)
        if keyframe.measured is not None and keyframe.measured.sensor:
            keyframe.measured.gain = self.graph.sensor_gain(keyframe.segment)
            if keyframe.measured.gain is not None:
                keyframe.disparity = keyframe.measured.gain * keyframe.measured.inverse_depth
        known = neighbourhood(reference) - {reference}
        nearby = self.linker.nearby(
            keyframe, [k for k in self.graph.keyframes if k in known and self.linker.has_room(k)]
        )
        neighbours = [reference, *nearby][: self.config.neighbours]

        # Depth and verdicts come first, under the tracked pose, so that movers never get to pull on it.
        outgoing = [(keyframe, other) for other in neighbours]
        self.linker.match(outgoing, Reach.FAR)
        self.adjuster.triangulate(keyframe)
        self.linker.match(outgoing, Reach.NEAR)
        self.linker.match([(other, keyframe) for other in neighbours], Reach.MEDIUM)
        self.adjuster.triangulate(keyframe)
        self.consensus.vote([keyframe])
        self._solve_window(keyframe, embedding=True)
        self.consensus.vote([reference, keyframe])
        self.graph.sigma += 0.3 * (self._solve_window(keyframe, embedding=False) - self.graph.sigma)

    def _solve_window(self, keyframe: Keyframe, *, embedding: bool) -> float:
        members = self.graph.segment(keyframe.segment)
        near = neighbourhood(keyframe)  # the latest keyframes may be far away, if old ones have stood in since
        window = [member for member in members[-self.config.window :] if member in near]
        edges = [(source, target) for source in window for target in source.edges]
        edges += [(target, source) for source, target in edges if target not in window]
        return self.adjuster.adjust(edges, set(window) - {members[0]}, iterations=4, embedding=embedding)

    def _inherit_depth(self, keyframe: Keyframe, reference: Keyframe) -> None:
        """Project the reference's depth into the new view; the nearest surface wins each cell."""
        height, width = reference.disparity.shape
        seen = Batch.of([(reference, keyframe)], self.graph.camera).reproject()
        usable = inside(seen, height, width)[0] & (reference.stability > 0.5)
        if usable.any():
            x, y, disparity = seen[0][:, usable]
            cell = y.round().long() * width + x.round().long()
            landed = seen.new_zeros(height * width).scatter_reduce_(0, cell, disparity, "amax").view(1, height, width)
            background, filled = fill_layers(landed, (landed > 0).float(), keyframe.weight[None])
            keyframe.disparity, keyframe.level = filled[0], float(background.median())
