"""The map file: safetensors, with a format name and version in its metadata."""

import json
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from quorum.errors import QuorumError

FORMAT = "quorum-map"
VERSION = 1
LAYOUT: dict[str, tuple[torch.dtype, tuple[str | int, ...]]] = {  # a letter is the same size wherever it appears
    "views.frames": (torch.int64, ("v",)),
    "views.timestamps": (torch.float64, ("v",)),
    "views.segments": (torch.int64, ("v",)),
    "views.T_world_camera": (torch.float64, ("v", 4, 4)),
    "views.disparity": (torch.float32, ("v", "h", "w")),
    "views.confidence": (torch.float16, ("v", "h", "w")),
    "views.stability": (torch.float16, ("v", "h", "w")),
    "views.alpha": (torch.float16, ("v", "h", "w")),
    "views.jpeg": (torch.uint8, ("b",)),
    "views.jpeg_ends": (torch.int64, ("v",)),
    "voxels.anchors": (torch.int64, ("n",)),
    "voxels.positions": (torch.float32, ("n", 3)),
    "voxels.colours": (torch.uint8, ("n", 3)),
    "voxels.sightings": (torch.int32, ("n",)),
    "voxels.codes": (torch.float16, ("n", "k")),
    "decoder.matrix": (torch.float32, ("k", "d")),
    "decoder.offset": (torch.float32, ("d",)),
}

Groups = dict[str, dict[str, Tensor]]


def write(path: Path, groups: Groups, properties: dict[str, Any]) -> None:
    """Write tensors by group and JSON `properties`, replacing any file at `path` only once the new one is whole."""
    tensors = {f"{group}.{name}": value.contiguous() for group in groups for name, value in groups[group].items()}
    metadata = {"format": FORMAT, "version": str(VERSION), "properties": json.dumps(properties)}
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(save(tensors, metadata))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise QuorumError(f"Cannot write the map {path}: {error.strerror}.") from error


def read(path: Path) -> tuple[Groups, dict[str, Any]]:
    """Return what `write` was given, after checking that the tensors fit together."""
    if not path.is_file():
        raise QuorumError(f"There is no map at {path}.")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise QuorumError(f"{path} is not a QUORUM map.")
            if int(metadata["version"]) > VERSION:
                raise QuorumError(
                    f"{path} is a version {metadata['version']} map and this QUORUM reads up to {VERSION}: upgrade it."
                )
            tensors = {name: file.get_tensor(name).clone() for name in LAYOUT}  # let go of the mapped file
        _check(tensors)
        properties = json.loads(metadata["properties"])
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise QuorumError(f"{path} is damaged or is not a QUORUM map ({error}).") from error
    groups: Groups = {}
    for key, tensor in tensors.items():
        group, name = key.split(".")
        groups.setdefault(group, {})[name] = tensor
    return groups, properties


def _check(tensors: dict[str, Tensor]) -> None:
    sizes: dict[str, int] = {}
    for name, (dtype, axes) in LAYOUT.items():
        shape = tensors[name].shape
        wanted = [a if isinstance(a, int) else sizes.setdefault(a, n) for a, n in zip(axes, shape, strict=False)]
        if tensors[name].dtype != dtype or len(shape) != len(axes) or list(shape) != wanted:
            raise ValueError(f"{name} has the wrong type or shape")
    anchors = tensors["voxels.anchors"]
    if ((anchors < 0) | (anchors >= sizes["v"])).any():
        raise ValueError("a voxel is anchored to a missing view")
