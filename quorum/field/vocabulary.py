"""Everyday categories, and how movable and how large each is. The table is model-labelled."""

import csv
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Category:
    """One row of the table."""

    name: str
    surface: bool  # without a count or an outline, like a wall or a road; otherwise a thing
    movability: float  # from 0.5: it moves by itself, or people routinely carry, push or swing it
    metres: float | None  # the usual longest side, roughly; None for surfaces and for things that come in any size
    also: tuple[str, ...]  # its other names, and the broader classes that it belongs to


def _read(path: Path) -> tuple[Category, ...]:
    rows = csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    return tuple(
        Category(
            row["name"],
            row["kind"] == "surface",
            float(row["movability"]),
            float(row["metres"]) if row["metres"] else None,
            tuple(filter(None, row["also"].split(";"))),
        )
        for row in rows
    )


def _kinds(categories: tuple[Category, ...]) -> dict[str, frozenset[str]]:
    kinds: dict[str, frozenset[str]] = {}
    for category in categories:
        for name in (category.name, *category.also):
            kinds[name] = kinds.get(name, frozenset()) | {category.name}
    return kinds


CATEGORIES = _read(Path(__file__).with_name("categories.csv"))
KINDS = _kinds(CATEGORIES)  # from any name in the table to the categories that answer to it: "seat" to "sofa" and more
