"""The attention experiments as tables and a figure."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from rich.table import Table

from quorum.evaluation.tables import figure_table

PLOT, RESULTS = "attention.png", "attention.json"
TITLES = {
    "memory_over_prior": "Memory over the prior (Whittle)",
    "memory_over_recency": "Memory over relevance-weighted recency",
    "whittle_over_sqrt": "Whittle over the square-root law (true rates)",
}


def tables(results: dict[str, Any]) -> list[Table]:
    """Return the staleness under Poisson change, the gains in every experiment, and the checks of the theory."""
    headings = [f"h={h:g}" for h in results["heterogeneity"]]
    staleness = results["experiments"]["poisson"]["staleness"]
    found = [_table("poisson: staleness in per cent", headings, {k: _cells(v, 100) for k, v in staleness.items()})]
    for name, experiment in results["experiments"].items():
        rows = {comparison: _cells(series, 1) for comparison, series in experiment["gain_percent"].items()}
        found.append(_table(f"{name}: per cent of staleness saved", headings, rows))
    theory = {claim: [f"{value:.4f}" for value in pair.values()] for claim, pair in results["theory"].items()}
    return [*found, _table("Theory", ["closed form", "numerical"], theory)]


def plot(results: dict[str, Any], path: Path) -> None:
    """Save the staleness under Poisson change, and three gains in every experiment, with their 95% intervals."""
    figure = Figure(figsize=(12, 9), dpi=100, layout="constrained")
    experiments = results["experiments"]
    # Oldest-first ignores importance, and is so much worse that the others would not be told apart beside it.
    staleness = {name: series for name, series in experiments["poisson"]["staleness"].items() if name != "oldest"}
    panels = [("Poisson change", "staleness", staleness)]
    for comparison, title in TITLES.items():
        gains = {name: experiment["gain_percent"][comparison] for name, experiment in experiments.items()}
        panels.append((title, "staleness saved (%)", gains))
    for index, (title, unit, lines) in enumerate(panels, 1):
        axes = figure.add_subplot(2, 2, index)
        for name, series in lines.items():
            axes.errorbar(results["heterogeneity"], series["mean"], series["ci95"], marker=".", capsize=3, label=name)
        if index > 1:
            axes.axhline(0, color="0.5", linewidth=0.8)
        axes.set(title=title, xlabel="heterogeneity h", ylabel=unit, xticks=results["heterogeneity"])
        axes.legend(fontsize="small", ncols=2)
    figure.savefig(path, format="png")


def _cells(series: dict[str, list[float]], factor: float) -> list[str]:
    return [f"{factor * mean:.1f}±{factor * half:.1f}" for mean, half in zip(*series.values(), strict=True)]


def _table(title: str, headings: list[str], rows: dict[str, list[str]]) -> Table:
    table = figure_table(title, "", headings)
    for name, cells in rows.items():
        table.add_row(name.replace("_", " "), *cells)
    return table
