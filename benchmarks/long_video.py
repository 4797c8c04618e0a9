"""Run a short and a long video of the same rooms, and kill and resume the short one.

python benchmarks/long_video.py OUTPUT ROOM... [--seconds 60 600] [--size 1920x1080] [--config default] [--only PART]

The rooms are joined, cropped to the video's shape, and played forwards and backwards at 30 frames a second. One such
cycle is encoded, and the videos repeat its packets; it should be no longer than the short video, so that both show the
same. Videos and timed runs that OUTPUT has already are used again.
"""

import argparse
import random
import shutil
import subprocess
import time
from collections.abc import Sequence
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
from bench import Bench, Job
from commands import QUORUM, cost_of
from harness import print_table
from PIL import Image, ImageOps

from quorum.pipeline.result import TRAJECTORY
from quorum.sources.tum import FRAME_LIST, read_frame_list

RATE = 30
ENCODING = {"preset": "superfast", "crf": "20", "g": "60", "bf": "0"}  # without B-frames it may end at any packet
KILLS = 3


def encode_cycle(rooms: Sequence[Path], size: tuple[int, int], path: Path) -> None:
    files = [file for room in rooms for _, file in read_frame_list(room / FRAME_LIST)]
    with av.open(path.with_suffix(".part"), "w", "mp4") as video:
        stream = video.add_stream("libx264", RATE, ENCODING)
        stream.width, stream.height = size
        for file in [*files, *reversed(files)]:
            with Image.open(file) as image:  # the encoder enlarges it, faster than Pillow would
                scale = min(image.width / size[0], image.height / size[1], 1)
                cropped = ImageOps.fit(image.convert("RGB"), (round(scale * size[0]), round(scale * size[1])))
            video.mux(stream.encode(av.VideoFrame.from_image(cropped)))
        video.mux(stream.encode())
    path.with_suffix(".part").rename(path)


def repeat(source: Path, frames: int, path: Path) -> None:
    with av.open(source) as once, av.open(path.with_suffix(".part"), "w", "mp4") as video:
        stream = video.add_stream_from_template(once.streams.video[0])
        packets = [(bytes(packet), packet.is_keyframe) for packet in once.demux() if packet.size]
        for number, (data, key) in enumerate(islice(cycle(packets), frames)):
            packet = av.Packet(data)
            packet.stream, packet.is_keyframe, packet.time_base = stream, key, Fraction(1, RATE)
            packet.pts, packet.dts, packet.duration = number, number, 1
            video.mux(packet)
    path.with_suffix(".part").rename(path)


def lengths(bench: Bench, jobs: Sequence[Job]) -> None:
    rows, rates = [], []
    for job in jobs:
        cost, report = bench.timed(job), job.report()
        rates.append(1000 * cost.seconds / report["frames"])
        counts = (f"{report[key]:,}" for key in ("frames", "tracked", "keyframes", "segments"))
        figures = f"{rates[-1]:.0f}", f"{rates[-1] / rates[0]:.2f}", f"{cost.gigabytes:.1f}"
        rows.append([f"{report['frames'] / RATE:.0f} s", *counts, *figures])
    print_table(["Video", "Frames", "Tracked", "Keyframes", "Segments", "ms a frame", "Ratio", "Peak GB"], rows)


def kills(bench: Bench, job: Job, seed: int) -> None:
    """Kill a run at random moments, resuming it each time, and compare the result with the undisturbed one."""
    whole, folder, draw = bench.timed(job).seconds, job.run.with_name(f"{job.run.name}-killed"), random.Random(seed)
    shutil.rmtree(folder, ignore_errors=True)
    arguments, lives = ("run", job.source, "-o", folder, *job.options, "--device", bench.device), []
    for attempt in range(KILLS):
        lives.append(whole * draw.uniform(0.5, 1) / KILLS)
        with subprocess.Popen([*QUORUM, *arguments, *["--resume"] * (attempt > 0)], stdout=subprocess.DEVNULL) as run:
            time.sleep(lives[-1])
            if run.poll() is not None:
                raise SystemExit(f"the run ended with status {run.returncode} before it could be killed")
            run.kill()
    seconds, report = cost_of(*arguments, "--resume").seconds, Job(job.source, folder).report()
    ours, theirs = (np.loadtxt(run / TRAJECTORY) for run in (folder, job.run))
    difference = f"{np.abs(ours - theirs).max():.1g}" if ours.shape == theirs.shape else "other frames are tracked"
    killed, resumed = ", ".join(f"{life:.0f}" for life in lives), f"{report['resumed']:,} of {report['frames']:,}"
    header = ["Killed after, s", "Last resumed at frame", "Seconds in all", "Undisturbed", "Largest change in a pose"]
    print_table(header, [[killed, resumed, f"{sum(lives) + seconds:.0f}", f"{whole:.0f}", difference]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("rooms", type=Path, nargs="+")
    parser.add_argument("--seconds", type=int, nargs="+", default=[60, 600])
    parser.add_argument("--size", default="1920x1080")
    parser.add_argument("--config", default="default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", choices=["videos", "lengths", "kills"])
    parser.add_argument("--seed", type=int, default=0, help="chooses the moments of the kills")
    options = parser.parse_args()
    folder, (width, height), jobs = options.output, map(int, options.size.split("x")), []
    folder.mkdir(parents=True, exist_ok=True)
    if not (once := folder / f"{options.size}.mp4").is_file():
        encode_cycle(options.rooms, (width, height), once)
    for seconds in options.seconds:
        if not (video := folder / f"{options.size}-{seconds}s.mp4").is_file():
            repeat(once, RATE * seconds, video)
        jobs.append(Job(video, folder / f"{video.stem}-{Path(options.config).stem}", ("--config", options.config)))
    bench = Bench(folder, folder, options.device)
    if options.only in (None, "lengths"):
        lengths(bench, jobs)
    if options.only in (None, "kills"):
        kills(bench, jobs[0], options.seed)


if __name__ == "__main__":
    main()
