from dataclasses import replace

import pytest
import torch

from quorum.geometry import Camera
from quorum.geometry.view import DepthView
from quorum.mapping import build_map
from quorum.mapping.objects import BestView, Box, Change, MapObject
from quorum.models import LANGUAGE_MODEL


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def thing():
    """Return a function that makes an object on the wall of `corridor`, with one status a visit from the second on."""

    def make(number, label="mug", movability=0.9, x=0.0, statuses="", feature=None, **fields):
        history = tuple(Change(visit, status) for visit, status in enumerate(statuses.split(), 1) if status != "-")
        box, best = Box((x, 0.0, 2.0), (0.3, 0.3, 0.0)), BestView(max(0, min(round(x), 4)), (0.0, 0.0, 1.0, 1.0))
        feature = torch.ones(1) if feature is None else feature
        return MapObject(number, label, box, feature, best, movability, history=history, **fields)

    return make


@pytest.fixture
def corridor():
    """Return a function from objects to a map of a wall at z = 2, seen 1.3 either way from x = 0, 1, 2, 3 and 4.

    In the views that `screened` lists, a screen at z = 1 fills the image.
    """

    def make(*things, screened=(), **fields):
        camera, ones, image = Camera.centred(64, 48, 64 / 1.3), torch.ones(24, 32), torch.zeros(24, 32, 3).byte()
        poses = torch.eye(4, dtype=torch.float64).repeat(5, 1, 1)
        poses[:, 0, 3] = torch.arange(5)
        depths = [1 if n in screened else 2 for n in range(5)]
        views = [DepthView(10 * n, n, 0, poses[n], ones / depths[n], ones, ones, ones, image) for n in range(5)]
        world = build_map(views, camera, None)
        for each in things:
            near = (world.centres - torch.tensor(each.box.centre)).abs().amax(1) < 0.15
            world.members[near & (not each.observed.moving)] = each.id
        encoder = LANGUAGE_MODEL if things and len(things[0].feature) > 1 else None
        return replace(world, objects=things, encoder=encoder, **fields)

    return make


@pytest.fixture
def run_command(capsys):
    """Return a function that runs a command with arguments, and gives its standard output."""
    import typer

    def call(command, *arguments):
        app = typer.Typer()
        app.command()(command)
        app(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr().out

    return call


@pytest.fixture
def saved(make_run, tmp_path):
    """Return a function that saves a map as a run, and gives its folder."""

    def save(world):
        features = tuple(replace(each, feature=torch.empty(0)) for each in world.objects)
        frames = range(int(world.views.frames.max()) + 1)
        run = replace(make_run(frames), map=replace(world, objects=features), taken=[100 + 2 * n for n in frames])
        run.save(tmp_path / "run")
        return tmp_path / "run"

    return save
