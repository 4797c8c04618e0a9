"""An evaluation as tables for the terminal."""

from statistics import fmean

from rich.box import SIMPLE_HEAD
from rich.table import Column, Table
from rich.text import Text

from quorum.evaluation.published import PUBLISHED, SEQUENCES, fr3_sequence
from quorum.evaluation.tum import Evaluation

FIGURES = {
    "ate_cm": ("ATE cm", ".2f"),
    "ate_rigid_cm": ("rigid cm", ".2f"),
    "scale": ("scale", ".3f"),
    "rotation_deg": ("rotation °", ".2f"),
    "tracked": ("tracked", ".1%"),
}


def score_table(evaluation: Evaluation) -> Table:
    """Return a row for each scene that was scored."""
    table = figure_table("Measured here", "scene", [heading for heading, _ in FIGURES.values()])
    rows = [(name, score.to_json()) for name, score in evaluation.scores.items()]
    if len(rows) > 1:
        rows.append(("mean", evaluation.mean()))
    for name, figures in rows:
        table.add_row(Text(name), *(cell(figures.get(key), style) for key, (_, style) in FIGURES.items()))
    return table


def published_table(evaluation: Evaluation) -> Table:
    """Return the published figures, with ours beside those that are for the same sequence."""
    ours = {fr3_sequence(name): score.ate_cm for name, score in evaluation.scores.items()}
    column = [ours.get(sequence) for sequence in SEQUENCES]
    measured = [value for value in column if value is not None]
    column.append(fmean(measured) if len(measured) == len(SEQUENCES) else None)
    table = figure_table("Published ATE on TUM fr3, cm", "sequence", ["here", *PUBLISHED])
    for name, *values in zip([*SEQUENCES, "mean"], column, *PUBLISHED.values(), strict=True):
        table.add_row(name, *(cell(value, ".2f") for value in values))
    if not measured:
        table.caption = "None of these sequences was scored here, so the two tables are not comparable."
    return table


def figure_table(title: str, first: str, headings: list[str]) -> Table:
    """Return an empty table with a column of names and then columns of numbers."""
    figures = (Column(heading, justify="right") for heading in headings)
    return Table(Column(first, overflow="fold"), *figures, title=title, box=SIMPLE_HEAD, padding=(0, 0, 0, 1))


def cell(value: float | None, style: str) -> str:
    """Return a figure, or a dash if it is undefined."""
    return "-" if value is None else format(value, style)
