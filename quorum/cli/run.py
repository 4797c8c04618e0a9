"""`quorum run`."""

import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import quorum
from quorum.cli.imports import preload
from quorum.cli.interrupts import Interrupts
from quorum.cli.options import Device, DeviceChoice, Overrides, Overwrite, Preset
from quorum.cli.terminal import progress_bar, show, tell
from quorum.errors import QuorumError

if TYPE_CHECKING:
    from quorum import Config, Run
    from quorum.pipeline.runner import Progress

INPUTS = "A video, a folder of images, a TUM or Replica folder, a ROS bag, a camera's number or a stream's URL."


def command(
    source: Annotated[str, Argument(metavar="INPUT", help=INPUTS)],
    output: Annotated[Path, Option("--output", "-o", metavar="RUN", help="The folder to write.")],
    config: Preset = "default",
    overrides: Overrides = None,
    start: Annotated[
        str | None, Option(metavar="WHEN", help="A frame from 0, or a time such as 12.5s or 1:30.")
    ] = None,
    end: Annotated[str | None, Option(metavar="WHEN", help="The first frame or time to leave out.")] = None,
    stride: Annotated[int | None, Option(metavar="N", help="Take every N-th frame.")] = None,
    topic: Annotated[str | None, Option(metavar="NAME", help="The camera, if a ROS bag has several.")] = None,
    intrinsics: Annotated[
        str | None, Option("--intrinsics", "--calibration", metavar="FILE", help="A camera.json, or fx,fy,cx,cy.")
    ] = None,
    depth: Annotated[Path | None, Option(metavar="PATH", help="A sensor's depth.txt, or folder of images.")] = None,
    depth_scale: Annotated[float | None, Option(metavar="UNITS", help="The depth images' value for one metre.")] = None,
    poses: Annotated[Path | None, Option(metavar="FILE", help="A known camera-to-world trajectory.")] = None,
    earlier: Annotated[Path | None, Option("--map", metavar="RUN", help="An earlier run to bring up to date.")] = None,
    view: Annotated[bool, Option("--view", help="Show the run in a browser while it is being made.")] = False,
    port: Annotated[int, Option(min=0, max=65535, help="For --view. If it is taken, or 0, any free one.")] = 8080,
    video: Annotated[bool, Option("--video", help="Also write video.mp4: input, field, depth and map.")] = False,
    device: DeviceChoice = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in RUN from where it was interrupted.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Find the camera's path and build the map. Ctrl-C finishes with the frames so far."""
    units = [] if depth_scale is None else [f"inputs.depth_scale={depth_scale}"]
    settings = quorum.load_config(config, [*(overrides or ()), *units])
    known = {"intrinsics": _numbers_or_file(intrinsics) if intrinsics else None, "depth": depth, "poses": poses}
    options = {"start": start, "end": end, "stride": stride, "topic": topic, "earlier": earlier, "resume": resume}
    preload("quorum.pipeline.runner")
    if video:
        _check_video(source, output, overwrite, resume)
    with ExitStack() as held:
        viewer = watcher = None
        if view:
            from quorum.cli.watching import Watcher
            from quorum.viewer import Viewer

            viewer = held.enter_context(Viewer(port, output.resolve().name))
            watcher = held.enter_context(closing(Watcher(viewer)))
            show(viewer.url)
        interrupts = Interrupts()

        def watch(progress: "Progress") -> None:
            interrupts.armed = True
            if watcher is not None:
                watcher(progress)

        try:
            with interrupts:
                run = run_with_progress(
                    source, output, settings, device, overwrite, watch, stop=interrupts.stop, **known, **options
                )
        except KeyboardInterrupt:
            tell("Stopped. To continue, repeat the command with --resume.")
            raise Exit(interrupts.status) from None
        except QuorumError as error:
            if not interrupts.stop.is_set():
                raise
            tell(f"error: {error}")
            raise Exit(interrupts.status) from None
        if interrupts.armed:
            _summarise(run, output, revisit=earlier is not None)
        else:
            show(f"The run in {output} is already finished.")
        if run.report.partial:
            tell("To continue, repeat the command with --resume.")
            raise Exit(interrupts.status)
        if video:
            from quorum.export.video import NAME, export_video

            if interrupts.armed or overwrite or not (output / NAME).exists():  # one that is there may be an older run's
                show(f"Wrote {export_video(run, output, overwrite, source)}.")
        if viewer is not None and watcher is not None:
            watcher.close()
            if watcher.problem is not None:
                tell(f"warning: the live view could not always be drawn: {watcher.problem!r}")
            if sys.stdin and sys.stdin.isatty() and not interrupts.stop.is_set():  # a script must not wait for ever
                viewer.show(run)
                tell(f"The finished run is at {viewer.url}. Press Ctrl-C to stop.")
                with suppress(KeyboardInterrupt):
                    while True:
                        time.sleep(3600)


def run_with_progress(
    source: str | Path,
    output: Path,
    config: "Config",
    device: Device | None,
    overwrite: bool,
    watch: Callable[["Progress"], None] = lambda _: None,
    **options: Any,
) -> "Run":
    """Call `quorum.run` under a progress bar, then print its warnings."""
    from quorum.sources import display_name, is_live

    with progress_bar(display_name(source) if is_live(source) else Path(source).name) as update:

        def both(progress: "Progress") -> None:
            watch(progress)
            update(progress)

        name = device.value if device else None
        run = quorum.run(source, output, config=config, device=name, overwrite=overwrite, progress=both, **options)
    for warning in run.report.warnings:
        tell(f"warning: {warning}")
    return run


def _summarise(run: "Run", output: Path, *, revisit: bool) -> None:
    report = run.report
    if report.resumed:
        show(f"Resumed after {report.resumed} frames.")
    dropped = f", and dropped {report.dropped} to keep up" if report.dropped else ""
    show(
        f"Tracked {report.tracked} of {report.frames} frames in {report.seconds:.1f} s on {report.backend}{dropped}. "
        f"Keyframes: {report.keyframes}; segments: {report.segments}; focal length: {run.camera.fx:.1f} px; "
        f"objects: {len(run.map.objects)}."
    )
    show(f"Scale: {run.map.scale}.")
    if revisit:
        counts = Counter(thing.status for thing in run.map.objects if thing.part_of is None)
        show(
            f"Visit {run.map.visits}: " + ", ".join(f"{count} {status}" for status, count in counts.most_common()) + "."
        )
    show(f"Saved {'a partial run ' * report.partial}in {output}; report.html there shows the map.")


def _check_video(source: str, output: Path, overwrite: bool, resume: bool) -> None:
    """Refuse now what would otherwise fail after the whole run."""
    from quorum.export.files import spare_input
    from quorum.export.video import NAME
    from quorum.pipeline.folder import check_writable
    from quorum.pipeline.result import is_finished
    from quorum.sources import is_live

    if is_live(source):
        raise QuorumError("--video reads the input again, which a camera or a stream does not allow")
    spare_input(output, [NAME], None, source)
    check_writable(output, [NAME], overwrite or (resume and is_finished(output)))


def _numbers_or_file(text: str) -> list[float] | Path:
    try:
        return Path(text) if Path(text).exists() else [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        return Path(text)
