import json
from dataclasses import replace

import pytest
import torch

from quorum import QuorumError
from quorum.export import export_objects
from quorum.geometry.view import EARLIER_VISIT
from quorum.mapping.objects import BestView, Box, Change, MapObject, Observation, Waypoint


def test_objects_are_listed_with_the_input_s_frame_numbers(make_run, tmp_path):
    run, box, region = make_run([0, 1, 2]), Box((0.0, 0.0, 1.0), (0.2, 0.3, 0.4)), (0.0, 0.0, 1.0, 1.0)
    dog = MapObject(1, "dog", box, torch.ones(4), BestView(1, region), 0.9, Observation(True, probability=0.8))
    dog = replace(dog, track=(Waypoint(2, 2.0, (0.0, 0.5, 1.0)),))
    gone = MapObject(7, 'the "café"', box, torch.ones(4), BestView(0, region), history=(Change(1, "removed"),))
    run.map, run.taken = replace(run.map, objects=(dog, gone), encoder="any"), [10, 12, 14]
    run.map.views.frames[0] = EARLIER_VISIT
    listing = json.loads(export_objects(run, tmp_path).read_text())
    first, second = listing["objects"]
    assert listing["units"] == "arbitrary"
    assert (first["motion"], first["confidence"], first["extent"]) == ("moving", 0.8, [0.2, 0.3, 0.4])
    assert (first["best_view"]["frame"], first["track"]) == (12, [{"frame": 14, "timestamp": 2, "centre": [0, 0.5, 1]}])
    assert (second["id"], second["label"], second["status"], second["present"]) == (7, gone.label, "removed", False)
    assert second["best_view"]["frame"] is None


def test_a_map_without_the_field_is_refused(make_run, tmp_path):
    with pytest.raises(QuorumError, match="no objects"):
        export_objects(make_run([0, 1]), tmp_path)
