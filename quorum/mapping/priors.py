"""The movability of any category: the user's value, else the table's, else a language model's."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from quorum.field.vocabulary import CATEGORIES
from quorum.mapping.naming import category_embeddings, sentence
from quorum.mapping.objects import MOVABLE
from quorum.mapping.overrides import KNOWN, Override, category_name, followed
from quorum.models import LANGUAGE_MODEL, text_encoder
from quorum.models.answers import Answerer
from quorum.models.text import cache_folder

DEFAULT_MODEL = "google/flan-t5-base"
EXAMPLES = 8
MOBILE, STATIONARY = "mobile", "stationary"


@dataclass(frozen=True)
class Prior:
    """A category's movability, and where it comes from."""

    category: str
    movability: float
    source: str  # "file", "table" or "model"
    model_labelled: bool
    model: str | None = None  # the language model that was asked, now or for the file
    follows: str | None = None  # the broader entry of the file that gave the value


def look_up(categories: Sequence[str], overrides: Mapping[str, Override], model: str = DEFAULT_MODEL) -> list[Prior]:
    """Return each category's prior. The language model is loaded only for one that is neither known nor cached."""
    names = [category_name(text) for text in categories]
    asked = ask([name for name in dict.fromkeys(names) if name not in KNOWN and name not in overrides], model)
    priors = []
    for name in names:
        if entry := followed(name, overrides):
            value, author = overrides[entry]
            priors.append(Prior(name, value, "file", author is not None, author, None if entry == name else entry))
        elif name in KNOWN:
            rows = [row for row in CATEGORIES if row.name == name] or [row for row in CATEGORIES if name in row.also]
            priors.append(Prior(name, round(fmean(row.movability for row in rows), 2), "table", True))
        else:
            priors.append(Prior(name, asked[name], "model", True, model))
    return priors


def ask(names: Sequence[str], model: str) -> dict[str, float]:
    """Return a language model's movability of each name, from the user's cache where it has been asked before."""
    # A folder's weights can be replaced under the same name.
    files = [(str(file.resolve()), file.stat().st_mtime_ns) for file in sorted(Path(model).glob("*.safetensors"))]
    method = hashlib.sha256(repr((files or model, CATEGORIES, EXAMPLES, MOBILE, STATIONARY)).encode()).hexdigest()
    folder = cache_folder() / f"movability-{method[:16]}"
    paths = {name: folder / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.json" for name in names}
    values = {}
    for name, path in paths.items():
        with suppress(OSError, ValueError, LookupError, TypeError):
            values[name] = float(json.loads(path.read_bytes())[name])
    if missing := [name for name in names if name not in values]:
        answerer = Answerer(model)
        embeddings = torch.cat([text_encoder(LANGUAGE_MODEL).encode([sentence(name)]) for name in missing])
        prompts = [prompt(name, embedding) for name, embedding in zip(missing, embeddings, strict=True)]
        for name, value in zip(missing, answerer.probability(prompts, MOBILE, STATIONARY), strict=True):
            values[name] = round(value, 2)
            with suppress(OSError):  # a read-only home costs time, not the result
                folder.mkdir(parents=True, exist_ok=True)
                paths[name].write_text(json.dumps({name: values[name]}), encoding="utf-8")
    return values


def prompt(name: str, embedding: Tensor) -> str:
    """Return a list for a model to continue: the table's verdicts on the categories most like this one, nearest last.

    Asked outright, small models give nearly the same answer for everything.
    """
    order = (category_embeddings(LANGUAGE_MODEL) @ embedding).argsort(descending=True).tolist()
    nearest = [CATEGORIES[index] for index in order if CATEGORIES[index].name != name][:EXAMPLES]
    lines = [f"{row.name}: {MOBILE if row.movability >= MOVABLE else STATIONARY}\n" for row in reversed(nearest)]
    return "".join(lines) + f"{name}:"
