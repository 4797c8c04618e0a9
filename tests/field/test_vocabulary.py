from quorum.field.vocabulary import CATEGORIES, KINDS
from quorum.models.text import canonical


def test_the_table_is_broad_and_well_formed():
    assert len({category.name for category in CATEGORIES}) == len(CATEGORIES) > 400
    assert all(name == canonical(name) for name in KINDS)
    assert all(0 <= category.movability <= (0 if category.surface else 1) for category in CATEGORIES)


def test_what_walks_drives_swings_or_is_carried_could_move():
    movable = {category.name for category in CATEGORIES if category.movability >= 0.5}
    assert KINDS["person"] | KINDS["animal"] | KINDS["vehicle"] | KINDS["door"] | KINDS["chair"] | {"cup"} <= movable
    assert not movable & {"wall", "window", "bed", "wardrobe", "refrigerator", "tree"}


def test_a_name_stands_for_its_synonyms_and_kinds_but_not_for_its_class():
    assert KINDS["couch"] == {"sofa"}
    assert KINDS["office chair"] < KINDS["chair"] < KINDS["seat"]
