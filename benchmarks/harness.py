"""Run variants of one TUM-layout sequence on one core each, encoding no frame twice."""

import hashlib
import json
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

import quorum
from quorum.evaluation import score_trajectory
from quorum.matching import PatchMatcher
from quorum.models import Tokens, load_encoder
from quorum.sources import open_source, read_trajectory


@dataclass(frozen=True)
class Variant:
    """A preset, and which frames it gets."""

    name: str
    config: str = "default"
    frames: tuple[int | None, int | None, int] = (None, None, 1)


@dataclass(frozen=True)
class Result:
    sequence: str
    variant: str
    ate_cm: float
    rotation_deg: float
    tracked: float
    segments: int
    focal: float
    milliseconds: float  # of processor time per frame, without the encoder


class SharedEncoder:
    """The real encoder, remembering its answers and the time that it took."""

    def __init__(self) -> None:
        self.encoder, self.known, self.seconds = load_encoder("cpu"), {}, 0.0
        self.language_model = self.encoder.language_model

    def encode(self, image: NDArray[np.uint8]) -> Tokens:
        start, key = time.process_time(), hashlib.sha256(image).digest()
        if key not in self.known:
            self.known[key] = self.encoder.encode(image)
        self.seconds += time.process_time() - start
        return self.known[key]


def measure(sequence: Path, variants: Sequence[Variant]) -> list[Result]:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    frames, truth = list(open_source(sequence).frames()), read_trajectory(sequence / "groundtruth.txt")
    encoder, results = SharedEncoder(), []
    for variant in variants:
        chosen = frames[slice(*variant.frames)]
        config = quorum.load_config(variant.config)
        stack = quorum.Stack(PatchMatcher(), encoder if config.field.enabled else None)
        session = quorum.Session(config, "cpu", stack=stack)
        start = time.process_time() - encoder.seconds
        for frame in chosen:
            session.track(frame.image, frame.timestamp)
        run = session.finish()
        milliseconds = 1000 * (time.process_time() - encoder.seconds - start) / len(chosen)
        score = score_trajectory((run.timestamps, run.poses), truth, np.array([frame.timestamp for frame in chosen]))
        figures = score.ate_cm, score.rotation_deg, score.tracked, run.report.segments, run.camera.fx, milliseconds
        results.append(Result(sequence.name, variant.name, *figures))
        print(json.dumps(asdict(results[-1])), file=sys.stderr, flush=True)
    return results


def measure_all(jobs: Sequence[tuple[Path, Sequence[Variant]]]) -> Iterator[Result]:
    """Run one sequence per core, and print each result on standard error as it arrives."""
    with ProcessPoolExecutor(mp_context=get_context("spawn"), max_tasks_per_child=1) as pool:
        for results in pool.map(measure, *zip(*jobs, strict=True)):
            yield from results


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(table(header, rows))
