"""What this install can do, found out without the network."""

import platform
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

import torch

from quorum import native
from quorum.errors import QuorumError
from quorum.matching.correlation import Correlation, correlate
from quorum.models import hub
from quorum.models.catalogue import MODELS, Model
from quorum.pipeline.session import choose_device

LIBRARIES = ("torch", "numpy", "av", "opencv-python-headless")
EXTRAS = {"batch": "ray", "models": "transformers", "ros": "rosbags"}


@dataclass(frozen=True)
class Check:
    """One finding, with the remedy if it is bad."""

    ok: bool
    detail: str


@dataclass(frozen=True)
class Health:
    """`ok` says that the kernels run on the device that a run would choose. Models and extras are optional."""

    ok: bool
    version: str
    system: str
    libraries: dict[str, str]
    backend: str
    device: str
    gpu: str | None
    threads: int
    kernels: dict[str, Check]
    models: dict[str, Check]
    extras: dict[str, Check]


def examine() -> Health:
    """Run a kernel on each device, and look for the models and the extras."""
    device, has_gpu = choose_device(None).type, torch.cuda.is_available()
    kernels = {name: _try_kernel(name) for name in ["cpu"] + ["cuda"] * has_gpu}
    return Health(
        ok=kernels["cpu"].ok and kernels[device].ok,
        version=_version("quorum") or "of unknown version",
        system=f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        libraries={name: found for name in LIBRARIES if (found := _version(name))},
        backend=native.backend_name(device),
        device=device,
        gpu=torch.cuda.get_device_name() if has_gpu else None,
        threads=torch.get_num_threads(),
        kernels=kernels,
        models={name: _find_model(model) for name, model in MODELS.items()},
        extras={name: _find_extra(package) for name, package in EXTRAS.items()},
    )


def _try_kernel(device: str) -> Check:
    """Compare a kernel with its PyTorch specification."""
    random = torch.Generator().manual_seed(0)
    features, position = torch.rand(2, 128, 8, 8, generator=random), 7 * torch.rand(1, 2, 8, 8, generator=random)
    try:
        native.library(device)
        source, target = (native.indices([frame], torch.device(device)) for frame in (0, 1))
        found = Correlation(features.to(device), source, target)(position.to(device)).cpu()
    except (QuorumError, RuntimeError, AttributeError) as error:  # the last is how an outdated library lacks a kernel
        return Check(False, " ".join(str(error).split()))
    if not torch.allclose(found, correlate(features[:1], features[1:], position), atol=1e-3):
        return Check(False, "a kernel gives wrong results: reinstall QUORUM")
    return Check(True, "run, and agree with PyTorch")


def _find_model(model: Model) -> Check:
    try:
        hub.require([model])
    except QuorumError as error:
        need = f"{model.megabytes} MB, downloaded on first use" if model.default else f"optional ({model.use})"
        return Check(False, f"{need}. {error}")
    return Check(True, f"in {hub.locate(model)}")


def _find_extra(package: str) -> Check:
    found = _version(package)
    return Check(True, f"{package} {found}") if found else Check(False, f"optional. Run `pip install {package}`.")


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
