"""Score the objects and the answers of saved runs against the true objects of their rooms.

python benchmarks/objects.py RUN ROOM [RUN ROOM]...

ROOM is a still, labelled room with groundtruth.txt, objects.json and info_semantic.json. The map is placed by a Sim(3)
fit of its trajectory.

- First answer: for each class that the video shows, the first hit's centre is in a true box of that class.
- Absent: a query for any other class of info_semantic.json returns nothing.
- Precision and recall: things and true objects are paired one to one by their boxes' overlap, whatever their label.
- Could move: the average precision of the things in order of movability.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from harness import print_table
from scipy.optimize import linear_sum_assignment

import quorum
from quorum.evaluation.trajectory import associate
from quorum.geometry.registration import register
from quorum.geometry.similarity import Similarity
from quorum.mapping import Map
from quorum.mapping.naming import is_surface
from quorum.mapping.objects import Box
from quorum.sources import read_trajectory

TOLERANCE = 0.1  # metres, by which a centre may be outside a box
PADDING = 0.05  # metres on every side of both boxes, so that a rug or a picture has a volume
MIN_OVERLAP = 0.25
SURFACES = ("wall", "floor", "ceiling")
FIGURES = ("First answer", "Absent", "Precision", "Recall", "Could move")


@dataclass(frozen=True)
class Score:
    figures: tuple[float, ...]  # in the order of FIGURES
    wrong: list[str]  # present classes with a wrong first answer, or none
    invented: list[str]  # absent classes with an answer
    lost: list[str]  # the classes of true objects that are paired with nothing


def true_box(truth: dict) -> Box:
    cos, sin = np.cos(truth["yaw"]), np.sin(truth["yaw"])
    return Box(tuple(truth["centre"]), tuple(truth["extent"]), ((cos, sin, 0), (-sin, cos, 0), (0, 0, 1)))


def holds(truth: dict, point: tuple[float, ...]) -> bool:
    """Return whether a point is in a true object. The walls are the sides of the room's box."""
    box = true_box(truth)
    beyond = np.abs(np.array(box.axes) @ np.subtract(point, box.centre)) - np.array(box.size) / 2
    return beyond.max() <= TOLERANCE and (truth["class"] != "wall" or beyond[:2].max() >= -TOLERANCE)


def overlap(first: Box, second: Box) -> float:
    """Return the intersection over union of two upright boxes."""
    plans, tops, bottoms, volumes = [], [], [], []
    for box in (first, second):
        width, depth, height = np.add(box.size, 2 * PADDING).tolist()
        plans.append((box.centre[:2], (width, depth), float(np.degrees(np.arctan2(box.axes[0][1], box.axes[0][0])))))
        tops.append(box.centre[2] + height / 2)
        bottoms.append(box.centre[2] - height / 2)
        volumes.append(width * depth * height)
    area = cv2.intersectConvexConvex(*map(cv2.boxPoints, plans))[0]
    shared = max(0.0, area) * max(0.0, min(tops) - max(bottoms))
    return shared / (sum(volumes) - shared)


def score(world: Map, room: Path) -> Score:
    """Score a map that is in the room's frame."""
    seen = [truth for truth in json.loads((room / "objects.json").read_text()) if truth["visible_frames"]]
    classes = [entry["name"] for entry in json.loads((room / "info_semantic.json").read_text())["classes"]]
    present, wrong, invented = {truth["class"] for truth in seen}, [], []
    for name in classes:
        hits = world.query(name)
        if name not in present:
            invented += [name] * bool(hits)
        elif not hits or not any(holds(truth, hits[0].centre) for truth in seen if truth["class"] == name):
            wrong.append(name if hits else f"{name} (none)")

    truths = [truth for truth in seen if truth["class"] not in SURFACES]
    things = sorted((thing for thing in world.objects if not is_surface(thing.label)), key=lambda t: -t.movability)
    overlaps = np.array([[overlap(thing.box, true_box(truth)) for truth in truths] for thing in things])
    ours, theirs = linear_sum_assignment(overlaps * (overlaps >= MIN_OVERLAP), maximize=True)
    paired = set(theirs[overlaps[ours, theirs] >= MIN_OVERLAP].tolist())
    movable = np.array([row.max() > 0 and truths[row.argmax()]["truth"] != "static" for row in overlaps])
    figures = (
        1 - len(wrong) / len(present),
        1 - len(invented) / (len(classes) - len(present)),
        len(paired) / len(things),
        len(paired) / len(truths),
        float((movable.cumsum() / np.arange(1, len(things) + 1))[movable].mean()),
    )
    return Score(figures, wrong, invented, [truth["class"] for n, truth in enumerate(truths) if n not in paired])


def placed(run: quorum.Run, room: Path) -> Map:
    """Return a run's map in the room's frame."""
    times, poses = read_trajectory(room / "groundtruth.txt")
    ours, theirs = associate(run.timestamps, times)
    motion = register(torch.tensor(run.poses[ours, :3, 3]), torch.tensor(poses[theirs, :3, 3]), scaled=True)
    scale = float(motion[:3, 0].norm())
    motion[:3, :3] /= scale
    return run.map.transformed(Similarity(motion, scale))


def main(arguments: list[str]) -> None:
    if not arguments or len(arguments) % 2:
        sys.exit(__doc__)
    rooms = list(map(Path, arguments[1::2]))
    scores = [score(placed(quorum.load(run), room), room) for run, room in zip(arguments[::2], rooms, strict=True)]
    rows = [
        [room.name, *(f"{value:.2f}" for value in s.figures), ", ".join(s.wrong), ", ".join(s.invented)]
        for room, s in zip(rooms, scores, strict=True)
    ]
    rows.append(["Mean", *(f"{value:.2f}" for value in np.mean([s.figures for s in scores], 0)), "", ""])
    print_table(["Room", *FIGURES, "Wrong", "Absent but answered"], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
