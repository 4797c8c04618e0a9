import gc
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from quorum import QuorumError, ba
from quorum.ba import linear, pieces, system

pytestmark = pytest.mark.filterwarnings("error::quorum.ba.ConvergenceWarning")
both_modes = pytest.mark.parametrize("mode", ["implicit", "unrolled"])
DOCS = Path(__file__).parents[2] / "docs"


def examples(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def gradient(solver, problem, start):
    weight = problem.weight.clone().requires_grad_()
    state = solver(replace(problem, weight=weight), start).state
    return torch.autograd.grad(state.poses.sum() + state.disparity.square().mean(), weight)[0].cpu().double()


def error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@both_modes
def test_the_documented_term_has_thirty_lines_at_most_and_learns_the_wheel(mode):
    [text] = [example for example in examples("training.md") if "class Odometer" in example]
    assert len(text.splitlines()) <= 30
    torch.manual_seed(0)
    exec(text.replace('("implicit"', f'("{mode}"'), scope := {})
    assert scope["layer"].mode == mode
    assert scope["odometer"].circumference.item() == pytest.approx(0.2, abs=0.005)


def test_the_documented_solve_finds_the_depth():
    exec(examples("solver.md")[0], scope := {})
    torch.testing.assert_close(scope["solution"].state.disparity, scope["truth"].disparity, atol=1e-3, rtol=0)


@pytest.mark.parametrize("sparse", [False, True])
def test_the_implicit_gradient_on_the_kernels_is_that_of_float64_and_not_of_gauss_newton(
    scene, device, monkeypatch, sparse
):
    monkeypatch.setitem(linear.MAX_DENSE, "cpu", 0 if sparse else 1000)
    layer = ba.BundleAdjustment(tolerance=1e-7, iterations=200)
    expected = gradient(layer, *scene(noise=0.1)[::2])
    problem, _, start = scene(noise=0.1, dtype=torch.float32, device=device)
    assert error(gradient(layer, problem, start), expected) < 0.02

    minimum = layer(problem, start).state
    one_step = ba.BundleAdjustment("unrolled", 1, tolerance=0)
    assert error(gradient(one_step, problem, replace(minimum, disparity=1.001 * minimum.disparity)), expected) > 0.1


@both_modes
@pytest.mark.parametrize("depth", [False, True])
def test_a_term_on_the_kernels_has_the_gradient_of_float64(scene, mode, depth):
    def term(state):
        return 3 * (state.poses[1:, :3, 3].diff(dim=0).norm() * state.intrinsics[0] * state.disparity.mean() - 4)

    layer, results = ba.BundleAdjustment(mode, 50 if mode == "implicit" else 3, terms=[term]), []
    for dtype in (torch.float32, torch.float64):
        problem, _, start = scene(embedding=False, dtype=dtype)
        results.append(gradient(layer, replace(problem, free_disparity=depth), start))
    assert error(*results) < 0.02


def test_unrolling_on_the_kernels_gives_the_result_of_solve_and_the_gradient_of_plain_autograd(scene, device):
    problem, _, start = scene(dtype=torch.float32, device=device)
    layer = ba.BundleAdjustment("unrolled", 3)
    solved = ba.solve(problem, start, 3).state
    torch.testing.assert_close(layer(problem, start).state.poses, solved.poses, atol=1e-5, rtol=0)
    expected = gradient(lambda *given: ba.solve(*given, 3), *scene()[::2])
    assert error(gradient(layer, problem, start), expected) < 0.01


def test_a_rejected_step_is_left_out_of_the_unrolled_gradient(scene, monkeypatch):
    problem, _, start = scene(embedding=False)
    expected = gradient(ba.BundleAdjustment("unrolled", 2, damping=0.03), problem, start)
    honest = system.System.cost
    costs = iter([0, torch.inf])
    monkeypatch.setattr(system.System, "cost", lambda *given: honest(*given) + next(costs, 0))
    assert error(gradient(ba.BundleAdjustment("unrolled", 3, damping=0.001), problem, start), expected) < 1e-9


def test_the_field_gets_the_same_gradient_in_float32_and_in_pieces(scene, monkeypatch):
    problem, results = scene()[0], []
    field = torch.randn(4, 4, 5, 7, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    for dtype, cells in ((torch.float64, 10**6), (torch.float32, 100)):
        monkeypatch.setitem(pieces.PIECE_CELLS, "cpu", cells)
        leaf = field.to(dtype).detach().requires_grad_()
        term = ba.embedding_term(leaf, problem.source, problem.target, problem.matches.to(dtype), 1.0)
        results.append(torch.autograd.grad(term.cosine.square().sum(), leaf)[0])
    assert error(results[1], results[0]) < 1e-4


def test_the_implicit_mode_holds_no_more_after_more_steps(scene):
    problem, _, start = scene(dtype=torch.float32)
    problem.matches.requires_grad_()

    def held(mode, iterations):
        solution = ba.BundleAdjustment(mode, iterations, tolerance=0)(problem, start)
        gc.collect()
        return len(solution.costs), sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    with pytest.warns(ba.ConvergenceWarning):
        few, many = held("implicit", 2), held("implicit", 8)
    assert many[0] > few[0]
    assert many[1] == few[1]
    assert held("unrolled", 8)[1] > held("unrolled", 2)[1]


def test_it_warns_of_an_unconverged_solve_only_when_an_implicit_gradient_is_wanted(scene):
    problem, _, start = scene(dtype=torch.float32)
    assert ba.BundleAdjustment(iterations=1)(problem, start).reason == "iterations"
    problem.matches.requires_grad_()
    ba.BundleAdjustment("unrolled", 1)(problem, start)
    with pytest.warns(ba.ConvergenceWarning, match="did not converge"):
        ba.BundleAdjustment(iterations=1)(problem, start)


def test_matches_without_noise_count_as_converged(scene):
    problem, _, start = scene(noise=0, embedding=False, dtype=torch.float32)
    problem.matches.requires_grad_()
    assert ba.BundleAdjustment()(problem, start).reason == "converged"


def test_a_saddle_gives_a_damped_gradient_and_says_so(scene):
    problem, _, start = scene(embedding=False, dtype=torch.float32)
    minimum = ba.BundleAdjustment()(problem, start).state

    def ridge(state):  # has no slope at the minimum of the rest, but bends down from it
        return 100 * (100 * (state.poses[1, 0, 3] - minimum.poses[1, 0, 3])).cos()

    with pytest.warns(ba.ConvergenceWarning) as caught:
        assert gradient(ba.BundleAdjustment(iterations=0, terms=[ridge]), problem, minimum).isfinite().all()
    assert any(re.search("strict minimum|cannot be factorised", str(warning.message)) for warning in caught)


@both_modes
def test_an_open_gauge_keeps_the_first_pose_and_the_mean_disparity(scene, mode):
    problem, _, start = scene(embedding=False, dtype=torch.float32)
    problem = replace(problem, free_poses=torch.ones(4) > 0, disparity_prior=None, free_camera=(False,) * 6, alpha=1.0)
    start, layer = replace(start, velocities=None), ba.BundleAdjustment(mode)
    state = layer(problem, start).state
    assert torch.equal(state.poses[0], start.poses[0])
    torch.testing.assert_close(state.disparity.mean(), start.disparity.mean())
    wide = pieces.mapped(problem, start, torch.Tensor.double)
    assert error(gradient(layer, problem, start), gradient(ba.BundleAdjustment(), *wide)) < 0.05

    placed = layer(problem, start, [lambda s: 30 * (s.poses[0] - start.poses[1]), lambda s: s.disparity.mean() - 1.2])
    torch.testing.assert_close(placed.state.poses[0], start.poses[1], atol=5e-3, rtol=0)
    assert float(placed.state.disparity.mean()) == pytest.approx(1.2, abs=0.02)


@both_modes
def test_a_problem_without_information_has_a_finite_gradient(scene, mode):
    problem, _, start = scene(embedding=False, dtype=torch.float32)
    blank = replace(problem, information=0 * problem.information, disparity_prior=None, camera_prior=None)
    assert not gradient(ba.BundleAdjustment(mode), blank, replace(start, velocities=None)).any()


@pytest.mark.parametrize("context", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")])
def test_terms_work_however_autograd_is_set(scene, context):
    problem, _, start = scene(embedding=False, dtype=torch.float32)
    layer = ba.BundleAdjustment(iterations=3, terms=[lambda state: state.disparity.diff()])
    with context():
        actual = layer(*pieces.mapped(problem, start, torch.Tensor.clone))
    assert torch.equal(actual.state.disparity, layer(problem, start).state.disparity)


def test_changing_an_input_in_place_before_backward_is_an_error(scene):
    problem, _, start = scene(dtype=torch.float32)
    matches = problem.matches.requires_grad_() + 0
    state = ba.BundleAdjustment()(replace(problem, matches=matches), start).state
    matches += 1
    with pytest.raises(RuntimeError, match="inplace"):
        state.poses.sum().backward()


def test_mistakes_are_named(scene):
    problem, _, start = scene(dtype=torch.float32)
    mistakes = {
        "matches must have shape": {"matches": problem.matches.movedim(1, -1)},
        "weight must broadcast": {"weight": problem.weight[:, None]},
        "among the 3 keyframes": {"source": problem.target},
        "same number": {"target": problem.target[1:]},
        "free_poses": {"free_poses": problem.free_poses[1:]},
    }
    for message, fields in mistakes.items():
        with pytest.raises(QuorumError, match=message):
            ba.BundleAdjustment()(replace(problem, **fields), start)
    with pytest.raises(QuorumError, match="one tensor"):
        ba.BundleAdjustment()(problem, start, [lambda state: [state.poses]])
    with pytest.raises(QuorumError, match="unknown mode"):
        ba.BundleAdjustment("explicit")
