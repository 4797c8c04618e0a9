"""C-RADIOv3's transformer and its SigLIP2 summary head, read from the public checkpoint without NVIDIA's code."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

PATCH, HEAD_WIDTH = 16, 64
NORM_EPSILON = 1e-6
TEACHER, TEACHER_MODEL = "siglip2", "siglip2-so400m"
# The checkpoint's names for the backbone, and ours. It has other heads too, and registers that it never uses.
NAMES = {
    "input_conditioner.norm_mean": "mean",
    "input_conditioner.norm_std": "deviation",
    "base_model.patch_generator.embedder.": "embedder.",
    "base_model.patch_generator.pos_embed": "positions",
    "base_model.patch_generator.cls_token.token": "prefix",
    "base_model.blocks.": "blocks.",
}


def _count(tensors: Mapping[str, Tensor], prefix: str) -> int:
    """Return the length of the list of modules at `prefix`."""
    return len({name.removeprefix(prefix).partition(".")[0] for name in tensors if name.startswith(prefix)})


class SummaryHead(nn.Module):
    """A residual MLP from the backbone's space to that of SigLIP2's text."""

    def __init__(self, inputs: int, hidden: int, outputs: int, depth: int) -> None:
        super().__init__()
        *blocks, final = (
            nn.Sequential(nn.LayerNorm(hidden), nn.GELU(), nn.Linear(hidden, width))
            for width in [hidden] * depth + [outputs]
        )
        self.fc1, self.blocks, self.final = nn.Linear(inputs, hidden), nn.ModuleList(blocks), final

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the embeddings (..., outputs) of tokens (..., inputs)."""
        tokens = self.fc1(tokens)
        for block in self.blocks:
            tokens = tokens + block(tokens)
        return self.final(tokens)


class Radio(nn.Module):
    """A ViT of timm's blocks with layer scale and no final norm. Its sizes are those of `tensors`."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        from timm.models.vision_transformer import Block  # of the optional extra

        super().__init__()
        width, (outputs, hidden) = tensors["prefix"].shape[1], tensors["head.final.2.weight"].shape
        cells = math.isqrt(tensors["positions"].shape[1]) ** 2
        options: dict[str, Any] = {"qkv_bias": True, "init_values": 1.0, "norm_layer": _norm}
        with torch.device("meta"):
            self.mean, self.deviation = nn.Parameter(torch.empty(3, 1, 1)), nn.Parameter(torch.empty(3, 1, 1))
            self.embedder = nn.Linear(3 * PATCH**2, width, bias=False)
            self.positions = nn.Parameter(torch.empty(1, cells, width))
            self.prefix = nn.Parameter(torch.empty(len(tensors["prefix"]), width))
            depth = _count(tensors, "blocks.")
            self.blocks = nn.Sequential(*(Block(width, width // HEAD_WIDTH, **options) for _ in range(depth)))
            self.head = SummaryHead(width, hidden, outputs, _count(tensors, "head.blocks."))
        self.load_state_dict(tensors, assign=True)

    @classmethod
    def from_checkpoint(cls, checkpoint: Mapping[str, Any]) -> "Radio":
        """Return the network of a file that RADIO's torch.hub entry would load."""
        teachers = checkpoint["args"].teachers
        index = [teacher["name"] for teacher in teachers].index(TEACHER)
        if (model := teachers[index]["model"]) != TEACHER_MODEL:
            raise ValueError(f"its {TEACHER} head answers to {model}, not {TEACHER_MODEL}")
        names = NAMES | {f"_heads.{TEACHER}.": "head.", f"_heads.{index}.": "head."}
        return cls(
            {
                (new + name.removeprefix(old)).replace(".grandma", ".gamma"): tensor.float()
                for name, tensor in checkpoint.get("state_dict_ema", checkpoint.get("state_dict", {})).items()
                for old, new in names.items()
                if name.startswith(old)
            }
        )

    def forward(self, images: Tensor) -> Tensor:
        """Return the patch tokens (n, side, side, width) of square RGB images (n, 3, 16·side, 16·side) in [0, 1]."""
        side, table = images.shape[-1] // PATCH, self.positions.unflatten(1, (math.isqrt(self.positions.shape[1]), -1))
        positions = F.interpolate(table.movedim(-1, 1), (side, side), mode="bilinear", align_corners=True)
        patches = F.unfold((images - self.mean) / self.deviation, PATCH, stride=PATCH).mT
        tokens = torch.cat(
            [self.prefix.expand(len(images), -1, -1), self.embedder(patches) + positions.flatten(2).mT], 1
        )
        return self.blocks(tokens)[:, len(self.prefix) :].unflatten(1, (side, side))


def _norm(width: int, **options: Any) -> nn.LayerNorm:
    return nn.LayerNorm(width, NORM_EPSILON, **options)
