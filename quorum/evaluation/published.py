"""Published ATE on the dynamic sequences of TUM fr3, in cm."""

import re

SEQUENCES = [f"{people}_{path}" for people in ("walking", "sitting") for path in ("xyz", "rpy", "halfsphere", "static")]
# Each system's figures in the order of SEQUENCES, then the mean as its authors give it.
PUBLISHED = {
    "QUORUM paper, uncalibrated": (1.84, 3.13, 2.07, 0.56, 1.10, 2.74, 1.51, 0.56, 1.68),
    "DROID-W, given intrinsics": (1.2, 3.1, 1.6, 0.5, 0.8, 2.1, 1.4, 0.5, 1.40),
}
_NAME = re.compile(r"(?:.*/)?(?:rgbd_dataset_|tum_)?(?:fr|freiburg)3[_/](\w+)")


def fr3_sequence(scene: str) -> str | None:
    """Return the published sequence that a scene's name denotes, if any."""
    match = _NAME.fullmatch(scene.lower().replace("-", "_"))
    sequence = re.sub(r"half$", "halfsphere", match[1]) if match else None
    return sequence if sequence in SEQUENCES else None


def published_ate(scene: str) -> dict[str, float]:
    """Return each system's figure for a scene; nothing unless it is one of the fr3 sequences."""
    sequence = fr3_sequence(scene)
    return {system: row[SEQUENCES.index(sequence)] for system, row in PUBLISHED.items()} if sequence else {}
