"""A finished run, and its folder."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import PositiveFloat, TypeAdapter

from quorum.config.load import recall_config, to_toml
from quorum.config.schema import Config
from quorum.errors import QuorumError
from quorum.geometry import Camera
from quorum.geometry.similarity import Similarity
from quorum.geometry.zoom import Zooms
from quorum.mapping import Answer, Map, Query
from quorum.models import Encoder
from quorum.pipeline.folder import check_writable, current, existing, staged
from quorum.pipeline.origin import Origin
from quorum.sources import read_camera, read_trajectory, write_camera, write_trajectory
from quorum.visits import revisit

FORMAT, VERSION = "quorum-run", 1
TRAJECTORY = "trajectory.txt"
FRAMES = "frames.txt"
INPUT = "input.json"
CAMERA = "camera.json"
FOCALS = "focals.txt"
MAP = "map.safetensors"
CONFIG = "config.toml"
SUMMARY = "summary.png"
PAGE = "report.html"
REPORT = "report.json"
RUN_FILES = (TRAJECTORY, FRAMES, INPUT, CAMERA, FOCALS, MAP, CONFIG, SUMMARY, PAGE, REPORT)


@dataclass
class Report:
    """What happened during a run."""

    frames: int
    tracked: int
    keyframes: int
    segments: int
    loops: int
    seconds: float
    backend: str
    scale_source: str
    warnings: list[str] = field(default_factory=list)
    stages: dict[str, float] = field(default_factory=dict)  # seconds in each
    inputs: list[str] = field(default_factory=list)  # which of intrinsics, depth and poses were given
    dropped: int = 0  # frames of a live input that passed while earlier ones were being tracked
    partial: bool = False  # stopped before the input's end
    resumed: int = 0  # frames that came from a checkpoint


@dataclass(frozen=True)
class Taken:
    """What `input.json` holds."""

    origin: Origin | None
    frames: list[int] | None
    zooms: dict[int, PositiveFloat] = field(default_factory=dict)


@dataclass(eq=False)
class Run:
    """The poses of the tracked frames, with the camera and the map."""

    timestamps: NDArray[np.float64] = field(repr=False)  # (n,) seconds
    poses: NDArray[np.float64] = field(repr=False)  # (n, 4, 4) T_world_camera
    frames: NDArray[np.int64] = field(repr=False)  # (n,) indices among the frames that were taken, as in the map
    segments: NDArray[np.int64] = field(repr=False)  # (n,)
    camera: Camera
    map: Map = field(repr=False)
    report: Report
    config: Config = field(repr=False)
    origin: Origin | None = field(default=None, repr=False)  # None if the frames were handed to a Session
    taken: list[int] | None = field(default=None, repr=False)  # the input's numbers of the frames; None for all
    zooms: Zooms = field(default_factory=Zooms, repr=False)  # which the map's views and masks have undone

    @property
    def numbering(self) -> NDArray[np.int64]:
        """The input's own number for each frame that was taken, tracked or not: (report.frames,)."""
        return np.arange(self.report.frames) if self.taken is None else np.array(self.taken, np.int64)

    @property
    def input_frames(self) -> NDArray[np.int64]:
        """The input's own number for each tracked frame: (n,)."""
        return self.frames if self.taken is None else self.numbering[self.frames]

    def camera_of(self, frame: int) -> Camera:
        """Return the camera that filmed one of `frames`, which is `camera` unless the lens zoomed."""
        return self.camera.zoomed(self.zooms.of(frame))

    def query(self, text: str | Query, limit: int | None = None) -> Answer:
        """Return the objects that a question asks for, as `Map.query` does."""
        return self.map.query(text, limit)

    def transformed(self, change: Similarity) -> "Run":
        """Return the same run in another world frame."""
        return replace(self, poses=change.poses(torch.from_numpy(self.poses)).numpy(), map=self.map.transformed(change))

    def revisiting(self, earlier: "Run", encoder: Encoder | None = None) -> "Run":
        """Return this run in the frame of an earlier one of the same place, with that map brought up to date."""
        world, change = revisit(earlier.map, self.map, encoder)
        warnings = list(self.report.warnings)
        if max(self.report.segments, len(earlier.map.views.segments.unique())) > 1:
            warnings.append("only the largest segment of each visit is in the updated map")
        if not len(earlier.map.masks):
            warnings.append(
                "the earlier map is from release 0.1, whose coarse depth can show false changes; run it again"
            )
        report = replace(self.report, scale_source=world.scale.source, warnings=warnings)
        return replace(self.transformed(change), map=world, report=report)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the run's files. `overwrite` replaces those of an earlier run, and nothing else."""
        from quorum.pipeline.page import write_page  # both import this module
        from quorum.pipeline.summary import draw_summary

        folder = Path(folder)
        check_output(folder, overwrite)
        with staged(folder, RUN_FILES) as scratch:
            write_trajectory(scratch / TRAJECTORY, self.timestamps, self.poses)
            table = np.column_stack([self.input_frames, self.segments])
            np.savetxt(scratch / FRAMES, table, "%d", header="frame segment")
            taken = Taken(self.origin, self.taken, self.zooms.factors)
            (scratch / INPUT).write_text(json.dumps(asdict(taken)) + "\n", encoding="utf-8")
            write_camera(scratch / CAMERA, self.camera)
            focals = np.column_stack([self.input_frames, [self.camera.fx * self.zooms.of(n) for n in self.frames]])
            np.savetxt(scratch / FOCALS, focals, ["%d", "%.2f"], header="frame fx")
            self.map.save(scratch / MAP)
            (scratch / CONFIG).write_text(to_toml(self.config), encoding="utf-8")
            write_page(self, scratch / PAGE, draw_summary(self, scratch / SUMMARY))
            report = {"format": FORMAT, "version": VERSION} | asdict(self.report) | _about(self.map)
            (scratch / REPORT).write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: str | Path) -> "Run":
        """Read a folder that `save` wrote."""
        folder = Path(folder)
        header = read_report(folder)
        if header is None:
            raise QuorumError(f"{folder} is not a run: it has no {REPORT} written by `quorum run`")
        if header.get("version") != VERSION:
            raise QuorumError(f"{folder} has run format {header.get('version')}, but this QUORUM reads {VERSION}")
        needed = (TRAJECTORY, FRAMES, CAMERA, MAP, CONFIG)
        paths = {name: current(folder, name) for name in needed}
        if missing := [name for name, path in paths.items() if not path.is_file()]:
            raise QuorumError(f"the run in {folder} has lost {', '.join(missing)}")
        timestamps, poses = read_trajectory(paths[TRAJECTORY])
        try:
            report = TypeAdapter(Report).validate_python(header)
            table = np.loadtxt(paths[FRAMES], np.int64) if len(poses) else np.empty(0, np.int64)
            frames, segments = table.reshape(len(poses), 2).T
        except ValueError as error:
            raise QuorumError(f"the run in {folder} is damaged: {REPORT} or {FRAMES} does not fit it") from error
        camera, config = read_camera(paths[CAMERA]), recall_config(paths[CONFIG])
        given, world = read_input(folder), Map.load(paths[MAP])
        if given.frames is not None:
            if len(given.frames) != report.frames or not np.isin(frames, given.frames).all():
                raise QuorumError(f"the run in {folder} is damaged: {INPUT} does not fit it")
            frames = np.searchsorted(given.frames, frames)
        elif len(frames) and frames.max() >= report.frames:
            raise QuorumError(f"the run in {folder} has lost {INPUT}")
        extras = given.origin, given.frames, Zooms(given.zooms)
        return cls(timestamps, poses, frames, segments, camera, world, report, config, *extras)


load = Run.load


def check_output(folder: Path, overwrite: bool) -> None:
    """Raise unless a run can be saved in the folder."""
    if (taken := existing(folder, RUN_FILES)) and read_report(folder) is None:
        raise QuorumError(f"{folder} is not a run, and saving one would replace its {taken[0]}; choose another folder")
    check_writable(folder, RUN_FILES, overwrite)


def _about(world: Map) -> dict[str, Any]:
    return {
        "scale_uncertainty": world.scale.uncertainty,
        "ground": world.ground and asdict(world.ground),
        "objects": len(world.objects),
        "visits": world.visits,
    }


def is_finished(folder: Path) -> bool:
    """Return whether a folder holds a run that reached the end of its input."""
    return (report := read_report(folder)) is not None and not report.get("partial")


def read_input(folder: Path) -> Taken:
    """Return what a saved run says of its input."""
    try:
        return TypeAdapter(Taken).validate_python(json.loads(current(folder, INPUT).read_bytes()))
    except FileNotFoundError:  # releases 0.1 and 0.2 did not write it
        return Taken(None, None)
    except ValueError as error:
        raise QuorumError(f"the run in {folder} is damaged: {INPUT} cannot be read") from error


def read_report(folder: Path) -> dict[str, Any] | None:
    """Return the content of a run's report, or None if the folder holds no run."""
    try:
        report = json.loads(current(folder, REPORT).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return report if isinstance(report, dict) and report.get("format") == FORMAT else None
