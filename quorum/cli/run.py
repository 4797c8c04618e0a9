"""`quorum run`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import quorum
from quorum.cli.options import Device, DeviceChoice, Overrides, Overwrite, Preset
from quorum.cli.terminal import progress_bar, show, tell

if TYPE_CHECKING:
    from quorum import Config, Run


def command(
    source: Annotated[Path, Argument(metavar="INPUT", help="A video, a folder of images or a TUM folder.")],
    output: Annotated[Path, Option("--output", "-o", metavar="RUN", help="The folder to write.")],
    config: Preset = "default",
    overrides: Overrides = None,
    calibration: Annotated[Path | None, Option(metavar="FILE", help="A camera.json, if the camera is known.")] = None,
    device: DeviceChoice = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the camera's path and build the map."""
    given = [f"camera.calibration={json.dumps(str(calibration), ensure_ascii=False)}"] if calibration else []
    settings = quorum.load_config(config, [*(overrides or ()), *given])
    run = run_with_progress(source, output, settings, device, overwrite)
    report = run.report
    show(
        f"Tracked {report.tracked} of {report.frames} frames in {report.seconds:.1f} s on {report.backend}. "
        f"Keyframes: {report.keyframes}; segments: {report.segments}; focal length: {run.camera.fx:.1f} px."
    )
    show(f"Saved in {output}; summary.png there shows the map.")


def run_with_progress(source: Path, output: Path, config: "Config", device: Device | None, overwrite: bool) -> "Run":
    """Call `quorum.run` under a progress bar, then print its warnings."""
    with progress_bar(source.name) as update:
        name = device.value if device else None
        run = quorum.run(source, output, config=config, device=name, overwrite=overwrite, progress=update)
    for warning in run.report.warnings:
        tell(f"warning: {warning}")
    return run
