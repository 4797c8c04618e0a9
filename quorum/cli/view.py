"""`quorum view`."""

import time
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

import quorum
from quorum.cli.imports import preload
from quorum.cli.options import RunFolder
from quorum.cli.terminal import show, tell


def command(
    run: RunFolder,
    port: Annotated[int, Option(min=0, max=65535, help="If it is taken, or 0, any free one.")] = 8080,
    open_browser: Annotated[bool, Option("--open/--no-open", help="Open the page in the default browser.")] = True,
    points: Annotated[int, Option(min=0, help="About how many of the keyframes' pixels to draw.")] = 1_000_000,
    source: Annotated[
        Path | None, Option(exists=True, help="The run's input, for the timeline's pictures, if it has moved.")
    ] = None,
) -> None:
    """Show a run in a browser on this machine, until Ctrl-C."""
    with suppress(KeyboardInterrupt):
        preload("quorum.pipeline.result")
        loaded = quorum.load(run)
        from quorum.viewer import Viewer

        with Viewer(port, run.resolve().name, points) as viewer:
            viewer.show(loaded, source=source)
            if port and viewer.port != port:
                tell(f"Port {port} cannot be used, so the viewer is on {viewer.port}.")
            tell("Press Ctrl-C to stop.")
            show(viewer.url)
            if open_browser:
                webbrowser.open(viewer.url)
            while True:
                time.sleep(3600)
