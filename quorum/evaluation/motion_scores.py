"""The figures of one run against what really moved."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from quorum.errors import QuorumError
from quorum.evaluation.motion_truth import Truth, rectangles
from quorum.evaluation.trajectory import MIN_POSES, associate
from quorum.evaluation.tum import GROUND_TRUTH
from quorum.geometry.registration import register
from quorum.mapping import language
from quorum.mapping.objects import MapObject
from quorum.models import text_encoder
from quorum.pipeline.result import Run
from quorum.sources.tum import read_trajectory

QUESTIONS = {"moving": "something that is moving", "could_move": "something that could move"}
BINS = 10
LEAST_SPREAD = 0.05  # metres across the true path, for it to fix the scale and the roll of the alignment
COVERED = 0.2  # the share of a mover's rectangles that true masks must fill, where there are no true objects

Figures = dict[str, float | None]


@dataclass
class MotionScore:
    """A figure that the truth does not define is None."""

    figures: Figures = field(default_factory=dict)
    ablations: dict[str, Figures] = field(default_factory=dict)  # the AP of each question, by ranking
    forecasts: list[tuple[float, bool]] = field(default_factory=list)  # each object's probability, and if it moved

    def to_json(self) -> dict[str, Any]:
        """Return the figures and the ablations."""
        return {**self.figures, "ablations": self.ablations}


def average_precision(ranked: Iterable[int], wanted: Collection[int]) -> float | None:
    """Return the AP of true ids, best first. One that is missing counts as never found, and a repeat as wrong."""
    found: set[int] = set()
    total = 0.0
    for rank, number in enumerate(ranked, 1):
        if number in wanted and number not in found:
            found.add(number)
            total += len(found) / rank
    return total / len(wanted) if wanted else None


def reliability(forecasts: ArrayLike) -> NDArray[np.float64]:
    """Return the count, mean probability and true share (bins, 3) of those bins of forecasts (n, 2) that have any."""
    probability, moved = np.array(forecasts, np.float64).reshape(-1, 2).T
    slot = np.minimum(probability * BINS, BINS - 1).astype(np.intp)
    count, said, true = (np.bincount(slot, weights, BINS) for weights in (None, probability, moved))
    return np.stack([count, said / count.clip(1), true / count.clip(1)], 1)[count > 0]


def calibration(forecasts: Sequence[tuple[float, bool]]) -> Figures:
    """Return the expected calibration error, the Brier score, and that of always forecasting the base rate."""
    if not forecasts:
        return dict.fromkeys(("calibration_error", "brier", "base_rate_brier"))
    (count, said, true), (probability, moved) = reliability(forecasts).T, np.array(forecasts, np.float64).T
    return {
        "calibration_error": float(count @ np.abs(said - true) / count.sum()),
        "brier": float(np.square(probability - moved).mean()),
        "base_rate_brier": float(moved.var()),
    }


def score_motion(run: Run, truth: Truth) -> MotionScore:
    """Score a run of the scene's frames."""
    world = run.map
    if len(world.masks) != len(truth.frames):
        raise QuorumError(f"the run has masks for {len(world.masks)} frames, but the scene has {len(truth.frames)}")
    score = MotionScore(_mask_figures(run, truth))
    if not world.searchable:
        return score
    movers = [thing for thing in world.objects if thing.motion == "moving"]
    if truth.objects:
        identity = {thing.id: truth.identity(run, thing) for thing in world.objects}
        false = sum(identity[thing.id] not in truth.movers | truth.unseen_movers for thing in movers)
        _rank(run, truth, identity, score)
        score.figures["placement_m"] = _placement(run, truth, [(thing, identity[thing.id]) for thing in movers])
    else:
        false = sum(not _covered(run, truth, thing) for thing in movers)
    score.figures |= {"objects": len(world.objects), "movers": len(movers), "false_movers": false} | calibration(
        score.forecasts
    )
    return score


def _mask_figures(run: Run, truth: Truth) -> Figures:
    counts = np.zeros((len(truth.masks), 3))
    for row, frame in zip(counts, truth.masks, strict=True):
        true = truth.mask(frame)
        said = cv2.resize(run.map.masks[frame].numpy(), true.shape[::-1]) > 127
        row[:] = [np.count_nonzero(part) for part in (said & true, said | true, true)]
    shared, either, moving = counts.T
    if not moving.any():
        return {"mask_iou": None, "mask_iou_per_frame": None}
    per_frame = (shared[moving > 0] / either[moving > 0]).mean()
    return {"mask_iou": float(shared.sum() / either.sum()), "mask_iou_per_frame": float(per_frame)}


def _rank(run: Run, truth: Truth, identity: dict[int, int], score: MotionScore) -> None:
    """Add the AP of the map's own answers, and of all its objects ranked by one field at a time."""
    world, wanted = run.map, {"moving": truth.movers, "could_move": truth.movable}

    def precision(question: str, ids: Iterable[int]) -> float | None:
        ignored = truth.unseen_movers if question == "moving" else ()
        return average_precision((identity[n] for n in ids if identity[n] not in ignored), wanted[question])

    answers = {"moving": language.MOVING, "could_move": language.MOVABLE}
    ranked = {question: [hit.id for hit in world.query(query)] for question, query in answers.items()}
    score.figures |= {f"{question}_ap": precision(question, ids) for question, ids in ranked.items()}
    mapped = truth.movable & set(identity.values())
    score.figures["could_move_mapped_ap"] = average_precision(map(identity.__getitem__, ranked["could_move"]), mapped)
    score.figures["true_movers"] = len(truth.movers)

    texts = text_encoder(str(world.encoder)).encode_cached(list(QUESTIONS.values()))
    for question, text in zip(QUESTIONS, texts.cpu(), strict=True):
        keys = {thing.id: _keys(thing, question, text) for thing in world.objects}
        for slot, name in enumerate(("all fields", "semantics only", "prior only", "observed motion only")):
            order = [number for _, number in sorted((-values[slot], number) for number, values in keys.items())]
            score.ablations.setdefault(name, {})[f"{question}_ap"] = precision(question, order)
    score.forecasts = [
        (thing.observed.probability, identity[thing.id] in truth.movers)
        for thing in world.objects
        if identity[thing.id] not in truth.unseen_movers
    ]


def _keys(thing: MapObject, question: str, text: torch.Tensor) -> tuple[float, ...]:
    moved, observed = thing.observed.probability, thing.observed
    fused = moved if question == "moving" else moved + (1 - moved) * thing.movability
    return fused, float(thing.feature @ text), thing.movability, observed.score * observed.confidence


def _placement(run: Run, truth: Truth, movers: Sequence[tuple[MapObject, int]]) -> float | None:
    """Return the median distance in metres from each mover's track to the true one, averaged over movers."""
    if not (truth.scene / GROUND_TRUTH).is_file():
        return None
    times, poses = read_trajectory(truth.scene / GROUND_TRUTH)
    ours, theirs = associate(run.timestamps, times)
    source, target = run.poses[ours, :3, 3], poses[theirs, :3, 3]
    if (
        len(ours) < MIN_POSES
        or np.linalg.svd(target - target.mean(0), compute_uv=False)[1] < LEAST_SPREAD * len(ours) ** 0.5
    ):
        return None
    change, errors = register(torch.from_numpy(source), torch.from_numpy(target), scaled=True).numpy(), []
    for thing, number in movers:
        if number in truth.movers and thing.track and (track := truth.objects[number].get("track")):
            centres = np.array([point.centre for point in thing.track]) @ change[:3, :3].T + change[:3, 3]
            true = np.array(track)[[point.frame for point in thing.track], :3]
            errors.append(np.median(np.linalg.norm(centres - true, axis=1)))
    return float(np.mean(errors)) if errors else None


def _covered(run: Run, truth: Truth, thing: MapObject) -> bool:
    shares = []
    for frame, corners in zip(*rectangles(run, thing), strict=True):
        if frame in truth.masks:
            mask = truth.mask(frame)
            left, top, right, bottom = (corners * np.tile(mask.shape[::-1], 2)).astype(int)
            shares.append(mask[top : bottom + 1, left : right + 1].sum() / ((bottom + 1 - top) * (right + 1 - left)))
    return bool(shares) and float(np.mean(shares)) >= COVERED
