"""What the rest of the system expects of an image encoder."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor


class Tokens(NamedTuple):
    """Float32 features on one grid that covers the whole image."""

    structure: Tensor  # (h, w, c): sharp, tells one part of an object from the next
    language: Tensor  # (h, w, d): unit length, smooth within an object, comparable with text


class Encoder(Protocol):
    """Turns an image into dense tokens."""

    language_model: str  # whose text embeddings the language tokens answer to

    def encode(self, image: NDArray[np.uint8]) -> Tokens:
        """Return the tokens, on the encoder's device, of an (H, W, 3) RGB image."""
        ...


@runtime_checkable
class Describer(Protocol):
    """An encoder that can also embed a crop as one vector, which names small things better than its tokens do."""

    def describe(self, images: Tensor, focus: Tensor) -> Tensor:
        """Return unit float32 embeddings (n, d), on the CPU, of uint8 RGB crops (n, s, s, 3).

        `focus` (n, s, s), in [0, 1], marks the part of each crop that is to be described. The rest is context.
        """
        ...
