"""Score what a second visit says was displaced or removed.

python benchmarks/visits.py RUN FIRST_ROOM SECOND_ROOM [...]

RUN is of SECOND_ROOM, with `--map`. A true change counts if the first video shows the object, and the second does
too unless it is gone; also when the map never had it. A report is matched by its object's box at the first visit. Each
true change has at most one right report, and every other report is a false one.
"""

import json
import sys
from pathlib import Path

import numpy as np
from harness import print_table
from objects import SURFACES, overlap, placed, true_box

import quorum
from quorum.mapping import Map

CHANGES = ("displaced", "removed")


def pairs(world: Map, rooms: tuple[Path, Path]) -> list[tuple[str, str, str]]:
    """Return the class, the true status and the reported one of each change and each report. `world` is in place."""
    before, after = (json.loads((room / "objects.json").read_text()) for room in rooms)
    shown = {truth["id"] for truth in after if truth["visible_frames"] or truth["visit2"] == "removed"}
    truths = [truth for truth in before if truth["visible_frames"] and truth["class"] not in SURFACES]
    missed = {truth["id"]: truth for truth in truths if truth["visit2"] in CHANGES and truth["id"] in shown}
    found = []
    for hit in world.query(quorum.Query(status=CHANGES)):
        thing = world.object(hit.id)
        status, box = thing.status, thing.history[-1].origin or thing.box
        overlaps = [overlap(box, true_box(truth)) for truth in truths]
        truth = truths[int(np.argmax(overlaps))]
        if max(overlaps) > 0 and missed.pop(truth["id"], None):
            found.append((truth["class"], truth["visit2"], status))
        elif not max(overlaps) or truth["id"] in shown:
            found.append((thing.label, "nothing", status))
    return found + [(truth["class"], truth["visit2"], "nothing") for truth in missed.values()]


def figures(found: list[tuple[str, str, str]]) -> list[str]:
    true, reported = (sum(pair[side] in CHANGES for pair in found) for side in (1, 2))
    exact, either = sum(a == b for _, a, b in found), sum(a in CHANGES and b in CHANGES for _, a, b in found)
    return [str(true), str(reported), *(f"{2 * right / max(true + reported, 1):.2f}" for right in (either, exact))]


def main(arguments: list[str]) -> None:
    if not arguments or len(arguments) % 3:
        sys.exit(__doc__)
    rows, everything = [], []
    for run, room, again in np.reshape(list(map(Path, arguments)), (-1, 3)):
        found = pairs(placed(quorum.load(run), again), (room, again))
        errors = ", ".join(f"{name} {true} as {said}" for name, true, said in found if true != said)
        rows.append([room.name, *figures(found), errors])
        everything += found
    header = ["Room", "Changes", "Reports", "F1, changed", "F1, with the right kind", "Errors"]
    print_table(header, [*rows, ["All", *figures(everything), ""]])


if __name__ == "__main__":
    main(sys.argv[1:])
