"""Export saved runs to COLMAP's format, and let pycolmap recompute the models' errors.

python benchmarks/exports.py RUN INPUT [RUN INPUT]...
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pycolmap
from harness import print_table

import quorum
from quorum.export import export_colmap


def measure(folder: str, source: str) -> list[str]:
    run = quorum.load(folder)
    with TemporaryDirectory() as scratch:
        start = time.process_time()
        export_colmap(run, scratch, source=source)
        seconds, model = time.process_time() - start, pycolmap.Reconstruction(Path(scratch, "sparse", "0"))
    model.update_point_3d_errors()
    counts = model.num_reg_images(), model.num_points3D()
    figures = *counts, model.compute_mean_track_length(), model.compute_mean_reprojection_error(), seconds
    size = f"{run.camera.width}x{run.camera.height}"
    return [f"`{Path(source).name}`", size, *map(format, figures, (",", ",", ".1f", ".2f", ".0f"))]


if __name__ == "__main__":
    if len(sys.argv) < 3 or len(sys.argv) % 2 == 0:
        sys.exit(__doc__)
    header = ["Input", "Size", "Images", "Points", "Mean track", "Reprojection error, px", "Core-seconds"]
    print_table(header, list(map(measure, sys.argv[1::2], sys.argv[2::2])))
