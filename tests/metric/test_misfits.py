from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from quorum.mapping import build_map
from quorum.mapping.frame import Ground, Scale
from quorum.mapping.grouping import box_around
from quorum.mapping.naming import category_embeddings
from quorum.mapping.objects import BestView, Box, MapObject, Waypoint
from quorum.metric import without_misfits
from quorum.models import LANGUAGE_MODEL


@pytest.fixture(scope="module")
def world(boxes, furnished):
    world = build_map(furnished[0], boxes.camera, furnished[1])
    return replace(world, ground=Ground("given", floor=0.0), scale=Scale("given: depth", 0.0))


@pytest.fixture(scope="module")
def named(boxes):
    """Makes things whose cosines with their names are as small as an image's."""
    known = category_embeddings(LANGUAGE_MODEL)
    picture = torch.linalg.svd(known)[2][-1] + 0.04 * known.mean(0)

    def thing(number, name, side, also=None, **changes):
        words = 0.3 * (boxes.embedding(name) - known.mean(0)) + 0.25 * (boxes.embedding(also or name) - known.mean(0))
        box, view = Box((0, 0, 1), (side, side / 2, side / 2)), BestView(0, (0.3, 0.3, 0.6, 0.6))
        return MapObject(number, name, box, F.normalize(picture + words, dim=0), view, **changes)

    return thing


def test_a_scrap_is_no_bed_but_half_a_bed_is(world, named):
    members = world.members.clone()
    members[:10] = 1
    scrap = replace(world, members=members, objects=(named(1, "bed", 0.3),))
    assert scrap.query("bed")
    judged = without_misfits(scrap)
    assert not judged.query("bed")
    assert not judged.members.any()
    assert len(judged.members) == len(members)
    assert without_misfits(replace(scrap, objects=(named(1, "bed", 1.0),))).query("bed")


def test_a_thing_of_an_impossible_size_answers_to_its_next_name_only(world, named):
    judged = without_misfits(replace(world, objects=(named(1, "cup", 0.7, also="waste bin"),)))
    assert [hit.label for hit in judged.query("waste bin")] == ["waste bin"]
    assert not judged.query("cup")


def test_movers_things_of_any_size_and_maps_without_metres_are_left_alone(world, named):
    mover = replace(named(1, "person", 0.1, track=(Waypoint(0, 0.0, (0, 0, 1)),)), label="something")
    things = mover, named(2, "cable", 5.0), named(3, "wall", 0.1)
    assert without_misfits(replace(world, objects=things)).objects == things
    arbitrary = replace(world, objects=(named(1, "bed", 0.3),), scale=Scale())
    assert without_misfits(arbitrary) is arbitrary


@pytest.mark.parametrize(("name", "movability", "count"), [("desk", 0.2, 1), ("desk", 0.8, 2), ("cabinet", 0.1, 2)])
def test_a_piece_joins_its_whole_unless_it_is_movable_or_both_are_too_large(world, named, name, movability, count):
    x, y, z = world.centres.T
    desk = (x > -1.65) & (x < -0.25) & (y > 1.15) & (y < 2.05) & (z > 0.3)
    world = replace(world, members=desk * (1 + (x > -0.7)))
    things = [named(number, name, 1, movability=movability) for number in (1, 2)]
    sized = [box_around(world, (world.members == t.id).nonzero()[:, 0], t.feature, torch.eye(3)) for t in things]
    joined = without_misfits(
        replace(world, objects=tuple(replace(t, box=box) for t, box in zip(things, sized, strict=True)))
    )
    assert len(joined.objects) == count == joined.members.max()
    assert (joined.objects[0].box.extent[0] > 1.1) == (count == 1)
