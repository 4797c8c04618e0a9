"""What a description asks for: the categories that satisfy it, those that compete with it, and its own words."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.errors import QuorumError
from quorum.field.vocabulary import CATEGORIES, KINDS
from quorum.mapping.naming import INDEX, category_embeddings, centred_embeddings, sentence
from quorum.models import text_encoder
from quorum.models.text import canonical

ARTICLES = ("a", "an", "the")
CLAUSE = re.compile(r" (?:to|of|for|with|on|in|at|by|near|next|beside|under|above|behind|from|that|which|where) ")
PLURALS = (
    ("s", ""),
    ("es", ""),
    ("ies", "y"),
    ("ves", "f"),
    ("ves", "fe"),
    ("men", "man"),
    ("ren", ""),
    ("ice", "ouse"),
)

# Cosines between texts, about the mean of the vocabulary. Nonsense stays under 0.3 with every category.
RELATED, NEARLY_BEST = 0.31, 0.7

# Cosines between a text and a feature.
EVIDENCE_NEEDED, EVIDENCE_SCALE = 0.055, 0.06
LEAD_WEIGHT = 2.0
LITERAL = 0.5  # how much the words themselves count, against the best category that they stand for
QUALIFIER_SLACK = 0.005  # by which "blue book" may fit worse than "book"
PARAPHRASE_FIT, UNRELATED_FIT = 0.06, 0.1  # needed by words that name no category, with and without related ones


@dataclass(frozen=True)
class Meaning:
    """A description in the language space."""

    model: str
    words: Tensor  # (d,)
    meant: Tensor  # (c,) bool: the categories that satisfy it; all others are rivals
    least: float = -math.inf  # the cosine with `words` that a match needs, beyond that with `plain` if there is one
    plain: Tensor | None = None  # (d,) the name without what qualifies it

    def scores(self, features: Tensor) -> Tensor:
        """Return how well unit features (n, d) match, in (0, 1). Over 0.5 is a match."""
        fits, literal = features @ category_embeddings(self.model).T, features @ self.words
        kind, rival = (fits.masked_fill(out, -1).amax(1) for out in (~self.meant, self.meant))
        return self.weighed(literal, kind, rival, 0 if self.plain is None else features @ self.plain)

    def weighed(self, literal: Tensor, kind: Tensor, rival: Tensor, plain: Tensor | float) -> Tensor:
        """Return scores from the cosines (n,) with the words, the best category meant, the best rival, and `plain`.

        The evidence is the cosine with what is wanted, plus its lead over the best rival. Cosine alone lets a keyboard
        pass for a piano, and the lead alone lets a blank wall pass for anything.
        """
        fit = literal.maximum(kind)
        evidence = fit.lerp(literal, LITERAL) + LEAD_WEIGHT * (fit - rival) - EVIDENCE_NEEDED
        return (evidence.minimum(LEAD_WEIGHT * (literal - plain - self.least)) / EVIDENCE_SCALE).sigmoid()


def meaning(text: str, model: str) -> Meaning:
    """Read a description as a known name ("chairs"), a qualified one ("a blue book") or a paraphrase."""
    words = phrase(text)
    if name := known_name(words):
        return Meaning(model, _embedded(name, model), _mask(KINDS[name]))
    query = _embedded(words, model)
    if name := _head(words):
        plain = category_embeddings(model)[INDEX[name]] if name in INDEX else _embedded(name, model)
        return Meaning(model, query, _mask(KINDS[name]), -QUALIFIER_SLACK, plain)
    kinds = _related(query, model)
    return Meaning(model, query, _mask(kinds), PARAPHRASE_FIT if kinds else UNRELATED_FIT)


@lru_cache(256)  # a viewer asks for the objects and then for the voxels
def _embedded(words: str, model: str) -> Tensor:
    return text_encoder(model).encode([sentence(words)])[0]


def _mask(kinds: frozenset[str]) -> Tensor:
    return torch.tensor([category.name in kinds for category in CATEGORIES])


def phrase(text: str) -> str:
    """Return a description without its case, punctuation and leading article."""
    words = canonical(text.replace("-", " ")).split()
    if not words:
        raise QuorumError('The query is empty: name something to look for, such as "chair".')
    return " ".join(words[1:] if len(words) > 1 and words[0] in ARTICLES else words)


def known_name(words: str) -> str | None:
    singulars = [words.removesuffix(plural) + singular for plural, singular in PLURALS if words.endswith(plural)]
    return next((name for name in (words, *singulars, f"{words}s") if name in KINDS), None)


def _head(words: str) -> str | None:
    """Return the longest known name that ends the first clause: "mug" in "red mug on the desk"."""
    clause = CLAUSE.split(words)[0].split()
    return next(filter(None, (known_name(" ".join(clause[start:])) for start in range(len(clause)))), None)


def _related(query: Tensor, model: str) -> frozenset[str]:
    """Return the categories nearest in meaning to a text, with their kinds, and any class that three of them share."""
    cosines = centred_embeddings(model) @ F.normalize(query - category_embeddings(model).mean(0), dim=0)
    count = int((cosines >= max(RELATED, NEARLY_BEST * float(cosines.max()))).sum())
    nearest = [CATEGORIES[index] for index in cosines.topk(count).indices]
    kinds = [KINDS[category.name] for category in nearest]
    if count >= 3 and (shared := set.intersection(*(set(category.also) for category in nearest[:3]))):
        kinds.append(min((KINDS[name] for name in sorted(shared)), key=len))  # chair, stool and bench: any seat
    return frozenset().union(*kinds)
