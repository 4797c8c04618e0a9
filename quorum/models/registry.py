"""The text encoder that answers to a map's embeddings."""

from functools import cache

from quorum.errors import QuorumError
from quorum.models.hub import LANGUAGE_MODEL
from quorum.models.text import TextEncoder


@cache
def text_encoder(language_model: str) -> TextEncoder:
    """Return the shared CPU encoder for `Map.encoder` or `Field.language_model`."""
    if language_model != LANGUAGE_MODEL:
        raise QuorumError(f"This map was embedded with {language_model}, and queries use {LANGUAGE_MODEL}.")
    return TextEncoder()
