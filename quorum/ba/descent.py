"""The Schur step of `schur.py` on the native kernels, in a few calls whose arguments are checked once."""

import math

import torch
from torch import Tensor

from quorum.ba import sparsity
from quorum.ba.kernels import linearise_arguments
from quorum.ba.problem import MIN_DISPARITY, Linearisation, Problem, State
from quorum.ba.schur import RIDGE
from quorum.native import Call, kernels

# Exact elimination stops at a node with this many neighbours, or once the blocks have multiplied this much.
MAX_DEGREE, MAX_FILL, FREE_FILL = 48, 3, 10_000
MAX_CG_ITERATIONS, CG_TOLERANCE = 500, 1e-5
# A GPU factorises a dense matrix sooner than the host a sparse one, unless it is tiny or huge.
DENSE_NODES = {"cpu": range(0), "cuda": range(24, 2000)}


def _priors(problem: Problem, like: Tensor) -> dict[str, Tensor]:
    """Return the kernel's arguments for the priors and the damping of cells. Those that are absent are empty."""
    mean = weight = brake = like[:0]
    if problem.free_disparity and problem.disparity_prior is not None:
        mean, weight = (
            torch.as_tensor(part, dtype=like.dtype, device=like.device).expand_as(like).contiguous()
            for part in problem.disparity_prior
        )
    if problem.disparity_damping is not None:
        brake = problem.disparity_damping.to(like).expand_as(like).contiguous()
    if problem.camera_prior is None:
        lens, firmness = like.new_empty(0, 7, dtype=torch.float64), like.new_empty(0, 6, dtype=torch.float64)
    else:
        lens, firmness = (part.to(like.device, torch.float64)[None].contiguous() for part in problem.camera_prior)
    return {"prior_mean": mean, "prior_weight": weight, "brake": brake, "camera_mean": lens, "camera_weight": firmness}


class Descent:
    """Evaluates and proposes states for `minimise`, from `start`. They lie on the device of the cells."""

    def __init__(self, problem: Problem, state: State) -> None:
        arguments, self.linear = linearise_arguments(problem, state)
        self.start = start = State(arguments["poses"], arguments["disparity"], arguments["intrinsics"])
        self.free_disparity, self.free_camera, self.has_rays = problem.free_disparity, any(problem.free_camera), False
        layout, like, nodes = sparsity.layout(problem, state), start.disparity, start.poses.shape[0] + 1
        self.rows, self.columns, count = layout["rows"], layout["columns"], layout["rows"].shape[0]
        self.costs, self.system = start.poses.new_empty(like.shape[0]), start.poses.new_empty(count, 6, 7)
        self.step = start.poses.new_empty(nodes, 6)
        workspace = {
            "variance": torch.empty_like(like),
            "slope": torch.empty_like(like),
            "products": start.poses.new_empty(layout["left"].shape[0], 6, 7),
            "costs": self.costs,
            "system": self.system,
            "step": self.step,
        }
        # Each proposal replaces the next state before anything is written to it.
        unused = {"next_poses": start.poses, "next_intrinsics": start.intrinsics, "next_disparity": like, "damping": 0}
        constants = {"ridge": RIDGE, "min_disparity": MIN_DISPARITY}
        self.call = Call(kernels.descent, arguments | layout | _priors(problem, like) | workspace | unused | constants)
        self.sparse = None
        if nodes not in DENSE_NODES[like.device.type]:
            limits = {"max_degree": MAX_DEGREE, "max_blocks": MAX_FILL * count + FREE_FILL}
            limits |= {"max_iterations": MAX_CG_ITERATIONS}
            on_host = {"system": self.system, "rows": self.rows, "columns": self.columns, "step": self.step}
            on_host = {name: tensor.cpu() for name, tensor in on_host.items()}
            self.sparse = Call(kernels.solve_blocks, {**on_host, **limits, "tolerance": CG_TOLERANCE})

    def evaluate(self, state: State) -> tuple[Linearisation, float]:
        """Return the normal equations at `state`, in buffers that the next call overwrites, and the energy."""
        self.call.run(
            "evaluate",
            poses=state.poses,
            disparity=state.disparity,
            intrinsics=state.intrinsics,
            has_rays=self.has_rays,
        )
        self.has_rays = not self.free_camera
        return self.linear, sum(self.costs.tolist())

    def propose(self, state: State, linear: Linearisation, damping: float) -> State | None:
        """Return the state that follows the one evaluated last, or None if its equations cannot be solved."""
        self.call.run("reduce", damping=damping)
        step = self._solve_densely() if self.sparse is None else self._solve_sparsely(self.sparse)
        if not math.isfinite(step.sum()):
            return None
        poses, intrinsics = torch.empty_like(state.poses), torch.empty_like(state.intrinsics)
        disparity = torch.empty_like(state.disparity) if self.free_disparity else state.disparity
        step = step.to(poses.device)
        self.call.run("advance", step=step, next_poses=poses, next_intrinsics=intrinsics, next_disparity=disparity)
        return State(poses, disparity, intrinsics)

    def _solve_sparsely(self, call: Call) -> Tensor:
        call.run(system=self.system.cpu())
        return call.tensors["step"]

    def _solve_densely(self) -> Tensor:
        nodes = len(self.step)
        dense = self.system.new_zeros(nodes, 6, nodes, 7)
        dense[self.rows, :, self.columns] = self.system
        factor, failed = torch.linalg.cholesky_ex(dense[..., :6].reshape(6 * nodes, -1))  # reads the lower triangle
        gradient = dense[..., 6].diagonal(dim1=0, dim2=2).T.reshape(-1, 1)
        return (
            torch.cholesky_solve(-gradient, factor).masked_fill(failed != 0, torch.nan).reshape(nodes, 6).contiguous()
        )
