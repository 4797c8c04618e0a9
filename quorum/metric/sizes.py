"""The usual sizes and heights of everyday things. The table is model-labelled, from general knowledge."""

import csv
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from quorum.field.vocabulary import CATEGORIES

# Above the floor: a level `surface` seen from above, or its `underside`; a thing's `top` or `middle`.
# Of the thing alone: its longest level side (`length`), and from its base to its top (`tall`).
Measure = Literal["surface", "underside", "top", "middle", "length", "tall"]


class Sizes(NamedTuple):
    """Log-normal priors, one a row. A category with two usual sizes has two rows."""

    categories: Tensor  # indices in `CATEGORIES`
    log_metres: Tensor  # of the median
    spreads: Tensor  # one deviation of the logarithm
    shares: Tensor  # of the category's things that the row describes


@cache
def usual_sizes(measure: Measure) -> Sizes:
    """Return the rows of the table for one way of measuring."""
    lines = Path(__file__).with_name("sizes.csv").read_text(encoding="utf-8").splitlines()
    rows = [row for row in csv.DictReader(lines) if row["measure"] == measure]
    index = {category.name: position for position, category in enumerate(CATEGORIES)}
    metres, spreads, shares = (torch.tensor([float(row[key]) for row in rows]) for key in ("metres", "spread", "share"))
    return Sizes(torch.tensor([index[row["category"]] for row in rows]), metres.log(), spreads, shares)
