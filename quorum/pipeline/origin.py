"""Where a run's frames came from, and reading them again."""

import hashlib
import math
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from quorum.config import Config
from quorum.config.load import flatten
from quorum.errors import QuorumError
from quorum.sources import Frame, Source, display_name, is_live, open_source

if TYPE_CHECKING:
    from quorum.pipeline.result import Run

PIECES, PIECE = 512, 1 << 16  # at most 32 MB are read to recognise an input
SAME_TIME = 1e-4  # seconds; trajectory.txt rounds its timestamps


@dataclass(frozen=True)
class Origin:
    """An input, which of its frames were taken, and what was done with them."""

    name: str  # an absolute path, a camera's index, or a stream's address without its secrets
    fingerprint: str | None  # None for a camera or a stream
    start: int | str | None = None
    end: int | str | None = None
    stride: int = 1
    topic: str | None = None
    # Whatever decides the result, with files as their fingerprints. Only a run of the same recipe can be resumed.
    recipe: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Source | str, settings: Config, earlier: "Run | None", *, in_place: bool) -> "Origin":
        """Describe a run of a source, or of the live input of this name. `in_place` says that it replaces `earlier`."""
        name, mark = (source, None) if isinstance(source, str) else (source.name, fingerprint(source.files))
        recipe: dict[str, Any] = {"the input": {"fingerprint": mark} if mark else name, "the earlier map": None}
        if earlier is not None:
            poses = b"" if in_place else earlier.map.views.T_world_camera.numpy().tobytes()
            recipe["the earlier map"] = {"fingerprint": hashlib.sha256(poses).hexdigest()}
        for key, value in flatten(settings.model_dump()):
            if isinstance(value, Path):
                recipe[key] = {"fingerprint": fingerprint(sorted(value.iterdir()) if value.is_dir() else [value])}
            else:
                recipe[key] = list(value) if isinstance(value, tuple) else value
        chosen = settings.inputs
        return cls(name, mark, chosen.start, chosen.end, chosen.stride, chosen.topic, recipe)


def fingerprint(files: Sequence[Path]) -> str:
    """Return a digest of the files' sizes and of evenly spread pieces of them, which a copy or a move keeps."""
    sizes = [(file, file.stat().st_size) for file in files if file.is_file()]
    digest = hashlib.sha256(repr([size for _, size in sizes]).encode())
    sampled = sizes[:: math.ceil(len(sizes) / PIECES) or 1]
    for path, size in sampled:
        with path.open("rb") as file:
            for start in range(0, size, max(PIECE, math.ceil(size / (PIECES // len(sampled))))):
                file.seek(start)
                digest.update(file.read(PIECE))
    return digest.hexdigest()


def frames_of(run: "Run", source: str | Path | None = None) -> Generator[Frame, None, None]:
    """Return the frames that a run took, tracked or not, at full size. `Frame.index` is as in `run.frames`.

    `source` is the input's present place, if it has moved or the run does not record it. It may be another copy of the
    same pictures, so it is only held to their size, number and times.
    """
    origin = run.origin or Origin("", None)
    if source is None:
        if run.origin is None:
            raise QuorumError("this run does not record its input; name it with --source")
        if origin.fingerprint is None:
            raise QuorumError(f"this run was made live from {origin.name}, whose frames were not kept")
        if not Path(origin.name).exists():
            raise QuorumError(f"the run's input is no longer at {origin.name}; name its new place with --source")
    elif is_live(source):
        raise QuorumError(f"{display_name(source)} is live, so it cannot show the run's frames again")
    opened = open_source(source or origin.name, origin.start, origin.end, origin.stride, origin.topic)
    if source is None and fingerprint(opened.files) != origin.fingerprint:
        raise QuorumError(f"{origin.name} has changed since the run was made; name the original with --source")
    if (opened.width, opened.height) != (run.camera.width, run.camera.height):
        raise QuorumError(
            f"{opened.name} is {opened.width}x{opened.height}, but the run was made from "
            f"{run.camera.width}x{run.camera.height} frames"
        )
    return _checked(opened, run)


def _checked(source: Source, run: "Run") -> Generator[Frame, None, None]:
    times, count = dict(zip(run.frames.tolist(), run.timestamps.tolist(), strict=True)), 0
    with source, closing(source.frames()) as frames:
        for count, frame in enumerate(frames, 1):
            if abs(times.get(frame.index, frame.timestamp) - frame.timestamp) > SAME_TIME:
                raise QuorumError(
                    f"{source.name} is not the run's input: frame {frame.position} is at {frame.timestamp:.3f} s, "
                    f"not {times[frame.index]:.3f} s"
                )
            yield frame
            if count == run.report.frames:
                return
    raise QuorumError(f"{source.name} is not the run's input: it has {count} frames, not {run.report.frames}")
