"""The matcher and the networks that a configuration names."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.config import Config
from quorum.matching import DroidMatcher, DroidNetwork, Matcher, PatchMatcher
from quorum.models import Encoder, catalogue, hub, load_encoder
from quorum.models.catalogue import Model
from quorum.models.lens import GeoCalibLens
from quorum.models.metric_depth import MetricDepth
from quorum.models.radseg import RadSeg


@dataclass(frozen=True)
class Stack:
    """One implementation of each role. Images are (height, width, 3) RGB."""

    matcher: Matcher
    encoder: Encoder | None  # None without the field
    # The focal length in the image's pixels, and the unit up direction (3,) in the camera's frame.
    lens: Callable[[NDArray[np.uint8]], tuple[float, Tensor]] | None = None
    depth: Callable[[NDArray[np.uint8]], Tensor] | None = None  # z in metres (height, width)


def needed_models(config: Config) -> list[Model]:
    """Return the models that a run with these settings loads."""
    stack, encoders = config.stack, [catalogue.SIGLIP, catalogue.DINO]
    if stack.encoder == "radseg":
        encoders = [catalogue.RADIO, catalogue.RADIO_TEXT]
    others = [catalogue.MODELS[name] for name in (stack.lens, stack.depth) if name is not None]
    return [catalogue.DROID] * (stack.matcher == "droid") + encoders * config.field.enabled + others


def load_droid(device: torch.device) -> DroidMatcher:
    """Return the learned matcher with the public weights."""
    with hub.loading(catalogue.DROID):
        network = DroidNetwork.from_checkpoint(hub.read_checkpoint(catalogue.DROID))
    return DroidMatcher(network, device)


def load_stack(config: Config, device: torch.device) -> Stack:
    """Load every model now, so that a missing one stops the run at once."""
    stack = config.stack
    hub.require([model for model in needed_models(config) if not model.default])
    matcher = load_droid(device) if stack.matcher == "droid" else PatchMatcher(device)
    lens = None if stack.lens is None else GeoCalibLens(device)
    depth = None if stack.depth is None else MetricDepth(catalogue.MODELS[stack.depth], device)
    encoder = None
    if config.field.enabled:  # last, as the default one may have to be downloaded
        encoder = RadSeg(device) if stack.encoder == "radseg" else load_encoder(device)
    return Stack(matcher, encoder, lens, depth)
