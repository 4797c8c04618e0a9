"""The compiled kernels of csrc/, behind one gate that checks their tensors."""

from quorum.native.loader import backend_name, built, library
from quorum.native.operator import Call, Scattered, indices

__all__ = ["Call", "Scattered", "backend_name", "built", "indices", "library"]
