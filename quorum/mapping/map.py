"""The map that users hold."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from quorum.errors import QuorumError
from quorum.field.pca import AffineMap
from quorum.field.store import Field
from quorum.geometry import Camera
from quorum.geometry.view import DepthView
from quorum.mapping import search, storage
from quorum.mapping.surface import dense_cloud
from quorum.mapping.views import PackedViews
from quorum.mapping.voxels import Voxels, fuse
from quorum.models import LANGUAGE_MODEL


@dataclass(frozen=True, eq=False, repr=False)
class Map:
    """Keyframes and the voxels fused from them, on the CPU, in the trajectory's frame and units."""

    camera: Camera  # at the size of the source
    views: PackedViews
    voxels: Voxels
    voxel_size: float
    decoder: AffineMap  # from voxel codes to the encoder's language space; empty without a field
    encoder: str | None  # the model whose text embeddings the codes answer to

    @cached_property
    def centres(self) -> Tensor:
        """The voxels' float32 positions (n, 3)."""
        return self.voxels.centres(self.views.T_world_camera)

    @property
    def colours(self) -> Tensor:
        """The voxels' uint8 RGB colours (n, 3)."""
        return self.voxels.colours

    @property
    def searchable(self) -> bool:
        """Whether the voxels carry embeddings."""
        return self.encoder is not None

    def points(self, limit: int = 2_000_000) -> tuple[Tensor, Tensor]:
        """Return a cloud denser than the voxels: float32 positions and uint8 RGB, both (m, 3) with m ≤ `limit`."""
        return dense_cloud(self.views, self.camera, limit)

    def relevance(self, text: str) -> Tensor:
        """Return how well each voxel matches the text, (n,) in (0, 1). Over 0.5 is a match."""
        if not self.searchable:
            raise QuorumError("This map has no embeddings to search: run again without `--config geometry`.")
        if self.encoder != LANGUAGE_MODEL:
            raise QuorumError(f"This map was embedded with {self.encoder}, and queries use {LANGUAGE_MODEL}.")
        return search.relevance(self.voxels.codes, self.decoder, *search.embed(text))

    def query(self, text: str, limit: int = 10) -> list[search.Hit]:
        """Return up to `limit` places that match the text, best first, and none if it is not in the map."""
        if limit < 1:
            raise QuorumError(f"The limit on results must be at least 1, not {limit}.")
        scores = self.relevance(text)
        return search.find_hits(text.strip(), scores, self.centres, self.voxels.sightings, self.voxel_size)[:limit]

    def save(self, path: Path | str) -> None:
        """Write the map as one safetensors file."""
        groups = {"views": vars(self.views), "voxels": vars(self.voxels), "decoder": vars(self.decoder)}
        properties = {"camera": asdict(self.camera), "voxel_size": self.voxel_size, "encoder": self.encoder}
        storage.write(Path(path), groups, properties)

    @classmethod
    def load(cls, path: Path | str) -> "Map":
        """Read a map that `save` wrote."""
        groups, properties = storage.read(Path(path))
        try:
            camera, size, encoder = Camera(**properties["camera"]), properties["voxel_size"], properties["encoder"]
        except (KeyError, TypeError) as error:
            raise QuorumError(f"{path} is damaged: its properties are incomplete.") from error
        views, voxels = PackedViews(**groups["views"]), Voxels(**groups["voxels"])
        return cls(camera, views, voxels, size, AffineMap(**groups["decoder"]), encoder)


def build_map(views: Sequence[DepthView], camera: Camera, field: Field | None, max_voxels: int = 300_000) -> Map:
    """Fuse solved keyframes into a map, which without a field has colours only. `camera` is at source size."""
    if field is not None and not field.version:  # no keyframe ever reached it
        field = None
    packed = PackedViews.pack(views)
    voxels, voxel_size = fuse(packed, camera, field, max_voxels)
    if field is None:
        return Map(camera, packed, voxels, voxel_size, AffineMap(torch.empty(0, 0), torch.empty(0)), None)
    decoder = field.decoder()
    decoder = AffineMap(decoder.matrix.cpu(), decoder.offset.cpu())
    return Map(camera, packed, voxels, voxel_size, decoder, LANGUAGE_MODEL)
