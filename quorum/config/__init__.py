"""Typed settings, and the presets and overrides that produce them."""

from quorum.config.load import load_config
from quorum.config.schema import Config

__all__ = ["Config", "load_config"]
