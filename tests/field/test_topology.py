import torch
from torch.nn.functional import cosine_similarity

from quorum.field.topology import edge_cost, pooled, retrieve


def test_a_mover_does_not_change_the_descriptor_of_a_place():
    tokens, stability = torch.randn(6, 8, 32, generator=torch.Generator().manual_seed(0)), torch.ones(6, 8)
    visited = tokens.clone()
    visited[:, :3], stability[:, :3] = 1, 0
    assert cosine_similarity(pooled(tokens, stability), pooled(visited, stability), dim=0) > 0.999
    assert cosine_similarity(pooled(tokens, stability), pooled(visited, torch.ones(6, 8)), dim=0) < 0.7


def test_a_view_with_nothing_stable_resembles_no_place():
    assert not pooled(torch.ones(6, 8, 32), torch.zeros(6, 8)).any()


def test_likeness_outweighs_a_little_flow_but_not_a_lot():
    cost = edge_cost(torch.tensor([2.0, 3.0, 20.0]), torch.tensor([0.2, 0.9, 1.0]))
    assert cost.argsort().tolist() == [1, 0, 2]


def test_retrieves_the_few_best_places_in_order():
    assert retrieve(torch.tensor([0.5, 0.9, 0.1, 0.6, 0.8])) == [1, 4, 3]


def test_unrelated_places_are_not_retrieved():
    assert retrieve(torch.tensor([0.1, 0.7])) == [1]
    assert retrieve(torch.tensor([0.1, -0.4, 0.0])) == retrieve(torch.empty(0)) == []
