from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from quorum.mapping.naming import INDEX, category_embeddings
from quorum.mapping.objects import BestView, Box, MapObject
from quorum.models import LANGUAGE_MODEL
from quorum.motion.movers import Mover, _same
from quorum.motion.observation import Looks
from quorum.motion.placement import AFLOAT, ON_FLOOR, Course, Glimpse, plot_course

PROBES = range(30)


def glimpse(probe, region, width=0.2, cue=(0.0, ON_FLOOR)):
    bounds = np.array([[1, -width / 2, -0.3], [1, width / 2, 0.3]])
    return Glimpse(probe, region, 0.05, True, np.eye(3), bounds, [cue])


def mover(label, region, shade, share=1.0):
    box = Box((2.0, 4 * region[0], -4 * region[1]), (0.3, 0.4, 0.4))
    thing = MapObject(0, label, box, category_embeddings(LANGUAGE_MODEL)[INDEX[label]], BestView(0, region))
    looks = Looks.of(
        np.array([[n, 0.1, 50, share, share, share, 9 * share, share, share, share, 0, 0] for n in PROBES])
    )
    boxes = (np.array([part] * 30) for part in (box.centre, box.size, box.axes))
    course = Course([glimpse(n, region) for n in PROBES], np.ones(30), np.zeros(30), *boxes)
    return Mover(thing, 0.9, (shade,), looks, np.eye(2)[shade], course)


@pytest.mark.parametrize(
    ("label", "region", "one"),
    [
        ("man", (0.42, 0.5, 0.58, 0.9), True),
        ("man", (0.6, 0.1, 0.8, 0.5), False),
        ("bicycle", (0.42, 0.5, 0.58, 0.9), False),
    ],
    ids=["legs", "companion", "mount"],
)
def test_only_what_is_akin_and_in_line_is_a_part(label, region, one):
    assert _same(mover("person", (0.4, 0.1, 0.6, 0.5), 0), mover(label, region, 1), LANGUAGE_MODEL) == one


def test_false_alarms_in_line_are_not_joined():
    upper, lower = mover("person", (0.4, 0.1, 0.6, 0.5), 0, 0.1), mover("person", (0.4, 0.5, 0.6, 0.9), 1, 0.1)
    assert not _same(upper, lower, LANGUAGE_MODEL)


@pytest.mark.parametrize(("shift", "one"), [((0.8, 0, 0), True), ((0, 0.8, 0), False)], ids=["behind", "beside"])
def test_faint_twins_in_one_line_of_sight_at_different_times_are_one(shift, one):
    first = mover("door", (0.0, 0.0, 0.2, 0.5), 0, 0.1)
    first = replace(first, course=first.course._replace(distances=np.full(30, 2.0)))
    later = [seen._replace(probe=seen.probe + 40) for seen in first.course.glimpses]
    second = replace(first, course=first.course._replace(glimpses=later, centres=first.course.centres + shift))
    assert _same(first, second, LANGUAGE_MODEL) == one


def test_a_mover_without_a_foot_is_placed_by_its_width():
    far = [glimpse(n, (0.4, 0.2, 0.5, 0.8), 0.1, (np.log(4), ON_FLOOR)) for n in range(10)]
    near = [glimpse(n, (0.3, 0.0, 0.7, 1.0), 0.4, (np.log(3), AFLOAT)) for n in range(20, 30)]
    footage = SimpleNamespace(poses=dict.fromkeys(PROBES, torch.eye(4)))
    course = plot_course(far + near, SimpleNamespace(frames=PROBES), footage)
    assert course.distances[[0, -1]] == pytest.approx([4, 1], rel=0.15)
