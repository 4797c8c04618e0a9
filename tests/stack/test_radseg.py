from argparse import Namespace

import numpy as np
import pytest
import timm
import torch
from timm.models.vision_transformer import checkpoint_filter_fn
from torch.nn import functional as F

from quorum import QuorumError
from quorum.models import LANGUAGE_MODEL, radseg, text_encoder
from quorum.models.encoder import Describer
from quorum.models.radio import Radio
from quorum.models.radseg import RadSeg, SelfCorrelation, aggregate, windows


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def encoder(models_here):
    return RadSeg(dtype=torch.float32)


@torch.no_grad()
def test_the_backbone_equals_timms_port_of_c_radio(radio_checkpoint):
    if not timm.is_model("vit_base_patch16_radio_v3"):
        pytest.skip("this timm has no C-RADIO")
    tensors = {name: tensor.float() for name, tensor in radio_checkpoint["state_dict"].items()}
    port = timm.create_model("vit_base_patch16_radio_v3", img_size=96, embed_dim=128, depth=2, num_heads=2).eval()
    renamed = {name.replace("base_model.", "radio_model.model."): tensor for name, tensor in tensors.items()}
    options = {"interpolation": "bilinear", "antialias": False, "align_corners": True}
    port.load_state_dict(checkpoint_filter_fn(renamed, port, **options))
    images = random(2, 3, 96, 96).sigmoid()
    pixels = (images - tensors["input_conditioner.norm_mean"]) / tensors["input_conditioner.norm_std"]
    ours = Radio.from_checkpoint(radio_checkpoint)(images).flatten(1, 2)
    torch.testing.assert_close(ours, port.forward_features(pixels)[:, 8:], atol=1e-4, rtol=0)


def test_the_head_is_found_by_name_or_number_and_in_the_averaged_weights(radio_checkpoint):
    tensors = radio_checkpoint["state_dict"]
    numbered = {name.replace(".siglip2.", ".1.").replace(".clip.", ".0."): t for name, t in tensors.items()}
    network = Radio.from_checkpoint(radio_checkpoint | {"state_dict": {}, "state_dict_ema": numbered})
    assert network.head.fc1.weight.equal(tensors["_heads.siglip2.fc1.weight"].float())


def test_a_head_for_another_text_model_is_refused(radio_checkpoint):
    arguments = Namespace(teachers=[{"name": "siglip2", "model": "siglip2-g-384"}])
    with pytest.raises(ValueError, match="answers to siglip2-g-384"):
        Radio.from_checkpoint(radio_checkpoint | {"args": arguments})


@torch.no_grad()
def test_self_correlation_follows_its_definition_on_a_timm_vit():
    torch.manual_seed(0)
    vit = timm.create_model("vit_tiny_patch16_224", img_size=64, depth=1).eval()
    layer, tokens = vit.blocks[0].attn, 4 * random(2, 17, 192)
    ordinary, values = layer(tokens), layer.qkv(tokens)[..., 384:]
    expected, masked = torch.empty_like(values), 0
    for image, head in np.ndindex(2, 3):
        part = (image, slice(None), slice(64 * head, 64 * head + 64))
        cosines = F.cosine_similarity(ordinary[part][:, None], ordinary[part][None], dim=-1)
        weights = (10 * cosines).exp() * (cosines >= 0)
        expected[part], masked = weights @ values[part] / weights.sum(1, keepdim=True), masked + (cosines < 0).sum()
    assert masked > 0
    torch.testing.assert_close(SelfCorrelation(layer)(tokens), layer.proj(expected), atol=1e-5, rtol=0)

    before = vit.forward_features(random(1, 3, 64, 64))
    vit.blocks[0].attn = SelfCorrelation(layer)
    assert not torch.allclose(vit.forward_features(random(1, 3, 64, 64)), before, atol=1e-4)


def test_aggregation_averages_within_things_and_not_across():
    things = torch.eye(16)[:2].repeat_interleave(50, 0)
    tokens = things + 0.05 * random(100, 16)
    assert (aggregate(tokens) - things).norm(dim=1).max() < 0.3 * (tokens - things).norm(dim=1).mean()


def test_aggregation_survives_identical_tokens():
    for row in random(20, 33):
        torch.testing.assert_close(aggregate(row.expand(50, -1)), row.expand(50, -1))


@pytest.mark.parametrize(("length", "starts"), [(21, [0]), (24, [0, 3]), (35, [0, 14]), (36, [0, 14, 15])])
def test_windows_of_336_at_stride_224_cover_the_axis(length, starts):
    assert windows(length) == [slice(start, start + 21) for start in starts]


def test_overlapping_windows_are_averaged_in_place(encoder, texture, monkeypatch):
    monkeypatch.setattr(encoder, "_tokens", lambda pixels: F.avg_pool2d(pixels, 16).movedim(1, -1))
    monkeypatch.setattr(encoder, "_language", lambda tokens: tokens)
    monkeypatch.setattr(radseg, "token_grid", lambda *_: (24, 40))
    image = texture(0)[:384, :640]
    expected = image.reshape(24, 16, 40, 16, 3).mean((1, 3)) / 255
    np.testing.assert_allclose(encoder.encode(image).structure, expected, atol=1e-5)


@pytest.mark.parametrize("size", [(96, 128), (400, 64)])
def test_tokens_are_unit_vectors_in_the_space_of_the_text(encoder, texture, size):
    structure, language = encoder.encode(texture(0)[: size[0], : size[1]])
    assert structure.shape[:2] == language.shape[:2]
    assert language.shape[2] == text_encoder(encoder.language_model).encode(["a chair"]).shape[1]
    torch.testing.assert_close(language.norm(dim=-1), torch.ones(language.shape[:2]))


def test_bfloat16_gives_nearly_the_same_tokens(encoder, texture):
    image = texture(0)[:96, :96]
    cosines = (RadSeg(dtype=torch.bfloat16).encode(image).language * encoder.encode(image).language).sum(-1)
    assert cosines.min() > 0.99


def test_a_crop_is_described_by_the_part_in_focus(encoder):
    crops = torch.zeros(5, 96, 96, 3, dtype=torch.uint8)
    crops[:3, :, :48, 0], crops[:3, :, 48:, 2], crops[3, ..., 0], crops[4, ..., 2] = 255, 255, 255, 255
    focus = torch.ones(5, 96, 96)
    focus[0, :, 48:], focus[1, :, :48], focus[2] = 0, 0, 0
    left, right, unfocused, red, blue = encoder.describe(crops, focus)
    assert isinstance(encoder, Describer)
    assert left @ red > left @ blue
    assert right @ blue > right @ red
    assert unfocused.norm() == pytest.approx(1)
    assert encoder.describe(crops[:0], focus[:0]).shape == (0, len(red))


@torch.no_grad()
def test_text_equals_that_of_the_whole_siglip2_model(models_here):
    from transformers import Siglip2Model

    ids = F.pad(torch.tensor([[2, 3], [4, 0]]), (0, 62))
    expected = Siglip2Model.from_pretrained(models_here / "siglip2-so400m").get_text_features(ids).pooler_output
    text = text_encoder(RadSeg.language_model)
    torch.testing.assert_close(text.encode(["A chair.", "table"]), F.normalize(expected, dim=-1))
    assert text.encode([]).shape == (0, expected.shape[1])


def test_cached_text_is_kept_apart_from_the_default_models(models_here, monkeypatch):
    monkeypatch.setattr(text_encoder(LANGUAGE_MODEL), "encode", lambda _: torch.zeros(1, 768))
    text_encoder(LANGUAGE_MODEL).encode_cached(["a chair"])
    text = text_encoder(RadSeg.language_model)
    torch.testing.assert_close(text.encode_cached(["a chair"]), text.encode(["a chair"]))


def test_a_maps_encoder_is_never_taken_for_a_folder(models_here):
    with pytest.raises(QuorumError, match="This map was embedded with"):
        text_encoder(str(models_here / "siglip2-so400m"))
