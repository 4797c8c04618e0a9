"""A data set for nerfstudio."""

import json
from pathlib import Path

import numpy as np

from quorum.export.capture import NERFSTUDIO_INDEX, Capture, picture_paths
from quorum.export.ply import write_ply
from quorum.geometry import Camera
from quorum.pipeline.result import Run

CLOUD = "points.ply"
T_OPENCV_OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])


def export_nerfstudio(
    run: Run,
    folder: str | Path,
    overwrite: bool = False,
    *,
    source: str | Path | None = None,
    every: int | None = None,
    segment: int | None = None,
    from_map: bool = False,
) -> Path:
    """Write `transforms.json`, whose path is returned, with images, masks and a cloud. `Capture` has the options."""
    folder, capture = Path(folder), Capture(run, source, every, segment, from_map)
    shared = len(set(capture.cameras)) == 1  # values at the top overrule those of the frames
    data = {"camera_model": "OPENCV", **(_lens(capture.cameras[0]) if shared else {}), "ply_file_path": CLOUD}
    if run.map.ground and np.allclose(run.map.ground.up, (0, 0, 1), atol=1e-3):
        data["orientation_override"] = "none"  # or it would take the cameras' mean tilt for the vertical
    frames = []
    with capture.staged(folder, (CLOUD, NERFSTUDIO_INDEX), overwrite) as scratch:
        for name, shot in zip(capture.names, capture.write(scratch), strict=True):
            (image, mask), pose = picture_paths(name), shot.T_world_camera.numpy() @ T_OPENCV_OPENGL
            lens = {} if shared else _lens(shot.camera)
            frames.append({"file_path": image, "mask_path": mask, "transform_matrix": pose.tolist(), **lens})
        write_ply(scratch / CLOUD, capture.points.numpy(), capture.colours.numpy())
        text = json.dumps({**data, "frames": frames}, indent=2, allow_nan=False)
        (scratch / NERFSTUDIO_INDEX).write_text(text + "\n", encoding="utf-8")
    return folder / NERFSTUDIO_INDEX


def _lens(camera: Camera) -> dict[str, float]:
    """Return the intrinsics, for a reader that has the centre of the first pixel at (0.5, 0.5)."""
    pinhole = {"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx + 0.5, "cy": camera.cy + 0.5}
    return {**pinhole, "w": camera.width, "h": camera.height, **dict.fromkeys(("k1", "k2", "p1", "p2"), 0.0)}
