import importlib
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional

import quorum
from quorum import ba
from quorum.matching import PatchMatcher
from quorum.models import Tokens
from quorum.pipeline.graphs import keyframe_graph
from quorum.pipeline.stack import Stack


class Colours:
    """Stands in for the networks, which would take most of the time."""

    language_model = "colours"

    def encode(self, image):
        colour = functional.avg_pool2d(torch.tensor(image).movedim(-1, 0).float(), 16).movedim(0, -1)
        angles = torch.cat([colour / 50, colour / 20, colour / 10], -1)
        tokens = functional.normalize(torch.cat([angles.cos(), angles.sin()], -1), dim=-1)
        return Tokens(tokens, tokens)

    def encode_cached(self, prompts):
        return functional.normalize(torch.randn(len(prompts), 18, generator=torch.Generator().manual_seed(0)), dim=-1)


@pytest.fixture(scope="module")
def demo():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "demo")
        patch.setattr("quorum.pipeline.session.text_encoder", lambda _: Colours())
        module = importlib.import_module("train")
        patch.setattr(module, "CLIP_FRAMES", 30)
        patch.setattr(module, "load_stack", lambda *_: Stack(PatchMatcher(), Colours()))
        yield module


@pytest.fixture(scope="module")
def example(demo):
    return demo.rendered(0, demo.load_stack())


def test_training_on_a_clip_lowers_its_error_and_saves_the_head(demo, example, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(demo, "rendered", lambda *_: example)
    demo.main(["--clips", "1", "--steps", "12", "--output", str(tmp_path / "new" / "head.safetensors")])
    [row] = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("mean")]
    uniform, hand_set, learned = map(float, row[1:])
    assert learned < 0.9 * uniform
    assert hand_set < 0.5
    demo.Head().load_state_dict(load_file(tmp_path / "new" / "head.safetensors"))


def test_a_folder_without_ground_truth_is_refused(demo, tmp_path):
    with pytest.raises(quorum.QuorumError, match="groundtruth"):
        demo.main(["--train", str(tmp_path), "--output", str(tmp_path / "head.safetensors")])


def test_a_selection_of_the_trackers_graph_has_the_cost_of_its_edges(example):
    graph, chosen = example.graph, torch.tensor([1, 2, 4])
    part = graph.select(chosen)
    inside = torch.isin(graph.problem.source, chosen) & torch.isin(graph.problem.target, chosen)
    masked = replace(graph.problem, weight=graph.problem.weight * inside[:, None, None])
    assert ba.solve(part.problem, part.state, 0).costs == pytest.approx(ba.solve(masked, graph.state, 0).costs)
    assert torch.equal(part.field, graph.field[chosen])
    assert part.problem.free_poses.tolist() == [False, True, True]


def test_a_session_without_parallax_has_no_graph():
    with pytest.raises(quorum.QuorumError, match="no keyframe graph"):
        keyframe_graph(quorum.Session(quorum.load_config("geometry"), "cpu"))
