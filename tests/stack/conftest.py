"""Small models with the layout of the real files, which cannot be downloaded in CI."""

import shutil
import sys
import zlib
from argparse import Namespace
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from quorum.matching import DroidNetwork
from quorum.models import catalogue, text_encoder

RADIO_WIDTH, TEXT_WIDTH = 128, 48
BELL, BOX = (0.25, 0.5, 0.25), (1 / 3, 1 / 3, 1 / 3)


@pytest.fixture(scope="session")
def seeded_droid():
    """The weights with which the public code made droid_update.npz."""
    checkpoint = {}
    for name, tensor in DroidNetwork().state_dict().items():
        values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(tensor.shape)
        checkpoint[name] = torch.from_numpy(values * (0.1 if tensor.ndim == 1 else tensor[0].numel() ** -0.5)).float()
    return checkpoint


def blur(channels, taps):
    return torch.eye(channels)[..., None, None] * torch.outer(torch.tensor(taps), torch.tensor(taps))


def both_signs(kernel, *axes):
    """A signed value passes through a ReLU as the two channels x and -x."""
    for axis in axes:
        kernel = torch.cat([kernel, -kernel], axis)
    return kernel


@pytest.fixture(scope="session")
def correlating_droid():
    """Weights with which DROID's network is a plain correlation matcher, good to about a tenth of a cell."""
    generator = torch.Generator().manual_seed(0)
    window = blur(1, [n / 64 for n in (1, 6, 15, 20, 15, 6, 1)])
    filters = torch.randn(16, 3, 7, 7, generator=generator) * window
    mixing = torch.randn(64, 32, 1, 1, generator=generator)
    rotation = torch.nn.init.orthogonal_(torch.empty(32, 64), generator=generator)
    taps, slope, bell = torch.zeros(4, 196, 1, 1), torch.zeros(2, 4, 3, 3), torch.tensor(BELL)
    taps[range(4), [31, 17, 25, 23]] = 1  # right, left, below, above
    slope[0, 0, :, :2], slope[0, 1, :, 1:] = bell[:, None], -bell[:, None]
    slope[1, 2, :2], slope[1, 3, 1:] = bell, -bell
    kernels = {
        # Features: rectified random filters, blurred until bilinear sampling of them is accurate.
        "fnet.conv1": both_signs(filters - filters.sum((2, 3), keepdim=True) * window, 0),
        "fnet.layer2.0.conv1": mixing * blur(1, BELL),
        "fnet.layer2.0.conv2": both_signs(rotation[..., None, None] * blur(1, BOX), 0),
        "fnet.layer3.0.conv1": both_signs(blur(32, BELL), 1, 0),
        "fnet.layer3.0.conv2": both_signs(blur(32, BOX), 1, 0),
        "fnet.conv2": both_signs(blur(32, [1.0]), 1),
        # The step: correlation(u, +1) - correlation(u + 1, -1) is zero at the match, whatever the features are.
        "update.corr_encoder.0": both_signs(taps, 0),
        "update.corr_encoder.2": both_signs(slope, 1, 0),
        "update.delta.0": both_signs(2 * blur(2, BELL), 0),
        "update.delta.2": both_signs(blur(2, BELL), 1),
    }
    weights = {name: torch.zeros_like(tensor) for name, tensor in DroidNetwork().state_dict().items()}
    for name, kernel in kernels.items():
        weights[f"{name}.weight"][: kernel.shape[0], : kernel.shape[1]] = kernel
    weights["update.gru.convq.weight"][:2, 256:260] = both_signs(0.15 * blur(2, BELL), 1)
    weights["update.gru.convz.bias"] += 20  # no memory
    # Confidence: a constant, which the padding takes away near the border, where it also disturbs the features.
    weights["update.flow_encoder.0.bias"][0] = 1
    weights["update.flow_encoder.2.weight"][0, 0] = 1 / 9
    weights["update.gru.convq.weight"][2, 384] = 100 / 9
    weights["update.gru.convq.bias"][2] = -96
    weights["update.weight.0.weight"][0, 2] = 1 / 9
    weights["update.weight.2.weight"][:, 0] = 100 / 9
    weights["update.weight.2.bias"] -= 96
    weights["update.agg.eta.0.bias"] -= 4
    return weights


def published_droid(weights):
    """Name and pad the tensors as droid.pth does."""
    padded = {name for name in weights if name.startswith(("update.weight.2", "update.delta.2"))}
    return {f"module.{name}": torch.cat([t, t[:1] + 1]) if name in padded else t for name, t in weights.items()}


@pytest.fixture(scope="session")
def radio_checkpoint():
    """C-RADIOv3-B's names, with two narrow blocks and heads for two teachers."""
    width, generator = RADIO_WIDTH, torch.Generator().manual_seed(0)
    shapes = {"patch_generator.embedder.weight": (width, 768), "patch_generator.pos_embed": (1, 32 * 32, width)}
    shapes |= {"patch_generator.cls_token.token": (8, width), "reg_token": (1, 4, width)}
    linear = {"attn.qkv": (3 * width, width), "attn.proj": (width, width), "norm1": (width,), "norm2": (width,)}
    linear |= {"mlp.fc1": (4 * width, width), "mlp.fc2": (width, 4 * width)}
    layers = {f"base_model.blocks.{n}.{name}": shape for n in range(2) for name, shape in linear.items()}
    shapes |= {f"blocks.{n}.ls{k}.grandma": (width,) for n in range(2) for k in (1, 2)}
    head = {"fc1": (40, width), "blocks.0.0": (40,), "blocks.0.2": (40, 40), "final.0": (40,)}
    for teacher, outputs in (("clip", 24), ("siglip2", TEXT_WIDTH)):
        layers |= {f"_heads.{teacher}.{name}": shape for name, shape in (head | {"final.2": (outputs, 40)}).items()}
    shapes = {f"base_model.{name}": shape for name, shape in shapes.items()}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    tensors = {name: torch.randn(shape, generator=generator) * shape[-1] ** -0.5 for name, shape in shapes.items()}
    for name, tensor in tensors.items():
        tensor += tensor.ndim == 1 and not name.endswith("bias")
    tensors["input_conditioner.norm_mean"] = torch.tensor([0.48, 0.46, 0.41]).view(3, 1, 1)
    tensors["input_conditioner.norm_std"] = torch.tensor([0.27, 0.26, 0.28]).view(3, 1, 1)
    teachers = [{"name": "clip", "model": "ViT-H-14-378-quickgelu"}, {"name": "siglip2", "model": "siglip2-so400m"}]
    arguments = Namespace(teachers=teachers, dtype=torch.float32)
    return {"args": arguments, "state_dict": {name: tensor.half() for name, tensor in tensors.items()}}


def save_siglip(folder):
    import transformers

    tower = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    words = ["<pad>", "<unk>", "a", "chair", "table", "person", "wall", "floor"]
    ids = {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
    text = tower | ids | {"vocab_size": len(words), "projection_size": TEXT_WIDTH}
    transformers.Siglip2Model(transformers.Siglip2Config(text_config=text, vision_config=tower)).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))


def save_depth_anything(folder):
    import transformers

    backbone = transformers.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=4,
        num_attention_heads=2,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    sizes = {"reassemble_hidden_size": 16, "neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8, "head_hidden_size": 8}
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone, depth_estimation_type="metric", max_depth=20, initializer_range=0.12, **sizes
    )
    transformers.DepthAnythingForDepthEstimation(config).save_pretrained(folder)
    size = {"height": 70, "width": 70}
    transformers.DPTImageProcessor(size=size, keep_aspect_ratio=True, ensure_multiple_of=14).save_pretrained(folder)


class GeoCalibStandIn(torch.nn.Module):
    """The interface of the library, which installs only from git. It sees a level camera, and draws random numbers."""

    def __init__(self):
        super().__init__()
        self.focal = torch.nn.Parameter(torch.zeros(()))

    def forward(self, inputs):
        assert not self.training
        assert inputs["image"].shape[:2] == (1, 3)
        assert inputs["image"].max() <= 1
        focal = (self.focal + 1e-3 * torch.rand(())).expand(1, 2)
        camera = SimpleNamespace(undo_scale_crop=lambda data: SimpleNamespace(f=focal / data["scales"]))
        return {"camera": camera, "gravity": SimpleNamespace(vec3d=torch.tensor([[0.0, -1.0, 0.0]]))}


@pytest.fixture
def geocalib(monkeypatch):
    def preprocessor(options):
        return lambda image: {"image": image, "scales": torch.full((2,), options["resize"] / min(image.shape[2:]))}

    for name in ("geocalib", "geocalib.geocalib", "geocalib.utils"):
        module = ModuleType(name)
        vars(module).update(__spec__=ModuleSpec(name, None), GeoCalib=GeoCalibStandIn, ImagePreprocessor=preprocessor)
        monkeypatch.setitem(sys.modules, name, module)


@pytest.fixture(scope="session")
def small_models(tmp_path_factory, correlating_droid, radio_checkpoint):
    root = tmp_path_factory.mktemp("weights")
    files = {"droid": published_droid(correlating_droid), "c-radio": radio_checkpoint}
    for name, contents in (files | {"geocalib": {"model": {"focal": torch.tensor(400.0)}}}).items():
        (root / name).mkdir()
        torch.save(contents, root / name / catalogue.MODELS[name].files[0])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        save_siglip(root / "siglip2-so400m")
        save_depth_anything(root / "depth-anything-indoor")
    return root


@pytest.fixture
def no_models(tmp_path, monkeypatch):
    """An empty folder for weights, empty caches and no network."""

    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    monkeypatch.setattr("torch.hub.urlopen", offline)
    for variable in ("QUORUM_WEIGHTS", "TORCH_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    text_encoder.cache_clear()
    yield tmp_path / "QUORUM_WEIGHTS"
    text_encoder.cache_clear()


@pytest.fixture
def models_here(no_models, small_models):
    """A folder with the paper's models in it, which a test may spoil."""
    return shutil.copytree(small_models, no_models)
