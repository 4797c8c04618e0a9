import torch

from quorum.mapping.regions import Regions


def chain(count):
    links = torch.stack([torch.arange(count - 1), torch.arange(1, count)], 1)
    values, across = torch.arange(float(count))[:, None], torch.arange(count - 1.0)
    return Regions.of_elements(count, {"value": values}, links, {"place": across})


def test_joining_sums_regions_and_borders():
    regions = chain(5).joined(torch.tensor([7, 7, 3, 7, 9]))
    assert regions.of.tolist() == [1, 1, 0, 1, 2]
    assert regions.sums["value"][:, 0].tolist() == [2, 4, 4]
    assert regions.pairs.tolist() == [[0, 1], [1, 2]]
    assert regions.lengths.tolist() == [2, 1]
    assert regions.border_mean("place").tolist() == [1.5, 3]


def test_one_round_builds_no_chain_and_many_stop_at_a_border_without_gain():
    regions = chain(100)
    assert regions.grown(torch.arange(1.0, 100)).sizes.max() <= 3
    for _ in range(40):
        regions = regions.grown((regions.border_mean("place") != 59).float())
    assert regions.sizes.tolist() == [60, 40]
