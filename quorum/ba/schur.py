"""One damped Gauss-Newton step, with the disparities eliminated: the specification of `Descent`, and trainable."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from quorum.ba import sparsity
from quorum.ba.linear import IndexSum, SymmetricSystem, block_places
from quorum.ba.problem import Backend, Linearisation, Problem, State
from quorum.native import indices

# Keeps an unknown that nothing observes where it is.
RIDGE = 1e-6

# A vector over poses and camera (frames + 1, 6), and over the disparities (keyframes, cells) if they are free.
Step = tuple[Tensor, Tensor | None]


class Schur:
    """The sparsity of one problem, worked out once and used for every step."""

    def __init__(self, problem: Problem, state: State, backend: Backend, *, differentiable: bool = False) -> None:
        self.problem, self.backend = problem, backend
        device = state.poses.device
        free = sparsity.free_nodes(problem, len(state.poses))
        n = self.unknowns = int(free.sum())
        place = np.full(free.shape, n + 1)
        place[free] = np.arange(n)
        self.place = torch.from_numpy(place).to(device)

        source, target = problem.source.numpy(), problem.target.numpy()
        shared = np.tile([*place[-1], n], (len(source), 1))
        edge_places = torch.from_numpy(np.concatenate([place[source], place[target], shared], 1)).to(device)
        unknown, camera = torch.arange(n, device=device), self.place[-1]
        places = [block_places(edge_places, edge_places), (unknown, unknown)]
        if problem.camera_prior is not None:
            places += [(camera, camera), (camera, torch.full_like(camera, n))]
        if problem.free_disparity:
            places.append(self._pair_couplings(state, np.asarray(free.any(1))))
        rows, columns = (torch.cat(parts) for parts in zip(*places, strict=True))
        self.system = SymmetricSystem(rows, columns, n, differentiable=differentiable)
        self.eye = torch.eye(19, dtype=torch.float64, device=device)
        self.ridge = state.poses.new_full((n,), RIDGE / 2)

    def _pair_couplings(self, state: State, movable: np.ndarray) -> tuple[Tensor, Tensor]:
        """List the pairs of couplings that share a keyframe's disparities, and return their places."""
        keyframes, cell_device, device = len(state.disparity), state.disparity.device, self.place.device
        owner, node, _, left, right = sparsity.couplings(
            self.problem.source.numpy(), self.problem.target.numpy(), keyframes, movable
        )
        self.pairs = tuple(indices(values, cell_device) for values in (left, right, owner[left]))
        self.node, self.owner = torch.from_numpy(node).to(device), torch.from_numpy(owner).to(cell_device)
        self.by_keyframe = IndexSum(self.owner, keyframes)
        # The system adds its transpose, so a coupling with itself counts half; only that pair brings a gradient.
        same = torch.from_numpy(left == right).to(device)[:, None]
        self.pair_factor = torch.cat([(0.5 * same - 1).expand(-1, 6), -1.0 * same], 1)[:, None].double()
        rows, columns = (self.place[torch.from_numpy(node[side]).to(device)] for side in (left, right))
        return block_places(rows, torch.cat([columns, torch.full_like(columns[:, :1], self.unknowns)], 1))

    def evaluate(self, state: State) -> tuple[Linearisation, float]:
        """Return the normal equations and the energy at `state`."""
        linear = self.backend.linearise(state)
        return linear, self.cost(state, linear)

    def propose(self, state: State, linear: Linearisation, damping: float) -> State | None:
        """Return the state that the damped normal equations ask for, or None if they cannot be solved."""
        step, disparity_step = self.step(state, linear, damping)
        return state.moved(step, disparity_step) if step.isfinite().all() else None

    @torch.no_grad()
    def cost(self, state: State, linear: Linearisation) -> float:
        """Return the energy at the state of `linear`."""
        problem, cost = self.problem, linear.blocks[:, -1, -1].sum()
        if problem.free_disparity and (prior := problem.disparity_prior) is not None:
            cost += (prior.weight * (state.disparity - prior.mean).square()).sum()
        if (camera := problem.camera_prior) is not None:
            return float(cost) + float(camera.weight @ camera.offset(state.intrinsics).square())
        return float(cost)

    def _reduce(
        self, state: State, linear: Linearisation, damping: float, ridge: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the reduced system's triplet values, and the disparities' variance and slope."""
        problem, device = self.problem, self.place.device
        values = [(linear.blocks.to(device) * (0.5 + 0.5 * damping * self.eye)).flatten(), ridge]
        if (camera_prior := problem.camera_prior) is not None:
            values += [0.5 * camera_prior.weight, camera_prior.weight * camera_prior.offset(state.intrinsics)]
        curvature, slope = linear.curvature, linear.slope
        if not problem.free_disparity:
            return torch.cat(values), curvature, slope
        if (prior := problem.disparity_prior) is not None:
            curvature = (curvature.view_as(state.disparity) + prior.weight).flatten(1)
            slope = slope + (prior.weight * (state.disparity - prior.mean)).flatten(1)
        if problem.disparity_damping is not None:
            curvature = curvature + problem.disparity_damping.flatten(1) / problem.sigma**2
        variance = 1 / (curvature * (1 + damping) + RIDGE)
        blocks = self.backend.eliminate(linear.coupling, variance, slope, self.pairs)
        return torch.cat([*values, (blocks.to(device) * self.pair_factor).flatten()]), variance, slope

    def _substitute(self, reduced: Tensor, coupling: Tensor, variance: Tensor, slope: Tensor | None) -> Step:
        """Return the whole step, given that of the reduced system."""
        step = torch.nn.functional.pad(reduced, (0, 2))[self.place]
        if slope is None or not self.problem.free_disparity:
            return step, None
        pulled = (step[self.node, None].to(coupling) @ coupling)[:, 0]
        return step, -variance * (slope + self.by_keyframe(pulled))

    def step(self, state: State, linear: Linearisation, damping: float) -> Step:
        """Return the step that the damped normal equations ask for."""
        values, variance, slope = self._reduce(state, linear, damping, self.ridge)
        return self._substitute(self.system.solve(values), linear.coupling, variance, slope)

    def stepper(self, state: State, linear: Linearisation, damping: float, diagonal: Tensor) -> Callable[[Step], Step]:
        """Factorise once, with `diagonal` (frames + 1, 6) added, and return the map from any gradient to its step."""
        free = self.place < self.unknowns
        values, variance, _ = self._reduce(state, linear, damping, self.ridge + diagonal[free] / 2)
        solve, _ = self.system.factorise(values)
        by_node = IndexSum(self.node, len(free)) if self.problem.free_disparity else None

        def step(gradient: Step) -> Step:
            reduced, slope = gradient
            if by_node is not None and slope is not None:
                pushed = (variance * slope)[self.owner, None] @ linear.coupling.mT
                reduced = reduced - by_node(pushed[:, 0].to(reduced))
            return self._substitute(-solve(reduced[free]), linear.coupling, variance, slope)

        return step
