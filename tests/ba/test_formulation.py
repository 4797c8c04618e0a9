from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from quorum.ba import Embedding, formulation, solve
from quorum.geometry.camera import pixel_grid


@pytest.mark.parametrize("seed", range(3))
def test_jacobians_agree_with_autograd(scene, seed):
    problem, _, state = scene(seed, frames=3, height=3, width=4)
    source, target, matches = problem.source, problem.target, problem.matches

    def position(step, shift):
        moved = state.moved(step, shift.expand_as(state.disparity).contiguous())
        return formulation.reprojection(moved, source, target, matches).position

    zeros = torch.zeros(4, 6, dtype=torch.float64), torch.zeros((), dtype=torch.float64)
    by_step, by_disparity = torch.autograd.functional.jacobian(position, zeros, vectorize=True)
    jacobian = formulation.reprojection(state, source, target, matches).jacobian
    for edge, (i, j) in enumerate(zip(source, target, strict=True)):
        blocks = [by_step[edge, :, :, node] for node in (i, j, -1)]
        torch.testing.assert_close(jacobian[edge], torch.cat([*blocks, by_disparity[edge, ..., None]], -1))


def test_barron_has_the_named_losses_and_its_weight_is_their_derivative():
    squared = torch.linspace(0.01, 30, 50, dtype=torch.float64, requires_grad=True)
    named = {
        2: squared,
        1: 2 * ((squared + 1).sqrt() - 1),
        0: 2 * (squared / 2).log1p(),
        -2: 4 * squared / (squared + 4),
    }
    for alpha, expected in named.items():
        cost, weight = formulation.barron(squared, torch.tensor(float(alpha), dtype=torch.float64))
        torch.testing.assert_close(cost, expected)
        torch.testing.assert_close(weight, torch.autograd.grad(cost.sum(), squared)[0])


def test_cosine_from_corners_is_that_of_a_bilinear_sample():
    generator = torch.Generator().manual_seed(0)
    field = functional.normalize(torch.randn(2, 6, 8, 16, generator=generator, dtype=torch.float64) + 0.5, dim=-1)
    positions = (1 + 0.75 * pixel_grid(12, 16) + torch.rand(12, 16, 2, generator=generator)).double().requires_grad_()
    corners = formulation.embedding_corners(field, torch.tensor([0]), torch.tensor([1]), positions.movedim(-1, 0)[None])
    value, gradient = formulation.cosine(Embedding(corners, (6, 8), 1.0), positions.view(1, -1, 2))

    planes = field.movedim(-1, 1)
    grid = (2 * positions + 1) / torch.tensor([16, 12]) - 1
    sampled = functional.grid_sample(planes[1:], grid[None], align_corners=False)
    expected = functional.cosine_similarity(functional.interpolate(planes[:1], (12, 16), mode="bilinear"), sampled)
    torch.testing.assert_close(value, expected.flatten(1), atol=1e-5, rtol=0)
    torch.testing.assert_close(
        gradient, torch.autograd.grad(expected.sum(), positions)[0].view(1, -1, 2), atol=1e-4, rtol=0
    )


def test_gradients_through_the_solver_match_finite_differences(scene):
    problem, _, start = scene(frames=3, height=3, width=4)

    def outcome(shift, gain):
        changed = replace(
            problem, matches=problem.matches + shift * problem.information[:, :2], weight=gain * problem.weight
        )
        state = solve(changed, start, 2, tolerance=0, damping=1e-2, differentiable=True).state
        return state.poses[1, :3, 3].sum() + state.disparity.mean() + state.intrinsics[0]

    inputs = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in (0.01, 1.0)]
    assert all(gradient.abs() > 1e-4 for gradient in torch.autograd.grad(outcome(*inputs), inputs))
    assert torch.autograd.gradcheck(outcome, inputs)


def test_an_input_that_requires_a_gradient_gets_one_without_asking(scene):
    problem, _, start = scene(dtype=torch.float32)
    problem.embedding.corners.requires_grad_()
    solve(problem, start, 2).state.poses.sum().backward()
    assert 0 < problem.embedding.corners.grad.abs().sum() < torch.inf
