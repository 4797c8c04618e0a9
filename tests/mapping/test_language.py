import pytest
from hypothesis import given
from hypothesis import strategies as st

from quorum import QuorumError
from quorum.mapping import Query
from quorum.mapping.language import readings

MOVING, REST = ["moving"], ["static", "movable_static"]
WORDS = "is are not the what could move moving but still since chair"
CHANGED = ["displaced", "removed", "new"]


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("the chair", Query("chair")),
        ("Where is the blue book?", Query("blue book")),
        ("something to sit on", Query("something to sit on")),
        ("what is moving", Query(None, MOVING)),
        ("What’s moving right now?", Query(None, MOVING)),
        ("moving", Query(None, MOVING)),
        ("moving objects", Query(None, MOVING)),
        ("is anything moving?", Query(None, MOVING)),
        ("what moved", Query(moved=True)),
        ("did anything move?", Query(moved=True)),
        ("what is moving in this video, please", Query(None, MOVING)),
        ("can you show me the red moving car", Query("red car", MOVING)),
        ("people walking", Query("people", MOVING)),
        ("shoes for running", Query("shoes for running")),
        ("running shoes", Query("running shoes")),
        ("painting of a still life", Query("painting of a still life")),
        ("the lamp on the desk", Query("lamp on the desk")),
        ("what has not been moved", Query(moved=False)),
        ("what did not move", Query(moved=False)),
        ("what is not missing", Query(None, None, ["unchanged", "displaced"])),
        ("what is no longer there", Query(None, None, ["removed"])),
        ("what changed today", Query(None, None, CHANGED)),
        ("movable things that are not moving", Query(None, ["movable_static"])),
        ("movable but static objects", Query(None, ["movable_static"])),
        ("movable_static", Query(None, ["movable_static"])),
        ("what can I move", Query(None, ["movable_static", "moving"])),
        ("static objects", Query(None, ["static"])),
        ("what is still moving", Query(None, MOVING)),
        ("who is moving", Query("person", MOVING)),
        ("the door that is moving", Query("door", MOVING)),
        ("which chairs are moving", Query("chairs", MOVING)),
        ("is the door moving", Query("door", MOVING)),
        ("a moving door", Query("door", MOVING)),
        ("chairs that are not moving", Query("chairs", REST)),
        ("chairs that aren't moving", Query("chairs", REST)),
        ("people who are standing still", Query("people", REST)),
        ("non-moving chairs", Query("chairs", REST)),
        ("what hasn't moved", Query(moved=False)),
        ("what could move", Query(None, ["movable_static", "moving"])),
        ("movable things", Query(None, ["movable_static", "moving"])),
        ("what could move but hasn't", Query(None, ["movable_static"], moved=False)),
        ("what could move but has not moved yet", Query(None, ["movable_static"], moved=False)),
        ("things that can move but are currently still", Query(None, ["movable_static"])),
        ("doors that could move but aren't moving", Query("doors", ["movable_static"])),
        ("what can't move", Query(None, ["static"])),
        ("what is static", Query(None, ["static"])),
        ("what changed", Query(None, None, CHANGED)),
        ("what has changed since the last visit?", Query(None, None, CHANGED)),
        ("what didn't change", Query(None, None, ["unchanged"])),
        ("what is missing", Query(None, None, ["removed"])),
        ("what's new", Query(None, None, ["new"])),
        ("which chairs were moved", Query("chairs", moved=True)),
        ("what moved since yesterday", Query(moved=True)),
        ("what was not observed", Query(None, None, ["not_observed"])),
        ("Still life", Query("still life")),
        ("a still life painting", Query("still life painting")),
        ("stationary bike", Query("stationary bike")),
        ("newspaper", Query("newspaper")),
        ("changing table", Query("changing table")),
        ("the still life that is moving", Query("still life", MOVING)),
        ("chaise longue à l'entrée", Query("chaise longue à lentrée")),
    ],
)
def test_a_question_has_one_meaning(text, meaning):
    assert readings(text) == [meaning]


def test_a_moving_truck_is_a_kind_of_truck_unless_one_moves():
    assert readings("Moving truck") == [Query("truck", MOVING), Query("moving truck")]


def test_a_query_says_what_it_means():
    assert str(readings("chairs that are not moving")[0]) == 'objects like "chairs"; motion is static or movable_static'


def test_a_filter_takes_one_value_or_several_and_refuses_unknown_ones():
    assert Query(motion="moving") == Query(motion={"moving"})
    with pytest.raises(QuorumError, match="movable_static"):
        Query(motion="movable")


@pytest.mark.parametrize("text", ["", " ?! ", "x" * 201])
def test_empty_and_overlong_texts_are_refused(text):
    with pytest.raises(QuorumError):
        readings(text)


@given(st.lists(st.sampled_from(WORDS.split()), min_size=1, max_size=20))
def test_case_and_punctuation_never_change_a_reading(words):
    assert readings(" ".join(words)) == readings("  ".join(words).upper() + "?")
