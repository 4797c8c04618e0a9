"""Every model that QUORUM can load. weights/README.md says where each checksum comes from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

INSTALL = {
    "timm": "pip install 'quorum[models]'",
    "transformers": "pip install 'quorum[models]'",
    "geocalib": "pip install git+https://github.com/cvg/GeoCalib",
}


@dataclass(frozen=True)
class Model:
    """A set of files. `source` is a Hugging Face repository, or the address of the only file."""

    name: str
    use: str
    source: str
    files: tuple[str, ...]
    megabytes: int  # roughly
    licence: str
    sha256: Mapping[str, str] = field(default_factory=dict)  # by file, where one is known
    package: str | None = None  # a key of INSTALL, if loading needs more than the plain install
    default: bool = False  # downloads on first use
    tested: bool = False  # with these very weights

    @property
    def on_hub(self) -> bool:
        """Whether `source` is a Hugging Face repository."""
        return "://" not in self.source


def _depth_anything(scene: str) -> Model:
    return Model(
        f"depth-anything-{scene}",
        f"metric depth, {scene}s",
        f"depth-anything/Depth-Anything-V2-Metric-{scene.title()}-Small-hf",
        ("config.json", "preprocessor_config.json", "model.safetensors"),
        99,
        "Apache-2.0",
        package="transformers",
    )


SIGLIP = Model(
    "siglip2-base",
    "default encoder and its text",
    "timm/ViT-B-16-SigLIP2-256",
    ("open_clip_model.safetensors", "tokenizer.json"),
    1535,
    "Apache-2.0",
    {
        "open_clip_model.safetensors": "97816a02002b8b0c41cb507e2cc250eb39ef4ea2a63d1b6e44490a2039cfcdda",
        "tokenizer.json": "220c63d496e0c14e63eb656c91e0215e926202e4c74b1f089e09f1920d779b04",
    },
    default=True,
    tested=True,
)
DINO = Model(
    "dinov2-small",
    "default encoder",
    "facebook/dinov2-small",
    ("model.safetensors",),
    88,
    "Apache-2.0",
    {"model.safetensors": "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"},
    default=True,
    tested=True,
)
DROID = Model(
    "droid",
    "learned matcher",
    "https://drive.usercontent.google.com/download?id=1PpqVt1H4maBa_GbPJp4NwxRsd9jk-elh&export=download&confirm=t",
    ("droid.pth",),
    16,
    "BSD-3-Clause",
    {"droid.pth": "46476ef64cde45a97504910d6f3de2eef7b398ec1c6e4e668815c29076024526"},
)
RADIO = Model(
    "c-radio",
    "RADSeg's encoder",
    "nvidia/C-RADIOv3-B",
    ("c-radio_v3-b_half.pth.tar",),
    300,
    "NVIDIA Open Model",
    package="timm",
)
RADIO_TEXT = Model(
    "siglip2-so400m",
    "RADSeg's text",
    "google/siglip2-so400m-patch16-naflex",
    ("config.json", "tokenizer.json", "model.safetensors"),
    4600,
    "Apache-2.0",
    package="transformers",
)
GEOCALIB = Model(
    "geocalib",
    "focal length and gravity",
    "https://github.com/cvg/GeoCalib/releases/download/v1.0/geocalib-pinhole.tar",
    ("geocalib-pinhole.tar",),
    116,
    "CC-BY-4.0",
    {"geocalib-pinhole.tar": "86d6aeacd8bbd974c59ce39f61854e00d36911c732ad89be471476fd708722ac"},
    package="geocalib",
)
INDOOR_DEPTH, OUTDOOR_DEPTH = _depth_anything("indoor"), _depth_anything("outdoor")
ANSWERS = Model(
    "flan-t5-base",
    "quorum movability",
    "google/flan-t5-base",
    (
        "config.json",
        "generation_config.json",
        "special_tokens_map.json",
        "spiece.model",
        "tokenizer.json",
        "tokenizer_config.json",
        "model.safetensors",
    ),
    990,
    "Apache-2.0",
    {"model.safetensors": "1dfb70afdcedceb9f9fae2f9b68e004ad934361fb35b9b2bd50b45ea90790fc8"},
    package="transformers",
    default=True,
    tested=True,
)

MODELS = {m.name: m for m in (SIGLIP, DINO, DROID, RADIO, RADIO_TEXT, GEOCALIB, INDOOR_DEPTH, OUTDOOR_DEPTH, ANSWERS)}
