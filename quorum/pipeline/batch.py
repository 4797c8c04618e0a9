"""Many clips in, a folder of runs out."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from quorum.config import Config, load_config
from quorum.errors import QuorumError
from quorum.pipeline.cluster import connected, distribute, share_out
from quorum.pipeline.folder import check_writable, current, staged
from quorum.pipeline.result import Report, is_finished, read_input
from quorum.pipeline.runner import Progress, run
from quorum.pipeline.session import choose_device
from quorum.pipeline.stack import Stack, load_stack
from quorum.sources import display_name, is_live
from quorum.sources.finding import find_clips

NAMES = ".batch.json"  # which clip has which folder, so that a later batch with other clips agrees


@dataclass(frozen=True)
class Outcome:
    """What became of one clip. It has a `report` unless it failed, and then an `error`."""

    input: Path
    output: Path
    status: Literal["done", "resumed", "skipped", "failed"]
    report: Report | None = None
    error: str | None = None


def batch(
    inputs: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    config: str | Path | Config = "default",
    overrides: Sequence[str] = (),
    device: str | None = None,
    workers: int | None = None,
    address: str | None = None,
    overwrite: bool = False,
    progress: Callable[[Outcome, int, int], None] | None = None,
) -> list[Outcome]:
    """Run every clip in `inputs`, which are clips or folders of them, and save each in a folder of its own in `output`.

    Finished clips are skipped and unfinished ones resumed, unless `overwrite` starts them all again. `address` is that
    of a Ray cluster; by default a private one is started. `progress` gets each outcome, its number and the total.
    """
    settings, root = load_config(config, overrides), Path(output).resolve()
    given = [inputs] if isinstance(inputs, str | Path) else inputs
    if live := next(filter(is_live, given), None):
        raise QuorumError(f"{display_name(live)} is a camera or a stream, and a batch takes only files and folders")
    if workers is not None and workers < 1:
        raise QuorumError(f"a batch needs at least one worker, not {workers}")
    if root in (Path(path).resolve() for path in given):
        raise QuorumError(f"{output} is an input; choose another folder for the runs")
    if not (clips := find_clips(map(Path, given), excluded=root)):
        raise QuorumError(f"there is no video, bag or folder of images in {', '.join(map(str, given))}")
    check_writable(root, [NAMES], overwrite=True)
    gpu = choose_device(device).type == "cuda" if address is None else device != "cpu"

    outcomes: dict[Path, Outcome] = {}
    with connected(address) as nodes:
        jobs = list(zip(clips, assign_folders(clips, root), strict=True))
        share = share_out(nodes, len(jobs), workers, gpu)
        for (clip, folder), result in distribute(Mapper(settings, device, overwrite), jobs, share):
            outcomes[clip] = Outcome(clip, folder, "failed", error=result) if isinstance(result, str) else result
            if progress is not None:
                progress(outcomes[clip], len(outcomes), len(jobs))
    return [outcomes[clip] for clip in clips]


@dataclass
class Mapper:
    """Runs one clip after another, with models that it loads for the first."""

    settings: Config
    device: str | None
    overwrite: bool

    @cached_property
    def _stack(self) -> Stack:
        return load_stack(self.settings, choose_device(self.device))

    def __call__(self, job: tuple[Path, Path]) -> Outcome:
        (clip, folder), worked = job, False

        def note(_: Progress) -> None:
            nonlocal worked
            worked = True

        try:
            # A finished run is only compared with the clip and the settings, which needs no model.
            stack = self._stack if self.overwrite or not is_finished(folder) else None
            report = run(
                clip,
                folder,
                config=self.settings,
                stack=stack,
                device=self.device,
                overwrite=self.overwrite,
                resume=not self.overwrite,
                progress=note,
            ).report
        except (QuorumError, OSError) as error:
            return Outcome(clip, folder, "failed", error=str(error))
        return Outcome(clip, folder, "skipped" if not worked else "resumed" if report.resumed else "done", report)


def assign_folders(clips: Sequence[Path], root: Path) -> list[Path]:
    """Return each clip's folder: the one that it had before, or else its stem, numbered if that is taken."""
    try:
        names = TypeAdapter(dict[str, str]).validate_python(json.loads(current(root, NAMES).read_bytes()))
    except FileNotFoundError:
        names = {}
    except ValueError as error:
        raise QuorumError(f"{root / NAMES} is damaged; delete it") from error
    taken = {name.casefold() for name in names.values()}  # some file systems ignore case
    for clip in clips:
        if str(clip) not in names:
            stem = (clip.name if clip.is_dir() else clip.stem).lstrip(".") or "clip"
            choices = chain([stem], (f"{stem}-{number}" for number in count(2)))
            names[str(clip)] = next(n for n in choices if n.casefold() not in taken and _is_free(root / n, clip))
            taken.add(names[str(clip)].casefold())
    with staged(root, [NAMES]) as scratch:
        (scratch / NAMES).write_text(json.dumps(names, indent=2) + "\n", encoding="utf-8")
    return [root / Path(names[str(clip)]).name for clip in clips]


def _is_free(folder: Path, clip: Path) -> bool:
    """Tell whether a folder holds nothing, or a run of this very clip."""
    if not folder.is_dir():
        return not folder.exists()
    if not any(folder.glob("[!.]*")):
        return True
    try:
        origin = read_input(folder).origin
    except QuorumError:
        return False
    return origin is not None and origin.name == str(clip)
