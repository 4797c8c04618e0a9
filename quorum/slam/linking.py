"""Choose which keyframes to match, and match them."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from quorum import ba, shelf
from quorum.config import Config
from quorum.field import flow_prior, topology
from quorum.geometry.camera import pixel_grid
from quorum.geometry.grid import inside
from quorum.matching import Adviser, Matcher, Matches, Reach
from quorum.slam.graph import Batch, Edge, Graph, Keyframe
from quorum.slam.semantics import Semantics

MIN_OVERLAP = 0.3
MAX_ZOOM = 1.8  # patches no longer match across a larger change of size
POVERTY_COST = 6.0  # cells of flow, for a keyframe with 1/e of the best one's confirmed stable cells
COARSE = 4  # overlap is judged on every fourth cell
EDGES_AT_ONCE = 64


class Linker:
    """Makes and refreshes the graph's edges."""

    def __init__(self, graph: Graph, matcher: Matcher, config: Config, semantics: Semantics | None) -> None:
        self.graph, self.matcher = graph, matcher
        self.adviser = matcher if isinstance(matcher, Adviser) else None
        self.flow_prior = semantics if config.field.flow_prior else None
        self.topology = semantics if config.field.topology else None
        self.max_edges = 3 * config.tracking.neighbours

    def has_room(self, keyframe: Keyframe) -> bool:
        """Return whether a keyframe may take more edges. The cost of its elimination grows with their square."""
        return len(keyframe.edges) < self.max_edges

    def likeness(self, keyframe: Keyframe, others: Sequence[Keyframe]) -> Tensor:
        """Return the cosines of a keyframe's descriptor with the others': the field's, or else a thumbnail's."""
        if self.topology is not None:
            descriptors = torch.stack([self.topology.descriptor(k) for k in (keyframe, *others)])
        else:
            descriptors = torch.stack([k.thumbnail for k in (keyframe, *others)])
        return functional.cosine_similarity(descriptors[1:], descriptors[:1]).cpu()

    def flows(self, pose: Tensor, disparity: Tensor, others: Sequence[Keyframe]) -> Tensor:
        """Return the mean flow in cells from a view into each of `others`; infinite where they share little."""
        camera = self.graph.camera
        coarse = camera.resized(max(camera.width // COARSE, 2), max(camera.height // COARSE, 2))
        size = coarse.height, coarse.width
        disparity = functional.adaptive_avg_pool2d(disparity[None], size)
        state = ba.State(torch.stack([pose, *(k.pose for k in others)]), disparity, coarse.intrinsics())
        seen = ba.reproject(state, [0] * len(others), range(1, len(others) + 1)).cpu()
        zoom = seen[:, 2] / disparity.cpu()
        shared = inside(seen, *size) & (zoom < MAX_ZOOM) & (zoom > 1 / MAX_ZOOM)
        flow = (seen[:, :2] - pixel_grid(*size).movedim(-1, 0)).square().sum(1).sqrt().clamp(max=coarse.width)
        facing = state.poses[1:, 2, :3] @ pose[2, :3] > 0.7
        return (COARSE * flow.mean((1, 2))).where((shared.float().mean((1, 2)) > MIN_OVERLAP) & facing, torch.inf)

    def nearby(self, keyframe: Keyframe, others: Sequence[Keyframe]) -> list[Keyframe]:
        """Return those of `others` that see much of what `keyframe` sees, by rising edge cost."""
        if not others:
            return []
        flow = self.flows(keyframe.pose, keyframe.disparity, others)
        index = flow.isfinite().nonzero()[:, 0]
        cost, visible = flow[index], [others[n] for n in index.tolist()]
        worth = torch.tensor([k.worth for k in visible]) + 0.01
        cost = cost + POVERTY_COST * (worth.max() / worth).log() if visible else cost
        if self.topology is not None:
            cost = topology.edge_cost(cost, self.likeness(keyframe, visible))
        return [visible[n] for n in cost.argsort(stable=True).tolist()]

    def link(self, pairs: Sequence[Edge], reach: Reach) -> None:
        """Match `pairs` both ways from the present geometry, and keep them as edges."""
        self.match([edge for a, b in pairs for edge in ((a, b), (b, a))], reach)

    def match(self, edges: Sequence[Edge], reach: Reach) -> None:
        """Match `edges` from the present geometry. Those that exist already also start from their last matches."""
        for group in shelf.batches(edges, EDGES_AT_ONCE):
            guess = Batch.of(group, self.graph.camera).reproject()[:, :2]
            sources, targets = ([edge[side].features for edge in group] for side in (0, 1))
            arguments = sources, targets, guess, reach, self._hint(group, guess)
            if self.adviser is None:
                self._keep(group, self.matcher.match(*arguments))
                continue
            matches, states = self.adviser.match_with_state(*arguments)
            self._keep(group, matches)
            for keyframe in dict.fromkeys(source for source, _ in group):
                own = [n for n, (source, _) in enumerate(group) if source is keyframe]
                keyframe.advice = self.adviser.advise(states[own], keyframe.advice, len(own) / len(keyframe.edges))

    def _hint(self, edges: Sequence[Edge], guess: Tensor) -> Tensor | None:
        if all(target in source.edges for source, target in edges):
            return torch.cat([source.edges[target].position for source, target in edges]) - guess
        if self.flow_prior is None:
            return None
        source, target = (torch.stack([self.flow_prior.tokens(edge[side].frame) for edge in edges]) for side in (0, 1))
        confidence = torch.stack([k.certainty * k.weight for k, _ in edges])
        return flow_prior.semantic_offset(source, target, guess, confidence)

    def _keep(self, edges: Sequence[Edge], matches: Matches) -> None:
        for (source, target), *parts in zip(edges, *self.graph.framed(edges, matches), strict=True):
            source.edges[target] = Matches(*(self.graph.stored(part[None]) for part in parts))
