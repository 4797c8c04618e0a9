"""The field: one compressed grid of embeddings per keyframe, all in one basis that follows the scene."""

from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.field.pca import AffineMap, Basis, Moments
from quorum.shelf import Shelf, release

LANGUAGE_WEIGHT = 1.5  # pooled language tokens vary far less than structure tokens, and PCA keeps what varies
REFIT_LOSS = 0.6  # avoidable squared error per token, summed over keyframes, that is worth a refit
FIRST_NOVELTY = 0.1  # that error for a typical keyframe of a new place, which the first one is
FAMILIAR = 0.005  # the weight in the basis of a keyframe with no such error
REFIT_INTERVAL = 16  # the most keyframes whose full tokens are held
HELD_KEYFRAMES, HELD_BASES = 128, 32  # the latest ones; the others are on disk


def joined(structure: Tensor, language: Tensor) -> Tensor:
    """Return an encoder's two kinds of tokens as the one vector that the field compresses."""
    return torch.cat([F.normalize(structure, dim=-1), LANGUAGE_WEIGHT * language], -1)


class Field:
    """PCA codes of [structure, language] tokens, by frame index.

    Recent keyframes keep their full tokens until the next refit, so that what was new in them is not lost. After
    that, codes stay in the basis they were written in and are converted when read: errors do not pile up over refits,
    and a refit costs the same however long the video is.
    """

    def __init__(self, dimensions: int = 256, language_model: str = "") -> None:
        self.dimensions, self.language_model = dimensions, language_model
        self._moments: Moments | None = None
        self._language_size = 0
        self._bases: list[Basis] = []
        self._change = lru_cache(HELD_BASES)(self._change_between)
        self._codes: dict[int, tuple[int, Tensor]] = {}  # version, and float16 codes
        self._recent: dict[int, Tensor] = {}
        self._avoidable_loss = 0.0
        self._shelf, self._reads = Shelf(), 0
        self._held: list[int] = []  # the frames whose codes are in memory, oldest first

    @property
    def version(self) -> int:
        """Rises whenever the basis changes. Codes read at different versions are not comparable."""
        return len(self._bases)

    @property
    def basis(self) -> Basis:
        """The present basis, once there is a keyframe."""
        return self._bases[-1]

    def __contains__(self, frame: int) -> bool:
        return frame in self._codes

    def add(self, frame: int, structure: Tensor, language: Tensor) -> None:
        """Store a keyframe's tokens, (h, w, c) and unit (h, w, d), refitting the basis if it no longer suits."""
        tokens = joined(structure, language)
        if self._moments is None:
            self._moments, self._language_size = Moments(tokens.shape[-1], tokens.device), language.shape[-1]
        self._recent[frame], novelty = tokens, FIRST_NOVELTY
        if self._bases:
            basis, codes = self.basis, self._write(frame, tokens)
            lost = (tokens - basis.mean).square().sum(-1) - codes.square().sum(-1)
            novelty = max(0.0, float(lost.mean()) - basis.lost)
            self._avoidable_loss += novelty
        # Counted equally, an hour in one room would crowd a glance into the next out of the basis.
        self._moments.add(tokens.flatten(0, 1), novelty + FAMILIAR)
        if not self._bases or self._avoidable_loss > REFIT_LOSS or len(self._recent) >= REFIT_INTERVAL:
            self._adopt(self._moments.fit(self.dimensions, self.basis if self._bases else None))
        self._held.append(frame)
        if len(self._held) > HELD_KEYFRAMES:
            version, codes = self._codes[oldest := self._held.pop(0)]
            self._codes[oldest] = version, self._shelf.put(codes)

    def remove(self, frame: int) -> None:
        """Drop a keyframe's codes. What it taught the basis stays."""
        del self._codes[frame]
        self._recent.pop(frame, None)
        self._held = [other for other in self._held if other != frame]

    def codes(self, frame: int, leading: int | None = None) -> Tensor:
        """Return a keyframe's centred float32 codes (h, w, dimensions) in the present basis, or the `leading` ones."""
        version, codes = self._codes[frame]
        self._reads += 1
        if self._reads % HELD_KEYFRAMES == 0 and len(self._codes) > len(self._held):
            release()
        codes = codes.to(self.basis.mean)
        if version == self.version:
            return codes[..., :leading]
        change = self._change(version, self.version)
        return AffineMap(change.matrix[:, :leading], change.offset[:leading])(codes)

    def _change_between(self, old: int, new: int) -> AffineMap:
        earlier, later = self._bases[old - 1], self._bases[new - 1]
        return later.change_from(replace(earlier, components=earlier.components.to(later.mean)))

    def decoder(self) -> AffineMap:
        """Return the map from present codes to language tokens, whose length is then near 1 but not exactly."""
        basis, language = self.basis, slice(-self._language_size, None)
        matrix = basis.components[language].T.contiguous()
        return AffineMap(matrix / LANGUAGE_WEIGHT, basis.mean[language] / LANGUAGE_WEIGHT)

    def _write(self, frame: int, tokens: Tensor) -> Tensor:
        codes = self.basis.encode(tokens)
        self._codes[frame] = self.version, codes.half()
        return codes

    def _adopt(self, basis: Basis) -> None:
        self._bases.append(basis)
        for frame, tokens in self._recent.items():
            self._write(frame, tokens)
        self._recent.clear()
        if len(self._bases) > HELD_BASES:
            old = self._bases[-1 - HELD_BASES]
            self._bases[-1 - HELD_BASES] = replace(old, components=self._shelf.put(old.components))
        self._avoidable_loss = 0.0
