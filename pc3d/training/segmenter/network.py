"""The segmenter's network and its loss: a U-Net with heat maps, and a head for each point.

The U-Net has only convolutions, sums and ReLUs, so that all of it can run in 8-bit integers.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pc3d.methods.learned import features, outputs
from pc3d.methods.learned.outputs import HEAT, IS_TREE, LOG_ERROR, LOG_RADIUS, LOG_RISE

WIDTHS = 32, 64, 96  # at 1, 2 and 4 m; with these layers a cell sees about 25 m around it
HIDDEN = 32

_HEAT_WEIGHT, _SIZE_WEIGHT, _CONSISTENCY_WEIGHT = 40.0, 1.0, 400.0  # beside the points' loss
_SHARED_VIEW = 0.8  # the share of a crop's half width in which two views of it are compared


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
        widths = fine, middle, coarse, coarse, coarse, middle, fine, fine
        self.steps = nn.ModuleList([Conv(width, width, gain=0.4) for width in widths])

    def forward(self, raster: Tensor) -> Tensor:
        """Turn (batch, rows, columns, channels) bytes into as many cells of context."""

        def step(number: int, x: Tensor) -> Tensor:
            return torch.relu(x + self.steps[number](x))

        fine = step(0, torch.relu(self.enter(raster.permute(0, 3, 1, 2).float() * (1 / 128))))
        middle = step(1, torch.relu(self.down[0](fine)))
        x = step(4, step(3, step(2, torch.relu(self.down[1](middle)))))
        x = step(5, middle + functional.interpolate(self.up[0](x), scale_factor=2))
        x = step(7, step(6, fine + functional.interpolate(self.up[1](x), scale_factor=2)))
        return x.permute(0, 2, 3, 1)


class CellHead(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.answer = nn.Linear(WIDTHS[0], outputs.CELL_OUTPUTS * outputs.STOREYS * 4)
        nn.init.normal_(self.answer.weight, std=0.02)
        nn.init.constant_(self.answer.bias[: outputs.STOREYS * 4], -3)  # few cells are centres

    def forward(self, context: Tensor) -> Tensor:
        """For each 1 m cell: CELL_OUTPUTS, by storey, by its 2 x 2 cells of 0.5 m."""
        return self.answer(context)


class PointHead(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.enter = nn.Linear(WIDTHS[0] + features.POINT_CHANNELS, HIDDEN)
        self.mix = nn.Linear(HIDDEN, HIDDEN)
        self.answer = nn.Linear(HIDDEN, outputs.POINT_OUTPUTS)
        self.direct = nn.Linear(HIDDEN, outputs.POINT_OUTPUTS, bias=False)

    def forward(self, rows: Tensor) -> Tensor:
        """Each row is the context of a point's cell, followed by the point's own features."""
        x = self.enter(rows)
        return self.answer(torch.relu(self.mix(torch.relu(x)))) + self.direct(x)


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.cell_head, self.point_head = Encoder(), CellHead(), PointHead()

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        """Return the loss on a batch of `samples.draw_views`."""
        views = {name: values.flatten(0, 1) for name, values in batch.items()}
        context = self.encoder(views["raster"])
        with torch.autocast(context.device.type, enabled=False):
            context = context.float()
            maps = functional.pixel_shuffle(self.cell_head(context).permute(0, 3, 1, 2), 2)
            maps = maps.unflatten(1, (outputs.CELL_OUTPUTS, outputs.STOREYS))
            loss = self._point_loss(context, views) + _map_loss(maps, views)
            if batch["raster"].shape[1] == 2:
                loss = loss + _CONSISTENCY_WEIGHT * _disagreement(
                    maps[:, HEAT], views["warp"][1::2]
                )
        return loss

    def _point_loss(self, context: Tensor, views: dict[str, Tensor]) -> Tensor:
        context = context.flatten(1, 2)
        starts = torch.arange(len(context), device=context.device)[:, None] * context.shape[1]
        context = context.flatten(0, 1).index_select(0, (views["cells"] + starts).flatten())
        rows, truth = views["rows"].flatten(0, 1), views["targets"].flatten(0, 1)
        predicted = self.point_head(torch.cat([context, rows], 1))
        miss = predicted[:, :2] - rows[:, :2] / 3 - truth[:, :2]
        error = (miss.square().sum(1) + 1e-4).sqrt() / truth[:, LOG_RADIUS].exp()
        # The logarithm lets a point between two trees choose one, and not hedge between them.
        of_trees = (
            torch.log(error + 0.25)
            + 0.3 * error
            + 1.5 * (predicted[:, LOG_RISE] - truth[:, LOG_RISE]).abs()
            + 0.5 * (predicted[:, LOG_RADIUS] - truth[:, LOG_RADIUS]).abs()
            + 0.15 * (predicted[:, LOG_ERROR] - torch.log(error.detach() + 0.1)).square()
        )
        is_tree = truth[:, IS_TREE]
        of_all = functional.binary_cross_entropy_with_logits(
            predicted[:, IS_TREE], is_tree, reduction="none"
        )
        each = of_trees * is_tree + 0.7 * of_all
        return (each.view(len(starts), -1).mean(1) * views["weight"]).mean()


def _map_loss(maps: Tensor, views: dict[str, Tensor]) -> Tensor:
    truth, known = views["maps"], views["known"]
    heat = truth[:, HEAT]
    of_heat = functional.binary_cross_entropy_with_logits(maps[:, HEAT], heat, known)
    # Sizes are read only at peaks, so they are taught only near centres.
    near_centre = heat.square() * known
    of_sizes = ((maps[:, 1:] - truth[:, 1:]).abs().sum(1) * near_centre).sum()
    return _HEAT_WEIGHT * of_heat + _SIZE_WEIGHT * of_sizes / (near_centre.sum() + 10)


def _disagreement(logits: Tensor, warps: Tensor) -> Tensor:
    """How far the heat maps of each crop's two views differ, once they are laid on each other."""
    # Roots make faint peaks count too, and those are the peaks that come and go.
    roots = (logits.sigmoid() + 1e-3).sqrt()
    first, second = roots[::2], roots[1::2]
    grid = functional.affine_grid(warps, list(first.shape), align_corners=False)
    shared = grid.norm(dim=-1)[:, None] < _SHARED_VIEW
    turned = functional.grid_sample(second, grid, align_corners=False)
    return ((first - turned).square() * shared).mean()
