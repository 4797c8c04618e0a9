from dataclasses import replace
from typing import get_args

import pytest
import torch

from quorum.field.vocabulary import CATEGORIES
from quorum.geometry.similarity import Similarity
from quorum.mapping import build_map
from quorum.mapping.frame import Ground
from quorum.mapping.objects import BestView, Box, MapObject
from quorum.metric import estimate_scale
from quorum.metric.measurements import Measurement, Survey
from quorum.metric.scale import combine
from quorum.metric.sizes import Measure, usual_sizes

DESK_THINGS = [("computer keyboard", 0.44), ("laptop", 0.33), ("sheet of paper", 0.29), ("game controller", 0.155)]


def measured(name, length, measure="length", thing=None, cut=False):
    odds = torch.tensor([float(category.name == name) for category in CATEGORIES])
    return Measurement(measure, length, 0.05, odds, thing, cut)


@pytest.fixture(scope="module")
def world(boxes, furnished):
    return replace(build_map(furnished[0], boxes.camera, furnished[1]), ground=Ground("given", floor=0.0))


@pytest.mark.parametrize("measure", get_args(Measure))
def test_the_table_names_categories_whose_shares_are_at_most_whole(measure):
    sizes = usual_sizes(measure)
    assert 0 < sizes.categories.bincount(sizes.shares).max() <= 1 + 1e-6
    assert (sizes.spreads > 0).all()


def test_the_survey_finds_the_level_surfaces_and_their_labels(world):
    survey = Survey(world)
    heights = {CATEGORIES[int(found.odds.argmax())].name: found.length for found in survey.surfaces()}
    assert heights == pytest.approx({"desk": 0.74, "kitchen counter": 0.91}, abs=0.01)
    assert survey.camera_height() == pytest.approx(1.5, abs=0.01)


def test_a_narrow_ledge_is_a_vaguer_height_than_a_wide_top(boxes):
    ledge = ("kitchen counter", (0.3, 1.6, 0), (1.8, 1.85, 0.74))
    views, field = boxes.film((*boxes.furnished[:4], ledge))
    survey = Survey(replace(build_map(views, boxes.camera, field), ground=Ground("given", floor=0.0)))
    noise = {CATEGORIES[int(found.odds.argmax())].name: found.noise for found in survey.surfaces()}
    assert noise["kitchen counter"] > 1.5 * noise["desk"]


@pytest.mark.parametrize("unit", [1e-3, 0.4, 250.0])
def test_level_surfaces_give_metres_from_any_unit_without_objects(world, unit):
    factor, scale = estimate_scale(world.transformed(Similarity(scale=1 / unit)))
    assert factor == pytest.approx(unit, rel=0.02)
    assert 0.03 < scale.uncertainty < 0.15
    assert "desk height" in scale.source


def test_objects_give_metres_without_a_floor(boxes, world):
    things = tuple(
        MapObject(n, name, Box((n, 1, 0.8), (length, 0.1, 0.02)), boxes.embedding(name), BestView(0, (0.3,) * 4))
        for n, (name, length) in enumerate(DESK_THINGS, 1)
    )
    world = replace(world, ground=Ground("given"), voxel_size=0.01)
    assert not estimate_scale(world)[1].metric
    factor, scale = estimate_scale(replace(world, objects=things).transformed(Similarity(scale=0.5)))
    assert factor == pytest.approx(2, rel=0.04)
    assert "computer keyboard size" in scale.source


def test_wrong_labels_and_parts_do_not_move_the_scale():
    right = [measured(name, length, thing=n) for n, (name, length) in enumerate(DESK_THINGS, 1)]
    wrong = [measured("car", 0.1, thing=7), measured("apple", 0.3, thing=8), measured("bed", 1.2, thing=9, cut=True)]
    assert combine(right + wrong, None, 1.0)[0] == pytest.approx(1, rel=0.04)


def test_many_things_of_one_kind_count_for_less_than_as_many_kinds():
    same = [measured("laptop", 0.33, thing=n) for n in range(1, 31)]
    assert combine(same, 1.4, 2.0)[1].uncertainty > 0.07
    various = [measured(name, length, thing=n) for n, (name, length) in enumerate(DESK_THINGS, 1)]
    assert combine(various, 1.4, 2.0)[1].uncertainty < 0.07


def test_too_little_or_split_evidence_gives_no_scale():
    split = [measured("desk", 0.74, "surface"), measured("kitchen counter", 0.3, "surface")]
    for measurements, camera_height in (([], 1.4), ([measured("bowl", 0.18, thing=1)], None), (split, None)):
        factor, scale = combine(measurements, camera_height, 1.5)
        assert (factor, scale.uncertainty, scale.source[:5]) == (1, None, "none:")


def test_a_map_without_a_field_or_without_depth_says_so(boxes, furnished):
    views, field = furnished
    flat = [replace(view, confidence=0 * view.confidence) for view in views]
    for world, cause in (
        (build_map(views, boxes.camera, None), "field"),
        (build_map(flat, boxes.camera, field), "depth"),
    ):
        factor, scale = estimate_scale(world)
        assert (factor, scale.metric) == (1, False)
        assert scale.source.startswith("none:")
        assert cause in scale.source


def test_a_thing_is_measured_without_the_neighbours_that_were_grouped_with_it(boxes, world):
    x, y, z = world.centres.T
    members = ((y > 2.85) & (x > -0.4) & (x < 1.2) & (z < 2.07)).long()  # the door, and 0.7 m of wall
    door = MapObject(
        1, "door", Box((0.4, 2.95, 1.03), (1.6, 0.1, 2.07)), boxes.embedding("door"), BestView(0, (0.3,) * 4)
    )
    lengths = {
        found.measure: found.length for found in Survey(replace(world, members=members, objects=(door,))).things()
    }
    assert lengths["length"] == pytest.approx(0.9, abs=0.15)
    assert lengths["top"] == pytest.approx(2.07, abs=0.02)
