"""Print the kernel ablation and the leave-one-out ablation (the paper's tables 3 and 4).

python benchmarks/ablations.py GROUP...

Each GROUP is a folder of TUM-layout sequences, and becomes one column: the mean and the worst ATE in cm.
"""

import sys
from pathlib import Path
from statistics import mean

from harness import Variant, measure_all, print_table

TABLES = {
    "Kernel": ["ablations/l2", "ablations/fixed_huber", "ablations/per_edge", "ablations/quadratic_stable", "default"],
    "Consumers": [
        "geometry",
        "ablations/no_flow_prior",
        "ablations/no_topology",
        "ablations/no_residual",
        "ablations/no_stability",
        "default",
    ],
}


def main(groups: list[Path]) -> None:
    presets = dict.fromkeys(["default", "geometry", *TABLES["Consumers"], *TABLES["Kernel"]])
    sequences = {group: sorted(index.parent for index in group.glob("*/rgb.txt")) for group in groups}
    variants = [Variant(preset, preset) for preset in presets]
    results = list(measure_all([(sequence, variants) for group in groups for sequence in sequences[group]]))
    for title, names in TABLES.items():
        rows = []
        for name in names:
            own = {result.sequence: result for result in results if result.variant == name}
            errors = [[own[sequence.name].ate_cm for sequence in sequences[group]] for group in groups]
            overall = mean(result.ate_cm for result in own.values())
            cost = mean(result.milliseconds for result in own.values())
            rows.append([name, *(f"{mean(e):.2f} / {max(e):.2f}" for e in errors), f"{overall:.2f}", f"{cost:.0f}"])
        print_table([title, *(group.name for group in groups), "Mean", "ms a frame"], rows)


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
