import json

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from quorum import QuorumError
from quorum.models.catalogue import INDOOR_DEPTH
from quorum.models.lens import GeoCalibLens
from quorum.models.metric_depth import MetricDepth


def configure(folder, **changes):
    path = folder / INDOOR_DEPTH.name / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@torch.no_grad()
@pytest.mark.parametrize("size", [(70, 98), (98, 70)])
def test_depth_equals_the_documented_use_of_transformers(models_here, texture, size):
    from transformers import AutoImageProcessor, AutoModelForDepthEstimation

    folder, image = models_here / INDOOR_DEPTH.name, texture(0)[: size[0], : size[1]]
    processor, network = AutoImageProcessor.from_pretrained(folder), AutoModelForDepthEstimation.from_pretrained(folder)
    outputs = network(**processor(images=Image.fromarray(image), return_tensors="pt"))
    expected = processor.post_process_depth_estimation(outputs, [size])[0]["predicted_depth"]
    assert expected.std() > 0.01
    torch.testing.assert_close(MetricDepth(INDOOR_DEPTH)(image), expected, atol=1e-4, rtol=0)


def test_depth_has_the_size_of_the_image(models_here, texture):
    depth = MetricDepth(INDOOR_DEPTH)(texture(0)[:200, :64])
    assert depth.shape == (200, 64)
    assert 0 < depth.min() < depth.max() <= 20


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"depth_estimation_type": "relative"}, "not metres"),
        ({"transformers_weights": "own.bin"}, "configuration sets"),
    ],
)
def test_a_relative_model_or_one_that_names_other_files_is_refused(models_here, change, reason):
    configure(models_here, **change)
    with pytest.raises(QuorumError, match=reason):
        MetricDepth(INDOOR_DEPTH)


@pytest.mark.parametrize("replacement", [{}, {"head.conv3.bias": torch.zeros(2)}])
def test_a_tensor_is_never_made_up(models_here, replacement):
    path = models_here / INDOOR_DEPTH.name / "model.safetensors"
    save_file({n: t.clone() for n, t in load_file(path).items() if n != "head.conv3.bias"} | replacement, path)
    with pytest.raises(QuorumError, match=r"missing or misshapen, such as head\.conv3\.bias"):
        MetricDepth(INDOOR_DEPTH)


def test_code_that_comes_with_a_model_is_not_run(models_here, tmp_path):
    (models_here / INDOOR_DEPTH.name / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    configure(models_here, auto_map={"AutoConfig": "own.Config", "AutoModelForDepthEstimation": "own.Model"})
    MetricDepth(INDOOR_DEPTH)
    assert not (tmp_path / "ran").exists()


def test_the_lens_is_in_the_images_pixels_and_repeats_without_using_up_random_numbers(models_here, geocalib, texture):
    lens, image, state = GeoCalibLens(), texture(0)[:160, :200], torch.get_rng_state()
    focal, up = lens(image)
    assert focal == pytest.approx(200, abs=0.01)
    assert up.tolist() == [0, -1, 0]
    assert torch.get_rng_state().equal(state)
    torch.rand(1)
    assert lens(image)[0] == focal


def test_the_lens_loads_strictly(models_here, geocalib):
    torch.save({"model": {}}, models_here / "geocalib" / "geocalib-pinhole.tar")
    with pytest.raises(QuorumError, match=r"not a usable geocalib.*Missing key"):
        GeoCalibLens()
