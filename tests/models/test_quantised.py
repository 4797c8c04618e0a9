import pytest
import torch

from quorum.models import quantised
from quorum.models.quantised import QuantisedLayers
from quorum.models.transformer import Branch, Layers, Weights
from quorum.native import network

CPU, WIDTH = torch.device("cpu"), 128

pytestmark = pytest.mark.skipif(not network.available(CPU), reason="the 8-bit kernels are for x86")


@pytest.fixture(autouse=True, params=[True, False], ids=["as this processor can", "without VNNI"])
def instructions(request, monkeypatch):
    monkeypatch.setattr(quantised, "FUSE", request.param)
    torch.manual_seed(0)


def branch(middle):
    def linear(inputs, outputs):
        return Weights(torch.randn(outputs, inputs) / inputs**0.5, 0.1 * torch.randn(outputs))

    norm, hidden = Weights(0.5 + torch.rand(WIDTH), 0.1 * torch.randn(WIDTH)), 3 * WIDTH
    return Branch(norm, linear(WIDTH, hidden), middle, linear(WIDTH if middle == "attention" else hidden, WIDTH))


def error(layer, tokens, bias=None):
    """Return the largest error of any token, as a share of what the branch adds to it."""
    before = tokens.clone()
    actual, expected = QuantisedLayers([layer])(tokens, bias), Layers([layer], CPU, torch.float32)(tokens, bias)
    assert torch.equal(tokens, before)
    return ((actual - expected).norm(dim=-1) / (expected - tokens).norm(dim=-1)).max()


@pytest.mark.parametrize("middle", ["attention", "gelu"])
@pytest.mark.parametrize(("batch", "length"), [(1, 1), (1, 64), (1, 97), (5, 36), (7, 3)])
def test_bytes_agree_with_floats_however_the_images_fall_on_tiles(middle, batch, length):
    assert error(branch(middle), torch.randn(batch, length, WIDTH)) < 0.06


def test_a_sink_does_not_round_the_other_tokens_away():
    layer, tokens, bias = branch("attention"), torch.randn(1, 800, WIDTH) + torch.randn(WIDTH), torch.zeros(800, 800)
    layer.first.weight[:WIDTH] *= 0.1
    tokens[0, 0], bias[:, 0] = torch.randn(WIDTH), 7.0  # it takes half, and each of the others a thousandth of that
    assert error(layer, tokens, bias) < 0.08


def test_a_huge_channel_does_not_round_the_others_away():
    layer = branch("gelu")
    layer.norm.weight[3] *= 30
    layer.first.weight[:, 3] /= 30
    assert error(layer, torch.randn(1, 64, WIDTH)) < 0.1


def test_blank_tokens_stay_finite_and_threads_change_nothing():
    layers, tokens = QuantisedLayers([branch("attention"), branch("gelu")]), torch.randn(3, 36, WIDTH)
    tokens[1], threads, results = 0, torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        results.append(layers(tokens))
    torch.set_num_threads(threads)
    assert results[0].isfinite().all()
    assert torch.equal(*results)
