"""Time a command and take its peak memory, on Linux. Prints the command's output to standard error.

python benchmarks/commands.py PROGRAM [ARGUMENT]...
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

QUORUM = (sys.executable, "-m", "quorum")
THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def output_of(*command: str | Path, one_thread: bool = False) -> str:
    """Return what a command prints on standard output, or raise if it fails."""
    environment = os.environ | dict.fromkeys(THREADS if one_thread else (), "1")
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


def cost_of(*arguments: str | Path, one_thread: bool = False) -> Cost:
    """Return what one `quorum` command takes, start-up included."""
    # A child's peak counts its parent's memory too, so this small program stands between the two.
    return Cost(*json.loads(output_of(sys.executable, __file__, *QUORUM, *arguments, one_thread=one_thread)))


if __name__ == "__main__":
    start = time.perf_counter()
    status = subprocess.run(sys.argv[1:], stdout=sys.stderr, check=False).returncode
    print(json.dumps([time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024e-9]))
    sys.exit(status)
