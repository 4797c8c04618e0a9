"""Agreement of language models with the shipped table: python benchmarks/movability.py [--every N] MODEL...

A category is left out of its own examples. Every sixth one chose the prompt, and is not scored.
"""

import argparse

import numpy as np
from scipy.stats import spearmanr

from quorum.field.vocabulary import CATEGORIES
from quorum.mapping.naming import category_embeddings
from quorum.mapping.objects import MOVABLE
from quorum.mapping.priors import EXAMPLES, MOBILE, STATIONARY, prompt
from quorum.models import LANGUAGE_MODEL
from quorum.models.answers import Answerer


def report(name: str, values: np.ndarray, truth: np.ndarray) -> None:
    movable = truth >= MOVABLE
    auc = (np.sign(values[movable, None] - values[~movable]).mean() + 1) / 2
    figures = auc, spearmanr(values, truth)[0], np.mean((values >= MOVABLE) == movable), np.abs(values - truth).mean()
    print(f"| {name} | {len(truth)} | {' | '.join(f'{figure:.2f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--every", type=int, default=1)
    arguments = parser.parse_args()
    rows = [index for index in range(len(CATEGORIES)) if index % 6][:: arguments.every]
    embeddings, table = category_embeddings(LANGUAGE_MODEL), np.array([row.movability for row in CATEGORIES])
    prompts = [prompt(CATEGORIES[index].name, embeddings[index]) for index in rows]
    print("| Model | Categories | AUC | Rank correlation | Same class | Mean error |\n" + "| --- " * 6 + "|")
    nearest = (embeddings[rows] @ embeddings.T).topk(EXAMPLES + 1).indices[:, 1:].numpy()
    report("none: the examples' vote", (table[nearest] >= MOVABLE).mean(1), table[rows])
    for model in arguments.models:
        report(model, np.array(Answerer(model).probability(prompts, MOBILE, STATIONARY)), table[rows])
