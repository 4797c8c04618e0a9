"""Time whole commands, start-up included, and report their peak memory. Run it on an idle Linux machine.

python benchmarks/speed.py OUTPUT INPUT... [--device cuda] [--configs default geometry]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from harness import print_table


def command(*arguments: str | Path) -> tuple[float, float]:
    """Return the seconds and the peak gigabytes of one `quorum` command."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "quorum", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"quorum {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("inputs", type=Path, nargs="+")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--configs", nargs="+", default=["default", "geometry"])
    options = parser.parse_args()
    rows = []
    for source in options.inputs:
        for config in options.configs:
            run = options.output / f"{source.stem}-{config}"
            seconds, memory = command("run", source, "-o", run, "--config", config, "--device", options.device)
            report = json.loads((run / "report.json").read_text())
            rates = [f"{report['frames'] / taken:.1f}" for taken in (seconds, report["seconds"])]
            query = "-" if config == "geometry" else f"{command('query', run, 'chair')[0]:.1f}"
            rows.append(
                [source.name, config, str(report["frames"]), str(report["keyframes"]), *rates, f"{memory:.1f}", query]
            )
    print_table(["Input", "Preset", "Frames", "Keyframes", "CLI, frames/s", "API, frames/s", "GB", "Query, s"], rows)


if __name__ == "__main__":
    main()
