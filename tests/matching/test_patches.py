import cv2
import numpy as np
import pytest
import torch

from quorum.geometry.camera import pixel_grid
from quorum.matching import CELL, Matches, PatchMatcher, Reach
from quorum.native import loader

HEIGHT, WIDTH = 240, 328  # an odd number of columns of cells
CELLS = pixel_grid(HEIGHT // CELL, WIDTH // CELL).movedim(-1, 0)[None]


def shift(x, y):
    return np.array([[1.0, 0, x], [0, 1, y]])


def warped(image, affine):
    """Return the view in which the pixel at p has moved to affine · p."""
    return cv2.warpAffine(image, affine, (WIDTH, HEIGHT), flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)


def destination(affine):
    pixels = (CELLS.movedim(1, -1).numpy() + 0.5) * CELL - 0.5
    return torch.from_numpy((pixels @ affine[:, :2].T + affine[:, 2] + 0.5) / CELL - 0.5).float().movedim(-1, 1)


def match(device, source, target, reach, guess=CELLS, hint=None):
    matcher = PatchMatcher(device)
    features = [matcher.describe(source)], [matcher.describe(target)]
    matches = matcher.match(*features, guess.to(device), reach, None if hint is None else hint.to(device))
    return Matches(*(part.cpu() for part in matches))


def errors(matches, affine):
    """Return the error in pixels of the cells that are well inside both images, infinite where none was found."""
    truth, last = destination(affine), CELLS.amax((2, 3), keepdim=True)
    shared = ((torch.minimum(truth, CELLS) >= 2) & (torch.maximum(truth, CELLS) <= last - 2)).all(1)
    return torch.where(matches.confidence > 0, CELL * (matches.position - truth).norm(dim=1), torch.inf)[shared]


@pytest.fixture
def image(texture):
    return texture(0)[:HEIGHT, :WIDTH]


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (0.6, 50)])
@pytest.mark.parametrize(("reach", "motion"), [(Reach.NEAR, (1.375, -2.25)), (Reach.MEDIUM, (-9.5, 6.75))])
def test_finds_a_shift_to_a_tenth_of_a_pixel_whatever_the_exposure(kernel_device, image, reach, motion, gain, offset):
    target = cv2.convertScaleAbs(warped(image, shift(*motion)), alpha=gain, beta=offset)
    error = errors(match(kernel_device, image, target, reach), shift(*motion))
    assert error.median() < 0.1
    assert (error < 0.3).float().mean() > 0.95


def test_patches_turn_and_stretch_with_the_guess(kernel_device, image):
    affine = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), 25, 1.2)
    target = cv2.convertScaleAbs(warped(image, affine), alpha=0.7, beta=20)
    error = errors(match(kernel_device, image, target, Reach.NEAR, destination(affine) + 0.2), affine)
    assert error.median() < 0.1
    assert (error < 0.3).float().mean() > 0.95


def test_a_far_reach_finds_large_motion_that_a_near_one_does_not(kernel_device, image):
    motion = shift(43.5, -27.25)
    far, near = (errors(match(kernel_device, image, warped(image, motion), r), motion) for r in (Reach.FAR, Reach.NEAR))
    assert (far < 0.3).float().mean() > 0.9
    assert (near < 0.3).float().mean() < 0.05


@pytest.mark.parametrize("guess_is_right", [False, True])
def test_either_the_guess_or_the_hint_may_be_the_right_one(kernel_device, image, guess_is_right):
    motion = shift(90.25, 10.5)
    guess, other = (destination(motion), CELLS) if guess_is_right else (CELLS, destination(motion))
    matches = match(kernel_device, image, warped(image, motion), Reach.MEDIUM, guess + 0.2, other - guess)
    assert (errors(matches, motion) < 0.3).float().mean() > 0.9


@pytest.mark.parametrize("normal", [(1.0, 0.0), (0.0, 1.0), (0.6, -0.8)])
def test_a_straight_edge_constrains_one_direction(kernel_device, normal):
    across, along = torch.tensor(normal), torch.tensor([-normal[1], normal[0]])
    distance = (pixel_grid(HEIGHT, WIDTH) - torch.tensor([163.5, 115.5])) @ across
    source, target = ((128 + 80 * (distance - d).div(2).tanh())[..., None].repeat(1, 1, 3).byte() for d in (0, 1.5))
    matches = match(kernel_device, source.numpy(), target.numpy(), Reach.NEAR)
    xx, xy, yy = matches.information[0, :, 14, 20].tolist()
    information = torch.tensor([[xx, xy], [xy, yy]])
    assert across @ information @ across > 0.5
    assert along @ information @ along < 0.02
    assert CELL * (matches.position - CELLS)[0, :, 14, 20] @ across == pytest.approx(1.5, abs=0.1)


@pytest.mark.parametrize("reach", Reach)
def test_blank_images_give_no_confidence(kernel_device, image, reach):
    blank = np.full_like(image, 90)
    for pair in ((blank, blank), (image, blank), (blank, image)):
        matches = match(kernel_device, *pair, reach)
        assert matches.position.isfinite().all()
        assert matches.confidence.max() < 1e-3


@pytest.mark.parametrize("reach", Reach)
def test_unrelated_images_give_next_to_no_confidence(kernel_device, texture, image, reach):
    unrelated = match(kernel_device, image, texture(1)[:HEIGHT, :WIDTH], reach)
    assert unrelated.confidence.mean() < 0.05 * match(kernel_device, image, image, reach).confidence.mean()


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -1e30, 500.0])
def test_wild_guesses_get_no_confidence_and_leave_other_cells_alone(kernel_device, image, bad):
    guess, motion = CELLS.clone(), shift(1.5, 1)
    guess[..., :8] = bad
    matches = match(kernel_device, image, warped(image, motion), Reach.MEDIUM, guess)
    assert matches.information.isfinite().all()
    assert not matches.information[..., :7].any()
    assert CELL * (matches.position - destination(motion))[..., 2:-2, 20:-2].abs().max() < 0.5


def test_information_has_eigenvalues_between_zero_and_one(kernel_device, image):
    information = match(kernel_device, image, warped(image, shift(30, 3.5)), Reach.FAR).information
    eigenvalues = torch.linalg.eigvalsh(information[0, [0, 1, 1, 2]].movedim(0, -1).unflatten(-1, (2, 2)))
    assert -1e-6 <= eigenvalues.min() <= eigenvalues.max() <= 1 + 1e-6


def test_edges_in_a_batch_do_not_affect_each_other(kernel_device, image):
    matcher, guess = PatchMatcher(kernel_device), CELLS.to(kernel_device)
    a, b, c = (matcher.describe(warped(image, shift(x, 0))) for x in (0, 3, 7))
    together = matcher.match([a, c, a], [b, a, c], guess.expand(3, -1, -1, -1), Reach.MEDIUM)
    alone = matcher.match([c], [a], guess, Reach.MEDIUM)
    assert all(torch.equal(batch[1], single[0]) for batch, single in zip(together, alone, strict=True))


def test_every_build_agrees_with_the_portable_one(kernel_device, image, monkeypatch):
    target = warped(image, cv2.getRotationMatrix2D((100, 100), 3, 1.03))
    ours = match(kernel_device, image, target, Reach.FAR)
    monkeypatch.setattr(loader, "backend_name", lambda _: "cpu")
    loader.library.cache_clear()
    portable = match("cpu", image, target, Reach.FAR)
    assert CELL * (ours.position - portable.position).abs().quantile(0.98) < 1e-3
    assert (ours.information - portable.information).abs().quantile(0.98) < 1e-3


@pytest.mark.parametrize(("reach", "error"), [(Reach.NEAR, 0.2), (Reach.MEDIUM, 1.0)])
def test_sparse_matches_are_those_of_every_second_cell(kernel_device, image, reach, error):
    affine, matcher = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), 8, 1.1), PatchMatcher(kernel_device)
    features = [matcher.describe(image)], [matcher.describe(warped(image, affine))]
    guess = (destination(affine) + error).to(kernel_device)
    dense = Matches(*(part[..., ::2, ::2] for part in matcher.match(*features, guess, reach)))
    sparse = matcher.match_sparse(*features, guess[..., ::2, ::2], reach)
    found = dense.confidence > 0
    assert found.float().mean() > 0.7
    assert CELL * (sparse.position - dense.position).norm(dim=1)[found].quantile(0.9) < 0.05
    assert (sparse.confidence - dense.confidence).abs()[found].quantile(0.9) < 0.05


def test_a_sparse_match_follows_its_hint_and_tells_an_odd_height_from_an_odd_width(kernel_device, texture):
    matcher, big = PatchMatcher(kernel_device), texture(0)
    for height, width in ((152, 160), (160, 152)):
        features = [matcher.describe(big[:height, 50 : 50 + width])], [matcher.describe(big[:height, :width])]
        cells = CELLS[..., :20:2, :20:2].to(kernel_device)
        hint = cells.new_tensor([6.0, 0])[:, None, None].expand_as(cells)
        flow = matcher.match_sparse(*features, cells, Reach.NEAR, hint).position - cells
        assert (CELL * flow[0, :, 1:-1, 1:5].movedim(0, -1).cpu() - torch.tensor([50, 0])).abs().max() < 0.2


def test_a_guess_of_another_size_is_refused(image):
    with pytest.raises(ValueError, match="40x30 cells"):
        match("cpu", image, image, Reach.NEAR, CELLS[..., :-1])
