import numpy as np
import pytest

from quorum.slam.spool import Spool


def test_frames_come_back_in_any_order_while_more_arrive(texture):
    spool, images = Spool(), [texture(0)[100 * n : 100 * n + 72, :104] for n in range(5)]
    for count, image in enumerate(images, 1):
        spool.append(image)
        for frame in reversed(range(count)):
            assert spool[frame].dtype == np.uint8
            assert abs(spool[frame].astype(int) - images[frame]).mean() < 4


def test_a_frame_that_has_not_arrived_is_an_error():
    with pytest.raises(IndexError):
        Spool()[0]
