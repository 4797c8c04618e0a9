"""The tracker's own bundle adjustment problem, to train on."""

from collections import Counter
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from quorum import ba
from quorum.ba.pieces import PER_EDGE, inputs, mapped, with_inputs
from quorum.errors import QuorumError
from quorum.pipeline.routes import Tracked
from quorum.pipeline.session import Session

PER_KEYFRAME = ("poses", "disparity", "velocities", "disparity_prior.mean", "disparity_prior.weight")


@dataclass(frozen=True)
class KeyframeGraph:
    """Keyframes in the order of time, with their matches. The first pose and the camera are held."""

    timestamps: Tensor  # (keyframes) float64 seconds
    problem: ba.Problem  # its `weight` and `alpha` are the tracker's
    state: ba.State  # the tracker's solution
    field: Tensor | None  # (keyframes, rows, columns, channels) unit tokens
    movability: Tensor | None  # (keyframes, rows, columns) in [0, 1]

    def select(self, keyframes: Tensor) -> "KeyframeGraph":
        """Return the graph of some keyframes, given as rising indices, and the edges between them."""
        number = torch.full((len(self.timestamps),), -1)
        number[keyframes] = torch.arange(len(keyframes))
        source, target = number[self.problem.source], number[self.problem.target]
        kept = (source >= 0) & (target >= 0)
        rows = dict.fromkeys(PER_EDGE, kept) | dict.fromkeys([*PER_KEYFRAME, "disparity_damping"], keyframes)
        values = {name: value[rows[name]] for name, value in inputs(self.problem, self.state).items() if name in rows}
        free = torch.arange(len(keyframes)) > 0
        problem = replace(self.problem, source=source[kept], target=target[kept], free_poses=free)
        field, movability = (None if part is None else part[keyframes] for part in (self.field, self.movability))
        return KeyframeGraph(self.timestamps[keyframes], *with_inputs(problem, self.state, values), field, movability)


def keyframe_graph(session: Session) -> KeyframeGraph:
    """Solve what a session has tracked so far, and return the graph of its largest segment."""
    route = session.route
    if not isinstance(route, Tracked) or not route.slam.graph.solid:
        raise QuorumError("there is no keyframe graph: the session has tracked no frames with parallax")
    slam, graph = route.slam, route.slam.graph
    with torch.inference_mode():
        slam.backend.finish()
        [(segment, _)] = Counter(k.segment for k in graph.keyframes if k.segment in graph.solid).most_common(1)
        keyframes = sorted((k for k in graph.segment(segment) if k.edges), key=lambda k: k.frame)
        if not keyframes:
            raise QuorumError("there is no keyframe graph: no two keyframes have been matched yet")
        batch, problem = slam.adjuster.problem([(k, other) for k in keyframes for other in k.edges], keyframes[1:])
        semantics = slam.adjuster.semantics
        tokens = None if semantics is None else [semantics.tokens(k.frame) for k in keyframes]
    # Tensors made in inference mode cannot take part in autograd, but their copies can.
    source, target, free = (part.clone() for part in (problem.source, problem.target, problem.free_poses))
    return KeyframeGraph(
        torch.tensor([slam.trajectory.timestamps[k.frame] for k in keyframes], dtype=torch.float64),
        *mapped(replace(problem, source=source, target=target, free_poses=free), batch.state, Tensor.clone),
        None if tokens is None else torch.stack(tokens),
        None if tokens is None else torch.stack([k.movability for k in keyframes]),
    )
