"""Following corners from image to image. The map says where to look; where they are is measured."""

from collections.abc import Iterable, Iterator
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from quorum.export.capture import DEPTH_CELLS, Shot
from quorum.export.triangulation import MAX_ERROR, OBSERVATION
from quorum.geometry.pose import inverse, transform

CORNERS = 1500  # followed at a time
MAX_SIDE = 1920  # pixels at which they are measured; video has little detail beyond that
SPACING, WINDOW = 0.011, 0.012  # of the longer side
MIN_WINDOW = 15
QUALITY = 0.003  # of the strongest corner
HALVINGS = 2
ROUND_TRIP = 0.7  # pixels by which following a corner back may miss its start
PATIENCE = 2  # images in a row in which a corner may disagree with its past, as one of them may be blurred

# A track is a ray from its first image. `moment` over `weight` is the disparity on it that the others agree with best.
TRACK = np.dtype(
    [
        ("id", "i4"),
        ("pixel", "f8", 2),
        ("origin", "f8", 3),
        ("ray", "f8", 3),
        ("moment", "f8"),
        ("weight", "f8"),
        ("misses", "i4"),
    ]
)


class _View:
    """A shot at the size at which it is measured."""

    def __init__(self, shot: Shot) -> None:
        shrink = min(1.0, MAX_SIDE / max(shot.usable.shape))
        self.size = round(shrink * shot.camera.width), round(shrink * shot.camera.height)
        self.shot, self.camera = shot, shot.camera.resized(*self.size)
        self.window = max(MIN_WINDOW, 2 * round(WINDOW * max(self.size) / 2) + 1)
        self.grey = cv2.resize(cv2.cvtColor(shot.image, cv2.COLOR_RGB2GRAY), self.size, interpolation=cv2.INTER_AREA)
        # Alignment assumes constant brightness, which automatic exposure breaks.
        self.detail = cv2.addWeighted(self.grey, 1, cv2.blur(self.grey, (3 * self.window,) * 2), -1, 128)
        usable = cv2.resize(shot.usable, self.size, interpolation=cv2.INTER_NEAREST_EXACT)
        self.clear = cv2.erode(usable, np.ones((self.window,) * 2), borderType=cv2.BORDER_CONSTANT, borderValue=(0,))

    def rays(self, pixels: NDArray[np.float64]) -> torch.Tensor:
        return self.camera.unproject(torch.from_numpy(pixels.copy()))

    def is_clear(self, pixels: NDArray[np.float64]) -> NDArray[np.bool_]:
        x, y = np.nan_to_num(pixels).round().clip(0, np.subtract(self.size, 1)).astype(np.intp).T
        return self.clear[y, x] > 0


def follow_corners(shots: Iterable[Shot]) -> Iterator[NDArray[Any]]:
    """Yield the OBSERVATIONs of each shot."""
    tracks, previous, count = np.empty(0, TRACK), None, 0
    for number, view in enumerate(map(_View, shots)):
        if previous is not None:
            tracks = _checked(_followed(tracks, previous, view), view)
        fresh = _detected(view, tracks["pixel"])
        fresh["id"], count = count + np.arange(len(fresh)), count + len(fresh)
        tracks, previous = np.concatenate([tracks, fresh]), view

        seen = tracks[tracks["misses"] == 0]
        pixels = view.shot.camera.project(view.rays(seen["pixel"])).numpy()
        x, y = pixels.round().astype(np.intp).T
        found = np.empty(len(seen), OBSERVATION)
        found["point"], found["image"], found["pixel"] = seen["id"], number, pixels
        found["colour"] = view.shot.image[y, x]
        yield found


def _detected(view: _View, taken: NDArray[np.float64]) -> NDArray[Any]:
    """Return new tracks, away from the pixels (n, 2) of the living ones."""
    spacing, free, corners = max(3, round(SPACING * max(view.size))), view.clear.copy(), None
    if len(taken) < CORNERS:
        for x, y in taken.round().astype(int).tolist():
            cv2.circle(free, (x, y), spacing, (0,), cv2.FILLED)
        block = view.window // 3
        corners = cv2.goodFeaturesToTrack(view.grey, CORNERS - len(taken), QUALITY, spacing, mask=free, blockSize=block)
    tracks = np.zeros(0 if corners is None else len(corners), TRACK)
    if corners is not None:
        pose, tracks["pixel"] = view.shot.T_world_camera, corners.reshape(-1, 2)
        tracks["origin"], tracks["ray"] = pose[:3, 3].numpy(), (view.rays(tracks["pixel"]) @ pose[:3, :3].T).numpy()
    return tracks


def _followed(tracks: NDArray[Any], old: _View, new: _View) -> NDArray[Any]:
    """Return the tracks whose corners are found in the next view, moved there."""
    x, y = ((tracks["pixel"] + 0.5) / old.size * DEPTH_CELLS).astype(np.intp).T
    points = old.rays(tracks["pixel"]) / old.shot.disparity[y, x, None]
    expected, shown = new.camera.sees(transform(inverse(new.shot.T_world_camera) @ old.shot.T_world_camera, points))
    tracks, guess = tracks[shown.numpy()], expected[shown].numpy()
    # Patches are aligned by a shift alone, so the old image first takes on the new one's scale, roll and perspective.
    homography = cv2.findHomography(tracks["pixel"].copy(), guess)[0] if len(tracks) > 4 else None
    if homography is None:
        return tracks[:0]
    warped = cv2.warpPerspective(old.detail, homography, new.size, None, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
    start = cv2.perspectiveTransform(tracks["pixel"][None].copy(), homography)[0]

    tracks["pixel"] = found = _aligned(warped, new.detail, start, guess, new.window)
    back = _aligned(new.detail, warped, found, found - (guess - start), new.window)
    return tracks[new.is_clear(found) & (np.linalg.norm(back - start, axis=1) < ROUND_TRIP)]


def _aligned(source: Any, target: Any, at: NDArray[Any], near: NDArray[Any], window: int) -> NDArray[np.float64]:
    """Return where the source's patches at some pixels (n, 2) are in the target, or -1."""
    at, near = at.astype(np.float32), near.astype(np.float32)
    found, status, _ = cv2.calcOpticalFlowPyrLK(
        source, target, at, near, winSize=(window, window), maxLevel=HALVINGS, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
    )
    return np.where(status.reshape(-1, 1), found, -1.0).astype(np.float64)


def _checked(tracks: NDArray[Any], view: _View) -> NDArray[Any]:
    """Return the tracks without those that have slid off their point, which frees the place for a new one."""
    pose = view.shot.T_world_camera.numpy()
    far, shift = tracks["ray"] @ pose[:3, :3], (tracks["origin"] - pose[:3, 3]) @ pose[:3, :3]
    seen = view.rays(tracks["pixel"]).numpy()
    offset, slope = (part[:, :2] - seen[:, :2] * part[:, 2:] for part in (far, shift))
    moment, weight = tracks["moment"] - (offset * slope).sum(1), tracks["weight"] + (slope * slope).sum(1)
    disparity = np.divide(moment.clip(0), weight, out=np.zeros(len(tracks)), where=weight > 0)[:, None]
    error = view.shot.camera.fx * np.linalg.norm(offset + slope * disparity, axis=1)
    agrees = error < 1.5 * MAX_ERROR * (far + shift * disparity)[:, 2]  # here it includes the first image's error
    tracks["moment"][agrees], tracks["weight"][agrees] = moment[agrees], weight[agrees]
    tracks["misses"] = np.where(agrees, 0, tracks["misses"] + 1)
    return tracks[tracks["misses"] <= PATIENCE]
