"""Score the field at each number of PCA dimensions, on the keyframes and geometry of finished runs.

quorum eval replica ROOT --true-geometry -o RUNS
python benchmarks/dimensions.py ROOT RUNS

The voxels are scored as they are fused, without the pooling within objects that would hide the field's own errors.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from harness import print_table

import quorum
from quorum.evaluation.scenes import scenes_under
from quorum.evaluation.semantic import SETTINGS, segment_map
from quorum.evaluation.semantic_truth import read_truth
from quorum.evaluation.trajectory import associate
from quorum.field.store import Field
from quorum.geometry.similarity import Similarity
from quorum.mapping import Map, build_map
from quorum.models import Encoder, load_encoder
from quorum.sources import open_source, replica

DIMENSIONS = (32, 64, 128, 256)


def sweep(scene: Path, world: Map, encoder: Encoder) -> list[list[float]]:
    """Return the mIoU in each setting, for each of the DIMENSIONS and then for all."""
    source, truth, views = open_source(scene), read_truth(scene), list(world.views)
    keyframes = associate(world.views.timestamps.numpy(), np.array(source.listed_times))[1]
    working = 2 * views[0].image.shape[1], 2 * views[0].image.shape[0]
    images = (frame.image for frame in source.frames() if frame.position in keyframes)
    tokens = [encoder.encode(cv2.resize(image, working, interpolation=cv2.INTER_AREA)) for image in images]
    rows = []
    for dimensions in (*DIMENSIONS, sum(part.shape[-1] for part in tokens[0])):
        field = Field(dimensions, encoder.language_model)
        for view, (structure, language) in zip(views, tokens, strict=True):
            field.add(view.frame, structure, language)
        results = segment_map(build_map(views, world.camera, field), Similarity(), truth)
        rows.append([result.to_json()["miou"] for result in results.values()])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("runs", type=Path)
    arguments, encoder = parser.parse_args(), load_encoder("cpu")
    scenes = scenes_under(arguments.root, replica.is_scene)
    means = np.mean(
        [sweep(scene, quorum.load(arguments.runs / name).map, encoder) for name, scene in scenes.items()], 0
    )
    rows = zip([*map(str, DIMENSIONS), "uncompressed"], means, strict=True)
    header = ["Dimensions", *(f"mIoU {setting.replace('_', ' ')}" for setting in SETTINGS)]
    print_table(header, [[name, *(f"{value:.1f}" for value in row)] for name, row in rows])


if __name__ == "__main__":
    main()
