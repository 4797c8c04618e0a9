from dataclasses import replace

import numpy as np
import pytest
import torch

from quorum.ba import descent, formulation, solve
from quorum.ba.descent import Descent
from quorum.ba.schur import Schur
from quorum.native import indices, kernels

PARTLY = torch.tensor([[False] * 6, [False] * 3 + [True] * 3, [True] * 6, [True] * 6])


def doubled_edges(problem):
    """Repeat an edge, and add one from a keyframe to itself, so that two couplings meet in one node."""
    rows = [*range(len(problem.source)), 2, 3]
    target = problem.target[rows]
    target[-1] = problem.source[3]
    parts = {name: getattr(problem, name)[rows] for name in ("source", "matches", "information", "weight", "alpha")}
    return replace(problem, **parts, target=target, embedding=None)


def with_blank_rows(problem):
    information = problem.information.clone()
    information[::2, :, 1:6] = 0
    information[1::2, 1:] = 0  # straight edges, which fix one direction
    return replace(problem, information=information)


CHANGES = {
    "everything": lambda p: p,
    "poses alone": lambda p: replace(p, free_disparity=False, free_camera=(False,) * 6),
    "depth alone": lambda p: replace(p, free_poses=p.free_poses & False, free_camera=(False,) * 6, camera_prior=None),
    "focal length": lambda p: replace(p, free_camera=(True,) + (False,) * 5),
    "some coordinates": lambda p: replace(p, free_poses=PARTLY, free_camera=(False, True, False, True, False, True)),
    "numbers": lambda p: replace(p, weight=0.7, alpha=0.0, disparity_prior=None),
    "braked": lambda p: replace(p, disparity_damping=p.weight[:3]),
    "doubled edges": doubled_edges,
    "blank rows": with_blank_rows,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("dense", [False, True])
def test_cost_and_step_are_those_of_the_formulation(scene, kernel_device, monkeypatch, change, dense):
    monkeypatch.setitem(descent.DENSE_NODES, kernel_device, range(100 * dense))
    problem, _, state = scene()
    problem = CHANGES[change](problem)
    schur = Schur(problem, state, formulation.Formulation(problem))
    linear, cost = schur.evaluate(state)
    expected = schur.propose(state, linear, 1e-2)

    problem, _, state = scene(dtype=torch.float32, device=kernel_device)
    native = Descent(CHANGES[change](problem), state)
    linear, native_cost = native.evaluate(native.start)
    actual = native.propose(native.start, linear, 1e-2)
    assert native_cost == pytest.approx(cost, rel=1e-4)
    for name in ("poses", "disparity", "intrinsics"):
        start, want, got = (getattr(s, name).cpu().double() for s in (state, expected, actual))
        torch.testing.assert_close(got, want, rtol=2e-7, atol=2e-3 * float((want - start).abs().max()))


@pytest.mark.parametrize("dense", [False, True])
def test_equations_that_cannot_be_factorised_give_no_state(scene, device, monkeypatch, dense):
    monkeypatch.setitem(descent.DENSE_NODES, device, range(100 * dense))
    problem, _, state = scene(dtype=torch.float32, device=device)
    native = Descent(problem, state)
    linear, _ = native.evaluate(native.start)
    assert native.propose(native.start, linear, -0.9) is None
    assert native.propose(native.start, linear, 1e-2) is not None


def test_the_given_state_is_never_written_to(scene, device):
    problem, _, state = scene(dtype=torch.float32, device=device)
    before = [part.clone() for part in (state.poses, state.disparity, state.intrinsics)]
    assert len(solve(problem, state, 4).costs) > 2
    assert all(map(torch.equal, before, (state.poses, state.disparity, state.intrinsics)))


def chain(nodes, loops, shift=1e-6):
    """Return the blocks of a graph whose links hold differences alone, and the same as a dense matrix and vector."""
    rng = np.random.default_rng(0)
    links = {(i, j) for i in range(nodes) for j in range(max(i - 2, 0), i)}
    links = sorted(links | {(max(pair), min(pair)) for pair in rng.integers(nodes, size=(loops, 2)) if np.ptp(pair)})
    dense, gradient = shift * np.eye(6 * nodes).reshape(nodes, 6, nodes, 6), rng.normal(size=(nodes, 6))
    for i, j in links:
        stiffness = (root := rng.normal(size=(6, 9))) @ root.T
        for a, b, sign in ((i, i, 1), (j, j, 1), (i, j, -1), (j, i, -1)):
            dense[a, :, b] += sign * stiffness
    dense[0, :, 0] += np.eye(6)
    rows, columns = np.array(links + [(i, i) for i in range(nodes)]).T
    system = np.concatenate([dense[rows, :, columns], gradient[rows, :, None]], 2)
    arguments = {"system": torch.from_numpy(system), "rows": indices(rows, "cpu"), "columns": indices(columns, "cpu")}
    return arguments, dense.reshape(6 * nodes, -1), gradient.ravel()


def solved(arguments, nodes, **limits):
    step = torch.zeros(nodes, 6, dtype=torch.float64)
    limits = {"max_degree": 1000, "max_blocks": 10**6, "max_iterations": 0, "tolerance": 1e-9} | limits
    kernels.solve_blocks(**arguments, step=step, **limits)
    return step.numpy().ravel()


@pytest.mark.parametrize(
    ("loops", "limits"),
    [
        (3, {"max_degree": 12}),  # a chain with few loops needs no iteration, however tight the limit
        (150, {}),
        (150, {"max_degree": 8, "max_iterations": 300}),
        (150, {"max_blocks": 0, "max_iterations": 500}),
    ],
)
def test_sparse_blocks_are_solved_wherever_elimination_hands_over(loops, limits):
    arguments, dense, gradient = chain(120, loops)
    expected = np.linalg.solve(dense, -gradient)
    np.testing.assert_allclose(solved(arguments, 120, **limits), expected, atol=1e-6 * abs(expected).max())


@pytest.mark.parametrize("limits", [{}, {"max_blocks": 0, "max_iterations": 500}])
def test_an_indefinite_system_gives_nan(limits):
    arguments, _, _ = chain(30, 10, shift=-1.0)
    assert np.isnan(solved(arguments, 30, **limits)).any()
