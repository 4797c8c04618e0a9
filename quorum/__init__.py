"""Uncalibrated video in, camera poses and an open-vocabulary 3D map out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from quorum.attention import attend
    from quorum.ba import BundleAdjustment
    from quorum.config import Config, load_config
    from quorum.errors import QuorumError
    from quorum.geometry import Camera
    from quorum.mapping import Query
    from quorum.pipeline.batch import batch
    from quorum.pipeline.live import Update
    from quorum.pipeline.rescaling import rescale
    from quorum.pipeline.result import Run, load
    from quorum.pipeline.runner import run
    from quorum.pipeline.session import Session
    from quorum.pipeline.stack import Stack

__all__ = [
    "BundleAdjustment",
    "Camera",
    "Config",
    "Query",
    "QuorumError",
    "Run",
    "Session",
    "Stack",
    "Update",
    "attend",
    "batch",
    "load",
    "load_config",
    "rescale",
    "run",
]

# Imported on first use: torch takes seconds to load, and `quorum --help` does not need it.
_MODULES = {
    "BundleAdjustment": "ba",
    "Camera": "geometry",
    "Config": "config",
    "Query": "mapping",
    "QuorumError": "errors",
    "Run": "pipeline.result",
    "Session": "pipeline.session",
    "Stack": "pipeline.stack",
    "Update": "pipeline.live",
    "attend": "attention",
    "batch": "pipeline.batch",
    "load": "pipeline.result",
    "load_config": "config",
    "rescale": "pipeline.rescaling",
    "run": "pipeline.runner",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'quorum' has no attribute {name!r}")
    return getattr(import_module(f"quorum.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
