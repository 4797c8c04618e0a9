"""From language features to the categories of the vocabulary."""

import json
from functools import cache
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional as F

from quorum.field.movability import SHARPNESS
from quorum.field.vocabulary import CATEGORIES, KINDS
from quorum.models import LANGUAGE_MODEL, text_encoder

SHIPPED = Path(__file__).with_name("categories.safetensors")
KIN = 0.6  # cosine between the directions to two categories
RIDGE = 1e-3  # variance of the categories under which a direction does not tell them apart
LEAD, TURNS = 0.01, 4  # the cosine by which a chosen name must beat all else, and how many rivals are dealt with
MOVABILITY = torch.tensor([category.movability for category in CATEGORIES])
SURFACES = torch.tensor([category.surface for category in CATEGORIES])
INDEX = {category.name: index for index, category in enumerate(CATEGORIES)}
SURFACE_NAMES = frozenset(category.name for category in CATEGORIES if category.surface)


def sentence(name: str) -> str:
    """Return the text that a name is embedded as."""
    return f"a photo of a {name}"


PROMPTS = [sentence(category.name) for category in CATEGORIES]


@cache
def category_embeddings(model: str) -> Tensor:
    """Return the unit text embeddings (c, d) of `CATEGORIES`, on the CPU. Those of the default model are shipped."""
    with safe_open(SHIPPED, "pt") as file:
        if file.metadata() == _contents(model):
            return F.normalize(file.get_tensor("embeddings").float(), dim=-1)
    return text_encoder(model).encode_cached(PROMPTS)


@cache
def centred_embeddings(model: str) -> Tensor:
    """Return the unit directions (c, d) to the categories from their mean, which all texts have in common."""
    known = category_embeddings(model)
    return F.normalize(known - known.mean(0), dim=1)


def category_odds(features: Tensor, model: str) -> Tensor:
    """Return the probability (..., c) of each of `CATEGORIES`, given unit language features (..., d)."""
    return (SHARPNESS * features @ category_embeddings(model).to(features).T).softmax(-1)


def best_categories(features: Tensor, model: str) -> tuple[Tensor, Tensor]:
    """Return the best cosine (n,) of unit features (n, d) with any category, and the index (n,) of that category."""
    fit, category = (features @ category_embeddings(model).T).max(1)
    return fit, category


@cache
def kinship(model: str) -> Tensor:
    """Return which categories (c, c) may be names for one object, such as "desk lamp" and "floor lamp"."""
    directions = centred_embeddings(model)
    narrower = torch.tensor([[other.name in KINDS[category.name] for other in CATEGORIES] for category in CATEGORIES])
    related = (directions @ directions.T > KIN) | (narrower.T.float() @ narrower.float() > 0)
    return related & (SURFACES[:, None] == SURFACES)


@cache
def surface_directions(model: str) -> Tensor:
    """Return unit directions (c, d) that lead to each category while leaving the order of the things as it was."""
    known = category_embeddings(model)
    centred = known - known[~SURFACES].mean(0)
    things = centred[~SURFACES]
    scatter = things.T @ things / len(things)
    return F.normalize(torch.linalg.solve(scatter + RIDGE * torch.eye(len(scatter)), centred.T).T, dim=1)


def identify(feature: Tensor, model: str, thing: bool = False) -> tuple[str, float]:
    """Return the label and the expected movability of a unit language feature (d,).

    `thing` rules out surfaces, for something that is known to have an outline.
    """
    logits = SHARPNESS * category_embeddings(model) @ feature.float().cpu()
    odds = logits.masked_fill(SURFACES & thing, -torch.inf).softmax(0)
    return CATEGORIES[int(odds.argmax())].name, float((odds @ MOVABILITY).clamp(0, 1))


def turned(feature: Tensor, wanted: Tensor, model: str, lead: float = LEAD) -> Tensor:
    """Return a unit feature, changed just enough for one of the `wanted` categories (c,) to fit it best, by a `lead`.

    The rest of it is kept, so a description of a person's clothes still finds them.
    """
    known = category_embeddings(model)
    for _ in range(TURNS):
        (fit, best), (rivalry, rival) = ((known @ feature).masked_fill(out, -1).max(0) for out in (~wanted, wanted))
        towards, short = known[best] - known[rival], (lead + rivalry - fit).clamp(min=0)
        feature = F.normalize(feature + short * towards / towards.square().sum(), dim=0)
    return feature


def is_surface(label: str) -> bool:
    """Return whether an object with this label is a wall, a floor or the like, rather than a thing."""
    return label in SURFACE_NAMES


def _contents(model: str) -> dict[str, str]:
    return {"contents": json.dumps([model, PROMPTS])}


if __name__ == "__main__":  # refreshes the shipped embeddings after a change to the table
    save_file({"embeddings": text_encoder(LANGUAGE_MODEL).encode(PROMPTS).half()}, SHIPPED, _contents(LANGUAGE_MODEL))
