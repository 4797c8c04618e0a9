"""Run COLMAP uncalibrated on a TUM-layout sequence, and print its time and error as JSON.

python benchmarks/colmap_peer.py SEQUENCE [--step 5]

It gets default SIFT, sequential matching, incremental mapping and one shared camera. Its largest model is scored. Its
time leaves out starting Python and loading libraries.
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pycolmap

from quorum.evaluation import score_trajectory
from quorum.sources.tum import FRAME_LIST, read_frame_list, read_trajectory


def reconstruct(files: list[Path], work: Path) -> pycolmap.Reconstruction:
    images, database = work / "images", work / "database.db"
    images.mkdir()
    for number, file in enumerate(files):
        (images / f"{number:06d}{file.suffix}").symlink_to(file.resolve())
    pycolmap.extract_features(database, images, camera_mode=pycolmap.CameraMode.SINGLE)
    pycolmap.match_sequential(database)
    if not (models := pycolmap.incremental_mapping(database, images, work)):
        raise SystemExit("COLMAP found no model")
    return max(models.values(), key=lambda model: model.num_reg_images())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequence", type=Path)
    parser.add_argument("--step", type=int, default=5)
    options = parser.parse_args()
    pycolmap.logging.minloglevel = 2
    times, files = zip(*read_frame_list(options.sequence / FRAME_LIST)[:: options.step], strict=True)
    start = time.perf_counter()
    with TemporaryDirectory() as work:
        model = reconstruct(list(files), Path(work))
    seconds = time.perf_counter() - start

    images = [image for image in model.images.values() if image.has_pose]
    poses = np.array([[*image.cam_from_world().inverse().matrix(), [0, 0, 0, 1]] for image in images])
    estimate = np.array([times[int(Path(image.name).stem)] for image in images]), poses
    score = score_trajectory(estimate, read_trajectory(options.sequence / "groundtruth.txt"), np.array(times))
    figures = {"seconds": seconds, "ate_cm": score.ate_cm, "images": len(files), "registered": len(images)}
    print(json.dumps(figures | {"step": options.step, "version": pycolmap.__version__}))


if __name__ == "__main__":
    main()
