import json
from collections import OrderedDict, defaultdict, deque
from itertools import count

import numpy as np
import pytest
import torch

from quorum import Camera, QuorumError
from quorum.matching import Matches, Reach
from quorum.pipeline.checkpoint import INDEX, Checkpoint
from quorum.pipeline.state import Unsupported, put_together
from quorum.shelf import Shelf
from quorum.slam.graph import Shot


def through_disk(root, folder, outside=None):
    checkpoint = Checkpoint(folder)
    checkpoint.save(root, outside or {}, {})
    checkpoint.wait()
    return Checkpoint(folder).load(outside or {})


def pieces(folder):
    return {path.name: path.stat().st_size for path in folder.glob("*.safetensors")}


def test_values_come_back_as_they_were(tmp_path):
    values = [None, True, 2**70, 0.1, float("inf"), "é\n", (1, (2,)), frozenset({3}), {4}, np.float32(0.1), Reach.FAR]
    values += [torch.Size([2]), torch.float16, torch.device("cpu"), OrderedDict(a=1), {Camera.centred(4, 4, 2.0): 1}]
    back, queue, table, counter, array = through_disk(
        (values, deque([1], 2), defaultdict(list), count(5), np.arange(6.0).reshape(2, 3).T), tmp_path
    )
    assert (back, list(map(type, back))) == (values, list(map(type, values)))
    assert (queue.maxlen, table["new"], next(counter), array.tolist()) == (2, [], 5, [[0, 3], [1, 4], [2, 5]])


def test_tensors_keep_their_type_and_layout(tmp_path, device):
    grid = torch.arange(24.0, device=device).view(2, 3, 4)
    tensors = [grid.permute(2, 0, 1), grid[:, 1, ::2], grid[0, 0].expand(5, 4), grid[1, 1, 1], grid[:0], grid > 3]
    tensors.append(grid.bfloat16())
    for old, new in zip(tensors, through_disk(tensors, tmp_path), strict=True):
        assert (new.dtype, new.device, new.stride(), new.equal(old)) == (old.dtype, old.device, old.stride(), True)


def test_identity_survives_in_a_long_ring_and_models_are_only_named(tmp_path):
    model, shared = object(), torch.ones(2)
    shots = [Shot(n, shared, model) for n in range(3000)]
    for shot in shots:
        shot.edges = {shots[shot.frame - 1]: Matches(shared, shared)}
    first = shot = through_disk(shots[0], tmp_path, {"model": model})
    for _ in shots:
        ((shot, matches),) = shot.edges.items()
        assert matches.position is first.features
        assert shot.pose is model
    assert shot is first


def test_shelved_tensors_are_written_once_and_others_whenever_they_may_have_changed(tmp_path):
    checkpoint, shelf = Checkpoint(tmp_path), Shelf()
    state = [torch.zeros(4), *(shelf.put(torch.full((10_000,), n)) for n in range(4))]

    def save():
        checkpoint.save(state, {}, {})
        checkpoint.wait()
        assert all(old.equal(new) for old, new in zip(state, Checkpoint(tmp_path).load({}), strict=True))
        return pieces(tmp_path)

    before = save()
    state[0] += 1
    state = (checkpoint := Checkpoint(tmp_path)).load({})
    state[0] += 1
    assert sum(size for name, size in save().items() if name not in before) < 1000
    del state[2:]
    save()
    assert sum(save().values()) < sum(before.values()) / 3


def test_a_failed_save_leaves_the_last_copy(tmp_path, monkeypatch):
    def fail(_):
        raise OSError("no room")

    through_disk([torch.ones(3)], tmp_path)
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="no room"):
        through_disk([torch.zeros(3)], tmp_path)
    assert Checkpoint(tmp_path).load({})[0].tolist() == [1, 1, 1]


@pytest.mark.parametrize("name", [INDEX, "1.safetensors"])
def test_damage_is_named(tmp_path, name):
    through_disk([torch.ones(300)], tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
    with pytest.raises(QuorumError, match="damaged"):
        Checkpoint(tmp_path).load({})


def test_only_tracking_s_own_classes_are_written_or_built(tmp_path):
    for stranger in (lambda: 0, json.JSONDecoder(), "".join):
        with pytest.raises(Unsupported):
            through_disk([stranger], tmp_path)
    for name in ("json.JSONDecoder", "quorum.pipeline.result.Run", "quorum.slam.graph.Tensor"):
        with pytest.raises((ValueError, Unsupported), match=name.rpartition(".")[2]):
            put_together([["node", 0], [["object", name, None, {}]]], [], {})
