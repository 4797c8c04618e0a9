import numpy as np
import pytest
import torch
from torch.nn import functional as F

from quorum.models import regions

RIGHT = (torch.arange(16) >= 8).long().expand(12, 16)
GREY = np.full((48, 64, 3), 128, np.uint8)


@pytest.mark.parametrize("cue", ["structure", "colour", "dim colour"])
def test_pooling_removes_speckle_without_mixing_regions(cue):
    truth = F.one_hot(RIGHT, 8).float()
    noisy = truth + 0.5 * torch.randn(12, 16, 8, generator=torch.Generator().manual_seed(0))
    image = GREY.copy()
    if cue != "structure":
        image[:, 32:, 0] = 220 if cue == "colour" else 150
    pooled = regions.pool(noisy, truth * (cue == "structure") + 5, image)
    assert F.cosine_similarity(pooled, truth - regions.CONTEXT * truth.mean((0, 1)), dim=-1).min() > 0.95


def test_a_blank_surface_is_not_named_after_its_neighbour():
    wall, picture = torch.tensor([0.4, 0.6]), torch.tensor([0.0, 1.0])
    pooled = regions.pool(torch.stack([wall, picture])[RIGHT], F.one_hot(RIGHT).float(), GREY)
    assert torch.equal(pooled.argmax(-1), RIGHT)


def test_an_image_of_one_thing_keeps_its_embedding():
    language = torch.tensor([0.6, 0.8])
    torch.testing.assert_close(
        regions.pool(language.expand(4, 4, 2), torch.ones(12, 16, 3), GREY), language.expand(12, 16, 2)
    )


def test_attention_is_kept_from_unlike_tokens_but_not_from_sinks():
    bias = regions.attention_bias(torch.tensor([[1.0], [1.2], [30.0]]), torch.eye(3))
    assert (bias / regions.GUIDANCE).tolist() == [[0, -1, 0], [-1, 0, 0], [-1, -1, 0]]
