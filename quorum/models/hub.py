"""Finding checkpoint files, reading parts of them, and choosing the precision to run them in."""

import os
import shutil
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import huggingface_hub  # loads its parts when they are first named, which a run without models never does
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from quorum.errors import QuorumError
from quorum.models.catalogue import DINO, INSTALL, MODELS, SIGLIP, Model

LANGUAGE_MODEL, LANGUAGE_WEIGHTS = SIGLIP.source, SIGLIP.files[0]
STRUCTURE_MODEL, STRUCTURE_WEIGHTS = DINO.source, DINO.files[0]
FOLDER_VARIABLE = "QUORUM_WEIGHTS"


def _own_folder(model: Model) -> Path | None:
    root = os.environ.get(FOLDER_VARIABLE)
    return Path(root).expanduser() / model.name if root else None


def _download_folder(model: Model) -> Path:
    return Path(torch.hub.get_dir()) / "quorum" / model.name


def _find(model: Model, filename: str) -> Path | None:
    """Return a file from the user's folder, or else from the cache."""
    own = _own_folder(model)
    cached = (
        huggingface_hub.try_to_load_from_cache(model.source, filename)
        if model.on_hub
        else _download_folder(model) / filename
    )
    places = (Path(place) for place in (own and own / filename, cached) if isinstance(place, str | Path))
    return next(filter(Path.is_file, places), None)


def locate(model: Model) -> Path | None:
    """Return the folder that has all of a model's files, if there is one. Never uses the network."""
    folders = {path and path.parent for path in (_find(model, filename) for filename in model.files)}
    return folders.pop() if len(folders) == 1 else None


def require(models: Sequence[Model]) -> None:
    """Raise one error that has the commands for whatever these models lack."""
    absent = [model.name for model in models if locate(model) is None]
    packages = [p for p in dict.fromkeys(model.package for model in models) if p and find_spec(p) is None]
    commands = [f"quorum weights fetch {' '.join(absent)}"] * bool(absent)
    commands += dict.fromkeys(INSTALL[package] for package in packages)
    if commands:
        lacking = ", ".join([*absent, *(f"the {package} package" for package in packages)])
        raise QuorumError(f"Not on this machine: {lacking}. Run `{' && '.join(commands)}`.")


def folder(model: Model) -> Path:
    """Return the folder of a model that is not downloaded on first use."""
    require([model])
    return Path(locate(model) or "")


def fetch(source: str, filename: str) -> Path:
    """Return the local path of a default model's file, using the network only if it is not there."""
    model = next(model for model in MODELS.values() if model.source == source)
    return _find(model, filename) or download(model, filename)


def download(model: Model, filename: str, *, again: bool = False) -> Path:
    """Get a file into the user's folder if one is set, and else into the cache. `again` replaces what is there."""
    own, found = _own_folder(model), None if again else _find(model, filename)
    if found is not None and own in (None, found.parent):
        return found
    path = (own or _download_folder(model)) / filename
    if found is not None or own is not None or not model.on_hub:
        path.parent.mkdir(parents=True, exist_ok=True)
    if found is not None:
        return shutil.copyfile(found, path.with_suffix(".partial")).replace(path)
    try:
        if model.on_hub:
            return Path(huggingface_hub.hf_hub_download(model.source, filename, local_dir=own, force_download=again))
        torch.hub.download_url_to_file(model.source, str(path), hash_prefix=model.sha256.get(filename))
    except Exception as error:  # the HTTP clients, and so their errors, change between versions
        cause = "its checksum is wrong" if "invalid hash" in str(error) else type(error).__name__
        raise QuorumError(
            f"The model {model.name} could not be downloaded ({cause}): run `quorum weights fetch {model.name}` with "
            f"network access, or save {filename} from {model.source} in ${FOLDER_VARIABLE}/{model.name}/."
        ) from error
    return path


@contextmanager
def loading(model: Model) -> Iterator[None]:
    """Turn a failure to read a model's files, or to fit their tensors into its network, into one line."""
    try:
        yield
    except QuorumError:
        raise
    except Exception as error:  # unpickling, torch and transformers each have their own, and tokenizers no class at all
        detail = " ".join(str(error).split())[:240]
        raise QuorumError(
            f"The files in {locate(model)} are not a usable {model.name} ({type(error).__name__}: {detail}): "
            f"run `quorum weights fetch --again {model.name}`."
        ) from error


def read_checkpoint(model: Model) -> Any:
    """Return the contents of a model's PyTorch file, which may hold tensors and plain data, but nothing that runs."""
    path = folder(model) / model.files[0]
    try:
        with torch.serialization.safe_globals([Namespace]):  # training arguments: a bag of attributes
            return torch.load(path, map_location="cpu", weights_only=True)
    except UnpicklingError as error:  # torch's own message recommends switching the protection off
        raise UnpicklingError("it is damaged, or holds more than tensors and plain data") from error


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
