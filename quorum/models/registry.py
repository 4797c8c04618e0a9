"""The text encoder that answers to a map's embeddings."""

from collections.abc import Callable
from functools import cache

from quorum.errors import QuorumError
from quorum.models.hub import LANGUAGE_MODEL
from quorum.models.radseg import RadSegText
from quorum.models.text import TextEncoder

# A map's file only ever picks an entry here: its text is never taken for a path or a repository.
# Add to it for an encoder of your own.
TEXT_ENCODERS: dict[str, Callable[[], TextEncoder]] = {
    LANGUAGE_MODEL: TextEncoder,
    RadSegText.language_model: RadSegText,
}


@cache
def text_encoder(language_model: str) -> TextEncoder:
    """Return the shared CPU encoder for `Map.encoder` or `Field.language_model`."""
    if language_model not in TEXT_ENCODERS:
        raise QuorumError(f"This map was embedded with {language_model}, and queries use {' or '.join(TEXT_ENCODERS)}.")
    return TEXT_ENCODERS[language_model]()
