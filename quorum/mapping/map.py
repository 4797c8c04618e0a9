"""The map that users hold."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import torch
from scipy.spatial import KDTree
from torch import Tensor

from quorum.errors import QuorumError
from quorum.field.pca import AffineMap
from quorum.field.store import Field
from quorum.geometry import Camera
from quorum.geometry.similarity import Similarity
from quorum.geometry.view import DepthView
from quorum.mapping import search, storage
from quorum.mapping.frame import Ground, Scale
from quorum.mapping.grouping import group
from quorum.mapping.language import Query
from quorum.mapping.objects import MapObject
from quorum.mapping.pictures import Pictures
from quorum.mapping.query import Answer, answer
from quorum.mapping.surface import dense_cloud
from quorum.mapping.views import PackedViews
from quorum.mapping.voxels import Voxels, fuse


@dataclass(frozen=True, eq=False, repr=False)
class Map:
    """Keyframes, the voxels fused from them and the objects among those; on the CPU, in the trajectory's frame."""

    camera: Camera  # at the size of the source
    views: PackedViews
    voxels: Voxels
    voxel_size: float
    decoder: AffineMap  # from voxel codes to the encoder's language space; empty without a field
    encoder: str | None  # the model whose text embeddings the codes answer to
    members: Tensor  # (n,) int64: the id of each voxel's object, or 0
    objects: tuple[MapObject, ...] = ()
    masks: Pictures = field(default_factory=Pictures.pack)  # per input frame: 255 times the probability of moving
    scale: Scale = field(default_factory=Scale)
    ground: Ground | None = None
    visits: int = 1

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
        xyz, rgb = dense_cloud(self.views, self.camera, limit)
        if not any(thing.track for thing in self.objects):
            return xyz, rgb
        # Keyframes still show a mover where it paused, but its voxels there have been dropped.
        distance = KDTree(self.centres.numpy()).query(xyz.numpy(), distance_upper_bound=self.voxel_size, workers=-1)[0]
        near = torch.from_numpy(distance).isfinite()
        return xyz[near], rgb[near]

    def relevance(self, text: str) -> Tensor:
        """Return how well each voxel matches the text, (n,) in (0, 1). Over 0.5 is a match."""
        self._check_searchable()
        return search.voxel_relevance(self, text)

    def query(self, question: str | Query, limit: int | None = None) -> Answer:
        """Return the objects that a question in English or a `Query` asks for, best first; none if there are none.

        By default a bare description gives up to ten, and a filter on motion or change gives all that pass.
        """
        self._check_searchable()
        return answer(self, question, limit)

    def object(self, id: int) -> MapObject:  # noqa: A002
        """Return the object with this id."""
        for thing in self.objects:
            if thing.id == id:
                return thing
        raise QuorumError(f"The map has no object {id}.")

    def _check_searchable(self) -> None:
        if not self.searchable:
            raise QuorumError("This map has no embeddings to search: run again without `--config geometry`.")

    def transformed(self, change: Similarity) -> "Map":
        """Return the same map in another world frame."""
        return replace(
            self,
            views=self.views.transformed(change),
            voxels=replace(self.voxels, positions=change.scale * self.voxels.positions),
            voxel_size=change.scale * self.voxel_size,
            objects=tuple(thing.transformed(change) for thing in self.objects),
            ground=self.ground and self.ground.transformed(change),
        )

    def keeping(self, voxels: Tensor) -> "Map":
        """Return the map with only the voxels that a mask (n,) selects."""
        kept = Voxels(**{name: values[voxels] for name, values in vars(self.voxels).items()})
        return replace(self, voxels=kept, members=self.members[voxels])

    def save(self, path: Path | str) -> None:
        """Write the map as one safetensors file."""
        storage.write(Path(path), self)

    @classmethod
    def load(cls, path: Path | str) -> "Map":
        """Read a map that `save` wrote, in this or an earlier release."""
        fields, version = storage.read(Path(path))
        world = cls(**fields)
        return group(world) if version == 1 else world  # which had voxels, but no objects


def build_map(views: Sequence[DepthView], camera: Camera, field: Field | None, max_voxels: int = 300_000) -> Map:
    """Fuse solved keyframes into a map with no objects yet. Without a field it has colours only."""
    packed = PackedViews.pack(views)
    voxels, voxel_size = fuse(packed, camera, field, max_voxels)
    members = torch.zeros_like(voxels.anchors)
    if field is None:
        return Map(camera, packed, voxels, voxel_size, AffineMap(torch.empty(0, 0), torch.empty(0)), None, members)
    decoder = field.decoder()
    decoder = AffineMap(decoder.matrix.cpu(), decoder.offset.cpu())
    return Map(camera, packed, voxels, voxel_size, decoder, field.language_model, members)
