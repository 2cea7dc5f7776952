"""The segmenter's network: a U-Net over 1 m cells, and a head that reads it for each point."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pc3d.methods import features
from pc3d.methods.features import IS_TREE, LOG_ERROR, LOG_RADIUS, LOG_RISE

WIDTHS = 32, 64, 96  # at 1, 2 and 4 m; with these layers a cell sees about 20 m around it
HIDDEN = 32


class Conv(nn.Module):
    """A convolution whose weight is a matrix, which is what the Muon optimiser takes."""

    def __init__(
        self, into: int, out: int, side: int = 3, stride: int = 1, gain: float = 1
    ) -> None:
        super().__init__()
        self.shape, self.stride = (out, side, side, into), stride
        self.weight = nn.Parameter(
            torch.randn(out, side * side * into) * gain * (1.5 / into) ** 0.5 / side
        )
        self.bias = nn.Parameter(torch.zeros(out))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.reshape(self.shape).permute(0, 3, 1, 2)
        return functional.conv2d(x, weight, self.bias, self.stride, (self.shape[1] - 1) // 2)


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = WIDTHS
        self.enter = Conv(features.RASTER_CHANNELS, fine)
        self.down = nn.ModuleList([Conv(fine, middle, 2, 2), Conv(middle, coarse, 2, 2)])
        self.up = nn.ModuleList([Conv(coarse, middle, 1), Conv(middle, fine, 1)])
        widths = fine, middle, coarse, coarse, coarse, middle, fine
        self.steps = nn.ModuleList([Conv(width, width, gain=0.4) for width in widths])
        self.leave = Conv(fine, HIDDEN, 1)

    def forward(self, raster: Tensor) -> Tensor:
        """(batch, rows, columns, channels) in, and out."""

        def step(number: int, x: Tensor) -> Tensor:
            return torch.relu(x + self.steps[number](x))

        fine = step(0, torch.relu(self.enter(raster.permute(0, 3, 1, 2))))
        middle = step(1, torch.relu(self.down[0](fine)))
        x = step(4, step(3, step(2, torch.relu(self.down[1](middle)))))
        x = step(5, middle + functional.interpolate(self.up[0](x), scale_factor=2))
        x = step(6, fine + functional.interpolate(self.up[1](x), scale_factor=2))
        return self.leave(x).permute(0, 2, 3, 1)


class Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.own = nn.Linear(features.POINT_CHANNELS, HIDDEN)
        self.mix = nn.Linear(HIDDEN, HIDDEN)
        self.answer = nn.Linear(HIDDEN, features.OUTPUTS)
        self.direct = nn.Linear(HIDDEN, features.OUTPUTS, bias=False)

    def forward(self, context: Tensor, rows: Tensor) -> Tensor:
        """The offset that this gives is from the middle of the point's cell."""
        x = context + self.own(rows)
        return self.answer(torch.relu(self.mix(torch.relu(x)))) + self.direct(x)


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.head = Encoder(), Head()

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        """The loss."""
        context = self.encoder(batch["raster"]).flatten(1, 2)
        starts = torch.arange(len(context), device=context.device)[:, None] * context.shape[1]
        context = context.flatten(0, 1).index_select(0, (batch["cells"] + starts).flatten())
        rows, truth = batch["rows"].flatten(0, 1), batch["targets"].flatten(0, 1)
        with torch.autocast(context.device.type, enabled=False):
            said = self.head(context.float(), rows)

        miss = said[:, :2] - rows[:, :2] / 3 - truth[:, :2]
        error = (miss.square().sum(1) + 1e-4).sqrt() / truth[:, LOG_RADIUS].exp()
        # The logarithm lets a point between two trees choose one, and not hedge between them.
        of_trees = (
            torch.log(error + 0.25)
            + 0.3 * error
            + 1.5 * (said[:, LOG_RISE] - truth[:, LOG_RISE]).abs()
            + 0.5 * (said[:, LOG_RADIUS] - truth[:, LOG_RADIUS]).abs()
            + 0.15 * (said[:, LOG_ERROR] - torch.log(error.detach() + 0.1)).square()
        )
        is_tree = truth[:, IS_TREE]
        of_all = functional.binary_cross_entropy_with_logits(
            said[:, IS_TREE], is_tree, reduction="none"
        )
        each = of_trees * is_tree + 0.7 * of_all
        return (each.view(len(starts), -1).mean(1) * batch["weight"]).mean()
