"""Arguments that several commands share."""

from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class Device(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


RunFolder = Annotated[Path, Argument(metavar="RUN", help="A folder written by `quorum run`.")]
Preset = Annotated[str, Option("--config", metavar="NAME_OR_FILE", help="A preset, such as geometry, or a TOML file.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting. Repeatable.")]
DeviceChoice = Annotated[Device | None, Option("--device", help="By default cuda where it is usable.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the files that this command wrote before.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON alone on standard output.")]
Estimate = Annotated[
    Path | None, Option("--estimate", metavar="PATH", help="Score this result, or folder of runs, instead of running.")
]
EvaluationFolder = Annotated[
    Path | None, Option("--output", "-o", metavar="DIR", help="For what it writes; by default new, in runs/.")
]


def evaluation_folder(given: Path | None, kind: str) -> Path:
    """Return the folder that the user named, or a new one."""
    return given or Path("runs", f"eval-{kind}-{datetime.now():%Y%m%d-%H%M%S-%f}")
