"""The field as the graph sees it: computed once per keyframe, and read by frame index."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from quorum import ba
from quorum.field import topology
from quorum.field.movability import movability
from quorum.field.store import Field
from quorum.geometry.grid import resize
from quorum.models import Encoder
from quorum.slam.graph import Edge, Keyframe

CACHED_KEYFRAMES = 64
CHANNELS = 128  # tracking compares the leading codes; the others serve to name things


class Semantics:
    """An encoder and the field that it fills. `prompts` embeds the movability table's categories."""

    def __init__(self, encoder: Encoder, prompts: Tensor, field: Field) -> None:
        self.encoder, self.prompts, self.field = encoder, prompts, field
        self._tokens = lru_cache(CACHED_KEYFRAMES)(self._read)
        self._pooled: dict[int, Tensor] = {}  # decoded, so that no old basis is needed to search all keyframes
        self._descriptors: dict[int, tuple[int, Tensor]] = {}  # the field's version, and codes of the same

    def add(self, frame: int, image: NDArray[np.uint8]) -> Tensor:
        """Encode a keyframe, and return the movability of its tokens."""
        structure, language = self.encoder.encode(image)
        self.field.add(frame, structure, language)
        return movability(language, self.prompts)

    def remove(self, frame: int) -> None:
        """Forget a keyframe."""
        self.field.remove(frame)
        self._pooled.pop(frame, None)
        self._descriptors.pop(frame, None)

    def tokens(self, frame: int) -> Tensor:
        """Return a keyframe's unit tokens (rows, columns, channels)."""
        return self._tokens(frame, self.field.version)

    def _read(self, frame: int, _version: int) -> Tensor:
        return functional.normalize(self.field.codes(frame, CHANNELS), dim=-1)

    def descriptor(self, keyframe: Keyframe) -> Tensor:
        """Return the pooled embedding of what stands still in a keyframe."""
        frame, field = keyframe.frame, self.field
        if frame not in self._pooled:
            codes = field.codes(frame)
            stability = resize(keyframe.stability[None, None], codes.shape[:2])
            self._pooled[frame] = field.basis.decode(topology.pooled(codes, stability))
        if frame not in self._descriptors or self._descriptors[frame][0] != field.version:
            self._descriptors[frame] = field.version, field.basis.encode(self._pooled[frame])
        return self._descriptors[frame][1]

    def compare(self, edges: Sequence[Edge], position: Tensor) -> ba.Embedding:
        """Return the embedding term of `edges` near `position` (edges, 2, h, w), with unit deviation."""
        slot = {frame: n for n, frame in enumerate(dict.fromkeys(k.frame for edge in edges for k in edge))}
        field = [self.tokens(frame) for frame in slot]
        source, target = ([slot[edge[side].frame] for edge in edges] for side in (0, 1))
        rows, columns, _ = field[0].shape
        return ba.Embedding(ba.embedding_corners(field, source, target, position), (rows, columns), 1.0)
