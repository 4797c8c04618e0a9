"""The 3D map: built from posed depth views, saved as one file, searched with free text."""

from quorum.mapping.map import Map, build_map
from quorum.mapping.search import Hit

__all__ = ["Hit", "Map", "build_map"]
