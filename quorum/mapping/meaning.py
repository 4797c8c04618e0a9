"""What a description asks for: the categories that satisfy it, those that compete with it, and its own words."""

import re
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.errors import QuorumError
from quorum.field.vocabulary import CATEGORIES, KINDS
from quorum.mapping.naming import category_embeddings, centred_embeddings, sentence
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

    wanted: Tensor  # (w, d): its own words, then the categories that satisfy it
    rivals: Tensor  # (r, d): all other categories
    condition: tuple[Tensor, float] | None = None  # a direction (d,), and how far along it a match must lie

    def scores(self, features: Tensor) -> Tensor:
        """Return how well unit features (n, d) match, in (0, 1). Over 0.5 is a match.

        The evidence is the cosine with what is wanted, plus its lead over the best rival. Cosine alone lets a keyboard
        pass for a piano, and the lead alone lets a blank wall pass for anything.
        """
        fits = features @ self.wanted.T
        fit = fits.amax(1)
        lead = fit - (features @ self.rivals.T).amax(1)
        evidence = fit.lerp(fits[:, 0], LITERAL) + LEAD_WEIGHT * lead - EVIDENCE_NEEDED
        if self.condition:
            direction, least = self.condition
            evidence = evidence.minimum(LEAD_WEIGHT * (features @ direction - least))
        return (evidence / EVIDENCE_SCALE).sigmoid()


def meaning(text: str, model: str) -> Meaning:
    """Read a description as a known name ("chairs"), a qualified one ("a blue book") or a paraphrase."""
    words, known = phrase(text), category_embeddings(model)
    condition = None
    if name := known_name(words):
        kinds, (query,) = KINDS[name], text_encoder(model).encode([sentence(name)])
    elif name := _head(words):
        kinds, (query, plain) = KINDS[name], text_encoder(model).encode([sentence(words), sentence(name)])
        condition = query - plain, -QUALIFIER_SLACK
    else:
        (query,) = text_encoder(model).encode([sentence(words)])
        kinds = _related(query, model)
        condition = query, PARAPHRASE_FIT if kinds else UNRELATED_FIT
    meant = torch.tensor([category.name in kinds for category in CATEGORIES])
    return Meaning(torch.cat([query[None], known[meant]]), known[~meant], condition)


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
