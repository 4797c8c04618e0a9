"""`quorum eval attention`."""

import json
from typing import Annotated

from typer import Option

from quorum.cli.options import AsJson, EvaluationFolder, Overwrite, evaluation_folder
from quorum.cli.terminal import show, show_json


def command(
    output: EvaluationFolder = None,
    scenes: Annotated[int, Option(min=2, max=256, help="Independent scenes behind each interval.")] = 8,
    seed: Annotated[int, Option(min=0, help="Chooses the scenes and their changes.")] = 0,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Compare the policies of `quorum attend` in simulated scenes."""
    from quorum.evaluation.attention import evaluate_attention
    from quorum.evaluation.attention_report import PLOT, RESULTS, plot, tables
    from quorum.pipeline.folder import check_writable, staged

    folder = evaluation_folder(output, "attention")
    check_writable(folder, (PLOT, RESULTS), overwrite)
    results = evaluate_attention(scenes, seed)
    with staged(folder, (PLOT, RESULTS)) as scratch:
        plot(results, scratch / PLOT)
        (scratch / RESULTS).write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
    if as_json:
        show_json(results | {"plot": str(folder / PLOT)})
        return
    for table in tables(results):
        show(table)
    show(f"± is a 95% interval over {scenes} simulated scenes; h is how far rates depart from their categories'.")
    show(f"Plot: {folder / PLOT}")
