"""Find and load the library that suits a device."""

import ctypes
from functools import cache
from pathlib import Path

import torch

from quorum.errors import QuorumError


def backend_name(device_type: str) -> str:
    """Return which build of the kernels runs on "cpu" or "cuda"."""
    if device_type != "cpu":
        return device_type
    return {"AVX512": "cpu_avx512", "AVX2": "cpu_avx2"}.get(torch.backends.cpu.get_cpu_capability(), "cpu")


def _path(device_type: str) -> Path:
    return Path(__file__).with_name(f"libquorum_{backend_name(device_type)}.so")


def built(device_type: str) -> bool:
    """Return whether this install has kernels for "cpu" or "cuda"."""
    return _path(device_type).exists()


@cache
def library(device_type: str) -> ctypes.CDLL:
    """Return the kernels for "cpu" or "cuda"."""
    if not built(device_type):
        needs = "nvcc on PATH, or use --device cpu" if device_type == "cuda" else "a C++17 compiler"
        raise QuorumError(f"this install has no {device_type} kernels: reinstall QUORUM with {needs}")
    try:
        return ctypes.CDLL(str(_path(device_type)))
    except OSError as error:
        raise QuorumError(f"the {device_type} kernels do not load ({error}): reinstall QUORUM from source") from error
