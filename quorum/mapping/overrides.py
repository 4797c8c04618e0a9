"""A user's own movability values: the file that holds them, and what they change in a map."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from quorum.errors import QuorumError
from quorum.field.vocabulary import CATEGORIES
from quorum.mapping.meaning import known_name
from quorum.mapping.search import find_objects
from quorum.models.text import canonical
from quorum.sources.text import read_text

if TYPE_CHECKING:
    from quorum.mapping.map import Map

MODEL_MARK = "model-labelled by "
MAX_CHARACTERS = 60
MAX_LINE = 200  # before any comment
GAP = r"""[\s,;:="']"""
NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE]-?\d+)?"
ROW = re.compile(rf"(?P<name>[^,;=\t]+?){GAP}+(?P<value>{NUMBER})\s?(?P<cent>%?){GAP}*")
HEADER = re.compile(r"(category|name|class|label|object)\W+(movability|value|prior)\W*", re.IGNORECASE)

# Each name in the table, with all the names that it answers to, from the most particular.
LINEAGE = {category.name: (category.name, *category.also) for category in CATEGORIES}
KNOWN = {name for names in LINEAGE.values() for name in names}


class Override(NamedTuple):
    """One line of the file."""

    movability: float
    model: str | None = None  # the language model that gave the value, if the user did not


def category_name(text: str) -> str:
    """Return a category as the table would spell it: lower case, without an article, and singular if it is known."""
    name = re.sub(r"^(an?|the) ", "", canonical(text.replace("-", " ")))
    if not 0 < len(name) <= MAX_CHARACTERS:
        raise QuorumError(f"a category needs 1 to {MAX_CHARACTERS} characters, not {text[: 2 * MAX_CHARACTERS]!r}")
    return known_name(name) or name


def read_overrides(path: Path | str) -> dict[str, Override]:
    """Return the values of a text file with a category and a number from 0 to 1 on each line."""
    overrides: dict[str, Override] = {}
    for number, line in enumerate(read_text(Path(path)).splitlines(), 1):
        row, _, comment = (part.strip() for part in line.partition("#"))
        if not canonical(row) or HEADER.fullmatch(row.lstrip('"')):
            continue
        try:
            name, value = _parse(row)
            model = comment.removeprefix(MODEL_MARK) if comment.startswith(MODEL_MARK) else None
            earlier = overrides.get(name)
            if not earlier or earlier.model:
                overrides[name] = Override(value, model)
            elif not model and value != earlier.movability:
                raise QuorumError(f"{name} already has the value {earlier.movability:g}")
        except QuorumError as error:
            raise QuorumError(f"{path}, line {number}: {error}") from None
    return overrides


def _parse(row: str) -> tuple[str, float]:
    if len(row) > MAX_LINE or not (match := ROW.fullmatch(row)):
        raise QuorumError(f"expected a category and a number, such as 'chair, 0.8', not {row[:MAX_CHARACTERS]!r}")
    value = float(match["value"].replace(",", ".")) / (100 if match["cent"] else 1)
    if not 0 <= value <= 1:
        raise QuorumError(f"movability is from 0 to 1, not {value:g}")
    return category_name(match["name"]), value


def append_overrides(path: Path, overrides: Mapping[str, Override]) -> None:
    """Add model-labelled lines to the end of a file, or start one. No byte that is there changes."""
    before = path.read_bytes() if path.exists() else b""
    lines = [f"{name}, {value:.2f}  # {MODEL_MARK}{model}\n" for name, (value, model) in overrides.items()]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8", newline="\r\n" if b"\r\n" in before else "\n") as file:
        file.write(("\n" if before and not before.endswith(b"\n") else "") + "".join(lines))


def followed(name: str, overrides: Mapping[str, Override]) -> str | None:
    """Return the most particular entry that covers a category, such as "chair" for "office chair", if any does."""
    return next((entry for entry in LINEAGE.get(name, (name,)) if entry in overrides), None)


def apply_overrides(world: "Map", overrides: Mapping[str, Override]) -> "Map":
    """Return the map with the movability of the objects that the entries cover replaced.

    An entry that the table lacks covers the objects that a query for it finds. It yields to an entry for an object's
    own label, and if it is model-labelled to a broader one too.
    """
    entries = {thing.id: followed(thing.label, overrides) for thing in world.objects}
    new = sorted(overrides.keys() - KNOWN) if world.searchable else []
    matches = [(score, name, thing) for name in new for thing, score in find_objects(world, name)]
    for _, name, thing in sorted(matches, key=lambda match: match[0]):  # the best match is the last to be written
        entry = followed(thing.label, overrides)
        if entry is None or (entry != thing.label and overrides[name].model is None):
            entries[thing.id] = name
    objects = tuple(
        replace(thing, movability=overrides[entry].movability) if (entry := entries[thing.id]) else thing
        for thing in world.objects
    )
    return replace(world, objects=objects)
