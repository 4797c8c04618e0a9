"""The matcher and the networks that a configuration names."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.config import Config
from quorum.matching import Matcher, PatchMatcher
from quorum.models import Encoder, load_encoder


@dataclass(frozen=True)
class Stack:
    """One implementation of each role. Images are (height, width, 3) RGB."""

    matcher: Matcher
    encoder: Encoder | None  # None without the field
    # The focal length in the image's pixels, and the unit up direction (3,) in the camera's frame.
    lens: Callable[[NDArray[np.uint8]], tuple[float, Tensor]] | None = None
    depth: Callable[[NDArray[np.uint8]], Tensor] | None = None  # z in metres (height, width)


def load_stack(config: Config, device: torch.device) -> Stack:
    """Load every model now, so that a missing one stops the run at once."""
    return Stack(PatchMatcher(device), load_encoder(device) if config.field.enabled else None)
