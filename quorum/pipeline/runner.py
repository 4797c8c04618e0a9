"""One call from an input on disk to a saved run."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from quorum.config import Config, load_config
from quorum.config.load import with_settings
from quorum.errors import QuorumError
from quorum.mapping.overrides import apply_overrides
from quorum.models import Encoder
from quorum.pipeline.folder import existing
from quorum.pipeline.inputs import Inputs
from quorum.pipeline.result import RUN_FILES, Run, check_output
from quorum.pipeline.session import Session
from quorum.pipeline.stack import Stack
from quorum.sources import known_camera, open_source
from quorum.visits import check_revisitable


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
    intrinsics: str | Path | Sequence[float] | None = None,
    depth: str | Path | None = None,
    poses: str | Path | None = None,
    earlier: str | Path | Run | None = None,
    stack: Stack | None = None,
    device: str | None = None,
    overwrite: bool = False,
    progress: Callable[[Progress], None] | None = None,
) -> Run:
    """Track and map a video, image folder, TUM folder or Replica scene, and save the run in `output` if that is given.

    `intrinsics` is a calibration file or fx, fy, cx, cy. `depth` and `poses` name a sensor's images and a trajectory.
    `earlier` is a run of the same place, whose map this visit brings up to date.
    """
    start = time.perf_counter()
    notify = progress or (lambda _: None)
    lens = "camera.calibration" if isinstance(intrinsics, str | Path) else "camera.intrinsics"
    known = {lens: intrinsics, "inputs.depth": depth, "inputs.poses": poses}
    settings = with_settings(load_config(config, overrides), {k: v for k, v in known.items() if v is not None})
    if output is not None:
        if Path(output).resolve() == Path(input).resolve():
            raise QuorumError(f"{output} is the input; choose another folder for the run")
        check_output(Path(output), overwrite)
    source = open_source(input)
    remembered = Run.load(earlier) if isinstance(earlier, str | Path) else earlier
    camera, inputs = known_camera(settings.camera, (source.width, source.height)), Inputs.open(settings.inputs, source)

    posed = all(given is not None for given in (camera, inputs.depth, inputs.poses))
    session = Session(settings, device=device, camera=camera, focal_hint=source.focal_hint, stack=stack, posed=posed)
    if remembered is not None:
        check_revisitable(
            remembered.map, None if session.stack.encoder is None else session.stack.encoder.language_model
        )
    with closing(source.frames()) as frames:
        session.preview(frames)
    count, listed, with_depth, with_pose = 0, 0, 0, 0
    with closing(source.frames()) as frames:
        for count, frame in enumerate(frames, 1):
            metres = inputs.depth.of(frame) if inputs.depth else None
            pose = inputs.poses.of(frame) if inputs.poses else None
            session.track(frame.image, frame.timestamp, metres, pose)
            listed, with_depth, with_pose = (
                frame.position + 1,
                with_depth + (metres is not None),
                with_pose + (pose is not None),
            )
            notify(Progress(count, source.length_hint, session.keyframes))
    notify(Progress(count, count, session.keyframes, finishing=True))
    result = session.finish()

    partial = [
        f"{given.path} covers {covered} of the {count} frames"
        for given, covered in ((inputs.depth, with_depth), (inputs.poses, with_pose))
        if given is not None and covered < count
    ]
    miscounts = [] if source.listed_times else inputs.miscounts(listed)
    result.report.warnings = [*source.warnings, *miscounts, *partial, *result.report.warnings]
    if remembered is not None:
        result = _revisit(result, remembered, session.stack.encoder, output)
        result.map = apply_overrides(result.map, session.movability)
    result.report.seconds = time.perf_counter() - start
    if output is not None:
        result.save(output, overwrite)
    return result


def _revisit(result: Run, earlier: Run, encoder: Encoder | None, output: str | Path | None) -> Run:
    try:
        return result.revisiting(earlier, encoder)
    except QuorumError as error:
        # The work is worth keeping, but never in place of a run that holds the memory of earlier visits.
        if output is None or existing(Path(output), RUN_FILES):
            raise
        result.report.warnings.append(str(error))
        result.save(output)
        raise QuorumError(f"{error}; its own map is saved in {output}") from error
