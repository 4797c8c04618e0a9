"""The map in a browser."""

from quorum.viewer.viewer import Viewer

__all__ = ["Viewer"]
