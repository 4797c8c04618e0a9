import pytest
import torch

from quorum.errors import QuorumError
from quorum.evaluation import semantic, semantic_prompts
from quorum.evaluation.semantic import NO_LABEL, LabelledCloud, Segmentation, classify, mode, segment, voxelise

NAMES = ("wall", "chair", "table", "piano")


def line(cells):
    return torch.tensor([[0.05 * cell, 0, 0] for cell in cells])


def label(cells, embeddings, true_cells, truth):
    cloud = LabelledCloud(line(true_cells), torch.tensor(truth), NAMES)
    return segment(line(cells), torch.as_tensor(embeddings).float().__getitem__, torch.eye(4), cloud)


def test_figures_match_a_count_by_hand():
    # Wall: 3 right of 4 true and 3 predicted. Chair: 1 of 3 and 2. Table: 0 of 1 and 0. Piano is absent.
    truth, predicted = [0, 0, 0, 0, 1, 1, 1, 2], [0, 0, 0, 1, 1, 3, NO_LABEL, 3]
    figures = Segmentation(torch.zeros(8, 3), torch.tensor(truth), torch.tensor(predicted), NAMES).to_json()
    assert {name: each["iou"] for name, each in figures["classes"].items()} == {"wall": 75, "chair": 25, "table": 0}
    assert figures["miou"] == pytest.approx(100 / 3)
    assert figures["fmiou"] == pytest.approx((4 * 75 + 3 * 25) / 8)
    assert figures["acc"] == 50
    assert figures["classes"]["chair"] == {"iou": 25, "acc": pytest.approx(100 / 3), "voxels": 3}


def test_cells_are_centred_on_multiples_of_five_centimetres():
    cells, members = voxelise(torch.tensor([[0.026, 0, 0], [0.024, 0, 0], [-0.024, 0, 0], [-0.026, 0.11, 0]]))
    assert cells.tolist() == [[-1, 2, 0], [0, 0, 0], [1, 0, 0]]
    assert members.tolist() == [2, 1, 1, 0]


def test_a_class_that_no_voxel_is_sure_of_is_dropped_and_a_faint_voxel_is_unlabelled():
    probabilities = torch.tensor([[0.9, 0.05, 0.03, 0.02], [0.11, 0.49, 0.2, 0.2], [0.09, 0.41, 0.25, 0.25]])
    assert classify(probabilities.log() / 100).tolist() == [0, 0, NO_LABEL]
    probabilities[1] = torch.tensor([0.09, 0.51, 0.2, 0.2])
    assert classify(probabilities.log() / 100).tolist() == [0, 1, 1]


def test_a_class_must_be_sure_within_its_own_batch(monkeypatch):
    unsure = [1, 1, 1.004, 0]  # probabilities near 0.31, 0.31 and 0.39
    embeddings = 5 * [[0, 0, 1, 0]] + 5 * [unsure]
    assert label(range(10), embeddings, [7], [2])["with_background"].predicted.tolist() == [2]
    monkeypatch.setattr(semantic, "BATCH", 5)
    assert label(range(10), embeddings, [7], [2])["with_background"].predicted.tolist() == [NO_LABEL]


def test_ties_go_to_the_lowest_label():
    assert mode(torch.tensor([[2, 2, 1, 1, 3], [NO_LABEL, NO_LABEL, 0, 0, 1], [3, 3, 3, 0, 0]])).tolist() == [1, -1, 3]


def test_a_true_voxel_takes_the_mode_of_five_neighbours_however_far():
    # The nearest one, three or seven would all say chair.
    result = label(range(100, 107), torch.eye(4)[[1, 1, 2, 2, 2, 1, 1]], [0], [2])["with_background"]
    assert result.predicted.tolist() == [2]


def test_embeddings_in_one_cell_are_averaged_into_one_prediction():
    assert label([0, 0.1, 0.2], torch.eye(4)[[1, 2, 2]], [0], [2])["with_background"].predicted.tolist() == [2]


def test_without_background_walls_leave_both_the_prompts_and_the_truth():
    results = label([0], [[1, 0.5, 0, 0]], [0, 0, 0, 1, 1, 1, 2], [0, 0, 1, 0, 1, 1, NO_LABEL])
    both, things = results["with_background"], results["without_background"]
    assert (both.truth.tolist(), both.predicted.tolist()) == ([0, 1], [0, 0])
    assert (things.cells.tolist(), things.truth.tolist(), things.predicted.tolist()) == ([[1, 0, 0]], [1], [1])


def test_nothing_to_score_is_an_error():
    with pytest.raises(QuorumError, match="map is empty"):
        label([], [], [0], [1])
    with pytest.raises(QuorumError, match="no labelled voxel to score without background"):
        label([0], torch.eye(4)[:1], [0], [0])


def test_the_templates_are_those_of_clip():
    metadata = pytest.importorskip("open_clip.zero_shot_metadata")
    assert [f"{text}." for text in semantic_prompts.TEMPLATES] == [f("{}") for f in metadata.OPENAI_IMAGENET_TEMPLATES]
