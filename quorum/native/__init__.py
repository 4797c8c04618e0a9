"""The compiled kernels of csrc/, as checked torch operators."""

from quorum.native.loader import backend_name, built, library
from quorum.native.operator import indices

__all__ = ["backend_name", "built", "indices", "library"]
