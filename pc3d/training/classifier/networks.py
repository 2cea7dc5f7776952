"""A classifier's networks: PointNet++ on a tree's points, and a ResNet on its picture."""

import warnings

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from pc3d.stages.classification.samples import STAGES
from pc3d.training.encoders import ENCODER, explain_download_errors
from pc3d.training.loop import channels_last

with warnings.catch_warnings(action="ignore"):  # of what it uses, and torch has deprecated
    from torch_geometric.nn import PointNetConv
    from torch_geometric.nn.aggr import Aggregation


class _MaxOfRuns(Aggregation):
    """Every centre has as many neighbours, so a reshape does what a scatter would, and faster."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor, *_: object, **__: object) -> Tensor:
        return x.reshape(-1, self.size, x.shape[-1]).amax(1)


def _layers(*widths: int) -> nn.Sequential:
    parts = (
        (nn.Linear(before, after), nn.BatchNorm1d(after), nn.ReLU())
        for before, after in zip(widths, widths[1:], strict=False)  # noqa: RUF007
    )
    return nn.Sequential(*(one for part in parts for one in part))


class _Abstraction(nn.Module):
    def __init__(self, stage: int, *widths: int) -> None:
        super().__init__()
        _, self.radius, size = STAGES[stage]
        local = _layers(widths[0] + 4, *widths[1:])
        self.conv = PointNetConv(local, add_self_loops=False, aggr=_MaxOfRuns(size))

    def forward(
        self, x: Tensor, places: Tensor, centres: Tensor, near: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From (trees, points, features) and their places, to those of the centres."""
        starts = torch.arange(places.shape[0], device=x.device)[:, None] * places.shape[1]
        centres, near = (centres + starts).flatten(), near + starts[..., None]
        targets = torch.arange(centres.shape[0], device=x.device)[:, None].expand(-1, near.shape[2])
        edges, flat = torch.stack([near.flatten(), targets.flatten()]), places.flatten(0, 1)
        said = self.conv(
            (x.flatten(0, 1), None), (flat / self.radius, flat[centres] / self.radius), edges
        )
        shape = -1, near.shape[1]
        return said.reshape(*shape, said.shape[-1]), flat[centres].reshape(*shape, 4)


class PointNetwork(nn.Module):
    """PointNet++ (Qi et al. 2017). A place is x, y, z and the distance from the tree's axis."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.fine, self.coarse = _Abstraction(0, 2, 24, 48), _Abstraction(1, 50, 64, 64)
        self.whole = _layers(66, 96)
        self.head = nn.Sequential(nn.Dropout(0.3), nn.Linear(2 * 96 + 48 + 1, classes))

    def forward(
        self,
        places: Tensor,
        sizes: Tensor,
        centres0: Tensor,
        neighbours0: Tensor,
        centres1: Tensor,
        neighbours1: Tensor,
    ) -> Tensor:
        fine, places = self.fine(places[..., 2:], places, centres0, neighbours0)
        x, places = self.coarse(
            torch.cat([fine, places[..., 2:]], 2), places, centres1, neighbours1
        )
        x = self.whole(torch.cat([x, places[..., 2:]], 2).flatten(0, 1)).reshape(
            -1, STAGES[1][0], 96
        )
        return self.head(torch.cat([x.amax(1), x.mean(1), fine.mean(1), sizes], 1))


class PictureNetwork(nn.Module):
    """The first five blocks of a pretrained ResNet-18: a crown is a texture more than a thing.

    In a `whole` photo, what matters may fill only a corner, so its strongest place counts too.
    """

    def __init__(self, classes: int, whole: bool = False) -> None:
        super().__init__()
        self.whole = whole
        with explain_download_errors():
            net = timm.create_model(ENCODER, pretrained=True)
        stem = net.conv1, net.bn1, net.act1, net.maxpool
        self.encoder = nn.Sequential(*stem, net.layer1, net.layer2, net.layer3[0])
        channels_last(self.encoder)
        self.head = nn.Sequential(nn.BatchNorm1d(256), nn.Dropout(0.3), nn.Linear(256, classes))

    def forward(self, pictures: Tensor) -> Tensor:
        features = self.encoder((pictures.permute(0, 3, 1, 2).float() - 115) / 58)
        pooled = features.mean((2, 3))
        return self.head(pooled + features.amax((2, 3)) if self.whole else pooled)


class Training(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        said = self.network(**{name: one for name, one in batch.items() if name != "label"})
        return functional.cross_entropy(said.float(), batch["label"], label_smoothing=0.05)
