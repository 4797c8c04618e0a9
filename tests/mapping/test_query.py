import json
from dataclasses import replace

import pytest
import torch

from quorum.errors import QuorumError
from quorum.geometry.pose import from_twist
from quorum.geometry.similarity import Similarity
from quorum.mapping import Map, MapObject, Query, search
from quorum.mapping.objects import BestView, Box, Change, Observation, Waypoint
from quorum.mapping.pictures import Pictures


def thing(number, label, movability, moved=0.0, **fields):
    box, observed = Box((number, 0.0, 1.0), (1.0, 2.0, 3.0)), Observation(moved > 0.5, 1.0, 0.5, moved, 2.0)
    return MapObject(
        number, label, box, torch.full((768,), 768**-0.5), BestView(0, (0, 0, 1, 1)), movability, observed, **fields
    )


@pytest.fixture
def world(wall, monkeypatch):
    """A map whose objects answer to any text that contains their label."""
    monkeypatch.setattr(search, "find_objects", lambda w, text: [(t, 0.8) for t in w.objects if t.label in text])
    things = (
        thing(1, "chair", 0.8),
        thing(2, "chair", 0.8, 0.7, track=(Waypoint(0, 0.0, (1.0, 2.0, 3.0)),)),
        thing(3, "door", 0.9, 0.95),
        thing(4, "sofa", 0.2, history=(Change(1, "displaced"),)),
        thing(5, "truck", 0.95),
        thing(6, "cup", 0.7, history=(Change(1, "removed"),)),
    )
    masks = Pictures.pack([torch.arange(12, dtype=torch.uint8).view(3, 4)])
    return replace(wall.map(), objects=things, masks=masks, visits=2)


@pytest.mark.parametrize(
    ("question", "ids"),
    [
        ("chairs", [1, 2]),
        ("what is moving", [3, 2]),
        ("the door that is moving", [3]),
        ("chairs that are not moving", [1]),
        ("what could move but hasn't", [5, 1]),
        ("what could move", [3, 5, 2, 1]),
        ("what can't move", [4]),
        ("moving truck", [5]),
        ("cup", []),
        ("what changed", [4, 6]),
        ("what moved", [4, 3, 2]),
        ("what hasn't moved", [1, 5]),
        (Query("chair", motion="moving"), [2]),
    ],
)
def test_a_question_selects_and_orders_objects(world, question, ids):
    assert [hit.id for hit in world.query(question)] == ids


def test_an_answer_says_how_it_was_understood_and_why_it_is_empty(world):
    assert world.query("moving truck").understood == Query("moving truck")
    answer = world.query("moving sofa")
    assert (answer, answer.understood) == ([], Query("sofa", "moving"))
    assert '1 like "sofa"' in answer.note
    assert "--map" in replace(world, objects=(), visits=1).query("what changed").note


def test_only_a_bare_description_is_cut_to_ten(world):
    crowded = replace(world, objects=tuple(thing(n, "chair", 0.8) for n in range(1, 14)))
    assert [len(crowded.query(*question)) for question in (["chair"], ["what could move"], ["chair", 12])] == [
        10,
        13,
        12,
    ]


def test_a_hit_has_the_fields_that_scripts_rely_on(world):
    fields = json.loads(json.dumps(world.query("door")[0].to_json()))
    assert fields == {
        "id": 3,
        "label": "door",
        "score": 0.8,
        "centre": [3, 0, 1],
        "extent": [1, 2, 3],
        "motion": "moving",
        "confidence": 0.95,
    }
    with pytest.raises(QuorumError, match="no object 99"):
        world.object(99)


def test_the_cloud_leaves_out_a_mover_whose_voxels_were_dropped(world):
    assert world.keeping(world.centres[:, 0] < 0).points()[0][:, 0].max() < 2 * world.voxel_size


def test_objects_and_masks_survive_saving(world, tmp_path):
    world.save(tmp_path / "map")
    loaded = Map.load(tmp_path / "map")
    for ours, theirs in zip(loaded.objects, world.objects, strict=True):
        assert torch.equal(ours.feature, theirs.feature)
        assert vars(ours) | {"feature": 0} == vars(theirs) | {"feature": 0}
    assert torch.equal(loaded.masks[0], world.masks[0])


@pytest.mark.parametrize("seed", range(5))
def test_a_change_of_frame_moves_everything_alike_and_can_be_undone(world, seed):
    twist = torch.randn(6, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    change = Similarity(from_twist(twist), 0.3 + seed)
    moved = world.transformed(change)
    for ours, theirs in ((moved.centres, world.centres), (moved.points(999)[0], world.points(999)[0])):
        torch.testing.assert_close(ours, change.points(theirs), atol=1e-4, rtol=0)
    assert moved.object(2).track[0].centre == pytest.approx(change.points(torch.tensor([1.0, 2, 3])).tolist(), abs=1e-5)
    back = moved.transformed(change.inverse()).object(3).box
    assert (*back.centre, *back.extent) == pytest.approx((3, 0, 1, 1, 2, 3))
