"""How much each object matters to a task given in words."""

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.errors import QuorumError
from quorum.mapping.naming import category_embeddings, category_odds
from quorum.models import text_encoder
from quorum.models.text import canonical

TEMPLATES = ("{}", "a photo of something you need to {}")
NO_TASK = "do something"
CONTRAST = 1.5  # a deviation of relevance multiplies importance by e to this power
SATURATION = 3.0  # in deviations; without it one good match would outweigh every rate and age


def importance(features: Tensor, task: str, model: str) -> Tensor:
    """Return the weights (n,), in (0, 1], of things with unit language features (n, d).

    A task such as "make coffee" looks little like a mug, but it reads much like the word. So a thing is compared with
    the task twice: by its feature, and by the names of the categories that it may belong to.
    """
    direction = task_direction(task, model)
    by_name = category_odds(features, model) @ category_relevance(direction, model)
    relevance = (_standardised(features @ direction) + _standardised(by_name)) / 2
    relevance = SATURATION * (relevance / SATURATION).tanh()
    return (CONTRAST * (relevance - relevance.max())).exp()


def task_direction(task: str, model: str) -> Tensor:
    """Return what sets a task's embedding apart (d,) from that of any task, and from that of any thing."""
    if not canonical(task):
        raise QuorumError('The task is empty: say what is to be done, such as "make coffee".')
    encoder = text_encoder(model)
    wanted = encoder.encode([template.format(task) for template in TEMPLATES]).mean(0)
    any_task = encoder.encode_cached([template.format(NO_TASK) for template in TEMPLATES]).mean(0)
    return wanted - (any_task + category_embeddings(model).mean(0)) / 2


def category_relevance(direction: Tensor, model: str) -> Tensor:
    """Return how well the name of each category (c,) goes with a task's direction."""
    names = category_embeddings(model)
    return F.normalize(names - names.mean(0), dim=-1) @ direction


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std(correction=0).clamp(min=torch.finfo(values.dtype).eps ** 0.5)
