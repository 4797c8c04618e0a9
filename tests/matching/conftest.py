import zlib

import numpy as np
import pytest
import torch

from quorum.matching import DroidNetwork


@pytest.fixture(scope="session")
def seeded_droid():
    """The weights with which the public code made droid_update.npz."""
    checkpoint = {}
    for name, tensor in DroidNetwork().state_dict().items():
        values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(tensor.shape)
        checkpoint[name] = torch.from_numpy(values * (0.1 if tensor.ndim == 1 else tensor[0].numel() ** -0.5)).float()
    return checkpoint
