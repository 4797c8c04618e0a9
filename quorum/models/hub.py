"""Finding checkpoint files, reading parts of them, and choosing the precision to run them in."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError, safe_open
from torch import Tensor

from quorum.errors import QuorumError

LANGUAGE_MODEL = "timm/ViT-B-16-SigLIP2-256"
LANGUAGE_WEIGHTS = "open_clip_model.safetensors"
STRUCTURE_MODEL = "facebook/dinov2-small"
STRUCTURE_WEIGHTS = "model.safetensors"


def fetch(model: str, filename: str) -> Path:
    """Return the local path of a model's file, using the network only if it is not cached."""
    cached = try_to_load_from_cache(model, filename)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(model, filename))
    except Exception as error:  # the hub's HTTP client, and so its errors, change between versions
        raise QuorumError(
            f"The model {model} is not cached and could not be downloaded ({type(error).__name__}): "
            f"run `hf download {model} {filename}` with network access, or set HF_HOME to a cache that has it."
        ) from error


@contextmanager
def open_weights(path: Path) -> Iterator[Any]:
    """Open a safetensors checkpoint without reading its tensors."""
    try:
        with safe_open(path, "pt") as weights:
            yield weights
    except (SafetensorError, OSError) as error:
        raise QuorumError(f"The checkpoint {path} is damaged: delete it and it will be downloaded again.") from error


def read_weights(path: Path, prefix: str = "") -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, named without it."""
    with open_weights(path) as weights:
        names = weights.keys()
        return {name.removeprefix(prefix): weights.get_tensor(name) for name in names if name.startswith(prefix)}


def fast_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 where the hardware multiplies it natively; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.bfloat16 if native else torch.float32
