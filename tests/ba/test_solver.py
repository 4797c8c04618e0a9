from dataclasses import replace

import numpy as np
import pytest
import torch

from quorum.ba import Problem, State, formulation, linear, solve
from quorum.ba.descent import Descent
from quorum.ba.schur import RIDGE, Schur
from quorum.geometry.pose import from_vectors


@pytest.mark.parametrize("sparse", [False, True])
def test_schur_step_equals_a_dense_solve_of_all_unknowns(scene, monkeypatch, sparse):
    monkeypatch.setitem(linear.MAX_DENSE, "cpu", 0 if sparse else 1000)
    problem, _, state = scene(height=3, width=4, embedding=False)
    problem = replace(problem, alpha=2.0, free_camera=(True, False, True, True, False, True))
    xx, xy, yy = problem.information.flatten(2).unbind(1)
    root = torch.linalg.cholesky(torch.stack([xx, xy, xy, yy], -1).unflatten(-1, (2, 2)))
    free = torch.cat([problem.free_poses.repeat_interleave(6), torch.tensor(problem.free_camera), torch.ones(36) > 0])

    def residuals(x):
        moved = state.moved(x[:30].view(5, 6), x[30:])
        error = (
            formulation.reprojection(moved, problem.source, problem.target, problem.matches).position
            - problem.matches.flatten(2).mT
        )
        flow = (error[..., None, :] @ root)[..., 0, :] * problem.weight.flatten(1)[..., None].sqrt() / problem.sigma
        depth = problem.disparity_prior.weight**0.5 * (moved.disparity - problem.disparity_prior.mean)
        camera = problem.camera_prior.weight.sqrt() * problem.camera_prior.offset(moved.intrinsics)
        return torch.cat([flow.flatten(), depth.flatten(), camera])

    zero = torch.zeros(66, dtype=torch.float64)
    jacobian = torch.autograd.functional.jacobian(residuals, zero, vectorize=True)[:, free]
    hessian = jacobian.T @ jacobian + RIDGE * torch.eye(int(free.sum()))
    expected = zero.masked_scatter(free, -torch.linalg.solve(hessian, jacobian.T @ residuals(zero)))

    backend = formulation.Formulation(problem)
    step, disparity_step = Schur(problem, state, backend).step(state, backend.linearise(state), damping=0)
    torch.testing.assert_close(torch.cat([step.flatten(), disparity_step.flatten()]), expected)


@pytest.mark.parametrize("differentiable", [False, True])
def test_recovers_poses_depth_lens_and_shutter(scene, device, differentiable):
    problem, truth, start = scene(frames=6, noise=0, embedding=False, dtype=torch.float32, device=device)
    solution = solve(problem, start, 30, differentiable=differentiable)
    assert solution.costs == sorted(solution.costs, reverse=True)
    for name in ("poses", "disparity", "intrinsics"):
        torch.testing.assert_close(getattr(solution.state, name), getattr(truth, name), atol=2e-3, rtol=0)


def test_pose_only_mode_moves_nothing_else_and_alpha_rejects_outliers(scene):
    problem, truth, start = scene(noise=0, embedding=False, dtype=torch.float32)
    problem.matches[:, 0, :2] += 3
    problem = replace(problem, free_disparity=False, free_camera=(False,) * 6, sigma=0.05)
    errors = {}
    for alpha in (2.0, -2.0):
        state = solve(replace(problem, alpha=alpha), replace(truth, poses=start.poses), 30).state
        assert torch.equal(state.disparity, truth.disparity)
        assert torch.equal(state.intrinsics, truth.intrinsics)
        assert torch.equal(state.poses[0], truth.poses[0])
        errors[alpha] = (state.poses - truth.poses).abs().max()
    assert errors[-2.0] < 1e-3 < 1e-2 < errors[2.0]


@pytest.mark.parametrize("system", [Descent, Schur])
def test_a_step_that_raises_the_cost_is_rejected_and_damped(scene, monkeypatch, system):
    problem, _, start = scene(embedding=False, dtype=torch.float32)
    honest, dampings = system.propose, []

    def uphill_at_first(self, state, linearisation, damping):
        dampings.append(damping)
        trial = honest(self, state, linearisation, damping)
        return replace(trial, disparity=3 * trial.disparity) if len(dampings) == 1 else trial

    monkeypatch.setattr(system, "propose", uphill_at_first)
    solution = solve(problem, start, 3, tolerance=0, differentiable=system is Schur)
    monkeypatch.undo()
    assert solution.costs == pytest.approx(solve(problem, start, 2, tolerance=0, damping=dampings[1]).costs, rel=1e-3)
    assert len(solution.costs) == 3
    assert (np.diff(solution.costs) < 0).all()
    assert dampings[1] > 10 * dampings[0]


@pytest.mark.parametrize("fault", ["blank", "nan"])
def test_a_problem_without_an_answer_leaves_the_state_alone(scene, fault):
    problem, _, start = scene(embedding=False, dtype=torch.float32)
    information = problem.information * (0 if fault == "blank" else torch.nan)
    state = solve(replace(problem, information=information, disparity_prior=None, camera_prior=None), start).state
    assert torch.equal(state.poses, start.poses)
    assert torch.equal(state.disparity, start.disparity)


@pytest.mark.parametrize("differentiable", [False, True])
def test_reaches_the_minimum_of_the_public_droid_solver(test_data, device, differentiable):
    data = dict(np.load(test_data / "droid" / "droid_ba.npz"))
    matches, weights = (torch.from_numpy(data[key]).movedim(-1, 1).to(device) for key in ("matches", "weights"))
    information = torch.stack([weights[:, 0], 0 * weights[:, 0], weights[:, 1]], 1)
    edges = (torch.from_numpy(data[key]) for key in ("source", "target"))
    problem = Problem(*edges, matches, information, free_poses=torch.arange(5) >= 2)
    poses, disparity = (
        torch.from_numpy(from_vectors(data["initial_poses"])),
        torch.from_numpy(data["initial_disparity"]),
    )
    start = State(poses, disparity.to(device), torch.tensor([*data["intrinsics"], 0, 0, 0], dtype=torch.float64))
    solution = solve(problem, start, 30, tolerance=1e-7, differentiable=differentiable)
    assert solution.costs[0] == pytest.approx(data["initial_cost"], rel=1e-4)
    assert solution.costs[-1] == pytest.approx(data["final_cost"], rel=1e-3)
    np.testing.assert_allclose(solution.state.poses, from_vectors(data["final_poses"]), atol=1e-3)
    np.testing.assert_allclose(solution.state.disparity.cpu(), data["final_disparity"], atol=1e-2)
