from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from quorum.ba import DisparityPrior, embedding_corners, formulation, reproject, solve
from quorum.ba.kernels import Kernels
from quorum.ba.schur import Schur


def assert_near(actual, expected, share=2e-4):
    torch.testing.assert_close(
        actual.cpu().double(), expected.double(), rtol=0, atol=share * float(expected.abs().max())
    )


@pytest.mark.parametrize("embedding", [False, True])
@pytest.mark.parametrize("camera", [False, True])
@pytest.mark.parametrize("disparity", [False, True])
def test_normal_equations_and_step_agree_with_the_formulation(scene, kernel_device, embedding, camera, disparity):
    results = []
    for options in ({}, {"dtype": torch.float32, "device": kernel_device}):
        problem, _, state = scene(embedding=embedding, **options)
        problem = replace(problem, free_camera=(camera,) * 6, free_disparity=disparity)
        backend = Kernels(problem, state) if options else formulation.Formulation(problem)
        linear = backend.linearise(state)
        results.append((linear, Schur(problem, state, backend).step(state, linear, 1e-2)))
    (expected, expected_step), (actual, step) = results

    used = list(range(19)) if camera else [*range(12), 18]
    scale = expected.blocks.diagonal(dim1=1, dim2=2).rsqrt()
    scale = scale[:, :, None] * scale[:, None, :]
    assert_near((actual.blocks.cpu() * scale)[:, used][:, :, used], (expected.blocks * scale)[:, used][:, :, used])
    assert_near(step[0], expected_step[0], 2e-3)
    if disparity:
        slots = slice(None) if camera else slice(-len(state.disparity))
        assert_near(actual.coupling[slots], expected.coupling[slots])
        assert_near(actual.curvature, expected.curvature)
        assert_near(actual.slope, expected.slope)
        assert_near(step[1], expected_step[1], 2e-3)


def test_a_grid_of_several_chunks_with_cells_behind_the_camera(scene, kernel_device):
    costs = []
    for options in ({}, {"dtype": torch.float32, "device": kernel_device}):
        problem, _, state = scene(frames=3, height=43, width=41, **options)
        state.poses[2, 2, 3] = -1.0
        state.intrinsics[:4] *= 5
        backend = Kernels(problem, state) if options else formulation.Formulation(problem)
        costs.append(backend.linearise(state).blocks[:, -1, -1])
    assert (reproject(state, [0], [2])[0, 0] < -1e3).any()
    assert_near(costs[1], costs[0])


def test_reprojection_finds_the_exact_matches(scene, kernel_device):
    problem, truth, _ = scene(noise=0, dtype=torch.float32, device=kernel_device)
    torch.testing.assert_close(
        reproject(truth, problem.source, problem.target)[:, :2], problem.matches, atol=2e-3, rtol=0
    )


def test_a_stride_gives_the_same_cells_of_the_whole_grid(scene, kernel_device):
    problem, _, state = scene(height=8, width=10, embedding=False, dtype=torch.float32, device=kernel_device)
    sparse = replace(state, disparity=state.disparity[:, ::2, ::2], stride=2).rescaled(1.0)
    whole = reproject(state, problem.source, problem.target)[..., ::2, ::2]
    torch.testing.assert_close(reproject(sparse, problem.source, problem.target), whole, atol=1e-4, rtol=0)

    weight = torch.zeros_like(problem.weight)
    weight[:, ::2, ::2] = problem.weight[:, ::2, ::2]
    problem = replace(problem, weight=weight, disparity_prior=DisparityPrior(state.disparity, 0.3))
    parts = {name: getattr(problem, name)[..., ::2, ::2] for name in ("matches", "information", "weight", "alpha")}
    thinned = replace(problem, **parts, disparity_prior=DisparityPrior(sparse.disparity, 0.3))
    expected = solve(problem, state, 2).state
    for differentiable in (False, True):
        actual = solve(thinned, sparse, 2, differentiable=differentiable).state
        assert actual.stride == 2
        assert_near(actual.poses, expected.poses)
        assert_near(actual.intrinsics, expected.intrinsics)


@pytest.mark.parametrize("listed", [False, True])
def test_corners_agree_with_the_formulation(scene, kernel_device, listed):
    problem, _, _ = scene(width=19, dtype=torch.float32)
    field = functional.normalize(torch.randn(4, 4, 5, 43, generator=torch.Generator().manual_seed(0)), dim=-1)
    expected = formulation.embedding_corners(field, problem.source, problem.target, problem.matches)
    frames = [frame.clone() for frame in field.to(kernel_device)] if listed else field.to(kernel_device)
    actual = embedding_corners(frames, problem.source, problem.target, problem.matches.to(kernel_device))
    assert_near(actual, expected, 1e-5)


def test_results_repeat_exactly_whatever_the_threads_and_wherever_the_system_is_solved(scene, device):
    problem, _, start = scene(frames=8, dtype=torch.float32, device=device)
    threads, results = torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        solution = solve(problem, start, 3)
        results.append((solution.state.poses, solution.state.disparity, *solution.linearisation))
    torch.set_num_threads(threads)
    assert all(torch.equal(*pair) for pair in zip(*results, strict=True))

    prior = type(problem.camera_prior)(*(part.to(device) for part in problem.camera_prior))
    there = replace(start, poses=start.poses.to(device), intrinsics=start.intrinsics.to(device))
    first, second = (solve(replace(problem, camera_prior=prior), there, 4).state for _ in range(2))
    assert torch.equal(first.poses, second.poses)
    assert torch.equal(first.disparity, second.disparity)
    assert_near(first.poses, solve(problem, start, 4).state.poses)
