"""The networks of a classifier: PointNet++ for a tree's points, and a ResNet for its picture."""

import warnings
from itertools import pairwise

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from pc3d.stages.classification.samples import ABSTRACTIONS
from pc3d.training.encoders import RESNET18, explain_download_errors
from pc3d.training.loop import channels_last

with warnings.catch_warnings(action="ignore"):  # it uses parts of torch that are deprecated
    from torch_geometric.nn import PointNetConv
    from torch_geometric.nn.aggr import Aggregation

_DROPOUT = 0.3  # the share of the last layer's inputs that training drops
_LABEL_SMOOTHING = 0.05  # the share of each target that is spread over all classes
_PIXEL_MEAN = 115  # grey levels, about those of ImageNet, on which the encoder was pretrained
_PIXEL_DEVIATION = 58  # grey levels


class _FixedSizeMax(Aggregation):
    """Max pooling by a reshape, which is faster than a scatter and needs equal neighbourhoods."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor, *_: object, **__: object) -> Tensor:
        return x.reshape(-1, self.size, x.shape[-1]).amax(1)


def _mlp(*widths: int) -> nn.Sequential:
    layers = nn.Sequential()
    for before, after in pairwise(widths):
        layers.extend([nn.Linear(before, after), nn.BatchNorm1d(after), nn.ReLU()])
    return layers


class _SetAbstraction(nn.Module):
    def __init__(self, layer: int, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        _, self.radius, neighbours = ABSTRACTIONS[layer]
        mlp = _mlp(inputs + 4, hidden, outputs)  # a neighbour's features and its relative place
        self.conv = PointNetConv(mlp, add_self_loops=False, aggr=_FixedSizeMax(neighbours))

    def forward(
        self, x: Tensor, places: Tensor, centres: Tensor, neighbours: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the features and places of the centres, from (trees, points, features)."""
        starts = torch.arange(places.shape[0], device=x.device)[:, None] * places.shape[1]
        centres, neighbours = (centres + starts).flatten(), neighbours + starts[..., None]
        targets = torch.arange(centres.shape[0], device=x.device)[:, None]
        targets = targets.expand(-1, neighbours.shape[2])
        edges, places = torch.stack([neighbours.flatten(), targets.flatten()]), places.flatten(0, 1)
        features = x.flatten(0, 1), None
        x = self.conv(features, (places / self.radius, places[centres] / self.radius), edges)
        count = neighbours.shape[1]
        return x.reshape(-1, count, x.shape[-1]), places[centres].reshape(-1, count, 4)


class PointNetwork(nn.Module):
    """PointNet++ (Qi et al. 2017). A place is x, y, z and the distance from the tree's axis."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        # Each layer takes the features of the layer before, with z and the distance from the axis.
        self.fine = _SetAbstraction(0, inputs=2, hidden=24, outputs=48)
        self.coarse = _SetAbstraction(1, inputs=48 + 2, hidden=64, outputs=64)
        self.whole = _mlp(64 + 2, 96)
        self.head = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(2 * 96 + 48 + 1, classes))

    def forward(
        self,
        places: Tensor,
        sizes: Tensor,
        centres0: Tensor,
        neighbours0: Tensor,
        centres1: Tensor,
        neighbours1: Tensor,
    ) -> Tensor:
        """Return each tree's logits, from the arrays of `samples.network_inputs`."""
        fine, places = self.fine(places[..., 2:], places, centres0, neighbours0)
        x = torch.cat([fine, places[..., 2:]], 2)
        x, places = self.coarse(x, places, centres1, neighbours1)
        x = self.whole(torch.cat([x, places[..., 2:]], 2).flatten(0, 1))
        x = x.reshape(-1, ABSTRACTIONS[1][0], 96)
        return self.head(torch.cat([x.amax(1), x.mean(1), fine.mean(1), sizes], 1))


class PictureNetwork(nn.Module):
    """The first five blocks of a pretrained ResNet-18, as a crown is more texture than object."""

    def __init__(self, classes: int, whole_photos: bool) -> None:
        super().__init__()
        self.whole_photos = whole_photos
        with explain_download_errors():
            resnet = timm.create_model(RESNET18, pretrained=True)
        stem = resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool
        blocks = resnet.layer1, resnet.layer2, resnet.layer3[0]
        self.encoder = channels_last(nn.Sequential(*stem, *blocks))
        self.head = nn.Sequential(
            nn.BatchNorm1d(256), nn.Dropout(_DROPOUT), nn.Linear(256, classes)
        )

    def forward(self, pictures: Tensor) -> Tensor:
        """Return the logits of (pictures, rows, columns, 3) bytes."""
        x = self.encoder((pictures.permute(0, 3, 1, 2).float() - _PIXEL_MEAN) / _PIXEL_DEVIATION)
        pooled = x.mean((2, 3))
        # In a whole photo, what matters may fill only a corner, so the strongest place counts too.
        return self.head(pooled + x.amax((2, 3)) if self.whole_photos else pooled)


class ClassifierLoss(nn.Module):
    """A network together with its loss, as the training loop takes it."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        """Return the cross-entropy of a batch of network inputs and their `label`."""
        labels = batch.pop("label")
        logits = self.network(**batch).float()
        return functional.cross_entropy(logits, labels, label_smoothing=_LABEL_SMOOTHING)
