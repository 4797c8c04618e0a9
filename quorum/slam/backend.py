"""The back end: global bundle adjustment with self-calibration, now and then and once more at the end."""

from dataclasses import replace

from quorum import ba
from quorum.config import Config
from quorum.geometry.camera import pixel_grid
from quorum.matching import Reach
from quorum.slam.adjustment import Adjuster
from quorum.slam.calibration import READOUT, Calibration
from quorum.slam.consensus import Consensus
from quorum.slam.graph import Batch, Edge, Graph, Keyframe
from quorum.slam.hypotheses import necker_twin
from quorum.slam.linking import Linker
from quorum.slam.trajectory import Trajectory

WIDENINGS = (12, 3, 1)
YOUNG = 12  # keyframes up to which the depth-reversed solution is tried
CLEARLY_BETTER = 0.9
TWIN_FIRMNESS = 0.05  # of initialisation's prior on the lens, as the baseline is longer now
MIN_CALIBRATION_FLOW = 1.5  # cells; a camera that has hardly moved says nothing about its lens
FIRST, GROWTH = 4, 1.6  # keyframes at the first global solve, and their growth until the next
EXTRA_NEIGHBOURS = 2


class Backend:
    """Solves the whole graph. Its cost stays proportional to the keyframes, as it runs ever more rarely."""

    def __init__(
        self,
        graph: Graph,
        config: Config,
        linker: Linker,
        adjuster: Adjuster,
        consensus: Consensus,
        calibration: Calibration,
        trajectory: Trajectory,
    ) -> None:
        self.graph, self.linker, self.adjuster, self.consensus = graph, linker, adjuster, consensus
        self.calibration, self.trajectory, self.max_edges = calibration, trajectory, 3 * config.tracking.neighbours
        self.reset()

    def reset(self) -> None:
        """Begin the schedule again, for an empty graph."""
        self.next_size = float(FIRST)
        self.timed: set[Keyframe] = set()

    @property
    def due(self) -> bool:
        """Whether the graph has grown enough for another solve."""
        return len(self.graph.keyframes) >= self.next_size

    def solve(self, iterations: int = 8) -> None:
        """Adjust all poses and depths, and the camera."""
        graph = self.graph
        self.next_size = GROWTH * len(graph.keyframes)
        if not (edges := graph.edges()):
            return
        self._time([k for k in graph.keyframes[:-1] if k not in self.timed])
        upset = self.consensus.reconsider()
        origins = {keyframe.segment: keyframe for keyframe in reversed(graph.keyframes)}
        batch, problem = self.adjuster.problem(edges, set(graph.keyframes) - set(origins.values()))
        state = batch.state
        if upset:  # some poses rested on a mover
            state = self._from_afar(problem, state).state
        if len(graph.keyframes) <= YOUNG and len(origins) == len(graph.solid) == 1:
            state = self._right_way_round(problem, state)
        problem = _around(problem, state)
        if _flow(batch, problem) > MIN_CALIBRATION_FLOW:
            solution = self.calibration.solve(self.adjuster, problem, state, iterations)
        else:
            solution = self.adjuster.solve(problem, state, iterations)
        self.adjuster.keep(batch, problem, solution)
        self.consensus.vote(graph.keyframes)

    def _from_afar(self, problem: ba.Problem, state: ba.State) -> ba.Solution:
        """Solve from a state too far off for the usual kernel to pull it back."""
        for widening in WIDENINGS:
            solution = self.adjuster.solve(replace(problem, sigma=widening * problem.sigma), state, 6)
            state = solution.state
        return solution

    def _right_way_round(self, problem: ba.Problem, state: ba.State) -> ba.State:
        """Return `state` or its depth-reversed twin, which the baseline may only now tell apart."""
        twin = replace(necker_twin(state, self.graph.camera), intrinsics=self.calibration.start.intrinsics())
        lens = self.calibration.tentative(problem, TWIN_FIRMNESS * float(problem.information.sum()))
        own, other = (self._from_afar(_around(lens, start), start) for start in (state, twin))
        if other.costs[-1] > CLEARLY_BETTER * own.costs[-1]:
            return state
        self.timed.clear()
        return other.state

    def _time(self, keyframes: list[Keyframe]) -> None:
        """Measure the velocities that the rolling shutter needs, from the frames just before and after."""
        if READOUT in self.calibration.untried or self.graph.camera.readout:
            self.trajectory.refine(sorted({k.frame + side for k in keyframes for side in (-1, 1)}), references=1)
            for keyframe in keyframes:
                keyframe.velocity = self.trajectory.velocity(keyframe.frame)
        self.timed.update(keyframes)

    def finish(self) -> None:
        """Add the edges that the final geometry suggests, match and vote again, and solve to convergence."""
        graph = self.graph
        self.solve()
        old = graph.edges()
        new: dict[frozenset[Keyframe], Edge] = {}
        for keyframe in graph.keyframes:
            others = [k for k in graph.segment(keyframe.segment) if k is not keyframe and k not in keyframe.edges]
            room = [k for k in others if len(k.edges) < self.max_edges and frozenset((k, keyframe)) not in new]
            wanted = min(EXTRA_NEIGHBOURS, max(self.max_edges - len(keyframe.edges), 0))
            new |= {frozenset((k, keyframe)): (keyframe, k) for k in self.linker.nearby(keyframe, room)[:wanted]}
        self.linker.match(old, Reach.NEAR)
        self.linker.link(list(new.values()), Reach.MEDIUM)
        for _ in range(2):
            self.timed.clear()
            self.solve(12)


def _around(problem: ba.Problem, state: ba.State) -> ba.Problem:
    """Return `problem` with its loose prior on depth centred on `state`."""
    prior = problem.disparity_prior
    return problem if prior is None else replace(problem, disparity_prior=prior._replace(mean=state.disparity))


def _flow(batch: Batch, problem: ba.Problem) -> float:
    """Return the largest median flow of any edge, in cells."""
    height, width = batch.state.disparity.shape[1:]
    flow = problem.matches - pixel_grid(height, width, problem.matches.device).movedim(-1, 0)
    return float(flow[..., ::4, ::4].square().sum(1).flatten(1).median(1).values.max().sqrt())
