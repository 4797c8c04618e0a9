"""How well tasks in words rank the vocabulary's categories: python benchmarks/tasks.py

What each task needs, in tasks.csv, is model-labelled. Every second task, from the first, chose the prompts.
"""

import csv
from pathlib import Path

import numpy as np

from quorum.attention.importance import category_relevance, task_direction
from quorum.field.vocabulary import CATEGORIES
from quorum.models import LANGUAGE_MODEL

if __name__ == "__main__":
    names = np.array([category.name for category in CATEGORIES])
    figures = []
    for row in csv.DictReader(Path(__file__).with_name("tasks.csv").read_text(encoding="utf-8").splitlines()):
        relevance = category_relevance(task_direction(row["task"], LANGUAGE_MODEL), LANGUAGE_MODEL)
        ranked = names[relevance.argsort(descending=True)]
        needed = np.isin(ranked, row["needs"].split(";"))
        figures.append((np.mean(np.arange(1, needed.sum() + 1) / (np.flatnonzero(needed) + 1)), needed.mean()))
        print(f"{figures[-1][0]:.2f}  {row['task']}: {', '.join(ranked[:6])}")
    for name, part in (("tuning", figures[::2]), ("held-out", figures[1::2])):
        precision, share = np.mean(part, 0)
        print(f"Average precision on the {name} tasks: {precision:.2f}; share of categories needed: {share:.2f}")
