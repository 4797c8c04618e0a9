"""The map file: safetensors, with a format name and version in its metadata."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from uuid import uuid4

import torch
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open
from torch import Tensor

from quorum.errors import QuorumError
from quorum.field.pca import AffineMap
from quorum.geometry import Camera
from quorum.mapping.frame import Ground, Scale
from quorum.mapping.objects import BestView, Box, Change, MapObject, Observation, Waypoint
from quorum.mapping.pictures import Pictures
from quorum.mapping.views import PackedViews
from quorum.mapping.voxels import Voxels
from quorum.shelf import release

if TYPE_CHECKING:
    from quorum.mapping.map import Map

FORMAT = "quorum-map"
VERSION = 2
PIECE = 1 << 23  # elements that are written at once
TYPE_NAMES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.uint8: "U8",
}
LAYOUT: dict[str, tuple[torch.dtype, tuple[str | int, ...]]] = {  # a name is the same size wherever it appears
    "views.frames": (torch.int64, ("v",)),
    "views.timestamps": (torch.float64, ("v",)),
    "views.segments": (torch.int64, ("v",)),
    "views.T_world_camera": (torch.float64, ("v", 4, 4)),
    "views.disparity": (torch.float32, ("v", "h", "w")),
    "views.confidence": (torch.float16, ("v", "h", "w")),
    "views.stability": (torch.float16, ("v", "stability h", "stability w")),
    "views.alpha": (torch.float16, ("v", "alpha h", "alpha w")),
    "views.jpeg": (torch.uint8, ("jpeg bytes",)),
    "views.jpeg_ends": (torch.int64, ("v",)),
    "voxels.anchors": (torch.int64, ("n",)),
    "voxels.positions": (torch.float32, ("n", 3)),
    "voxels.colours": (torch.uint8, ("n", 3)),
    "voxels.sightings": (torch.int32, ("n",)),
    "voxels.codes": (torch.float16, ("n", "k")),
    "decoder.matrix": (torch.float32, ("k", "d")),
    "decoder.offset": (torch.float32, ("d",)),
    "objects.members": (torch.int64, ("n",)),
    "objects.features": (torch.float32, ("o", "d")),
    "masks.data": (torch.uint8, ("mask bytes",)),
    "masks.ends": (torch.int64, ("f",)),
}


@dataclass(frozen=True)
class _Record:
    """An object without its feature."""

    id: int
    label: str
    box: Box
    best_view: BestView
    movability: float
    observed: Observation
    track: tuple[Waypoint, ...]
    history: tuple[Change, ...]
    part_of: int | None = None


@dataclass(frozen=True)
class _Properties:
    """All that is not a tensor. The defaults are what version 1 did not store."""

    camera: Camera
    voxel_size: float
    encoder: str | None
    objects: tuple[_Record, ...] = ()
    scale: Scale = Scale()  # noqa: RUF009
    ground: Ground | None = None
    visits: int = 1


def write(path: Path, world: "Map") -> None:
    """Write a map, replacing any file at `path` only once the new one is whole."""
    features = [thing.feature.float() for thing in world.objects]
    stacked = torch.stack(features) if features else torch.empty(0, len(world.decoder.offset))
    groups = {name: vars(getattr(world, name)) for name in ("views", "voxels", "decoder", "masks")}
    groups["objects"] = {"members": world.members, "features": stacked}
    tensors = {f"{group}.{name}": value.contiguous() for group in groups for name, value in groups[group].items()}
    records = tuple(_Record(**{k: v for k, v in vars(thing).items() if k != "feature"}) for thing in world.objects)
    properties = _Properties(
        world.camera, world.voxel_size, world.encoder, records, world.scale, world.ground, world.visits
    )
    metadata = {"format": FORMAT, "version": str(VERSION), "properties": json.dumps(asdict(properties))}
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                _stream(file, tensors, metadata)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise QuorumError(f"Cannot write the map {path}: {error.strerror}.") from error


def _stream(file: IO[bytes], tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    """Write safetensors a piece at a time. The library would bring all that is on a shelf into memory at once."""
    ordered = sorted(tensors.items(), key=lambda item: -item[1].itemsize)  # which keeps each aligned
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, tensor in ordered:
        start, end = end, end + tensor.nbytes
        header[name] = {"dtype": TYPE_NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for _, tensor in ordered:
        for piece in tensor.flatten().split(PIECE):
            file.write(piece.numpy().data)
            release()


def read(path: Path) -> tuple[dict[str, Any], int]:
    """Return the fields of a `Map`, after checking that they fit together, and the file's version."""
    if not path.is_file():
        raise QuorumError(f"There is no map at {path}.")
    try:
        with safe_open(path, "pt") as file:
            metadata, stored = file.metadata() or {}, file.keys()
            if metadata.get("format") != FORMAT:
                raise QuorumError(f"{path} is not a QUORUM map.")
            if (version := int(metadata["version"])) > VERSION:
                raise QuorumError(
                    f"{path} is a version {version} map and this QUORUM reads up to {VERSION}: upgrade it."
                )
            tensors = {name: file.get_tensor(name).clone() for name in stored if name in LAYOUT}  # unmaps the file
        if version == 1:
            tensors |= _absent_in_version_1(tensors)
        properties = TypeAdapter(_Properties).validate_json(metadata["properties"])
        _check(tensors, properties)
    except ValidationError as error:
        raise QuorumError(f"{path} is damaged: its properties are incomplete.") from error
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise QuorumError(f"{path} is damaged or is not a QUORUM map ({error}).") from error

    def part(group: str) -> dict[str, Tensor]:
        return {name.partition(".")[2]: tensor for name, tensor in tensors.items() if name.startswith(f"{group}.")}

    pairs = zip(properties.objects, tensors["objects.features"], strict=True)
    return vars(properties) | {
        "views": PackedViews(**part("views")),
        "voxels": Voxels(**part("voxels")),
        "decoder": AffineMap(**part("decoder")),
        "masks": Pictures(**part("masks")),
        "members": tensors["objects.members"],
        "objects": tuple(MapObject(**vars(record), feature=feature) for record, feature in pairs),
    }, version


def _absent_in_version_1(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        "objects.members": torch.zeros_like(tensors["voxels.anchors"]),
        "objects.features": torch.empty(0, len(tensors["decoder.offset"])),
    } | {f"masks.{name}": tensor for name, tensor in vars(Pictures.pack()).items()}


def _check(tensors: dict[str, Tensor], properties: _Properties) -> None:
    sizes = {"o": len(properties.objects)}
    for name, (dtype, axes) in LAYOUT.items():
        shape = tensors[name].shape
        wanted = [a if isinstance(a, int) else sizes.setdefault(a, n) for a, n in zip(axes, shape, strict=False)]
        if tensors[name].dtype != dtype or len(shape) != len(axes) or list(shape) != wanted:
            raise ValueError(f"{name} has the wrong type or shape")
    anchors = tensors["voxels.anchors"]
    if ((anchors < 0) | (anchors >= sizes["v"])).any():
        raise ValueError("a voxel is anchored to a missing view")
    if any(not 0 <= record.best_view.view < sizes["v"] for record in properties.objects):
        raise ValueError("an object's best view is missing")
