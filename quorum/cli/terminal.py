"""Results go to standard output; progress, warnings and errors to standard error. Text is never markup."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import progress
from rich.console import Console
from rich.table import Table
from typer import Exit

if TYPE_CHECKING:
    from quorum.pipeline.runner import Progress

LOG_EVERY = 200  # frames between progress lines when standard error is not a terminal


def show(result: str | Table) -> None:
    """Print a result."""
    _console(stderr=False).print(result, soft_wrap=isinstance(result, str))


def show_json(result: object) -> None:
    """Print a result as JSON."""
    print(json.dumps(result, indent=2, allow_nan=False))


def tell(message: str) -> None:
    """Print one line on standard error."""
    _console(stderr=True).print(" ".join(message.splitlines()), soft_wrap=True)


def tell_problems(skipped: Sequence[str], lacking: str, failed: Mapping[str, str]) -> None:
    """Name the scenes that an evaluation left out, and end with status 1 if any failed."""
    for name in skipped:
        tell(f"warning: skipped {name}, which has no {lacking}")
    for name, reason in failed.items():
        tell(f"error: {name}: {reason}")
    if failed:
        raise Exit(1)


@contextmanager
def progress_bar(name: str) -> Iterator[Callable[["Progress"], None]]:
    """Yield a callback for `quorum.run` that draws a bar, or writes a line now and then to a log."""
    console = _console(stderr=True)
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[status]}"),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task = bar.add_task(name, total=None, status="starting")

    def update(state: "Progress") -> None:
        total = state.total and max(state.total, state.frames + 1)  # a full bar would stop the clock
        count = f"{state.frames}/{max(state.total, state.frames)}" if state.total else state.frames
        status = f"{count} frames, {state.keyframes} keyframes" + (", finishing" if state.finishing else "")
        bar.update(task, completed=state.frames, total=total, status=status)
        if bar.disable and (state.finishing or state.frames % LOG_EVERY == 0):
            tell(f"{name}: {status}")

    with bar:
        yield update


def _console(stderr: bool) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)
