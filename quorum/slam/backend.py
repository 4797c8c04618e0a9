"""The back end: global bundle adjustment with self-calibration, now and then and once more at the end."""

import math
from dataclasses import replace

from quorum import ba, shelf
from quorum.geometry.camera import pixel_grid
from quorum.geometry.grid import thin
from quorum.matching import Reach
from quorum.slam.adjustment import Adjuster
from quorum.slam.calibration import READOUT, Calibration
from quorum.slam.consensus import KEYFRAMES_AT_ONCE, Consensus
from quorum.slam.graph import Batch, Graph, Keyframe
from quorum.slam.hypotheses import necker_twin
from quorum.slam.linking import Linker
from quorum.slam.residuals import ENOUGH_CELLS
from quorum.slam.trajectory import Trajectory

WIDENINGS = (12, 3, 1)  # of the kernel's scale
YOUNG = 12  # keyframes up to which the depth-reversed solution is tried
CLEARLY_BETTER = 0.9
TWIN_FIRMNESS = 0.05  # of initialisation's prior on the lens, as the baseline is longer now
MIN_CALIBRATION_FLOW = 1.5  # cells; a camera that has hardly moved says nothing about its lens
FIRST, GROWTH = 4, 1.6  # keyframes at the first global solve, and their growth until the next
GROWTH_AFTER_LOOP = 1.03
FINAL_ROUNDS, SETTLED = 6, 0.85
POLISH = 4  # iterations on every cell
CELLS_AT_ONCE = 4_000_000  # over all edges; about 300 MB
FEWEST_CELLS = 80  # of an edge
EXTRA_NEIGHBOURS = 2
FINAL_NETWORK_SHARE = 0.05  # of a depth network's precision


class Backend:
    """Solves the whole graph. Its cost stays proportional to the keyframes, as it runs ever more rarely."""

    def __init__(
        self,
        graph: Graph,
        linker: Linker,
        adjuster: Adjuster,
        consensus: Consensus,
        calibration: Calibration,
        trajectory: Trajectory,
    ) -> None:
        self.graph, self.linker, self.adjuster, self.consensus = graph, linker, adjuster, consensus
        self.calibration, self.trajectory = calibration, trajectory
        self.reset()

    def reset(self) -> None:
        """Begin the schedule again, for an empty graph."""
        self.solved_size = 0
        self.timed: set[Keyframe] = set()

    def due(self, *, bent: bool) -> bool:
        """Return whether the graph has grown enough for another solve, which takes less if a loop has just bent it."""
        size = len(self.graph.keyframes)
        return size >= (GROWTH_AFTER_LOOP * self.solved_size if bent else max(FIRST, GROWTH * self.solved_size))

    def solve(self) -> None:
        """Adjust all poses and depths, and the camera, and vote again."""
        self._adjust(8, thinly=len(self.graph.keyframes) > YOUNG)
        self._settle(deepen=len(self.graph.keyframes) > YOUNG)

    def _adjust(self, iterations: int, *, thinly: bool) -> float:
        """Solve the whole graph, on the fewer cells the larger it is. Return the scale of the residuals before."""
        graph = self.graph
        self.solved_size = len(graph.keyframes)
        if not (edges := graph.edges()):
            return 0.0
        self._time([k for k in graph.keyframes if k not in self.timed])
        self._share_gains()
        upset = self.consensus.reconsider()
        origins = {keyframe.segment: keyframe for keyframe in reversed(graph.keyframes)}
        free, stride = set(graph.keyframes) - set(origins.values()), self._stride(thinly)
        batch, problem = self.adjuster.problem(edges, free, stride=stride)
        state = batch.state
        if upset:  # some poses rested on a mover
            state = self._from_afar(problem, state).state
        sensed = any(k.measured and k.measured.sensor for k in graph.keyframes)  # which tells near from far
        if len(graph.keyframes) <= YOUNG and len(origins) == len(graph.solid) == stride == 1 and not sensed:
            state = self._right_way_round(problem, state)
        if state is not batch.state:
            problem = _around(problem, state)
        if _flow(batch, problem) > MIN_CALIBRATION_FLOW:
            solution = self.calibration.solve(self.adjuster, problem, state, iterations)
        else:
            solution = self.adjuster.solve(problem, state, iterations)
        self.adjuster.keep(batch, problem, solution)
        return problem.sigma

    def _stride(self, thinly: bool) -> int:
        """Return how far to thin the cells: at least by two if `thinly`, and so that the memory stays bounded."""
        cells, edges = self.graph.camera.width * self.graph.camera.height, len(self.graph.edges())
        wanted = max(math.ceil(math.sqrt(edges * cells / CELLS_AT_ONCE)), 2 if thinly and cells > ENOUGH_CELLS else 1)
        if self.adjuster.kernel.mode == "per_edge":  # which compares embeddings, and they know no stride
            return 1
        return max(1, min(wanted, math.isqrt(cells // FEWEST_CELLS)))

    def _settle(self, *, deepen: bool) -> None:
        """Vote again, after bringing the cells that a solve left out up to date if `deepen`."""
        for group in shelf.batches(self.graph.keyframes, KEYFRAMES_AT_ONCE):
            if deepen and (edges := [(source, target) for source in group for target in source.edges]):
                self.adjuster.adjust(edges, (), iterations=2)
            self.consensus.vote(group)

    def _share_gains(self) -> None:
        """Give each segment one sensor gain again, which closing a loop has made differ along it."""
        gains = {segment: self.graph.sensor_gain(segment) for segment in self.graph.solid}
        for keyframe in self.graph.keyframes:
            if keyframe.measured is not None and keyframe.measured.sensor:
                keyframe.measured.gain = gains.get(keyframe.segment)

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
        if keyframes and (READOUT in self.calibration.untried or self.graph.camera.readout):
            self.trajectory.refine(sorted({k.frame + side for k in keyframes for side in (-1, 1)}))
            for keyframe, velocity in zip(
                keyframes, self.trajectory.velocities([k.frame for k in keyframes]), strict=True
            ):
                keyframe.velocity = velocity
        self.timed.update(k for k in keyframes if k is not self.graph.keyframes[-1])  # its next frame is yet to come

    def finish(self) -> None:
        """Add the edges that the final geometry suggests, match and vote again, and solve to convergence."""
        graph = self.graph
        for keyframe in graph.keyframes:  # by now the matches know better
            if keyframe.measured is not None and not keyframe.measured.sensor:
                keyframe.measured.precision = FINAL_NETWORK_SHARE * keyframe.measured.precision
        self.solve()
        self.linker.match(graph.edges(), Reach.NEAR)
        for keyframe in graph.keyframes:
            if self.linker.has_room(keyframe):
                others = [k for k in graph.segment(keyframe.segment) if k is not keyframe and k not in keyframe.edges]
                nearby = self.linker.nearby(keyframe, list(filter(self.linker.has_room, others)))
                self.linker.link([(keyframe, other) for other in nearby[:EXTRA_NEIGHBOURS]], Reach.MEDIUM)
        sigma = math.inf
        for _ in range(FINAL_ROUNDS):  # poses give velocities, which give better poses
            self.timed.clear()
            before, sigma = sigma, self._adjust(12, thinly=len(graph.keyframes) > YOUNG)
            if sigma >= SETTLED * before or (before < math.inf and not graph.camera.readout):
                break
        if whole := self._stride(thinly=False) == 1:
            self._adjust(POLISH, thinly=False)
        self._settle(deepen=not whole)


def _around(problem: ba.Problem, state: ba.State) -> ba.Problem:
    """Return `problem` with its loose prior on depth centred on `state`."""
    prior = problem.disparity_prior
    return problem if prior is None else replace(problem, disparity_prior=prior._replace(mean=state.disparity))


def _flow(batch: Batch, problem: ba.Problem) -> float:
    """Return the largest median flow of any edge, in cells."""
    height, width = batch.state.disparity.shape[1:]
    cells = batch.state.stride * pixel_grid(height, width, problem.matches.device).movedim(-1, 0)
    return float((thin(problem.matches, 4) - thin(cells, 4)).square().sum(1).flatten(1).median(1).values.max().sqrt())
