"""Choose, fetch and verify models ahead of a run."""

import hashlib
from collections.abc import Callable, Sequence

import torch

from quorum.errors import QuorumError
from quorum.models import catalogue, hub
from quorum.models.catalogue import MODELS, Model
from quorum.models.lens import GeoCalibLens
from quorum.models.metric_depth import MetricDepth
from quorum.models.radseg import RadSeg, RadSegText
from quorum.pipeline.stack import load_droid

# The default models need none: their checksums are those of files that we have run.
LOADERS: dict[str, Callable[[Model], object]] = {
    catalogue.DROID.name: lambda _: load_droid(torch.device("cpu")),
    catalogue.RADIO.name: lambda _: RadSeg(),
    catalogue.RADIO_TEXT.name: lambda _: RadSegText().encode(["a chair"]),
    catalogue.GEOCALIB.name: lambda _: GeoCalibLens(),
    catalogue.INDOOR_DEPTH.name: MetricDepth,
    catalogue.OUTDOOR_DEPTH.name: MetricDepth,
}


def named(names: Sequence[str]) -> list[Model]:
    """Return the models of these names."""
    for name in names:
        if name not in MODELS:
            raise QuorumError(f"no model named {name!r}; the models are {', '.join(MODELS)}")
    return [MODELS[name] for name in names]


def checks(model: Model) -> list[str]:
    """Return how `verify` examines a model: by "checksum", by "loading" it strictly, or both."""
    return ["checksum"] * bool(model.sha256) + ["loading"] * (model.name in LOADERS)


def verify(model: Model) -> None:
    """Raise QuorumError unless a model is here and passes its checks. Never uses the network."""
    folder = hub.folder(model)
    if model.name in LOADERS:
        LOADERS[model.name](model)
    for filename, expected in model.sha256.items():
        with (folder / filename).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != expected:
                raise QuorumError(
                    f"{folder / filename} {'loads, but ' * (model.name in LOADERS)}does not have the public file's "
                    f"checksum: unless it is your own, run `quorum weights fetch --again {model.name}`."
                )


def fetch(model: Model, *, again: bool = False) -> None:
    """Get those of a model's files that are not here, or with `again` all of them."""
    for filename in model.files:
        hub.download(model, filename, again=again)
