from dataclasses import replace

import pytest
import torch

from quorum.geometry.pose import from_twist
from quorum.geometry.similarity import Similarity
from quorum.geometry.view import Footage
from quorum.mapping.frame import Scale
from quorum.pipeline.assembly import Solved, sketch
from quorum.pipeline.layout import laid_out

ASKEW = from_twist(torch.tensor([0.3, -0.2, 0.1, 0.5, -0.4, 0.9], dtype=torch.float64))


def cut(boxes, furnished, change, **changes):
    """The furnished room, and after a cut two views of it again in another frame."""
    views = furnished[0] + [
        replace(view.transformed(change), frame=view.frame + 3, segment=1, **changes) for view in furnished[0][:2]
    ]
    poses, segments = ({view.frame: getattr(view, name) for view in views} for name in ("T_world_camera", "segment"))
    return Solved(boxes.camera, views, Footage(boxes.camera, range(5), poses, segments, {}, {}), None)


@pytest.mark.parametrize(("scale", "known"), [(0.2, None), (1.0, Scale("sensor depth", 0.02))])
def test_an_unjoined_segment_stands_upright_beside_the_main_one(boxes, furnished, scale, known):
    solved = laid_out(replace(cut(boxes, furnished, Similarity(ASKEW, scale)), scale=known))
    for view, true in zip(solved.views[:3], furnished[0], strict=True):
        assert torch.equal(view.T_world_camera, true.T_world_camera)
    moved, true = solved.views[3], furnished[0][0]
    assert torch.equal(solved.footage.poses[3], moved.T_world_camera)
    torch.testing.assert_close(moved.T_world_camera[2], true.T_world_camera[2], atol=0.03, rtol=0)
    torch.testing.assert_close(moved.disparity, true.disparity, atol=0, rtol=0.03)
    world = sketch(solved)
    second = world.views.segments[world.voxels.anchors] == 1
    assert world.centres[second, 0].min() > world.centres[~second, 0].max() + 1


def test_a_segment_without_depth_stays_with_the_one_before(boxes, furnished):
    solved = cut(boxes, furnished, Similarity(ASKEW), confidence=torch.zeros(96, 128))
    assert torch.equal(laid_out(solved).footage.poses[4], solved.footage.poses[4])


def test_a_sketch_has_objects_and_knows_up_in_the_frame_of_tracking(boxes, furnished):
    views = [view.transformed(Similarity(ASKEW)) for view in furnished[0]]
    world = sketch(Solved(boxes.camera, views, None, furnished[1]))
    assert torch.equal(world.views.T_world_camera[0], views[0].T_world_camera)
    assert world.ground.up == pytest.approx(ASKEW[:3, 2].tolist(), abs=0.02)
    assert "desk" in {thing.label for thing in world.objects}
