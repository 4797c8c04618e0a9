"""Score the exported depth of saved runs against their sequences' depth.txt, after one scale per sequence.

    python benchmarks/depth.py SEQUENCE RUN [SEQUENCE RUN]...

Each keyframe is scored against the true depth image nearest in time, and left out if none is within 0.2 s. Truth from
another moment is moved into the keyframe by the true poses, keeping the nearest point in each pixel. The scale is the
median ratio over all scored pixels.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch
from harness import print_table
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation, Slerp
from torch import Tensor

import quorum
from quorum.export.depth import MAPPED, export_depth
from quorum.geometry import Camera
from quorum.geometry.pose import from_parts, inverse, transform
from quorum.sources.depth import DEPTH_LIST, TUM_UNITS
from quorum.sources.tum import read_frame_list, read_trajectory

SAME_MOMENT, MAX_GAP = 0.001, 0.2  # seconds
HEADER = ("Sequence", "Keyframes scored", "With depth", "AbsRel", "Confident", "AbsRel there")


def read(path: Path) -> Tensor:
    return torch.from_numpy(cv2.imread(str(path), cv2.IMREAD_UNCHANGED).astype(np.float32))


def moved(depth: Tensor, camera: Camera, T_new_old: Tensor) -> Tensor:
    """Return a depth image as seen from another pose, with 0 where no point lands."""
    points = transform(T_new_old.float(), (camera.rays() * depth[..., None])[depth > 0])
    x, y = camera.project(points).round().long().T
    seen = (x >= 0) & (y >= 0) & (x < camera.width) & (y < camera.height) & (points[:, 2] > 0)
    empty, pixels = torch.zeros(depth.numel()), (y * camera.width + x)[seen]
    return empty.scatter_reduce(0, pixels, points[seen, 2], "amin", include_self=False).view_as(depth)


def comparisons(sequence: Path, run: quorum.Run) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield for each scored keyframe, at the pixels with truth, depth over true depth and which are confident."""
    listed = read_frame_list(sequence / DEPTH_LIST)
    times, poses = read_trajectory(sequence / "groundtruth.txt")
    turn, place = Slerp(times, Rotation.from_matrix(poses[:, :3, :3])), make_interp_spline(times, poses[:, :3, 3], 1)
    with TemporaryDirectory() as folder:
        for entry in json.loads(export_depth(run, folder).read_text())["keyframes"]:
            now = entry["timestamp"]
            then, file = min(listed, key=lambda row, now=now: abs(row[0] - now))
            if abs(then - now) > MAX_GAP:
                continue
            truth = read(file) / TUM_UNITS
            if abs(then - now) > SAME_MOMENT:
                new, old = (from_parts(turn(t).as_matrix(), place(t)) for t in np.clip([now, then], *times[[0, -1]]))
                truth = moved(truth, run.camera, inverse(new) @ old)
            depth, known = read(Path(folder, entry["depth"])) / entry["steps_per_unit"], truth > 0
            yield (depth / truth)[known], read(Path(folder, entry["confidence"]))[known] >= MAPPED


def figures(sequence: Path, run: quorum.Run) -> list[float]:
    """Return the number of keyframes scored, and the share of pixels and their AbsRel: of all, and of the confident."""
    ratios, sure = zip(*comparisons(sequence, run), strict=True)
    ratio, confident = torch.cat(ratios), torch.cat(sure)
    error = (ratio / ratio[ratio > 0].median() - 1).abs()
    return [len(ratios), *(float(x.mean()) for mask in (ratio > 0, confident) for x in (mask.float(), error[mask]))]


def score(sequence: Path, run: quorum.Run) -> list[str]:
    count, *others = figures(sequence, run)
    return [sequence.name, f"{count} of {len(run.map.views)}", *map(format, others, (".1%", ".4f") * 2)]


if __name__ == "__main__":
    folders = [Path(name) for name in sys.argv[1:]]
    if not folders or len(folders) % 2:
        sys.exit(__doc__)
    rows = [score(sequence, quorum.load(run)) for sequence, run in zip(folders[::2], folders[1::2], strict=True)]
    print_table(HEADER, rows)
