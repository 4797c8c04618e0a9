"""Gradients of the layer against finite differences in float64, with robust kernels and residuals that are not zero."""

from dataclasses import replace

import pytest
import torch

from quorum import ba
from quorum.ba import formulation, pieces
from quorum.geometry.pose import from_twist

pytestmark = pytest.mark.filterwarnings("error::quorum.ba.ConvergenceWarning")
both_modes = pytest.mark.parametrize("mode", ["implicit", "unrolled"])
INPUTS = [
    "matches",
    "information",
    "weight",
    "alpha",
    "sigma",
    "field",
    "embedding.sigma",
    "embedding.weight",
    "disparity_prior.mean",
    "disparity_prior.weight",
    "camera_prior.intrinsics",
    "camera_prior.weight",
    "poses",
    "intrinsics",
    "velocities",
]


def layer(mode):
    """Unrolling takes few, well damped steps, so that its gradient is far from that of the minimum."""
    if mode == "unrolled":
        return ba.BundleAdjustment(mode, 2, tolerance=0, damping=0.05)
    return ba.BundleAdjustment(mode, 8, tolerance=1e-3)


def random(like, seed=1):
    return torch.randn(like.shape, generator=torch.Generator().manual_seed(seed), dtype=like.dtype)


def check(outcome):
    """Compare the derivative of a state in a number, through a random projection of poses, depth and camera."""
    values = []

    def projected(x):
        state = outcome(x)
        values.append(sum((part * random(part, 2)).sum() for part in (state.poses, state.disparity, state.intrinsics)))
        return values[-1]

    x = torch.zeros((), dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(projected, x, eps=1e-5, atol=1e-7, rtol=1e-4, check_undefined_grad=False)
    assert max(values) - min(values) > 2e-5 * 1e-4  # the derivative is far above the tolerance


@pytest.fixture
def small(scene):
    problem, truth, start = scene(frames=3, height=4, width=5, noise=0.15, embedding=False)
    alpha = problem.alpha.clamp(max=1.5)  # the loss has a corner in α near 2
    return replace(problem, alpha=alpha, disparity_prior=ba.DisparityPrior(truth.disparity, 3.0)), start


@both_modes
@pytest.mark.parametrize("name", INPUTS)
def test_gradcheck_of_each_input(small, mode, name):
    problem, start = small
    field = random(torch.empty(3, 3, 3, 6, dtype=torch.float64)) + 1.5
    number = start.poses.new_tensor

    def embedded(field):
        return ba.embedding_term(field, problem.source, problem.target, problem.matches, number(0.4), number(0.7))

    prior = problem.disparity_prior._replace(weight=number(3.0))
    problem = replace(problem, sigma=number(0.2), disparity_prior=prior, embedding=embedded(field))
    if name.startswith(("disparity_prior", "camera_prior", "sigma", "velocities")):  # to save time
        problem = replace(problem, embedding=None)
    if not name.endswith(("matches", "intrinsics", "camera_prior.weight", "velocities", "field")):
        problem = replace(problem, free_camera=(True,) + (False,) * 5)

    def outcome(x):
        if name == "field":
            return layer(mode)(replace(problem, embedding=embedded(field + x * random(field))), start).state
        value = pieces.inputs(problem, start)[name]
        if name == "poses":
            changed = from_twist(x * random(start.velocities)) @ value
        else:
            changed = value + x * random(value) * (1 if name == "matches" else value)
        return layer(mode)(*pieces.with_inputs(problem, start, {name: changed})).state

    check(outcome)


@both_modes
def test_gradcheck_of_given_depth_in_pose_only_mode(small, mode):
    problem, start = small
    problem = replace(problem, free_disparity=False, free_camera=(False,) * 6)
    direction = 0.1 * random(start.disparity)
    check(lambda x: layer(mode)(problem, replace(start, disparity=start.disparity + x * direction)).state)


def test_gradcheck_of_the_starting_depth_and_of_learned_damping_when_unrolled(small):
    problem, start = small

    def outcome(x):
        damped = replace(problem, disparity_damping=(x + random(start.disparity)).exp())
        return layer("unrolled")(damped, replace(start, disparity=start.disparity * (1 + 0.1 * x))).state

    check(outcome)


@both_modes
@pytest.mark.parametrize("held", [0, 1])
def test_gradcheck_where_nothing_fixes_the_scale_or_the_place(small, mode, held):
    problem, start = small
    problem = replace(problem, free_poses=torch.arange(3) >= held, disparity_prior=None, alpha=1.0)
    problem, start = replace(problem, free_camera=(False,) * 6), replace(start, velocities=None)
    solver = layer(mode) if mode == "unrolled" else ba.BundleAdjustment()
    check(lambda x: solver(replace(problem, weight=(x * random(problem.weight)).exp()), start).state)


@both_modes
def test_gradcheck_with_cells_on_their_bound_and_edges_in_several_pieces(small, mode, monkeypatch):
    monkeypatch.setitem(pieces.PIECE_CELLS, "cpu", 50)
    problem, start = small
    start.disparity[0, 0, :2], problem.disparity_prior.mean[0, 0, :2] = -0.3, 0.01  # matched beyond infinity
    seen = formulation.reprojection(start, problem.source, problem.target, problem.matches)
    problem.matches[..., 0, :2] = seen.planes[..., :2]
    assert layer(mode)(problem, start).state.disparity[0, 0, 1] == 1e-3
    check(lambda x: layer(mode)(replace(problem, weight=(x * random(problem.weight)).exp()), start).state)


TERMS = {
    "poses": lambda state, x: (3 + x) * ((state.poses[2, :3, 3] - state.poses[1, :3, 3]).norm() - 0.3),
    "disparities": lambda state, x: (2 + x) * state.disparity.log().diff(dim=2),
    "intrinsics": lambda state, x: 4 * (state.intrinsics[0] * state.intrinsics[4] + 1 + x),
    "all": lambda state, x: (state.disparity * state.poses[1, 0, 3] * state.intrinsics[0] - x).tanh(),
}


@both_modes
@pytest.mark.parametrize("on", TERMS)
def test_gradcheck_of_a_users_term_and_of_the_matches_beside_it(small, mode, on):
    problem, start = small

    def outcome(x):
        moved = replace(problem, matches=problem.matches + 0.02 * x * random(problem.matches))
        return layer(mode)(moved, start, [lambda state: TERMS[on](state, x)]).state

    check(outcome)
