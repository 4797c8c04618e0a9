"""Measure the figures of docs/results.md, and rewrite its tables.

    python benchmarks/results.py DATA OUTPUT [--only SECTION...] [--device cuda]

It needs Linux, the `dev` extra and, for the timings, an idle machine. A section's tables stand in the page between
`<!-- begin SECTION -->` and `<!-- end SECTION -->`, and are replaced as soon as it is done; the prose is left alone.

DATA holds these folders, or links to them. A sequence is a folder in the TUM layout, with rgb.txt and groundtruth.txt,
and with depth.txt and camera.json or truth_camera.json where those are known. A room is a rendered sequence that also
has its true objects and masks (docs/motion.md), with z up. Any folder may be missing, and its rows are then left out.

    real/NAME                 recorded sequences
    up.json                   the true up axis of those for which it is known, as {"NAME": "z"}
    boxes/NAME                recorded sequences with movers composited in, and their masks in moving/
    still/NAME                rooms in which nothing moves, also in Replica's layout with labels (docs/field.md)
    still-again/NAME          a second video of each, after some things were moved or removed
    dynamic/NAME              rooms with movers
    still-fresh, still-fresh-again, dynamic-fresh      the same, of rooms on which nothing was tuned
    timed/NAME                sequences or video files; COLMAP is timed on the one that --peer names
    long/NAME                 sequences to join into the long videos, with 900 frames at most in all
    starts/NAME, ablations/NAME, depth-prior/NAME      the sequences for the scripts of those names
    camvid                    labelled street frames, as camvid.py describes

Each sequence is run once by `quorum run`, into OUTPUT/runs, and all sections score those runs. What other scripts print
is kept in OUTPUT/printed. Whatever OUTPUT has is used again, so take a new one after changing the code. Runs that are
only scored go side by side, on one thread each.
"""

import argparse
import json
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

import accuracy
import timing
from bench import HERE, Bench
from commands import QUORUM
from harness import table

GAINS = {
    "Memory over the prior": ("poisson", "memory_over_prior"),
    "Whittle over the square-root law": ("poisson", "whittle_over_sqrt"),
    "The same, under bursty change": ("bursty", "whittle_over_sqrt"),
    "Memory over recency, with a task": ("language", "memory_over_recency"),
}


def attention(bench: Bench) -> str:
    command = *QUORUM, "eval", "attention", "-o", bench.output / "scores" / "attention", "--overwrite", "--json"
    results, rows = json.loads(bench.printed("eval-attention", *command)), []
    for title, (experiment, comparison) in GAINS.items():
        gain = results["experiments"][experiment]["gain_percent"][comparison]
        rows.append([title, *map("{:.1f} ± {:.1f}".format, gain["mean"], gain["ci95"])])
    return table(["Heterogeneity h", *(f"{h:g}" for h in results["heterogeneity"])], rows)


def training(bench: Bench) -> str:
    command = sys.executable, HERE.parent / "demo" / "train.py", "--output", bench.output / "head.safetensors"
    *_, means, _, ending = bench.printed("training", *command).splitlines()
    header = ["Mean held-out ATE, cm: untrained", "Hand-set", "Trained", "Seconds"]
    return table(header, [[*means.split()[1:], ending.split()[-2]]])


def long_video(bench: Bench, part: str) -> str:
    command = sys.executable, HERE / "long_video.py", bench.output / "long", *bench.needed("long")
    return bench.printed(f"long-{part}", *command, "--device", bench.device, "--only", part)


# Timings come first, so that a sequence that is both timed and scored runs only once.
SECTIONS: dict[str, Callable[[Bench], str]] = {
    "speed": timing.speed,
    "peer": timing.peer,
    "delays": timing.delays,
    "live": lambda bench: bench.script("latency", bench.data / "timed" / bench.peer, "--device", bench.device),
    "query": lambda bench: bench.script("query", bench.sample().run),
    "viewer": lambda bench: bench.script("viewer", bench.sample().run),
    "solver": lambda bench: bench.script("bundle_adjustment", "--device", bench.device),
    "trajectories": accuracy.trajectories,
    "depth": accuracy.depth,
    "scale": accuracy.scale,
    "segmentation": accuracy.segmentation,
    "objects": accuracy.objects,
    "motion": accuracy.motion,
    "visits": accuracy.visits,
    "exports": accuracy.exports,
    "long-video": lambda bench: long_video(bench, "lengths"),
    "resume": lambda bench: long_video(bench, "kills"),
    "true-geometry": accuracy.true_geometry,
    "motion-depth": accuracy.motion_depth,
    "camvid": lambda bench: bench.script("camvid", bench.data / "camvid").partition("\n\n")[0],
    "dimensions": accuracy.dimensions,
    "depth-prior": lambda bench: bench.script("depth_prior", *bench.needed("depth-prior")),
    "starts": lambda bench: bench.script("starts", *bench.needed("starts")),
    "ablations": lambda bench: bench.script("ablations", bench.needed("ablations")[0].parent),
    "attention": attention,
    "attention-step": lambda bench: bench.script("attention"),
    "training": training,
    "differentiation": lambda bench: bench.script("differentiation"),
}


def rewritten(page: str, section: str, tables: str) -> str:
    """Return the page with other tables between a section's markers."""
    before, begin, rest = page.partition(f"<!-- begin {section} -->")
    _, end, after = rest.partition(f"<!-- end {section} -->")
    if not end:
        raise SystemExit(f"the page has no markers for the section {section}")
    return f"{before}{begin}\n\n{tables.strip()}\n\n{end}{after}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--page", type=Path, default=HERE.parent / "docs" / "results.md")
    parser.add_argument("--device", default=Bench.device)
    parser.add_argument("--workers", type=int, default=Bench.workers, help="runs at a time, where they are not timed")
    parser.add_argument("--peer", default=Bench.peer, metavar="NAME", help="also the input of the interfaces' timings")
    options = parser.parse_args()
    bench = Bench(options.data, options.output, options.device, options.workers, options.peer)
    chosen, failed = [name for name in SECTIONS if name in (options.only or SECTIONS)], []
    for name in chosen:
        rewritten(options.page.read_text(encoding="utf-8"), name, "")  # fail now, and not after an hour
    for name in chosen:
        try:
            tables = SECTIONS[name](bench)
        except Exception:  # the other sections do not depend on this one
            traceback.print_exc()
            failed.append(name)
            continue
        print(f"## {name}\n\n{tables.strip()}\n", flush=True)
        options.page.write_text(rewritten(options.page.read_text(encoding="utf-8"), name, tables), encoding="utf-8")
    if failed:
        sys.exit(f"These sections failed, and keep their old tables: {', '.join(failed)}")


if __name__ == "__main__":
    main()
