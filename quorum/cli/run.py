"""`quorum run`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import quorum
from quorum.cli.options import Device, DeviceChoice, Overrides, Overwrite, Preset
from quorum.cli.terminal import progress_bar, show, tell

if TYPE_CHECKING:
    from quorum import Config, Run


def command(
    source: Annotated[Path, Argument(metavar="INPUT", help="A video, a folder of images, or a TUM or Replica folder.")],
    output: Annotated[Path, Option("--output", "-o", metavar="RUN", help="The folder to write.")],
    config: Preset = "default",
    overrides: Overrides = None,
    intrinsics: Annotated[
        str | None, Option("--intrinsics", "--calibration", metavar="FILE", help="A camera.json, or fx,fy,cx,cy.")
    ] = None,
    depth: Annotated[Path | None, Option(metavar="PATH", help="A sensor's depth.txt, or folder of images.")] = None,
    depth_scale: Annotated[float | None, Option(metavar="UNITS", help="The depth images' value for one metre.")] = None,
    poses: Annotated[Path | None, Option(metavar="FILE", help="A known camera-to-world trajectory.")] = None,
    earlier: Annotated[Path | None, Option("--map", metavar="RUN", help="An earlier run to bring up to date.")] = None,
    device: DeviceChoice = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the camera's path and build the map."""
    units = [] if depth_scale is None else [f"inputs.depth_scale={depth_scale}"]
    settings = quorum.load_config(config, [*(overrides or ()), *units])
    known = {"intrinsics": _numbers_or_file(intrinsics) if intrinsics else None, "depth": depth, "poses": poses}
    run = run_with_progress(source, output, settings, device, overwrite, earlier=earlier, **known)
    report = run.report
    show(
        f"Tracked {report.tracked} of {report.frames} frames in {report.seconds:.1f} s on {report.backend}. "
        f"Keyframes: {report.keyframes}; segments: {report.segments}; focal length: {run.camera.fx:.1f} px; "
        f"objects: {len(run.map.objects)}."
    )
    show(f"Scale: {run.map.scale}.")
    if earlier is not None:
        counts = Counter(thing.status for thing in run.map.objects if thing.part_of is None)
        show(
            f"Visit {run.map.visits}: " + ", ".join(f"{count} {status}" for status, count in counts.most_common()) + "."
        )
    show(f"Saved in {output}; summary.png there shows the map.")


def run_with_progress(
    source: Path, output: Path, config: "Config", device: Device | None, overwrite: bool, **options: Any
) -> "Run":
    """Call `quorum.run` under a progress bar, then print its warnings."""
    with progress_bar(source.name) as update:
        name = device.value if device else None
        run = quorum.run(source, output, config=config, device=name, overwrite=overwrite, progress=update, **options)
    for warning in run.report.warnings:
        tell(f"warning: {warning}")
    return run


def _numbers_or_file(text: str) -> list[float] | Path:
    try:
        return Path(text) if Path(text).exists() else [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        return Path(text)
