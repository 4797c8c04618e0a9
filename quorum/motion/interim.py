"""Codes for movers that no keyframe shows. Tracking adds none over old ground, whatever goes on there."""

from collections.abc import Collection

from torch import Tensor

from quorum.field.store import Field, joined
from quorum.models import Encoder
from quorum.motion.probes import Probes
from quorum.motion.superpixels import Array

REACH = 8  # probes over which codes are carried well, either way
BUSY = 8.0  # votes for moving, from which a probe is worth encoding


def uncoded(probes: Probes, keyframes: Collection[int]) -> set[int]:
    """Return the indices of the fewest probes that must be encoded, so that whatever moves is near some codes."""
    chosen = set()
    for run in probes.runs:
        covered = run.start - 1
        for index in run:
            ahead = range(index, min(index + REACH + 1, run.stop))
            if keyed := [other for other in ahead if probes.frames[other] in keyframes]:
                covered = keyed[-1] + REACH
            elif index > covered and min(probes[other]["votes"][0].sum() for other in ahead) > BUSY:
                chosen.add(ahead[-1])
                covered = ahead[-1] + REACH
    return chosen


def encode(image: Array, encoder: Encoder, field: Field) -> Tensor:
    """Return a picture's codes (h, w, dimensions) in the field's basis, without adding them to it."""
    return field.basis.encode(joined(*encoder.encode(image)))
