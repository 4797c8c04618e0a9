from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch

from quorum.geometry import Camera
from quorum.geometry.pose import from_twist
from quorum.slam.loops import Loop, Loops
from quorum.slam.twins import Clues


class Place:
    def __init__(self):
        self.pose, self.level, self.segment, self.edges = torch.eye(4, dtype=torch.float64), 1.0, 0, {}


@pytest.mark.parametrize(
    ("length", "twist", "share", "closes"),
    [
        (5, [0, 0, 0, 0, 0.1, 0], 0.5, True),
        (5, [0, 0, 0, 0, 1.0, 0], 0.5, False),
        (5, [1.0, 0, 0, 0, 0, 0], 0.5, False),
        (5, [0, 0, 0, 0, 1.0, 0], 0.9, True),
        (60, [1.0, 0, 0, 0, 1.0, 0], 0.5, True),
    ],
)
def test_a_look_alike_further_off_than_tracking_could_drift_is_no_loop(monkeypatch, length, twist, share, closes):
    chain = [Place() for _ in range(length)]
    for a, b in pairwise(chain):
        a.edges[b] = b.edges[a] = None
    loop = Loop(chain[0], from_twist(torch.tensor(twist, dtype=torch.float64)), 1.0)
    fit = SimpleNamespace(share=share, predicted=torch.zeros(1, 3, 2, 2))
    batch = SimpleNamespace(reproject=lambda: fit.predicted)
    loops = Loops(SimpleNamespace(camera=Camera.centred(2, 2, 2.0)), None, SimpleNamespace(link=lambda *_: None), None)
    monkeypatch.setattr("quorum.slam.loops.Batch.of", lambda *_: batch)
    monkeypatch.setattr(loops, "sightings", lambda _: [(chain[0], fit)])
    monkeypatch.setattr(loops, "_measure", lambda *_: loop)
    loops.close(chain[-1])
    assert loops.closed == closes


@pytest.mark.parametrize(
    ("share", "apart", "turn", "joins"),
    [(0.8, 0.0, 0.0, 2), (0.35, 0.1, 0.0, 0), (0.35, 1.0, 0.0, 1), (0.35, 1.0, 0.8, 0)],
    ids=["most of the view", "one thing twice", "two things that agree", "two things that do not"],
)
def test_segments_are_not_joined_on_one_look_alike(monkeypatch, share, apart, turn, joins):
    older, newer = [Place(), Place()], [Place(), Place()]
    for a, b in (older, newer):
        a.edges[b] = b.edges[a] = None
    batch = SimpleNamespace(reproject=lambda: torch.zeros(1, 3, 2, 2))
    loops = Loops(SimpleNamespace(camera=None), None, SimpleNamespace(link=lambda *_: None), None)
    monkeypatch.setattr("quorum.slam.loops.Batch.of", lambda *_: batch)
    monkeypatch.setattr(Clues, "_centre", lambda _, place, fit: torch.tensor([apart * older.index(place), 0, 1]))
    monkeypatch.setattr(loops, "_join", lambda *_: None)
    monkeypatch.setattr(loops, "_measure", lambda _, place, fit: Loop(place, fit.pose, 1.0))
    for there, here, angle in zip(older, newer, (0.5, 0.5 + turn), strict=True):
        here.segment, pose = 1, from_twist(torch.tensor([0.3, 0, 0, 0, angle, 0], dtype=torch.float64))
        fit = SimpleNamespace(share=share, overlap=0.9, pose=pose, predicted=batch.reproject())
        monkeypatch.setattr(loops, "sightings", lambda _, seen=(there, fit): [seen])
        loops.close(here)
    assert loops.closed == joins
