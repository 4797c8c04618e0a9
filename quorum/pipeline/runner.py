"""One call from an input to a saved run."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

import numpy as np
from numpy.typing import NDArray

from quorum.config import Config, load_config
from quorum.config.load import with_settings
from quorum.errors import QuorumError
from quorum.mapping.overrides import apply_overrides
from quorum.pipeline.inputs import Inputs
from quorum.pipeline.intake import Intake
from quorum.pipeline.origin import Origin
from quorum.pipeline.result import SUMMARY, Run
from quorum.pipeline.session import Session, choose_device
from quorum.pipeline.stack import Stack, load_stack
from quorum.pipeline.workspace import Workspace, workspace
from quorum.sources import Source, display_name, is_live, known_camera, open_source
from quorum.visits import check_revisitable


@dataclass(frozen=True)
class Progress:
    """How far a run has come. `finishing` is set once the frames are used up and the final solve begins."""

    frames: int
    total: int | None
    keyframes: int
    finishing: bool = False
    pose: NDArray[np.float64] | None = field(default=None, compare=False)  # of the newest frame, as `Session.track`
    session: Session | None = field(default=None, compare=False)  # for its `snapshot`


def run(
    input: str | Path,  # noqa: A002
    output: str | Path | None = None,
    *,
    config: str | Path | Config = "default",
    overrides: Sequence[str] = (),
    start: int | str | None = None,
    end: int | str | None = None,
    stride: int | None = None,
    topic: str | None = None,
    intrinsics: str | Path | Sequence[float] | None = None,
    depth: str | Path | None = None,
    poses: str | Path | None = None,
    earlier: str | Path | Run | None = None,
    stack: Stack | None = None,
    device: str | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: Callable[[Progress], None] | None = None,
    stop: Event | None = None,
) -> Run:
    """Track and map a video, folder, ROS bag, camera or stream, and save the run in `output` if that is given.

    `start` and `end` are frame numbers, or times such as "12.5s". `intrinsics` is a calibration file or fx, fy, cx, cy.
    `depth` and `poses` name a sensor's images and a trajectory. `earlier` is a run of the same place, whose map this
    visit brings up to date. Setting `stop` finishes the run with the frames so far. `resume` continues the run in
    `output`; if that is finished, it is returned without a call to `progress`.
    """
    began = time.perf_counter()
    lens = "camera.calibration" if isinstance(intrinsics, str | Path) else "camera.intrinsics"
    named = {"start": start, "end": end, "stride": stride, "topic": topic, "depth": depth, "poses": poses}
    known = {lens: intrinsics} | {f"inputs.{name}": value for name, value in named.items()}
    settings = with_settings(load_config(config, overrides), {k: v for k, v in known.items() if v is not None})
    chosen, processor = settings.inputs, choose_device(device)
    if output is None and resume:
        raise QuorumError("resuming needs the folder of the run")
    if _same(output, input):
        raise QuorumError(f"{output} is the input; choose another folder for the run")

    with ExitStack() as held:

        def opened() -> Source:
            return held.enter_context(open_source(input, chosen.start, chosen.end, chosen.stride, chosen.topic))

        work = (
            None if output is None else held.enter_context(workspace(Path(output), overwrite=overwrite, resume=resume))
        )
        source = None if is_live(input) else opened()
        if source is not None and [file.name for file in source.files] == [SUMMARY]:
            raise QuorumError(f"{input} is a run, not an input; name the video or the folder of its frames")
        remembered = Run.load(earlier) if isinstance(earlier, str | Path) else earlier
        in_place = _same(output, earlier)
        origin = Origin.of(source or display_name(input), settings, remembered, in_place=in_place)
        if work is not None and work.finished(origin, processor.type):
            return Run.load(work.folder)
        if source is None and not (work and work.resuming):  # what a live input showed meanwhile is gone
            stack = stack or load_stack(settings, processor)  # first, as its frames do not wait
            source = opened()
        job = _Job(settings, source, stack, device, work, began)
        if remembered is not None:
            encoder = job.session.stack.encoder
            check_revisitable(remembered.map, None if encoder is None else encoder.language_model)
        job.track(progress or (lambda _: None), stop or Event())
        # A part must not replace a whole, and half a visit could not be taken out of a map again.
        if job.partial and work is not None and (work.occupied or in_place):
            raise QuorumError(f"stopped, and the run in {output} is as it was; continue with --resume")
        return job.finish(origin, remembered, in_place=in_place)


class _Job:
    """A session with its input and its output. Without a source it only finishes what a checkpoint holds."""

    def __init__(
        self,
        settings: Config,
        source: Source | None,
        stack: Stack | None,
        device: str | None,
        work: Workspace | None,
        began: float,
    ) -> None:
        self.source, self.work, self.began, self.intake = source, work, began, Intake()
        size = (source.width, source.height) if source else None
        camera = known_camera(settings.camera, size) if size else None
        self.inputs = Inputs(None, None) if source is None else Inputs.open(settings.inputs, source)
        posed = all(given is not None for given in (camera, self.inputs.depth, self.inputs.poses))
        hint = source.focal_hint if source else None
        self.session = Session(
            settings, device=device, camera=camera, focal_hint=hint, stack=stack, posed=posed, size=size
        )
        if work is not None and work.resuming:
            self.intake, self.session.state = work.checkpoint.load(self.session.outside)
            self.began -= self.intake.seconds
        self.resumed = len(self.intake.numbers)

    @property
    def partial(self) -> bool:
        return not (self.intake.complete or self.source is None or self.source.live)

    def track(self, notify: Callable[[Progress], None], stop: Event) -> None:
        session, source, work, numbers = self.session, self.source, self.work, self.intake.numbers
        if work is not None:
            work.begin()
        if source is not None and not self.intake.complete:
            if not (numbers or source.live):
                with closing(source.frames()) as frames:  # nothing is decoded unless a lens network reads them
                    session.preview(frames)
            with closing(self.intake.feed(session, source, self.inputs, stop)) as poses:
                for pose in poses:
                    if work is not None and work.due():
                        self._keep(wait=False)
                    notify(Progress(len(numbers), source.length_hint, session.keyframes, False, pose, session))
            source.close()
            self._keep(wait=True)  # finishing changes the state, so a partial run too is continued from here
        notify(Progress(len(numbers), len(numbers), session.keyframes, finishing=True, session=session))

    def _keep(self, *, wait: bool) -> None:
        if self.work is not None and self.session.keyframes:
            self.intake.seconds = time.perf_counter() - self.began
            self.work.keep((self.intake, self.session.state), self.session.outside, wait=wait)

    def finish(self, origin: Origin, earlier: Run | None, *, in_place: bool) -> Run:
        result, intake, work = self.session.finish(), self.intake, self.work
        report, result.origin, result.taken = result.report, origin, intake.numbers
        report.dropped, report.partial, report.resumed = intake.dropped, self.partial, self.resumed
        report.warnings = [*intake.warnings, *report.warnings, *(work.warnings if work else ())]
        if self.partial:
            report.warnings.insert(0, f"this run is partial: it was stopped after frame {intake.numbers[-1]}")
        if work is not None:
            report.stages["checkpoints"] = work.seconds
        if earlier is not None:
            result = self._revisit(result, earlier, in_place=in_place)
        return self._save(result)

    def _revisit(self, result: Run, earlier: Run, *, in_place: bool) -> Run:
        try:
            result = result.revisiting(earlier, self.session.stack.encoder)
        except QuorumError as error:
            # The work is worth keeping, but never in place of a run that holds the memory of earlier visits.
            if self.work is None or self.work.occupied or in_place:
                raise
            result.report.warnings.append(str(error))
            self._save(result)
            raise QuorumError(f"{error}; its own map is saved in {self.work.folder}") from error
        result.map = apply_overrides(result.map, self.session.movability)  # for what the comparison has added
        return result

    def _save(self, result: Run) -> Run:
        result.report.seconds = time.perf_counter() - self.began
        if self.work is not None:
            self.work.save(result)
        return result


def _same(first: object, second: object) -> bool:
    paths = [Path(path).resolve() for path in (first, second) if isinstance(path, str | Path)]
    return len(paths) == 2 and paths[0] == paths[1]
