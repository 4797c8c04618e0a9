import cv2
import numpy as np
import pytest
import torch

from quorum.errors import QuorumError
from quorum.field.store import Field
from quorum.field.vocabulary import CATEGORIES
from quorum.geometry import Camera
from quorum.geometry.view import DepthView, Footage
from quorum.mapping import build_map
from quorum.mapping.grouping import group
from quorum.mapping.meaning import meaning, phrase
from quorum.mapping.search import find_objects, voxel_language
from quorum.models import LANGUAGE_MODEL, load_encoder


def test_articles_case_and_punctuation_do_not_change_a_query():
    assert phrase("The Chair!") == phrase("a chair") == "chair"
    with pytest.raises(QuorumError, match="empty"):
        phrase("?!")


@pytest.mark.parametrize(
    ("text", "meant", "rival"),
    [
        ("shelves", "bookcase", "book"),
        ("people", "woman", "mannequin"),
        ("a red mug on the desk", "cup", "desk"),
        ("something to sit on", "sofa", "table"),
        ("telly", "television", "window"),
    ],
)
def test_plurals_classes_qualifiers_and_paraphrases_reach_their_categories(text, meant, rival):
    names = {CATEGORIES[index].name for index in meaning(text, LANGUAGE_MODEL).meant.nonzero()[:, 0]}
    assert meant in names
    assert rival not in names


@pytest.fixture(scope="module")
def desk(test_data):
    """A map of the first frame of TUM fr1/xyz, with its measured depth."""
    folder, camera = test_data / "tum_fr1_xyz", Camera(640, 480, 517.3, 516.5, 318.6, 255.3)
    image = cv2.cvtColor(cv2.VideoCapture(str(folder / "rgb.mp4")).read()[1], cv2.COLOR_BGR2RGB)
    depth = cv2.imread(str(min((folder / "depth").iterdir())), cv2.IMREAD_UNCHANGED)[2::4, 2::4]
    disparity, ones = 5000 / torch.from_numpy(depth.astype(np.float32)), torch.ones(120, 160)
    encoder, field, pose = load_encoder(), Field(256, LANGUAGE_MODEL), torch.eye(4).double()
    field.add(0, *encoder.encode(image))
    view = DepthView(0, 0.0, 0, pose, disparity, ones, ones, ones, torch.from_numpy(cv2.resize(image, (256, 192))))
    return group(build_map([view], camera, field), Footage(camera, [0.0], {0: pose}, {0: 0}, [image], {}), encoder)


@pytest.mark.parametrize(
    ("text", "box"),  # model-labelled: left, top, right, bottom
    [
        ("keyboard", (280, 290, 570, 420)),
        ("monitor", (270, 20, 640, 270)),
        ("the screen", (270, 20, 640, 270)),
        ("book", (0, 155, 150, 350)),
    ],
)
def test_things_on_a_real_desk_are_found(desk, text, box):
    x, y = desk.camera.project(torch.tensor(find_objects(desk, text)[0][0].box.centre)).tolist()
    assert box[0] < x < box[2]
    assert box[1] < y < box[3]


@pytest.mark.parametrize("text", ["elephant", "bathtub", "a red car", "asdfgh"])
def test_things_that_are_not_on_a_real_desk_are_not_found(desk, text):
    assert find_objects(desk, text) == []


def test_the_heat_of_the_voxels_marks_the_keyboard(desk):
    x, y = desk.camera.project(desk.centres).T
    on_keyboard, heat = (x > 280) & (x < 570) & (y > 290) & (y < 420), desk.relevance("keyboard")
    assert heat[on_keyboard].median() > 0.5 > heat[~on_keyboard].quantile(0.9)


@pytest.mark.parametrize("text", ["keyboard", "furniture", "a black monitor"])
def test_relevance_finds_the_voxels_that_their_whole_embeddings_would(desk, text):
    quick, exact = desk.relevance(text), meaning(text, LANGUAGE_MODEL).scores(voxel_language(desk, slice(None)))
    assert (exact > 0.5).sum() > 50
    assert ((quick > 0.5) != (exact > 0.5)).float().mean() < 0.002
    assert (quick - exact)[exact > 0.5].abs().mean() < 0.01
