"""Label single frames from the encoder's tokens, and score them against per-pixel truth.

python benchmarks/camvid.py FOLDER

FOLDER has `classes.txt` (a name per line; "void" is not scored), and `labels/NAME.png` for some of `rgb/NAME.png`.
"""

import argparse
import time
from pathlib import Path

import cv2
import torch
from harness import print_table

from quorum.evaluation.semantic import Segmentation
from quorum.evaluation.semantic_prompts import class_embeddings
from quorum.mapping.surface import resample
from quorum.models import load_encoder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    listed = (folder / "classes.txt").read_text(encoding="utf-8").splitlines()
    names = tuple(name for name in listed if name != "void")
    scored = torch.tensor([names.index(name) if name in names else -1 for name in listed])
    encoder, truths, predictions, seconds = load_encoder("cpu"), [], [], 0.0
    texts = class_embeddings(names, encoder.language_model)
    for path in sorted((folder / "labels").glob("*.png")):
        truth = scored[torch.from_numpy(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)).long()]
        image, start = cv2.imread(str(folder / "rgb" / path.name), cv2.IMREAD_COLOR_RGB), time.process_time()
        language = encoder.encode(image).language
        seconds += time.process_time() - start
        truths.append(truth[truth >= 0])
        predictions.append(resample(language @ texts.T, truth.shape).argmax(-1)[truth >= 0])
    figures = Segmentation(torch.empty(0, 3), torch.cat(truths), torch.cat(predictions), names).to_json()
    row = [len(truths), f"{figures['miou']:.1f}", f"{figures['acc']:.1f}", f"{seconds / len(truths):.2f}"]
    print_table(["Frames", "mIoU", "Acc", "Core-seconds a frame"], [list(map(str, row))])
    print_table(list(figures["classes"]), [[f"{each['iou']:.1f}" for each in figures["classes"].values()]])


if __name__ == "__main__":
    main()
