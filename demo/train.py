"""Learn how far to trust each match from pose error alone, through bundle adjustment.

python demo/train.py                              # on clips that it renders
python demo/train.py --train A B --held-out C     # on TUM-layout folders that have a groundtruth.txt
"""

import argparse
import time
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from train_scenes import CAMERA, Image, Scene

import quorum
from quorum import ba
from quorum.evaluation.trajectory import Trajectory, associate
from quorum.geometry.grid import resize, sample
from quorum.geometry.pose import inverse, transform
from quorum.geometry.registration import register
from quorum.matching import Matches
from quorum.pipeline.graphs import KeyframeGraph, keyframe_graph
from quorum.pipeline.stack import Stack, load_stack
from quorum.sources import open_source, read_trajectory

OUTPUT = Path(__file__).resolve().parents[1] / "runs" / "train" / "head.safetensors"
CLIP_FRAMES = 60
WINDOW = 8  # keyframes in one training step
MIN_KEYFRAMES = 5  # a similarity would fit fewer positions almost exactly
LOST = 10  # times the median error, from which a window was tracked wrongly and no weights will mend it
FEATURES = 12


class Example(NamedTuple):
    name: str
    graph: KeyframeGraph
    positions: Tensor  # (keyframes, 3): the truth, in metres


def track(name: str, session: quorum.Session, frames: Iterable[tuple[Image, float]], truth: Trajectory) -> Example:
    for image, timestamp in frames:
        session.track(image, timestamp)
    graph = keyframe_graph(session)
    ours, theirs = associate(graph.timestamps.numpy(), truth[0])
    if len(ours) < MIN_KEYFRAMES:
        raise quorum.QuorumError(f"{name} has {len(ours)} keyframes with ground truth, and needs {MIN_KEYFRAMES}")
    print(f"Tracked {name}: {len(ours)} keyframes", flush=True)
    return Example(name, graph.select(torch.from_numpy(ours)), torch.from_numpy(truth[1][theirs, :3, 3]))


def rendered(seed: int, stack: Stack) -> Example:
    scene, session = Scene(seed, 4 * CLIP_FRAMES), quorum.Session(None, "cpu", CAMERA, stack=stack)
    end = scene.timestamps[CLIP_FRAMES]  # a slow camera films for longer
    frames = takewhile(lambda frame: frame[1] < end or session.keyframes < MIN_KEYFRAMES, scene.frames())
    return track(f"clip {seed}", session, frames, (scene.timestamps, scene.poses))


def recorded(folder: Path, stack: Stack) -> Example:
    truth = read_trajectory(folder / "groundtruth.txt")
    frames = ((frame.image, frame.timestamp) for frame in open_source(folder).frames())
    return track(folder.name, quorum.Session(None, "cpu", stack=stack), frames, truth)


def features(graph: KeyframeGraph) -> Tensor:
    """Describe every match, as (edges, h, w, FEATURES). None depends on the scene's units or the field's basis."""
    problem, field, (source, target) = graph.problem, graph.field, (graph.problem.source, graph.problem.target)
    matches, seen = Matches(problem.matches, problem.information), ba.reproject(graph.state, source, target)
    confidence, grid = matches.confidence, graph.state.disparity.shape[1:]
    xx, xy, yy = matches.information.unbind(1)
    cornerness = (xx * yy - xy**2) / (confidence**2 + 1e-6)
    misfit = (matches.squared_error(seen) / problem.sigma**2).clamp(max=100).log1p()

    # A cell's misfit over all its views, and then that of the things that the field says are like it.
    votes = torch.stack([misfit * confidence, confidence], 1)
    votes = torch.zeros(len(field), 2, *grid).index_add(0, source, votes)
    tokens, coarse = field.flatten(1, 2), resize(votes, field.shape[1:3])
    pooled = coarse.flatten(2) @ (16 * tokens @ tokens.mT).softmax(1)
    own, region = (v[:, 0] / (v[:, 1] + 0.05) for v in (votes, resize(pooled.view_as(coarse), grid)))
    nearby = functional.avg_pool2d(own, 3, 1, 1, count_include_pad=False)

    depth = graph.state.disparity.log()
    relief = (functional.max_pool2d(depth, 3, 1, 1) + functional.max_pool2d(-depth, 3, 1, 1)).clamp(max=1)
    movability = resize(graph.movability[:, None], grid)[:, 0]
    landing = sample(torch.stack([region, relief], 1)[target], matches.position).unbind(1)
    zoom = (seen[:, 2] / graph.state.disparity[source]).clamp(0.5, 2).log().abs()
    cosine = ba.embedding_term(field, source, target, matches.position, 1.0).cosine
    of_source = (part[source] for part in (own, nearby, region, 4 * relief, movability))
    return torch.stack([confidence, cornerness, misfit, 4 * zoom, 4 * (1 - cosine), *landing, *of_source], -1)


class Head(nn.Module):
    """A weight for each match. It starts out uniform."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(FEATURES, 16), nn.Tanh(), nn.Linear(16, 1, bias=False))
        nn.init.zeros_(self.layers[-1].weight)

    def forward(self, described: Tensor) -> Tensor:
        weight = (4 * self.layers(described - 0.5)[..., 0]).sigmoid()
        return weight / weight.mean()


def weighted(graph: KeyframeGraph, weight: Tensor | float, *, refine: bool) -> ba.Problem:
    """Put `weight` in place of the tracker's weights and kernel shapes, or with `refine` on top of them."""
    if refine:
        return replace(graph.problem, weight=weight * graph.problem.weight)
    return replace(graph.problem, weight=weight, alpha=0.0)


def ate(state: ba.State, truth: Tensor) -> Tensor:
    """Return the error in cm after the best similarity. At its best, the similarity itself needs no gradient."""
    positions = inverse(state.poses)[:, :3, 3]
    aligned = transform(register(positions.detach(), truth, scaled=True), positions)
    return 100 * (aligned - truth).square().sum(1).mean().sqrt()


def connected(graph: KeyframeGraph) -> bool:
    """A keyframe that was relocalised may have no match with those just before it."""
    links = torch.eye(len(graph.timestamps))
    links[graph.problem.source, graph.problem.target] = 1
    return bool(links.matrix_power(len(links)).all())


def faded(weight: Tensor) -> Tensor:
    """Weaken random edges and parts of the image. Otherwise the head learns the few training poses by heart."""
    parts = resize(torch.rand(1, 1, 6, 8) ** 4, weight.shape[1:])[0]
    return 10 * weight * parts * torch.rand(len(weight), 1, 1)


def train(examples: Sequence[Example], steps: int, mode: str, *, refine: bool) -> Head:
    torch.manual_seed(0)
    windows = []
    for _, graph, positions in examples:
        described, count = features(graph), len(positions)
        for first in range(0, max(count - WINDOW, 0) + 1, WINDOW // 2):
            chosen = torch.arange(first, min(first + WINDOW, count))
            inside = torch.isin(graph.problem.source, chosen) & torch.isin(graph.problem.target, chosen)
            if connected(window := graph.select(chosen)):
                windows.append((window, described[inside], positions[chosen]))
    if not windows:
        raise quorum.QuorumError(f"no {WINDOW} keyframes in a row are linked by matches")
    errors = torch.stack([ate(graph.state, positions) for graph, _, positions in windows])
    windows = [window for window, error in zip(windows, errors, strict=True) if error <= LOST * errors.median()]

    head, losses = Head(), []
    layer = ba.BundleAdjustment(mode, 40 if mode == "implicit" else 5, tolerance=1e-5)
    optimiser = torch.optim.Adam(head.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", ba.ConvergenceWarning)
        order = torch.cat([torch.randperm(len(windows)) for _ in range(0, steps, len(windows))])[:steps]
        for step, index in enumerate(order.tolist(), 1):
            graph, described, positions = windows[index]
            solution = layer(weighted(graph, faded(head(described)), refine=refine), graph.state)
            loss = ate(solution.state, positions).log()  # so that easy and hard clips count alike
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(head.parameters(), 1.0)
            optimiser.step()
            schedule.step()
            losses.append(loss.item())
            if step % 50 == 0 or step == steps:
                print(f"Step {step}: training ATE {np.exp(np.mean(losses[-50:])):.3f} cm", flush=True)
    print(f"The solver warned {len(doubts)} times that a gradient was approximate.")
    return head


@torch.no_grad()
def evaluate(head: Head, example: Example, *, refine: bool) -> list[float]:
    """Return the keyframes' ATE with uniform, hand-set and learned weights, each solved from the same start."""
    graph, layer = example.graph, ba.BundleAdjustment()
    problems = weighted(graph, 1.0, refine=False), graph.problem, weighted(graph, head(features(graph)), refine=refine)
    return [float(ate(layer(problem, graph.state).state, example.positions)) for problem in problems]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--train", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--held-out", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--clips", type=int, default=6, help="rendered for each side that has no folders")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--mode", choices=["implicit", "unrolled"], default="implicit")
    parser.add_argument("--refine", action="store_true", help="learn a factor on the hand-set weights")
    parser.add_argument("--output", type=Path, default=OUTPUT)
    options, start = parser.parse_args(arguments), time.perf_counter()
    if min(options.clips, options.steps) < 1:
        parser.error("--clips and --steps must be at least 1")
    options.output.parent.mkdir(parents=True, exist_ok=True)

    stack = load_stack(quorum.Config(), torch.device("cpu"))
    training, held_out = (
        [recorded(f, stack) for f in folders] if folders else [rendered(first + n, stack) for n in range(options.clips)]
        for folders, first in ((options.train, 0), (options.held_out, 2000))
    )
    head = train(training, options.steps, options.mode, refine=options.refine)
    save_file(head.state_dict(), options.output)

    rows = {example.name: evaluate(head, example, refine=options.refine) for example in held_out}
    columns = ["uniform", "hand-set", "learned"]
    columns[options.refine] += " (before)"
    print(f"\n{'Held-out ATE, cm':<20}" + "".join(f"{column:>19}" for column in columns))
    for name, row in (*rows.items(), ("mean", np.mean(list(rows.values()), 0))):
        print(f"{name:<20}" + "".join(f"{value:>19.4f}" for value in row))
    print(f"\nSaved the head as {options.output} after {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    try:
        main()
    except quorum.QuorumError as error:
        raise SystemExit(f"Error: {error}") from None
