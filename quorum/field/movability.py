"""A prior on motion from what a thing is, reached through the open vocabulary."""

from functools import cache

import torch
from torch import Tensor

SHARPNESS = 100.0  # about SigLIP2's own logit scale

# How likely a thing is to be moving, or to have been moved, while it is filmed. The values are model-labelled.
# "Person" alone is so broad a prompt that blank surfaces answer to it, so people are listed by kind and part, and the
# last entries give such surfaces something better to answer to.
_GROUPS = {
    0.9: "man, woman, child, human face, human hand, human arm, human legs, shirt worn by a person, "
    "jacket worn by a person, trousers worn by a person, dog, cat, bird, horse, cow, car, bus, truck, motorcycle, "
    "cyclist, group of people",
    0.6: "ball, bicycle, trolley, pram, boat, train",
    0.35: "chair, office chair, stool, door, cardboard box, bag, suitcase",
    0.15: "cup, bottle, book, sheet of paper, laptop, mobile phone, camera, toy, cushion, curtain, waste bin, bowl",
    0.05: "keyboard, computer mouse, computer monitor, television, telephone, lamp, potted plant, vase, table, tree",
    0.0: "wall, floor, wooden floor, tiled floor, ceiling, window, stairs, pillar, rug, desk, shelf, bookcase, "
    "cabinet, wardrobe, kitchen counter, sink, stove, refrigerator, toilet, sofa, bed, picture frame, poster, "
    "whiteboard, radiator, building, road, pavement, fence, pole, sign, grass, bush, ground, rock, sky, "
    "lawn, street, room, blank wall, plain background, texture",
}
MOVABILITY = {name: value for value, names in _GROUPS.items() for name in names.split(", ")}
PROMPTS = [f"a photo of a {name}" for name in MOVABILITY]


def movability(language: Tensor, prompt_embeddings: Tensor) -> Tensor:
    """Return the expected movability (h, w), in [0, 1], of unit language tokens (h, w, d).

    `prompt_embeddings` (n, d) are those of `PROMPTS`, in order.
    """
    categories = (SHARPNESS * language @ prompt_embeddings.to(language).T).softmax(-1)
    return categories @ _values(language.device)


@cache
def _values(device: torch.device) -> Tensor:
    return torch.tensor(list(MOVABILITY.values()), device=device)
