import cv2
import numpy as np
import pytest
import torch
from torch.nn import functional as F

from quorum.models import hub, load_encoder, quantised, regions
from quorum.models.vision import PooledSiglip, token_grid


def picture(height, width):
    """Return coloured discs on a pale ground."""
    random, image = np.random.default_rng(0), np.full((height, width, 3), 200, np.uint8)
    for _ in range(12):
        centre = int(random.integers(width)), int(random.integers(height))
        cv2.circle(image, centre, height // 7, random.integers(256, size=3).tolist(), -1, cv2.LINE_AA)
    return image


def channels_first(image):
    return torch.from_numpy(image).permute(2, 0, 1)[None] / 255


@pytest.fixture(scope="module")
def exact():
    return PooledSiglip(dtype=torch.float32)


@pytest.mark.parametrize(
    ("size", "grid"),
    [((480, 640), (24, 32)), ((239, 321), (24, 32)), ((2160, 3840), (21, 37)), ((1280, 720), (37, 21))],
)
def test_the_grid_follows_the_aspect_ratio(size, grid):
    assert token_grid(*size) == grid


# At 37x37 the position table is used as trained; otherwise each library resamples it in its own way.
@pytest.mark.parametrize(("rows", "columns", "agreement"), [(37, 37, 0.99999), (24, 32, 0.99)])
def test_structure_tokens_match_transformers(exact, rows, columns, agreement):
    transformers = pytest.importorskip("transformers")
    model = transformers.Dinov2Model.from_pretrained(
        hub.fetch(hub.STRUCTURE_MODEL, hub.STRUCTURE_WEIGHTS).parent,
        config=transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518),
    )
    image = picture(14 * rows, 14 * columns)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    with torch.no_grad():
        expected = model((channels_first(image) - mean) / deviation).last_hidden_state[0, 1:]
    assert F.cosine_similarity(exact.structure(image, rows, columns).flatten(0, 1), expected).mean() > agreement


def test_unguided_language_tokens_are_what_open_clip_pools_from_one_patch(exact, monkeypatch):
    timm_model = pytest.importorskip("open_clip.timm_model")
    with torch.device("meta"):
        tower = timm_model.TimmModel("vit_base_patch16_siglip_256", 768, 256, pool="map", proj="none")
    weights = hub.read_weights(hub.fetch(hub.LANGUAGE_MODEL, hub.LANGUAGE_WEIGHTS), "visual.")
    tower.load_state_dict(weights, assign=True)
    image = picture(256, 256)
    with torch.no_grad():
        expected = tower.trunk.attn_pool(tower.trunk.forward_features(2 * channels_first(image) - 1).transpose(0, 1))
        whole = tower.trunk(2 * channels_first(image) - 1)
    structure = torch.randn(16, 16, 8, generator=torch.Generator().manual_seed(0))
    assert F.cosine_similarity(exact.language(image, structure).flatten(0, 1), expected).mean() < 0.99
    monkeypatch.setattr(regions, "GUIDANCE", 0.0)
    unguided = exact.language(image, structure).flatten(0, 1)
    torch.testing.assert_close(F.normalize(unguided), F.normalize(expected), atol=1e-4, rtol=0)
    described = exact.describe(torch.from_numpy(image)[None], torch.ones(1, 256, 256))
    torch.testing.assert_close(described, F.normalize(whole), atol=1e-4, rtol=0)


def test_bfloat16_agrees_with_float32_on_crops(exact):
    crops = torch.from_numpy(picture(96, 96))[None], torch.ones(1, 96, 96)
    assert F.cosine_similarity(PooledSiglip(dtype=torch.bfloat16).describe(*crops), exact.describe(*crops)) > 0.995


def test_a_crop_is_described_by_its_focus(exact):
    crops, focus = torch.from_numpy(picture(96, 96)).expand(2, -1, -1, -1), torch.zeros(2, 96, 96)
    focus[0, :32, :32] = focus[1, 64:, 64:] = 1
    first, second = exact.describe(crops, focus)
    assert first @ second < 0.99


@pytest.mark.parametrize("vnni", [True, False])
def test_the_default_precision_agrees_with_float32_on_a_portrait_image(exact, vnni, monkeypatch):
    monkeypatch.setattr(quantised, "FUSE", vnni)
    image, encoder = picture(321, 239)[..., ::-1], load_encoder("cpu")
    tokens, expected = encoder.encode(image), exact.encode(image)
    assert (tokens.structure.shape, tokens.language.shape) == ((32, 24, 384), (32, 24, 768))
    torch.testing.assert_close(tokens.language.norm(dim=-1), torch.ones(32, 24))
    for actual, wanted in zip(tokens, expected, strict=True):
        assert actual.dtype == torch.float32
        assert F.cosine_similarity(actual, wanted, dim=-1).mean() > 0.995
    crops = torch.from_numpy(picture(288, 96)).view(3, 96, 96, 3), torch.ones(3, 96, 96)
    assert F.cosine_similarity(encoder.describe(*crops), exact.describe(*crops)).min() > 0.98
