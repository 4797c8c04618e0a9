"""The network of DROID-SLAM (Teed and Deng, 2021). Attributes are named as in its public checkpoint."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from quorum.geometry.camera import pixel_grid
from quorum.matching import correlation
from quorum.matching.protocol import CELL

WIDTH = 128
MAX_MOTION = 64.0  # cells
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SPARE_OUTPUTS = ("update.weight.2.", "update.delta.2.")  # the public file has a third output here, which is unused


def _convolution(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, side, stride, side // 2)


def _pair(first: nn.Module, second: nn.Module, *last: nn.Module) -> nn.Sequential:
    return nn.Sequential(first, nn.ReLU(), second, *last)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, norm: type[nn.Module]) -> None:
        super().__init__()
        stride, self.norm = outputs // inputs, norm(outputs)
        self.conv1, self.conv2 = _convolution(inputs, outputs, 3, stride), _convolution(outputs, outputs)
        self.downsample = nn.Sequential(*([_convolution(inputs, outputs, 1, stride), self.norm] if stride > 1 else []))

    def forward(self, grid: Tensor) -> Tensor:
        return (self.downsample(grid) + self.norm(self.conv2(self.norm(self.conv1(grid)).relu())).relu()).relu()


class _Encoder(nn.Module):
    def __init__(self, outputs: int, norm: type[nn.Module]) -> None:
        super().__init__()
        self.conv1, self.norm = _convolution(3, 32, 7, 2), norm(32)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(inputs, width, norm), _Block(width, width, norm))
            for inputs, width in ((32, 32), (32, 64), (64, 128))
        )
        self.conv2 = _convolution(128, outputs, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.conv2(self.layer3(self.layer2(self.layer1(self.norm(self.conv1(pixels)).relu()))))


class _Recurrence(nn.Module):
    """A convolutional GRU whose gates also see a mean over the whole image."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.convz, self.convr, self.convq = (_convolution(WIDTH + inputs, WIDTH) for _ in range(3))
        self.w, self.convz_glo, self.convr_glo, self.convq_glo = (_convolution(WIDTH, WIDTH, 1) for _ in range(4))

    def forward(self, hidden: Tensor, *inputs: Tensor) -> Tensor:
        overall = (self.w(hidden).sigmoid() * hidden).mean((2, 3), keepdim=True)
        everything = torch.cat([hidden, *inputs], 1)
        renewed = (self.convz(everything) + self.convz_glo(overall)).sigmoid()
        recalled = (self.convr(everything) + self.convr_glo(overall)).sigmoid() * hidden
        proposal = (self.convq(torch.cat([recalled, *inputs], 1)) + self.convq_glo(overall)).tanh()
        return hidden + renewed * (proposal - hidden)


class DepthHeads(nn.Module):
    """What the network says about a frame's depth. A `summary` is the mean of `vote` over the frame's edges."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = _convolution(WIDTH, WIDTH), _convolution(WIDTH, WIDTH)
        self.eta = nn.Sequential(_convolution(WIDTH, 1), nn.Softplus())
        self.upmask = nn.Sequential(_convolution(WIDTH, 9 * CELL**2, 1))

    def vote(self, hidden: Tensor) -> Tensor:
        """Return each edge's part (edges, 128, h, w) in its source's summary."""
        return self.conv1(hidden).relu()

    def damping(self, summary: Tensor) -> Tensor:
        """Return η (frames, h, w)."""
        return 0.01 * self.eta(self.conv2(summary).relu())[:, 0].float()

    def upsample(self, summary: Tensor, disparity: Tensor) -> Tensor:
        """Return (frames, 8h, 8w), each pixel a learned mixture of the 3x3 cells around its own."""
        frames, height, width = disparity.shape
        mask = self.upmask(self.conv2(summary).relu()).float().unflatten(1, (9, CELL**2)).softmax(1)
        # Padding with zeros, as in training, would pull the border towards infinity by whatever weight is left there.
        cells = functional.unfold(functional.pad(disparity[:, None], (1, 1, 1, 1), mode="replicate"), 3)
        return functional.pixel_shuffle((mask * cells.view(frames, 9, 1, height, width)).sum(1), CELL)[:, 0]


class Revision(NamedTuple):
    """The result of one update."""

    hidden: Tensor  # (edges, 128, h, w)
    delta: Tensor  # (edges, 2, h, w): from the position that was looked at to the match, in cells
    confidence: Tensor  # (edges, 2, h, w) in (0, 1), for x and for y


class _Update(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.corr_encoder = _pair(_convolution(correlation.CHANNELS, WIDTH, 1), _convolution(WIDTH, WIDTH), nn.ReLU())
        self.flow_encoder = _pair(_convolution(4, WIDTH, 7), _convolution(WIDTH, WIDTH // 2), nn.ReLU())
        self.weight, self.delta = (_pair(_convolution(WIDTH, WIDTH), _convolution(WIDTH, 2)) for _ in range(2))
        self.gru, self.agg = _Recurrence(2 * WIDTH + WIDTH // 2), DepthHeads()

    def forward(
        self, hidden: Tensor, context: Tensor, correlations: Tensor, position: Tensor, previous: Tensor
    ) -> Revision:
        """Revise `position` (edges, 2, h, w), given the correlations there and the `previous` matches."""
        cells = pixel_grid(position.shape[2], position.shape[3], position.device).movedim(-1, 0)
        motion = torch.cat([position - cells, previous - position], 1).clamp(-MAX_MOTION, MAX_MOTION)
        hidden = self.gru(hidden, context, self.corr_encoder(correlations), self.flow_encoder(motion))
        return Revision(hidden, self.delta(hidden).float(), self.weight(hidden).float().sigmoid())


class DroidNetwork(nn.Module):
    """Two image encoders and the update operator."""

    def __init__(self) -> None:
        super().__init__()
        self.fnet, self.cnet = _Encoder(WIDTH, nn.InstanceNorm2d), _Encoder(2 * WIDTH, nn.Identity)
        self.update = _Update()

    @classmethod
    def from_checkpoint(cls, checkpoint: Mapping[str, Tensor]) -> "DroidNetwork":
        """Return the network with the tensors of `droid.pth`. A missing, extra or misshapen one is a RuntimeError."""
        named = {name.removeprefix("module."): tensor.float() for name, tensor in checkpoint.items()}
        with torch.device("meta"):
            network = cls()
        cut = {name: tensor[:2] for name, tensor in named.items() if name.startswith(SPARE_OUTPUTS)}
        network.load_state_dict(named | cut, assign=True)
        return network

    def encode(self, images: Tensor) -> Tensor:
        """Return features, first hidden state and context, (n, 3, 128, h, w), of RGB (n, 3, 8h, 8w) in [0, 1]."""
        mean, deviation = images.new_tensor([MEAN, DEVIATION])[..., None, None]
        pixels = (images - mean) / deviation
        hidden, context = self.cnet(pixels).chunk(2, 1)
        return torch.stack([self.fnet(pixels), hidden.tanh(), context.relu()], 1)
