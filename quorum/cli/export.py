"""`quorum export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

import quorum
from quorum.cli.options import Overwrite, RunFolder
from quorum.cli.terminal import show


class Format(StrEnum):
    PLY = "ply"


def command(
    run: RunFolder,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write into.")],
    file_format: Annotated[Format, Option("--format", help="ply: a coloured point cloud.")] = Format.PLY,
    overwrite: Overwrite = False,
) -> None:
    """Write a run in another program's format."""
    from quorum.export import export_ply

    exporter = {Format.PLY: export_ply}[file_format]
    show(f"Wrote {exporter(quorum.load(run), output, overwrite)}")
