"""The 3D map: built from posed depth views, saved as one file, searched with free text."""

from quorum.mapping.language import Query
from quorum.mapping.map import Map, build_map
from quorum.mapping.objects import MapObject
from quorum.mapping.query import Answer, Hit

__all__ = ["Answer", "Hit", "Map", "MapObject", "Query", "build_map"]
