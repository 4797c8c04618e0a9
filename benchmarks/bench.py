"""The data and the saved runs that the sections of results.py share."""

import json
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from commands import Cost, cost_of, output_of

from quorum.pipeline.result import REPORT

HERE = Path(__file__).resolve().parent
GROUPS = {
    "real": "Real",
    "boxes": "Boxes",
    "still": "Still rooms",
    "still-fresh": "Fresh still rooms",
    "dynamic": "Dynamic rooms",
    "dynamic-fresh": "Fresh dynamic rooms",
}
STILL, DYNAMIC = ("still", "still-fresh"), ("dynamic", "dynamic-fresh")


@dataclass(frozen=True)
class Job:
    """One `quorum run`."""

    source: Path
    run: Path
    options: tuple[str | Path, ...] = ()

    def report(self) -> dict[str, Any]:
        """Return the saved report, which is empty unless the run reached the end of its input."""
        report = json.loads((self.run / REPORT).read_text()) if (self.run / REPORT).is_file() else {}
        return {} if report.get("partial") else report


@dataclass(frozen=True)
class Bench:
    data: Path
    output: Path
    device: str = "cpu"
    workers: int = 2
    peer: str = "tum_fr1_xyz"

    def inputs(self, group: str) -> list[Path]:
        """Return the sequences in a folder of the data. Timed inputs may be video files too."""
        return sorted(path for path in (self.data / group).glob("[!.]*") if path.is_dir() or group == "timed")

    def needed(self, *groups: str) -> list[Path]:
        """Return the inputs of some folders, of which there must be any."""
        if not (found := [path for group in groups for path in self.inputs(group)]):
            raise FileNotFoundError(f"{self.data} has nothing in {', '.join(groups)}")
        return found

    def jobs(self, group: str) -> list[Job]:
        """Return the runs of a group with default settings."""
        return [Job(source, self.output / "runs" / group / source.name) for source in self.inputs(group)]

    def finished(self, groups: Sequence[str]) -> dict[str, list[Job]]:
        """Make the default runs of those groups that the data has, and return them."""
        self.needed(*groups)
        found = {group: jobs for group in groups if (jobs := self.jobs(group))}
        self.finish(job for jobs in found.values() for job in jobs)
        return found

    def finish(self, jobs: Iterable[Job]) -> None:
        """Make the runs that are not saved yet, side by side on one thread each."""
        with ThreadPoolExecutor(self.workers) as pool:
            missing = [job for job in jobs if not job.report()]
            list(pool.map(lambda job: self._run(job, one_thread=True), missing))

    def timed(self, job: Job) -> Cost:
        """Return what a run takes with the machine to itself. One that was saved without that is made again."""
        record = job.run.with_name(f"{job.run.name}.cost.json")
        if not (record.is_file() and job.report()):
            record.write_text(json.dumps(self._run(job, one_thread=False)))
        return Cost(*json.loads(record.read_text()))

    def timing(self, source: Path, config: str) -> Job:
        """Return the run of a timed input, which is the one that is scored if the input is in a group too."""
        scored = (job for group in GROUPS for job in self.jobs(group) if job.source.samefile(source))
        own = Job(source, self.output / "runs" / f"timed-{config}" / source.name, ("--config", config))
        return next(scored, own) if config == "default" else own

    def sample(self) -> Job:
        """Return a finished run on which to time the interfaces."""
        job = self.timing(self.data / "timed" / self.peer, "default")
        self.finish([job])
        return job

    def printed(self, name: str, *command: str | Path) -> str:
        """Return what a command prints, which is kept under a name so that it runs once."""
        file = self.output / "printed" / f"{name}.txt"
        if not file.is_file():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(output_of(*command), encoding="utf-8")
        return file.read_text(encoding="utf-8")

    def script(self, name: str, *arguments: str | Path) -> str:
        """Return what another benchmark prints."""
        return self.printed(name, sys.executable, HERE / f"{name}.py", *arguments)

    def _run(self, job: Job, one_thread: bool) -> Cost:
        print(f"Running {job.run}", file=sys.stderr)
        options = *job.options, "--device", self.device, "--overwrite"
        return cost_of("run", job.source, "-o", job.run, *options, one_thread=one_thread)
