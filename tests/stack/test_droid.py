import json

import cv2
import numpy as np
import pytest
import torch

from quorum.geometry.camera import pixel_grid
from quorum.matching import DroidMatcher, DroidNetwork, Reach, droid
from quorum.matching.correlation import Correlation, correlate

CELLS = pixel_grid(12, 16).movedim(-1, 0)[None]
INNER = (..., slice(4, -4), slice(4, -4))


@pytest.fixture
def picture(texture):
    whole = cv2.resize(texture(0), None, fx=0.6, fy=0.6, interpolation=cv2.INTER_AREA)
    return lambda dx=0, dy=0: whole[80 - dy : 176 - dy, 80 - dx : 208 - dx]


def matched(matcher, first, second, guess=CELLS, reach=Reach.FAR, hint=None):
    return matcher.match([matcher.describe(first)], [matcher.describe(second)], guess.to(matcher.device), reach, hint)


def test_droid_has_the_public_names_and_shapes(test_data):
    shapes = {name: list(tensor.shape) for name, tensor in DroidNetwork().state_dict().items()}
    assert shapes == json.loads((test_data / "droid" / "droid_shapes.json").read_text())


@torch.no_grad()
def test_a_droid_update_equals_the_public_code(test_data, seeded_droid, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    data = {k: torch.from_numpy(v).to(device) for k, v in np.load(test_data / "droid" / "droid_update.npz").items()}
    network, source = DroidNetwork.from_checkpoint(seeded_droid).to(device), data["source"]
    features, hidden, context = network.encode(data["rgb"].movedim(-1, 1) / 255).unbind(1)
    position, previous = data["reprojection"].movedim(-1, 1), data["previous_target"].movedim(-1, 1)
    correlations = Correlation(features, source, data["target"])(position)
    revision = network.update(hidden[source], context[source], correlations, position, previous)
    matcher = DroidMatcher(network, device, half=False)
    damping = torch.stack([matcher.advise(revision.hidden[source == n], None, 1.0).damping for n in source.unique()])
    ours = {
        "features_frame0": features[0, :16],
        "correlation_edge0": correlations[0, :, ::4, ::4],
        "hidden": revision.hidden[:, :8],
        "delta": revision.delta.movedim(1, -1),
        "confidence": revision.confidence.movedim(1, -1),
    }
    for name, values in ours.items():
        torch.testing.assert_close(values, data[name], atol=1e-4, rtol=0, msg=name)
    torch.testing.assert_close(damping, (0.2 * data["damping"] + 1e-7) / 0.001, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "change",
    [
        lambda weights: weights.pop("update.gru.w.bias"),
        lambda weights: weights.update(extra=torch.zeros(1)),
        lambda weights: weights.update({"fnet.conv2.bias": torch.zeros(64)}),
    ],
)
def test_droid_loads_strictly(seeded_droid, change):
    weights = dict(seeded_droid)
    change(weights)
    with pytest.raises(RuntimeError, match="state_dict"):
        DroidNetwork.from_checkpoint(weights)


def test_droid_with_correlating_weights_finds_a_shift(correlating_droid, picture, device):
    matcher = DroidMatcher(DroidNetwork.from_checkpoint(correlating_droid), device)
    matches = matched(matcher, picture(), picture(6, -4))
    error = (matches.position.cpu() - CELLS - torch.tensor([6, -4])[:, None, None] / 8).norm(dim=1)
    assert error[INNER].median() < 0.15
    assert matches.confidence[INNER].min() > 0.8
    assert matcher.half == (device == "cuda")


def test_droid_in_half_precision_agrees_and_gives_float32(seeded_droid, picture, device, monkeypatch):
    monkeypatch.setitem(droid.UPDATES, Reach.NEAR, 1)
    results, guess = [], (CELLS[..., :8, :8] + 0.3).to(device)
    for half in (False, True):
        matcher = DroidMatcher(DroidNetwork.from_checkpoint(seeded_droid), device, half=half)
        frames = [matcher.describe(picture()[:64, :64])]
        matches, states = matcher.match_with_state(frames, frames, guess, Reach.NEAR, None)
        advice = matcher.advise(states, None, 1.0)
        results.append([matches.position, advice.damping, advice.upsample(guess[0, 0])])
        assert frames[0].dtype == states.dtype == (torch.float16 if half else torch.float32)
        assert matches.information.dtype == torch.float32
    torch.testing.assert_close(*results, atol=0.02, rtol=0)


@pytest.mark.parametrize("right", ["guess", "hint"])
def test_droid_starts_from_the_better_of_guess_and_hint(correlating_droid, picture, right):
    matcher, step = DroidMatcher(DroidNetwork.from_checkpoint(correlating_droid)), torch.zeros_like(CELLS)
    step[:, 0] = 4
    guess, hint = (CELLS + step, -step) if right == "guess" else (CELLS, step)
    matches = matched(matcher, picture(), picture(32), guess, Reach.NEAR, hint)
    assert (matches.position - CELLS - step).norm(dim=1)[:, 3:-3, 3:8].median() < 0.2


def test_droid_keeps_a_wild_guess_to_its_own_cell_and_edges_apart(seeded_droid, picture, monkeypatch):
    matcher, guess = DroidMatcher(DroidNetwork.from_checkpoint(seeded_droid)), CELLS.repeat(2, 1, 1, 1)
    guess[0, :, 5, 5], guess[0, 0, 6, 6] = torch.nan, -torch.inf
    frames = [matcher.describe(picture(dx)) for dx in (0, 5)]
    together = matcher.match(frames, frames[::-1], guess, Reach.NEAR)
    assert all(part.isfinite().all() for part in together)
    assert together.confidence[0, 5, 5] == together.confidence[0, 6, 6] == 0
    monkeypatch.setattr(droid, "EDGES_AT_ONCE", 1)
    torch.testing.assert_close(matcher.match(frames, frames[::-1], guess, Reach.NEAR), together, atol=1e-4, rtol=1e-5)


def test_droid_cells_are_centred_like_ours(correlating_droid, picture, monkeypatch):
    """With symmetric filters, turning the image half round must do the same to the features."""
    symmetric = {n: (t + t.flip(2, 3)) / 2 if t.ndim == 4 else t for n, t in correlating_droid.items()}
    matcher = DroidMatcher(DroidNetwork.from_checkpoint(symmetric))

    def asymmetry(offset):
        monkeypatch.setattr(droid, "OFFSET", offset)
        upright, turned = matcher.describe(picture())[0], matcher.describe(picture()[::-1, ::-1].copy())[0].flip(1, 2)
        return (upright - turned)[INNER].std((1, 2)).mean()

    ours = droid.OFFSET
    assert asymmetry(ours) < 0.5 * min(asymmetry(ours - 0.5), asymmetry(ours + 0.5))


def test_droid_upsampling_takes_the_neighbour_that_the_mask_names(seeded_droid):
    weights = seeded_droid | {"update.agg.upmask.0.weight": torch.zeros(576, 128, 1, 1)}
    mask = torch.zeros(3, 3, 8, 8)
    mask[1, 1, :, :4], mask[1, 2, :, 4:] = 50, 50  # the right half of each block takes the cell to its right
    matcher = DroidMatcher(DroidNetwork.from_checkpoint(weights | {"update.agg.upmask.0.bias": mask.flatten()}))
    disparity = (CELLS[0, 0] + 100 * CELLS[0, 1]) + 1
    fine = matcher.advise(torch.zeros(1, 128, 12, 16), None, 1.0).upsample(disparity)
    assert fine.shape == (96, 128)
    torch.testing.assert_close(fine[7::8, 2::8], disparity)
    torch.testing.assert_close(fine[7::8, 6::8], disparity)


def test_droid_advice_is_the_mean_over_edges_however_they_arrive(seeded_droid):
    matcher = DroidMatcher(DroidNetwork.from_checkpoint(seeded_droid))
    states = torch.randn(3, 128, 8, 8, generator=torch.Generator().manual_seed(0))
    stepwise = matcher.advise(states[2:], matcher.advise(states[:2], None, 1.0), 1 / 3)
    torch.testing.assert_close(stepwise.damping, matcher.advise(states, None, 1.0).damping)


def test_droid_can_be_trained_through_the_pytorch_lookup(seeded_droid, picture):
    network = DroidNetwork.from_checkpoint(seeded_droid)
    features, hidden, context = network.encode(torch.tensor(picture()).movedim(-1, 0)[None] / 255).unbind(1)
    network.update(hidden, context, correlate(features, features, CELLS), CELLS, CELLS).delta.square().sum().backward()
    assert all(encoder.conv1.weight.grad.abs().sum() > 0 for encoder in (network.fnet, network.cnet))
