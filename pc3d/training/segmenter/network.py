"""The segmenter's network and its loss: a U-Net with heat maps, and a head for each point.

The U-Net has only convolutions, sums and ReLUs, so that all of it can run in 8-bit integers.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pc3d.methods.learned import features, outputs
from pc3d.methods.learned.outputs import HEAT, IS_TREE, LOG_ERROR, LOG_RADIUS, LOG_RISE

WIDTHS = 32, 64, 96  # channels at 1, 2 and 4 m; with these layers a cell sees about 25 m around it

_HIDDEN = 32  # units in each layer of the point head
_OFFSET_SCALE = 3  # the factor on a point's offset from its cell's middle, among its features
# The weights of the terms of the loss. The logarithm of a vote's error has the weight 1.
_HEAT_WEIGHT = 40.0  # the heat maps
_CONSISTENCY_WEIGHT = 400.0  # the difference between the heat maps of two views
_ERROR_WEIGHT = 0.3  # a vote's error itself
_RISE_WEIGHT = 1.5  # a point's estimate of its tree's height
_RADIUS_WEIGHT = 0.5  # a point's estimate of its crown's radius
_UNCERTAINTY_WEIGHT = 0.15  # a point's estimate of its vote's error
_IS_TREE_WEIGHT = 0.7  # whether a point belongs to a tree
_ERROR_FLOOR = 0.25  # crown radii added to a vote's error before its logarithm is taken
_SHARED_VIEW = 0.8  # the share of a crop's half width in which two views of it are compared


class Conv(nn.Module):
    """A convolution whose weight is a matrix, which is what the Muon optimiser takes."""

    def __init__(self, inputs: int, width: int, side: int = 3, stride: int = 1, gain: float = 1):
        super().__init__()
        self.shape, self.stride = (width, side, side, inputs), stride
        noise = torch.randn(width, side * side * inputs)
        self.weight = nn.Parameter(noise * gain * (1.5 / inputs) ** 0.5 / side)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        """Convolve (batch, channels, rows, columns)."""
        weight = self.weight.reshape(self.shape).permute(0, 3, 1, 2)
        return functional.conv2d(x, weight, self.bias, self.stride, (self.shape[1] - 1) // 2)


class UNet(nn.Module):
    """The encoder, which gives each 1 m cell of the canopy raster a vector of context."""

    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = WIDTHS
        self.enter = Conv(features.RASTER_CHANNELS, fine)
        self.down = nn.ModuleList([Conv(fine, middle, 2, 2), Conv(middle, coarse, 2, 2)])
        self.up = nn.ModuleList([Conv(coarse, middle, 1), Conv(middle, fine, 1)])
        widths = fine, middle, coarse, coarse, coarse, middle, fine, fine
        self.steps = nn.ModuleList([Conv(width, width, gain=0.4) for width in widths])

    def forward(self, raster: Tensor) -> Tensor:
        """Return the context of each cell of (batch, rows, columns, channels) bytes."""

        def residual(number: int, x: Tensor) -> Tensor:
            return torch.relu(x + self.steps[number](x))

        fine = residual(0, torch.relu(self.enter(raster.permute(0, 3, 1, 2).float() * (1 / 128))))
        middle = residual(1, torch.relu(self.down[0](fine)))
        x = residual(4, residual(3, residual(2, torch.relu(self.down[1](middle)))))
        x = residual(5, middle + functional.interpolate(self.up[0](x), scale_factor=2))
        x = residual(7, residual(6, fine + functional.interpolate(self.up[1](x), scale_factor=2)))
        return x.permute(0, 2, 3, 1)


class CellHead(nn.Module):
    """The layer that predicts the heat maps and tree sizes from each cell's context."""

    def __init__(self) -> None:
        super().__init__()
        self.answer = nn.Linear(WIDTHS[0], outputs.CELL_OUTPUTS * outputs.STOREYS * 4)
        nn.init.normal_(self.answer.weight, std=0.02)
        nn.init.constant_(self.answer.bias[: outputs.STOREYS * 4], -3)  # few cells are centres

    def forward(self, context: Tensor) -> Tensor:
        """Return for each 1 m cell its CELL_OUTPUTS, by storey, by its 2 x 2 cells of 0.5 m."""
        return self.answer(context)


class PointHead(nn.Module):
    """The layers that predict each point's vote for the centre of its tree."""

    def __init__(self) -> None:
        super().__init__()
        self.enter = nn.Linear(WIDTHS[0] + features.POINT_CHANNELS, _HIDDEN)
        self.mix = nn.Linear(_HIDDEN, _HIDDEN)
        self.answer = nn.Linear(_HIDDEN, outputs.POINT_OUTPUTS)
        self.direct = nn.Linear(_HIDDEN, outputs.POINT_OUTPUTS, bias=False)

    def forward(self, rows: Tensor) -> Tensor:
        """Return POINT_OUTPUTS for rows of a cell's context followed by a point's features."""
        x = self.enter(rows)
        return self.answer(torch.relu(self.mix(torch.relu(x)))) + self.direct(x)


class SegmenterNetwork(nn.Module):
    """The encoder and both heads, together with their loss."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.cell_head, self.point_head = UNet(), CellHead(), PointHead()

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
                disagreement = _disagreement(maps[:, HEAT], views["warp"][1::2])
                loss = loss + _CONSISTENCY_WEIGHT * disagreement
        return loss

    def _point_loss(self, context: Tensor, views: dict[str, Tensor]) -> Tensor:
        context = context.flatten(1, 2)
        starts = torch.arange(len(context), device=context.device)[:, None] * context.shape[1]
        context = context.flatten(0, 1).index_select(0, (views["cells"] + starts).flatten())
        rows, truth = views["rows"].flatten(0, 1), views["targets"].flatten(0, 1)
        predicted = self.point_head(torch.cat([context, rows], 1))
        miss = predicted[:, :2] - rows[:, :2] / _OFFSET_SCALE - truth[:, :2]
        error = (miss.square().sum(1) + 1e-4).sqrt() / truth[:, LOG_RADIUS].exp()
        log_error = torch.log(error.detach() + 0.1)
        # The logarithm lets a point between two trees choose one, and not hedge between them.
        vote_loss = (
            torch.log(error + _ERROR_FLOOR)
            + _ERROR_WEIGHT * error
            + _RISE_WEIGHT * (predicted[:, LOG_RISE] - truth[:, LOG_RISE]).abs()
            + _RADIUS_WEIGHT * (predicted[:, LOG_RADIUS] - truth[:, LOG_RADIUS]).abs()
            + _UNCERTAINTY_WEIGHT * (predicted[:, LOG_ERROR] - log_error).square()
        )
        is_tree = truth[:, IS_TREE]
        class_loss = nn.BCEWithLogitsLoss(reduction="none")(predicted[:, IS_TREE], is_tree)
        losses = vote_loss * is_tree + _IS_TREE_WEIGHT * class_loss
        return (losses.view(len(starts), -1).mean(1) * views["weight"]).mean()


def _map_loss(maps: Tensor, views: dict[str, Tensor]) -> Tensor:
    truth, known = views["maps"], views["known"]
    heat = truth[:, HEAT]
    heat_loss = functional.binary_cross_entropy_with_logits(maps[:, HEAT], heat, known)
    # Sizes are read only at peaks, so they are taught only near centres.
    near_centre = heat.square() * known
    size_loss = ((maps[:, 1:] - truth[:, 1:]).abs().sum(1) * near_centre).sum()
    return _HEAT_WEIGHT * heat_loss + size_loss / (near_centre.sum() + 10)


def _disagreement(logits: Tensor, warps: Tensor) -> Tensor:
    """Return how far the heat maps of each crop's two views differ when they are aligned."""
    # The square root makes faint peaks count too, which are the peaks that come and go.
    roots = (logits.sigmoid() + 1e-3).sqrt()
    first, second = roots[::2], roots[1::2]
    grid = functional.affine_grid(warps, list(first.shape), align_corners=False)
    shared = grid.norm(dim=-1)[:, None] < _SHARED_VIEW
    turned = functional.grid_sample(second, grid, align_corners=False)
    return ((first - turned).square() * shared).mean()
