"""Start each TUM-layout sequence at five other frames, and play it backwards.

python benchmarks/starts.py SEQUENCE...
"""

import sys
from pathlib import Path

from harness import Variant, measure_all, print_table

from quorum.sources import open_source


def variants(sequence: Path) -> list[Variant]:
    length = open_source(sequence).length_hint
    starts = [length * eighths // 8 for eighths in range(1, 6)]
    return [*(Variant(f"from {n}", frames=(n, None, 1)) for n in starts), Variant("backwards", frames=(None, None, -1))]


def main(sequences: list[Path]) -> None:
    rows = [
        [
            r.sequence,
            r.variant,
            f"{r.ate_cm:.2f}",
            f"{r.rotation_deg:.2f}",
            f"{r.tracked:.1%}",
            str(r.segments),
            f"{r.focal:.0f}",
        ]
        for r in measure_all([(sequence, variants(sequence)) for sequence in sequences])
    ]
    print_table(["Sequence", "Start", "ATE, cm", "Rotation, °", "Tracked", "Segments", "Focal"], rows)


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
