"""Pretrained networks: images to dense tokens, and text to the same space."""

from quorum.models.encoder import Encoder, Tokens
from quorum.models.hub import LANGUAGE_MODEL
from quorum.models.registry import text_encoder
from quorum.models.text import TextEncoder
from quorum.models.vision import load_encoder

__all__ = ["LANGUAGE_MODEL", "Encoder", "TextEncoder", "Tokens", "load_encoder", "text_encoder"]
