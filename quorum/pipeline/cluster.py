"""Workers on Ray: starting or joining a cluster, sharing it out, and surviving the loss of a worker."""

import logging
import math
import os
import re
import socket
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Generic, TypeVar
from unittest.mock import patch

import cv2
import torch
from threadpoolctl import threadpool_limits

from quorum.errors import QuorumError

Job = TypeVar("Job")
Result = TypeVar("Result")

WORKER_THREADS, WORKER_MEMORY = 2, 4e9  # the least that a worker gets by default
CONNECTING = 10.0  # seconds
PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: listen on loopback, and do not look for a route out
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would copy the working folder for its workers
}


@dataclass(frozen=True)
class Share:
    """How many workers there are, and what each gets."""

    workers: int
    threads: int
    cpus: float
    gpus: float


def share_out(nodes: Sequence[dict[str, float]], jobs: int, workers: int | None, gpu: bool) -> Share:
    """Divide the resources of a cluster's nodes. With `gpu`, the workers go to the nodes that have one, if any does."""
    nodes = [node for node in nodes if node.get("CPU", 0) >= 1]
    if gpu := gpu and any(node.get("GPU") for node in nodes):
        nodes = [node for node in nodes if node.get("GPU")]
    if not nodes:
        raise QuorumError("the Ray cluster has no node with a processor for workers; start one first")
    places = [max(1, int(node["GPU"] if gpu else _room(node))) for node in nodes]
    workers = min(jobs, workers or sum(places))
    crowds = [math.ceil(workers * count / sum(places)) for count in places]
    cpus = min(node["CPU"] / crowd for node, crowd in zip(nodes, crowds, strict=True))
    gpus = min(node["GPU"] / crowd for node, crowd in zip(nodes, crowds, strict=True)) if gpu else 0
    return Share(workers, max(1, int(cpus)), _whole_or_part(cpus), min(1, _whole_or_part(gpus)))


def _room(node: dict[str, float]) -> float:
    return min(node["CPU"] / WORKER_THREADS, node.get("memory", math.inf) / WORKER_MEMORY)


def _whole_or_part(amount: float) -> float:
    """Round down to what Ray accepts: a whole number, or a part of one that packs exactly."""
    return int(amount) if amount >= 1 or not amount else math.floor(1000 / math.ceil(1 / amount)) / 1000


@contextmanager
def connected(address: str | None) -> Iterator[list[dict[str, float]]]:
    """Join the cluster at `address`, or else start a private one, and yield the resources of each node."""
    if find_spec("ray") is None:
        raise QuorumError("a batch needs the batch extra: pip install ray")
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, PRIVATE if address is None else {}))
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints there when a worker dies
        import ray

        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            _start(address)
        elif address != "auto":
            raise QuorumError("this process is already connected to Ray; pass address='auto' to use that cluster")
        nodes = [dict(node["Resources"]) for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        if address is None:  # torch counts cores rather than hardware threads, and obeys OMP_NUM_THREADS
            nodes[0]["CPU"] = min(nodes[0]["CPU"], torch.get_num_threads())
        yield nodes


def _start(address: str | None) -> None:
    import ray

    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address is not None:
        try:
            if server := re.fullmatch(r"(?:ray://)?\[?(.+?)\]?:(\d+)", address):  # Ray would retry for many minutes
                socket.create_connection((server[1], int(server[2])), CONNECTING).close()
            ray.init(address, **quiet)
        except Exception as error:  # a wrong address, version or token each has a class of its own
            raise QuorumError(f"cannot join the Ray cluster at {address}: {_last_line(error)}") from error
        return
    # Even with the dashboard and the statistics off, Ray starts a server for them that asks the metadata addresses of
    # three clouds where it is, and no setting stops that. Looking for a TPU asks one of them too.
    with (
        patch("ray._private.node.Node.start_api_server"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),  # read from PRIVATE only by the first import
    ):
        ray.init("local", include_dashboard=False, resources={"TPU": 0}, object_store_memory=2**27, **quiet)


class _Worker(Generic[Job, Result]):
    def __init__(self, work: Callable[[Job], Result], threads: int) -> None:
        self._work = work
        torch.set_num_threads(threads)
        cv2.setNumThreads(threads)
        threadpool_limits(threads)

    def ready(self) -> None:
        """Return once the worker has a place and has started."""

    def do(self, job: Job) -> Result:
        return self._work(job)


def distribute(work: Callable[[Job], Result], jobs: Sequence[Job], share: Share) -> Iterator[tuple[Job, Result | str]]:
    """Yield each job when it ends, with its result or else what went wrong. Each worker keeps its copy of `work`."""
    import ray

    hire = ray.remote(_Worker).options(num_cpus=share.cpus, num_gpus=share.gpus)
    waiting = deque(jobs)
    # A worker is given a job only once it runs, so that none waits behind one for which the cluster has no room.
    pending: dict[Any, tuple[Any, Job | None]] = {}
    try:
        while waiting or any(job is not None for _, job in pending.values()):
            while len(pending) < share.workers and len(waiting) > sum(job is None for _, job in pending.values()):
                worker: Any = hire.remote(work, share.threads)
                pending[worker.ready.remote()] = worker, None
            (done,), _ = ray.wait(list(pending))
            worker, job = pending.pop(done)
            try:
                result = ray.get(done)
            except ray.exceptions.RayError as error:
                ray.kill(worker)  # after an unforeseen error its state cannot be trusted
                if job is None:
                    raise QuorumError(f"a worker could not start: {_last_line(error)}") from error
                crashed = isinstance(error, ray.exceptions.RayTaskError)
                yield job, _last_line(error) if crashed else "its worker died, perhaps for lack of memory"
                continue
            if waiting:
                following = waiting.popleft()
                pending[worker.do.remote(following)] = worker, following
            else:
                ray.kill(worker)
            if job is not None:
                yield job, result
    finally:
        for worker, _ in pending.values():
            ray.kill(worker)


def _last_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1]
