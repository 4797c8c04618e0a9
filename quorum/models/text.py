"""SigLIP2's text tower, with a disk cache for fixed vocabularies."""

import hashlib
import json
import os
import string
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from uuid import uuid4

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional as F

from quorum.errors import QuorumError
from quorum.models import hub
from quorum.models.transformer import Branch, Layers, Weights

WIDTH, BLOCKS, CONTEXT = 768, 12, 64
BATCH = 16
PUNCTUATION = str.maketrans("_", " ", string.punctuation.replace("_", ""))


def canonical(text: str) -> str:
    """Return text as SigLIP2 saw it in training: lower case, no punctuation, single spaces."""
    return " ".join(text.translate(PUNCTUATION).lower().split())


def cache_folder() -> Path:
    """Return the folder of cached vocabularies. Deleting it loses nothing but time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "quorum"


class TextEncoder:
    """Embeds text in the space of `Tokens.language`. Nothing is loaded until a text has to be encoded."""

    language_model = hub.LANGUAGE_MODEL

    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)

    @torch.no_grad()
    def encode(self, texts: Sequence[str]) -> Tensor:
        """Return unit float32 vectors (n, 768) on the encoder's device."""
        if not texts:
            return torch.empty(0, WIDTH, device=self.device)
        rows, inverse = self.tokenize(texts).unique(return_inverse=True)
        with hub.open_weights(self._checkpoint) as weights:
            table = weights.get_slice("text.token_embedding.weight")  # 786 MB, of which we need a few rows
            words = torch.cat([table[row : row + 1] for row in rows.tolist()])
            positions = weights.get_tensor("text.positional_embedding")
        # Casting the weights costs more than it saves on a single query.
        fast = len(texts) > BATCH and hub.fast_dtype(self.device) == torch.bfloat16
        with torch.autocast(self.device.type, torch.bfloat16, enabled=fast):
            last = [self._layers((words[ids] + positions).to(self.device))[:, -1] for ids in inverse.split(BATCH)]
        norm, projection = self._head
        return F.normalize(F.linear(norm.normalise(torch.cat(last).float()), *projection), dim=-1)

    def encode_cached(self, texts: Sequence[str]) -> Tensor:
        """Return `encode(texts)` from the user's cache, computing and storing it if it is not there."""
        key = hashlib.sha256(json.dumps([self.language_model, list(texts)]).encode()).hexdigest()
        path = cache_folder() / f"text-{key[:32]}.safetensors"
        with suppress(OSError, SafetensorError, KeyError):
            return load_file(path)["embeddings"].to(self.device)
        embeddings = self.encode(texts)
        partial = path.with_suffix(f".{uuid4().hex}.partial")
        with suppress(OSError, SafetensorError):  # a read-only home costs time, not the result
            path.parent.mkdir(parents=True, exist_ok=True)
            save_file({"embeddings": embeddings.cpu()}, partial)
            partial.replace(path)
        return embeddings

    def tokenize(self, texts: Sequence[str]) -> Tensor:
        """Return token ids (n, 64), padded with zeros."""
        ids = torch.zeros(len(texts), CONTEXT, dtype=torch.long)
        for row, text in zip(ids, texts, strict=True):
            tokens = self._tokenizer.encode(canonical(text)).ids
            if len(tokens) > CONTEXT:
                raise QuorumError(f"The text is too long: {len(tokens)} tokens, and the model reads {CONTEXT}.")
            row[: len(tokens)] = torch.tensor(tokens)
        return ids

    @cached_property
    def _checkpoint(self) -> Path:
        return hub.fetch(hub.LANGUAGE_MODEL, hub.LANGUAGE_WEIGHTS)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer.from_file(str(hub.fetch(self.language_model, "tokenizer.json")))

    @cached_property
    def _layers(self) -> Layers:
        stored, branches = hub.read_weights(self._checkpoint, "text.transformer.resblocks."), []
        for block in range(BLOCKS):
            branches.append(Branch.named(stored, f"{block}.", "ln_1.", "attn.in_proj_", "attention", "attn.out_proj."))
            branches.append(Branch.named(stored, f"{block}.", "ln_2.", "mlp.c_fc.", "tanh gelu", "mlp.c_proj."))
        return Layers(branches, self.device, torch.float32)

    @cached_property
    def _head(self) -> list[Weights]:
        parts = (hub.read_weights(self._checkpoint, prefix) for prefix in ("text.ln_final.", "text.text_projection."))
        return [Weights(**part).to(self.device, torch.float32) for part in parts]
