import cv2
import pytest
import torch
from torch.nn import functional as F

from quorum.field.movability import MOVABILITY, PROMPTS, movability
from quorum.models import TextEncoder, load_encoder


def test_a_clear_token_takes_its_category_and_an_unclear_one_lies_between():
    prompts = torch.eye(len(PROMPTS))
    dog, chair, wall = (prompts[list(MOVABILITY).index(name)] for name in ("dog", "chair", "wall"))
    language = F.normalize(torch.stack([dog, chair, wall, dog + wall]), dim=-1)[None]
    assert movability(language, prompts)[0].tolist() == pytest.approx([0.9, 0.35, 0.0, 0.45], abs=1e-4)


def test_people_stand_out_from_a_real_office(test_data):
    image = cv2.cvtColor(cv2.imread(str(test_data / "tum_fr3_stills/1341846313.592026.jpg")), cv2.COLOR_BGR2RGB)
    prior = movability(load_encoder().encode(image).language, TextEncoder().encode_cached(PROMPTS))
    standing, seated, desk_and_roof = prior[6:18, 26:30], prior[10:15, 4:6], prior[:15, 11:21]
    assert min(standing.mean(), seated.mean()) > 0.75
    assert desk_and_roof.mean() < 0.15
