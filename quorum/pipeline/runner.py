"""One call from an input on disk to a saved run."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from quorum.config import Config, load_config
from quorum.errors import QuorumError
from quorum.pipeline.result import Run, check_output
from quorum.pipeline.session import Session
from quorum.sources import open_source, read_camera


@dataclass(frozen=True)
class Progress:
    """How far a run has come. `finishing` is set once the frames are used up and the final solve begins."""

    frames: int
    total: int | None
    keyframes: int
    finishing: bool = False


def run(
    input: str | Path,  # noqa: A002
    output: str | Path | None = None,
    *,
    config: str | Path | Config = "default",
    overrides: Sequence[str] = (),
    device: str | None = None,
    overwrite: bool = False,
    progress: Callable[[Progress], None] | None = None,
) -> Run:
    """Track and map a video, image folder or TUM folder, and save the run in `output` if that is given."""
    start = time.perf_counter()
    notify = progress or (lambda _: None)
    settings = load_config(config, overrides)
    if output is not None:
        if Path(output).resolve() == Path(input).resolve():
            raise QuorumError(f"{output} is the input; choose another folder for the run")
        check_output(Path(output), overwrite)
    source = open_source(input)
    calibration = settings.camera.calibration
    camera = read_camera(calibration, (source.width, source.height)) if calibration else None

    session = Session(settings, device=device, camera=camera, focal_hint=source.focal_hint)
    count = 0
    with closing(source.frames()) as frames:
        for count, frame in enumerate(frames, 1):
            session.track(frame.image, frame.timestamp)
            notify(Progress(count, source.length_hint, session.keyframes))
    notify(Progress(count, count, session.keyframes, finishing=True))
    result = session.finish()

    result.report.warnings = source.warnings + result.report.warnings
    result.report.seconds = time.perf_counter() - start
    if output is not None:
        result.save(output, overwrite)
    return result
