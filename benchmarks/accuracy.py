"""The sections of results.py that score saved runs."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Any

import depth as depth_benchmark
import metric
import numpy as np
import objects as object_benchmark
import visits as visit_benchmark
from bench import DYNAMIC, GROUPS, STILL, Bench, Job
from commands import QUORUM
from harness import table

import quorum
from quorum.evaluation.motion import DEPTH, RGB, evaluate_motion, saved_runner
from quorum.evaluation.motion_scores import MotionScore
from quorum.evaluation.replica import evaluate_replica, saved_mapper
from quorum.evaluation.semantic import FIGURES, SETTINGS
from quorum.evaluation.semantic_report import HEADINGS
from quorum.evaluation.tables import cell
from quorum.evaluation.trajectory import score_trajectory
from quorum.sources import read_camera, read_trajectory
from quorum.sources.depth import DEPTH_LIST
from quorum.sources.tum import FRAME_LIST, read_frame_list

MOTION = {
    '"What is moving", AP': ("{moving_ap:.3f}", None),
    '"What could move", AP': ("{could_move_ap:.2f}", None),
    "The same, among the true objects that the map has": ("{could_move_mapped_ap:.2f}", None),
    "Calibration error": ("{calibration_error:.3f}", None),
    "Brier score (the base rate's)": ("{brier:.3f} ({base_rate_brier:.3f})", None),
    "Mask IoU": ("{mask_iou:.2f}", None),
    "Distance from the true track": ("{placement_m:.2f} m", None),
    "False movers": ("{false_movers} of {objects}", None),
    "AP, moving / could move, by semantics only": ("{moving_ap:.2f} / {could_move_ap:.2f}", "semantics only"),
    "By the prior only": ("{moving_ap:.2f} / {could_move_ap:.2f}", "prior only"),
    "By observed motion only": ("{moving_ap:.2f} / {could_move_ap:.2f}", "observed motion only"),
    "Region AP on noisy depth, and false flags": ("{region_ap:.2f}, {false_flags:.1%}", "with uncertainty"),
    "The same without uncertainty": ("{region_ap:.2f}, {false_flags:.1%}", "no uncertainty"),
}


def rows_of(bench: Bench, groups: Sequence[str]) -> Iterator[tuple[str, list[Job]]]:
    """Yield a title and its runs: each real sequence alone, and each other group as one."""
    for group, jobs in bench.finished(groups).items():
        if group == "real":
            yield from ((f"`{job.source.name}`", [job]) for job in jobs)
        else:
            yield f"{GROUPS[group]} ({len(jobs)})", jobs


def spread(values: Sequence[float | None], style: str, mean: bool = False) -> str:
    """Return the range of some figures, after their mean if that is wanted, and count those that are undefined."""
    known = [value for value in values if value is not None]
    if not known:
        return "-"
    low, high = (format(end(known), style) for end in (min, max))
    text = low if low == high else f"{fmean(known):{style}} ({low} to {high})" if mean else f"{low} to {high}"
    return text if len(known) == len(values) else f"{text}; none for {len(values) - len(known)}"


def trajectories(bench: Bench) -> str:
    def measure(job: Job) -> tuple[float | None, ...]:
        run, truth = quorum.load(job.run), read_trajectory(job.source / "groundtruth.txt")
        times = np.array([time for time, _ in read_frame_list(job.source / FRAME_LIST)])
        score = score_trajectory((run.timestamps, run.poses), truth, times)
        lenses = (job.source / name for name in ("truth_camera.json", "camera.json"))
        focal = next((read_camera(path).fx for path in lenses if path.is_file()), None)
        path = score.ate_cm, score.rotation_deg, score.tracked, run.report.segments
        return *path, run.camera.fx, focal, 1000 * run.camera.readout

    rows, styles = [], (".2f", ".1%", "d", ".0f", ".0f", ".0f")
    for title, jobs in rows_of(bench, list(GROUPS)):
        ate, *others = zip(*map(measure, jobs), strict=True)
        rows.append([title, spread(ate, ".2f", mean=True), *map(spread, others, styles)])
    return table(["Sequence", "ATE", "Rotation, °", "Tracked", "Segments", "Focal length", "True", "Readout, ms"], rows)


def depth(bench: Bench) -> str:
    rows = []
    for title, jobs in rows_of(bench, ["real", *STILL, *DYNAMIC]):
        known = [job for job in jobs if (job.source / DEPTH_LIST).is_file()]
        if scores := [depth_benchmark.figures(job.source, quorum.load(job.run)) for job in known]:
            _, covered, error, sure, sure_error = zip(*scores, strict=True)
            cells = spread(covered, ".0%"), spread(error, ".3f", mean=True), spread(sure, ".0%")
            rows.append([title, *cells, spread(sure_error, ".3f")])
    return table(["Set", "Pixels with depth", "AbsRel", "Confident pixels", "AbsRel there"], rows)


def scale(bench: Bench) -> str:
    file = bench.data / "up.json"
    axes, rows, errors, within = json.loads(file.read_text()) if file.is_file() else {}, [], [], 0
    for title, jobs in rows_of(bench, ["real", *STILL, *DYNAMIC]):
        scores = []
        for job in jobs:
            up = axes.get(job.source.name, "none") if job.source.parent.name == "real" else "z"
            run = quorum.load(job.run)
            error, tilt = metric.score(run, job.source, up)
            scores.append((error, run.map.scale.uncertainty, tilt))
            errors.append(np.inf if error is None else abs(error))
            within += errors[-1] <= (run.map.scale.uncertainty or 0)
        rows.append([title, *map(spread, zip(*scores, strict=True), ("+.1%", ".1%", ".2f"))])
    summary = f"The median scale error is {median(errors):.1%}, and {within} of {len(errors)} are within the deviation."
    return table(["Set", "Scale error", "Stated deviation", "Vertical, °"], rows) + f"\n{summary}"


def segmentation(bench: Bench) -> str:
    rows = []
    for group, jobs in bench.finished(STILL).items():
        root, folder = bench.data / group, bench.output / "scores" / f"segmentation-{group}"
        evaluation = whole(evaluate_replica(root, saved_mapper(jobs[0].run.parent, root), folder, overwrite=True))
        rows.append([GROUPS[group], "Sim(3)", *both_settings(evaluation.mean())])
        rows.append(["", "the first pose", *both_settings(evaluation.mean(first_pose=True))])
    return table(["Rooms", "Placed by", *HEADINGS], rows)


def true_geometry(bench: Bench) -> str:
    groups = dict.fromkeys(source.parent.name for source in bench.needed(*STILL))
    return table(["Rooms", *HEADINGS], [[GROUPS[g], *both_settings(posed_maps(bench, g)["mean"])] for g in groups])


def dimensions(bench: Bench) -> str:
    posed_maps(bench, "still")
    return bench.script("dimensions", bench.data / "still", bench.output / "runs" / "still-posed")


def posed_maps(bench: Bench, group: str) -> dict:
    """Map a group's rooms with their true geometry, and return the evaluation."""
    command = *QUORUM, "eval", "replica", bench.data / group, "--true-geometry", "--device", bench.device, "--json"
    name = f"{group}-posed"
    return json.loads(bench.printed(name, *command, "-o", bench.output / "runs" / name, "--overwrite"))


def both_settings(means: Mapping[str, Mapping[str, float | None]]) -> list[str]:
    return [" / ".join(cell(means[setting][figure], ".1f") for setting in SETTINGS) for figure in FIGURES]


def objects(bench: Bench) -> str:
    rows = []
    for title, jobs in rows_of(bench, STILL):
        maps = (object_benchmark.placed(quorum.load(job.run), job.source) for job in jobs)
        scores = [object_benchmark.score(world, job.source).figures for world, job in zip(maps, jobs, strict=True)]
        rows.append([title, *map(format, np.mean(scores, 0), (".0%", ".0%", ".2f", ".2f"))])
    return table(["Rooms", "First answer right", "Absent classes unanswered", "Instance precision", "Recall"], rows)


def motion(bench: Bench) -> str:
    found = bench.finished([*DYNAMIC, "boxes", *STILL, "real"])
    return motion_table({GROUPS[group]: motion_score(bench, jobs, RGB) for group, jobs in found.items()})


def motion_depth(bench: Bench) -> str:
    folder = bench.output / "runs" / "dynamic-depth"
    jobs = [Job(source, folder / source.name, ("--depth", source / DEPTH_LIST)) for source in bench.needed("dynamic")]
    bench.finish(jobs)
    return motion_table({"Dynamic rooms with depth": motion_score(bench, jobs, DEPTH)})


def motion_score(bench: Bench, jobs: Sequence[Job], given: str) -> MotionScore:
    root, runs = jobs[0].source.parent, jobs[0].run.parent
    folder = bench.output / "scores" / f"motion-{runs.name}"
    return whole(evaluate_motion(root, saved_runner(runs), folder, True, inputs=[given], still=True)).overall(given)


def motion_table(scores: Mapping[str, MotionScore]) -> str:
    def entry(score: MotionScore, style: str, ablation: str | None) -> str:
        figures = score.ablations.get(ablation, {}) if ablation else score.figures
        try:
            return style.format(**{key: value for key, value in figures.items() if value is not None})
        except KeyError:  # this set's truth does not define it
            return ""

    rows = [[title, *(entry(score, *how) for score in scores.values())] for title, how in MOTION.items()]
    return table(["", *scores], [row for row in rows if any(row[1:])])


def visits(bench: Bench) -> str:
    rows = []
    groups = dict.fromkeys(source.parent.name for source in bench.needed(*(f"{group}-again" for group in STILL)))
    for group in bench.finished([name.removesuffix("-again") for name in groups]):
        first = {job.source.name: job for job in bench.jobs(group)}
        again = [replace(job, options=("--map", first[job.source.name].run)) for job in bench.jobs(f"{group}-again")]
        bench.finish(again)
        found = []
        for job in again:
            world = object_benchmark.placed(quorum.load(job.run), job.source)
            found += visit_benchmark.pairs(world, (first[job.source.name].source, job.source))
        rows.append([GROUPS[group], *visit_benchmark.figures(found)])
    return table(["Rooms", "True changes", "Reports", "F1, displaced or removed", "F1, with the right one"], rows)


def exports(bench: Bench) -> str:
    jobs = bench.finished(["real"])["real"]
    return bench.script("exports", *(path for job in jobs for path in (job.run, job.source)))


def whole(evaluation: Any) -> Any:
    """Return an evaluation unless a scene failed, as the others' mean would flatter it."""
    if evaluation.failed:
        raise RuntimeError("; ".join(f"{name}: {reason}" for name, reason in evaluation.failed.items()))
    return evaluation
