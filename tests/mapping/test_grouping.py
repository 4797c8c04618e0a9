from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional as F

from quorum.field.store import Field
from quorum.field.vocabulary import CATEGORIES
from quorum.geometry import Camera
from quorum.geometry.pose import from_parts
from quorum.geometry.similarity import Similarity
from quorum.geometry.view import DepthView
from quorum.mapping import build_map, naming
from quorum.mapping.blobs import outlines, standing_out
from quorum.mapping.boxes import fit_box
from quorum.mapping.frame import Ground
from quorum.mapping.grouping import group
from quorum.mapping.looks import Looks
from quorum.mapping.rows import _beyond_waist
from quorum.mapping.search import find_objects, voxel_language
from quorum.mapping.tabletops import with_small_things
from quorum.models import LANGUAGE_MODEL

CAMERA = Camera.centred(192, 144, 150.0)
RED = (200, 30, 30)


def placed(turn, position):
    return from_parts(Rotation.from_rotvec(turn).as_matrix(), position)


def chair(x):
    legs = [((x + a, b, 0), (x + a + 0.08, b + 0.08, 0.4)) for a in (0, 0.42) for b in (0.9, 1.32)]
    parts = [((x, 0.9, 0.4), (x + 0.5, 1.4, 0.48)), ((x, 1.34, 0.48), (x + 0.5, 1.4, 0.95)), *legs]
    return [("chair", (40, 60, 190), *corners) for corners in parts]


ROOM = [  # what the field takes each box for, its colour, and its opposite corners
    ("floor", (150, 120, 80), (-2, -3, -0.1), (3, 2, 0)),
    ("wall", (220, 220, 210), (-2, 2, 0), (3, 2.1, 2.5)),
    ("wall", (220, 220, 210), (-2.1, -3, 0), (-2, 2, 2.5)),
    ("painting", (30, 140, 60), (-0.6, 1.98, 1.2), (0.2, 2, 1.7)),
    ("chest of drawers", (110, 70, 30), (0.4, 0.8, 0), (1.4, 1.5, 0.7)),
    ("chest of drawers", RED, (0.8, 1.0, 0.7), (0.96, 1.16, 0.9)),  # a cup, too small for the field to name
    *chair(-1.4),
    *chair(-0.78),
]


@cache
def token(name, clarity=0.6):
    """As with real images, a small step towards the category from a direction that no text has."""
    known = naming.category_embeddings(LANGUAGE_MODEL)
    if name is None:
        return torch.linalg.svd(known)[2][-1]
    own = known[[category.name for category in CATEGORIES].index(name)]
    return F.normalize(token(None) + clarity * (own - known.mean(0)) + 0.04 * known.mean(0), dim=0)


def film(positions, boxes=ROOM, spoil=lambda depth, box: depth):
    """Return the map of some boxes from cameras that look along y and a little down, and their images."""
    low, high = (torch.tensor([box[n] for box in boxes]).float() for n in (2, 3))
    colours, tokens = torch.tensor([box[1] for box in boxes]).byte(), torch.stack([token(box[0]) for box in boxes])
    views, field, ones = [], Field(16, LANGUAGE_MODEL), torch.ones(144, 192)
    for frame, x in enumerate(positions):
        pose = placed([-1.85, 0, 0], [x, -1.6, 1.5])
        rays = (CAMERA.rays() @ pose[:3, :3].T.float())[:, :, None]
        first, second = ((corner - pose[:3, 3].float()) / rays for corner in (low, high))
        enter, leave = first.minimum(second).amax(-1), first.maximum(second).amin(-1)
        depth, box = enter.where((enter < leave) & (enter > 0), 100).min(-1)
        views.append(DepthView(frame, frame, 0, pose, 1 / spoil(depth, box), 0.9 * ones, ones, ones, colours[box]))
        field.add(frame, tokens[box[2::4, 2::4], :32], tokens[box[2::4, 2::4]])
    world = replace(build_map(views, CAMERA, field), ground=Ground("given", floor=0.0))
    return world, SimpleNamespace(camera=CAMERA, images=[view.image.numpy() for view in views])


class SeesCups:
    """Describes a crop by the box whose colour is nearest to that of its focus."""

    def describe(self, images, focus):
        usual = torch.stack(
            [image[mask > 0.5].float().median(0).values for image, mask in zip(images, focus, strict=True)]
        )
        nearest = torch.cdist(usual, torch.tensor([box[1] for box in ROOM]).float()).argmin(1)
        return torch.stack([token("cup" if ROOM[n][1] == RED else ROOM[n][0], 0.75) for n in nearest])


@pytest.fixture(scope="module")
def filmed():
    return film([-0.7, 0.0, 0.6])


@pytest.fixture(scope="module")
def room(filmed):
    return group(*filmed, SeesCups())


def labelled(world, label):
    return sorted((thing for thing in world.objects if thing.label == label), key=lambda thing: thing.box.centre)


def test_each_thing_and_each_wall_is_one_object(room):
    expected = ["chair", "chair", "chest of drawers", "cup", "floor", "painting", "wall", "wall"]
    assert sorted(thing.label for thing in room.objects) == expected
    assert [thing.id for thing in room.objects] == list(range(1, 9))
    assert (room.members > 0).float().mean() > 0.99


def test_boxes_and_best_views_are_where_the_things_are(room):
    left, right = labelled(room, "chair")
    assert left.box.centre == pytest.approx((-1.15, 1.15, 0.48), abs=0.1)
    assert right.box.extent == pytest.approx((0.5, 0.5, 0.95), abs=0.13)
    (cup,) = labelled(room, "cup")
    x0, y0, x1, y1 = cup.best_view.region
    image = room.views[cup.best_view.view].image
    assert image[int(72 * (y0 + y1)), int(96 * (x0 + x1))].tolist() == pytest.approx(RED, abs=30)
    assert x1 - x0 < 0.1
    assert cup.motion == left.motion == "movable_static"
    assert labelled(room, "chest of drawers")[0].motion == "static"


def test_only_a_crop_names_what_is_too_small_for_the_field(filmed, room):
    plain = group(filmed[0])
    assert not labelled(plain, "cup")
    assert len(labelled(plain, "chair")) == 2
    voxels = (room.members == labelled(room, "cup")[0].id).nonzero()[:, 0]
    before, after = (voxel_language(world, voxels).mean(0) for world in (plain, room))
    assert after @ (token("cup") - token(None)) > before @ (token("cup") - token(None)) + 0.01


def test_two_chairs_are_two_answers_and_a_mover_needs_no_voxels(room):
    assert [thing.label for thing, _ in find_objects(room, "chairs")] == ["chair", "chair"]
    assert find_objects(room, "dog") == []
    dog = replace(room.objects[0], id=20, feature=token("dog"))
    assert [thing.id for thing, _ in find_objects(replace(room, objects=(*room.objects, dog)), "dog")] == [20]


def test_the_same_map_gives_the_same_objects_in_any_frame_and_units(filmed, room):
    assert torch.equal(group(*filmed, SeesCups()).members, room.members)
    change = Similarity(placed([0.9, 0.4, -1.1], [5, -3, 2]), 0.01)
    moved = group(filmed[0].transformed(change), filmed[1], SeesCups())
    assert sorted(thing.label for thing in moved.objects) == sorted(thing.label for thing in room.objects)
    assert moved.objects[0].box.axes[2] == pytest.approx(moved.ground.up, abs=1e-5)


def test_one_view_with_no_ground_is_enough():
    world = group(replace(film([0.0])[0], ground=None))
    best = sorted(thing.box.centre[0] for thing, _ in find_objects(world, "chair")[:2])
    assert best == pytest.approx([-1.15, -0.53], abs=0.1)


@pytest.mark.parametrize("count", [0, 1, 5, 40])
def test_scattered_voxels_are_no_objects(filmed, count):
    world, footage = filmed
    kept = torch.zeros_like(world.members).bool()
    kept[torch.linspace(0, len(kept) - 1, count).long()] = True
    assert group(world.keeping(kept), footage, SeesCups()).objects == ()


def test_a_map_without_embeddings_is_left_alone(filmed):
    world = build_map(filmed[0].views, CAMERA, None)
    assert group(world) is world


def test_a_wall_is_continued_where_a_fat_outline_hid_it_but_not_across_a_doorway():
    plaster = ROOM[1][:2]
    boxes = [
        ROOM[0],
        (*plaster, (-3, 2, 0), (0.8, 2.1, 2.5)),
        (*plaster, (1.3, 2, 0), (3, 2.1, 2.5)),
        (*plaster, (0.8, 2, 1.2), (1.3, 2.1, 2.5)),
        ("wall", (90, 90, 120), (-3, 3.5, -1), (4, 3.6, 2.5)),
        ("wardrobe", (110, 70, 30), (-1, 1.4, 0), (-0.2, 1.6, 1.2)),
    ]

    def fatten(depth, box):
        return -F.max_pool2d(-depth.where(box == 5, 100)[None], 7, 1, 3)[0].maximum(-depth)

    world = film([-0.6], boxes, fatten)[0]
    mended = group(world)

    def count(of, left, right):
        x, y, z = of.centres.T
        return int(((x > left) & (x < right) & ((y - 2).abs() < 0.03) & (z > 0.3) & (z < 0.9)).sum())

    assert count(world, -0.14, -0.06) == 0
    assert count(mended, -0.14, -0.06) >= 8
    assert count(mended, -0.85, -0.35) == count(mended, 0.95, 1.15) == 0  # never in sight, and the doorway
    assert (mended.members[len(world.members) :] > 0).all()


def test_a_rug_stays_whole_and_floor_that_the_field_calls_a_table_is_floor():
    boxes = [
        *ROOM[:2],
        ("rug", (150, 40, 40), (-1.5, 0.3, 0), (-0.5, 1.3, 0.005)),
        ("table", (140, 112, 75), (0.3, 0.8, 0), (1.2, 1.5, 0.002)),  # its shadow
        ("table", (30, 30, 30), (0.5, 1.0, 0), (1.0, 1.3, 0.9)),
    ]
    world = group(film([-0.7, 0.0, 0.6], boxes)[0])
    (rug,), (table,) = labelled(world, "rug"), labelled(world, "table")
    assert rug.box.extent[:2] == pytest.approx((1, 1), abs=0.12)
    assert table.box.extent[:2] == pytest.approx((0.5, 0.3), abs=0.1)


def test_bare_wall_that_is_named_after_a_thing_is_wall_but_a_second_thing_of_the_walls_colour_stays():
    plaster, brown = ROOM[1][1], ("wardrobe", (110, 70, 30), (-1, 1.4, 0), (-0.2, 2, 1.7))
    spilt = ("wardrobe", plaster, (-0.1, 1.85, 0.2), (0.6, 2, 1.7))  # where blank wall's depth bulges
    (wardrobe,) = labelled(group(film([-0.3, 0.3, 0.9], [*ROOM[:2], brown, spilt])[0]), "wardrobe")
    assert wardrobe.box.extent[0] < 1
    white = ("wardrobe", plaster, (-0.15, 1.4, 0), (0.65, 2, 1.7))
    world = group(film([-0.3, 0.3, 0.9], [*ROOM[:2], brown, white])[0])
    x, y, z = world.centres.T
    front = world.members[(x > 0) & (x < 0.6) & (y < 1.45) & (z > 0.2)]
    assert world.object(int(front.mode().values)).label == "wardrobe"


def test_a_ceiling_that_depth_laid_on_the_wall_is_level_again():
    wall, strip = (*ROOM[1][:3], (3, 2.1, 1.85)), ("ceiling", ROOM[1][1], (-2, 2, 1.85), (3, 2.1, 2.0))
    world = group(
        film([-0.3, 0.3], [ROOM[0], wall, strip], spoil=lambda depth, _: depth.where(depth < 99, torch.nan))[0]
    )
    (ceiling,) = labelled(world, "ceiling")
    assert ceiling.box.centre[2] == pytest.approx(1.88, abs=0.05)
    assert ceiling.box.extent[2] < 0.07
    assert ceiling.box.extent[1] > 0.2


@pytest.mark.parametrize(("aside", "labels"), [(0, ["person"]), (1, ["jacket", "trousers"])])
def test_clothes_that_stand_on_each_other_are_a_person(aside, labels):
    legs = ("trousers", (30, 30, 90), (-0.2, 1.0, 0), (0.2, 1.2, 0.8))
    trunk = ("jacket", (200, 160, 30), (aside - 0.25, 1.0, 0.8), (aside + 0.25, 1.2, 1.45))
    world = group(film([-0.3, 0.3], [*ROOM[:2], legs, trunk])[0])
    assert sorted(thing.label for thing in world.objects if not naming.is_surface(thing.label)) == labels
    assert len(find_objects(world, "person")) == 1 - aside


def test_a_cup_with_no_depth_of_its_own_is_cut_from_its_table_by_its_outline():
    dark = [(name, (40, 30, 20), *corners) for name, _, *corners in (*ROOM[:2], ROOM[4])]
    world, footage = film([-0.1, 0.3, 0.6], [*dark, (*ROOM[5][:2], (0.8, 1.0, 0.7), (0.98, 1.2, 0.85))])
    _, y, z = world.centres.T
    world = replace(world, members=((z > 0.05) & (y < 1.6)).long())
    features = torch.stack([token("wall"), token("chest of drawers")])
    found, features = with_small_things(Looks(world, footage, SeesCups()), world, features, torch.tensor([0.0, 0, 1]))
    assert [naming.identify(feature, LANGUAGE_MODEL)[0] for feature in features[2:]] == ["cup"]
    assert world.centres[found.members == 2].mean(0) == pytest.approx((0.89, 1.05, 0.8), abs=0.07)


def test_a_lone_patch_stands_out_and_one_of_a_pattern_does_not():
    image = torch.full((96, 192, 3), 200, dtype=torch.uint8)
    image[40:52, 30:40] = 60
    for row in range(0, 96, 10):
        for column in range(100, 192, 10):
            image[row : row + 8, column : column + 8] = 60
    regions, colours = outlines(image.numpy())
    centres = {tuple(pixels.mean(0).round()) for pixels in regions if standing_out(pixels, colours)}
    assert {centre for centre in centres if not 95 < centre[0] < 112} == {(34, 46)}


def test_a_surface_draws_its_voxels_to_its_name_and_leaves_the_order_of_things():
    known, wall = naming.category_embeddings(LANGUAGE_MODEL), naming.INDEX["wall"]
    gains = known @ naming.surface_directions(LANGUAGE_MODEL)[wall]
    things = gains[~naming.SURFACES]
    assert gains[wall] - things.mean() > 10 * things.std()


def test_a_row_is_cut_at_its_waist_and_a_bench_is_not():
    block = torch.cartesian_prod(torch.arange(21.0), torch.arange(8.0), torch.arange(10.0))
    row = block[((block[:, 0] - 10).abs() > 1) | (block[:, 2] == 4)]
    beyond = _beyond_waist(row, torch.ones(len(row)))
    assert {beyond[row[:, 0] < 9].float().mean().item(), beyond[row[:, 0] > 11].float().mean().item()} == {0, 1}
    assert _beyond_waist(block, torch.ones(len(block))) is None


def test_a_box_turns_with_its_voxels_and_ignores_strays():
    block = torch.cartesian_prod(torch.linspace(-2, 2, 41), torch.linspace(-0.5, 0.5, 11), torch.tensor([0.0, 1]))
    turn = placed([0, 0, torch.pi / 6], [0, 0, 0])[:3, :3].float()
    points = torch.cat([block @ turn.T, torch.full((5, 3), 50.0)])
    box = fit_box(points, torch.ones(len(points)), torch.eye(3), 0.1)
    assert box.size == pytest.approx((4, 1, 1), abs=0.2)
    assert box.axes[0] == pytest.approx(turn[:, 0].tolist(), abs=0.01)
