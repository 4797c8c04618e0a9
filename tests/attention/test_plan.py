import json
from dataclasses import replace

import pytest
import torch

from quorum.attention import POLICIES, attend
from quorum.attention.viewpoints import cover
from quorum.cli import attend as cli
from quorum.errors import QuorumError
from quorum.geometry.pose import from_twist
from quorum.geometry.similarity import Similarity
from quorum.mapping.naming import CATEGORIES, category_embeddings
from quorum.mapping.objects import Observation
from quorum.models import LANGUAGE_MODEL


def ids(plan):
    return [hit.id for hit in plan.objects]


def seen(plan):
    return [(viewpoint.frame, viewpoint.objects) for viewpoint in plan.viewpoints]


@pytest.mark.parametrize("policy", [name for name in POLICIES if name not in ("oracle", "thompson")])
def test_after_one_visit_movable_things_come_first_and_walls_not_at_all(corridor, thing, policy):
    plan = attend(corridor(thing(1, "wall", 0), thing(2, "sofa", 0.15, 1), thing(3, "mug", 0.9, 2)), 9, policy=policy)
    assert ids(plan) == [3, 2]
    assert 1 == plan.objects[0].score >= plan.objects[1].score > 0


def test_history_orders_things_of_one_kind_and_drops_the_removed(corridor, thing):
    histories = ("unchanged unchanged", "displaced displaced", "unchanged not_observed", "unchanged removed")
    world = corridor(*(thing(n, x=n, statuses=statuses) for n, statuses in enumerate(histories, 1)), visits=3)
    assert ids(attend(world, 9)) == [2, 3, 1]
    assert ids(attend(world, 1, policy="oldest")) == [3]
    assert attend(world, 9, policy="thompson").to_json() == attend(world, 9, policy="thompson").to_json()


def test_a_task_that_names_no_object_brings_what_it_needs_forward(corridor, thing):
    rows = {
        row.name: (row.movability, f) for row, f in zip(CATEGORIES, category_embeddings(LANGUAGE_MODEL), strict=True)
    }
    names = ("shoes", "book", "hammer", "kettle", "pillow", "coffee machine", "ball")
    world = corridor(*(thing(n, name, rows[name][0], n / 2, feature=rows[name][1]) for n, name in enumerate(names, 1)))
    assert {hit.label for hit in attend(world, 2, "make coffee").objects} == {"kettle", "coffee machine"}
    assert "coffee machine" not in {hit.label for hit in attend(world, 6).objects}
    assert attend(replace(world, objects=world.objects[:1]), 1, "make coffee").reasons[0].importance == 1
    with pytest.raises(QuorumError, match="empty"):
        attend(world, 1, " ?")


def test_one_viewpoint_serves_things_that_it_sees_together(corridor, thing):
    world = corridor(thing(1, x=0.1), thing(2, x=1.9), thing(3, movability=1, x=5))
    assert seen(attend(world, 3)) == [(40, (3,)), (10, (1, 2))]
    moved = world.transformed(Similarity(from_twist(torch.arange(6.0).double() / 5), 0.001))
    assert seen(attend(moved, 3)) == [(40, (3,)), (10, (1, 2))]


def test_a_blocked_view_is_not_used(corridor, thing):
    assert seen(attend(corridor(thing(1, x=0.1), thing(2, x=1.9), screened=[1]), 2)) == [(0, (1,)), (20, (2,))]


def test_views_facing_away_or_in_another_segment_are_not_used(corridor, thing):
    for change in ("turn", "segment"):
        world = corridor(thing(1, x=0.1), thing(2, x=1.9))
        assert len(world.centres)  # before the poses that they hang on change
        if change == "turn":
            world.views.T_world_camera[1, :3, :3] = torch.diag(torch.tensor([-1.0, 1, -1]))
        else:
            world.views.segments[1] = 1
        assert seen(attend(world, 2)) == [(0, (1,)), (20, (2,))]


def test_a_mover_that_no_view_places_is_checked_from_where_it_was_filmed(corridor, thing):
    assert seen(attend(corridor(thing(1, x=40, observed=Observation(moving=True))), 1)) == [(40, (1,))]


def test_the_cover_drops_a_view_that_later_ones_make_needless():
    assert sorted(cover(torch.tensor([[0, 1, 1, 1, 1, 0], [1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1.0]]))) == [1, 2]


def test_a_map_without_objects_gives_an_empty_plan(corridor):
    assert attend(corridor(), 3).to_json() == {"objects": [], "viewpoints": [], "reasons": []}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"budget": 0}, "budget"),
        ({"policy": "oracle"}, "simulation"),
        ({"policy": "x"}, "whittle"),
        ({"task": "eat"}, "embeddings"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(corridor, thing, options, cause):
    with pytest.raises(QuorumError, match=cause):
        attend(corridor(thing(1)), **({"budget": 1} | options))


def test_the_command_prints_objects_and_viewpoints(corridor, thing, saved, run_command):
    run = saved(corridor(thing(1, "sofa", 0.15), thing(2, x=3)))
    plan = json.loads(run_command(cli.command, run, "--budget", 1, "--policy", "sqrt", "--json"))
    assert [(hit["id"], hit["motion"]) for hit in plan["objects"]] == [(2, "movable_static")]
    assert [(view["position"], view["quaternion"], view["objects"]) for view in plan["viewpoints"]] == [
        ([3, 0, 0], [0, 0, 0, 1], [2])
    ]
    assert plan["viewpoints"][0]["frame"] == 160  # the input's number for the run's frame 30
    assert all(word in run_command(cli.command, run, "--budget", 2) for word in ("sofa", "mug", "Viewpoints"))
    assert {*cli.Policy, "oracle"} == set(POLICIES)
