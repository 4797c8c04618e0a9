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
from torch import Tensor, nn
from torch.nn import functional as F

from quorum.errors import QuorumError
from quorum.models import hub

WIDTH, HEADS, LAYERS, CONTEXT = 768, 12, 12, 64
NORM_EPSILON = 1e-6
BATCH = 16
PUNCTUATION = str.maketrans("_", " ", string.punctuation.replace("_", ""))
TORCH_NAMES = {"attn.": "self_attn.", "mlp.c_fc": "linear1", "mlp.c_proj": "linear2", "ln_": "norm"}


def canonical(text: str) -> str:
    """Return text as SigLIP2 saw it in training: lower case, no punctuation, single spaces."""
    return " ".join(text.translate(PUNCTUATION).lower().split())


def cache_folder() -> Path:
    """Return the folder of cached vocabularies. Deleting it loses nothing but time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "quorum"


def _gelu(values: Tensor) -> Tensor:
    # As a plain function: given nn.GELU, torch's fused layer would drop the approximation that the model learnt with.
    return F.gelu(values, approximate="tanh")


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
        return F.normalize(self._head(torch.cat(last).float()), dim=-1)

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
    def _layers(self) -> nn.Module:
        weights = hub.read_weights(self._checkpoint, "text.transformer.resblocks.")
        for old, new in TORCH_NAMES.items():
            weights = {name.replace(old, new): tensor for name, tensor in weights.items()}
        layers = nn.Sequential()
        for _ in range(LAYERS):
            layers.append(
                nn.TransformerEncoderLayer(
                    WIDTH, HEADS, 4 * WIDTH, 0.0, _gelu, NORM_EPSILON, batch_first=True, norm_first=True, device="meta"
                )
            )
        layers.load_state_dict(weights, assign=True)
        return layers.eval().to(self.device)

    @cached_property
    def _head(self) -> nn.Module:
        head = nn.Sequential(nn.LayerNorm(WIDTH, NORM_EPSILON, device="meta"), nn.Linear(WIDTH, WIDTH, device="meta"))
        for layer, prefix in zip(head, ("text.ln_final.", "text.text_projection."), strict=True):
            layer.load_state_dict(hub.read_weights(self._checkpoint, prefix), assign=True)
        return head.to(self.device)
