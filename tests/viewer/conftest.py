import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import viser
from websockets.sync.client import connect

from quorum.mapping.objects import Box, Observation, Waypoint
from quorum.viewer import Viewer


@pytest.fixture(scope="session")
def markup():
    return '<img src="x" class="injected">'


@pytest.fixture(scope="session")
def gallery(make_run, markup):
    """Ten frames of a grey wall with a red poster. A mover, whose label looks like markup, crosses in frames 4 to 8."""
    wall = runpy.run_path(str(Path(__file__).parents[1] / "mapping" / "conftest.py"))["Wall"]()
    world, run = wall.map(), make_run([frame / 10 for frame in range(10)])
    track = Waypoint(4, 0.4, (-0.4, 0.3, 1.4)), Waypoint(8, 0.8, (0.0, 0.3, 1.4))
    mover = replace(
        next(thing for thing in world.objects if thing.label == "wall"),
        id=99,
        label=markup,
        box=Box(track[0].centre, (0.3, 0.3, 0.3)),
        observed=Observation(True, 9.0, 0.9, 0.95, 0.4),
        track=track,
    )
    return replace(run, camera=wall.camera, map=replace(world, objects=(*world.objects, mover)))


@pytest.fixture
def viewer(capsys):
    with Viewer(0) as viewer:
        yield viewer
    assert tuple(capsys.readouterr()) == ("", "")  # jobs print their failures


@pytest.fixture(scope="session")
def listen():
    """Return a function that opens a viewer's websocket as its page would."""

    def open_socket(viewer, **options):
        protocols = [f"viser-v{viser.__version__}"]
        return connect(viewer.url.replace("http", "ws"), subprotocols=protocols, max_size=None, proxy=None, **options)

    return open_socket
