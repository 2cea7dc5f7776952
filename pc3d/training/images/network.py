"""The network that crown, mask and defect models share, and the ONNX graphs made from it."""

from dataclasses import dataclass

import segmentation_models_pytorch as smp
import torch
from torch import Tensor, nn
from torch.nn import functional

from pc3d.training.encoders import MOBILENET, explain_download_errors
from pc3d.training.export import to_onnx
from pc3d.vision.network import GREY

_COLOUR_SPREAD = 58  # of 255; colours less GREY are divided by this
_EXAMPLE_SIZE = 64  # pixels along the side of the input that a graph is traced with


@dataclass(frozen=True)
class NetworkConfig:
    """The shape of a `SegmentationNetwork`."""

    encoder: str
    architecture: str = "unet"  # as the option --network
    classes: int = 1
    borders: bool = False  # whether a shape has an interior and a border, as a crown does
    depth: int = 4  # how many times a U-Net halves the image
    heights: bool = False  # whether the canopy height is a fourth input, as in a crown model


class SegmentationNetwork(nn.Module):
    """Gives each pixel a part (background, interior or border) and a class, at half resolution.

    The U-Net keeps only the first two stages of its decoder, because the later stages cost the
    most. Where a decoder stops at a quarter of the resolution, the head draws each cell as four.
    """

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        encoder = f"tu-{config.encoder}"
        widths = (32, 24, 16, 16) if config.encoder == MOBILENET else (64, 32, 16, 16)
        common = {"encoder_depth": config.depth, "in_channels": 4 if config.heights else 3}
        with explain_download_errors(config.encoder):
            if config.architecture == "deeplabv3+":
                common |= {"decoder_aspp_dropout": 0, "decoder_channels": 64}
                model = smp.DeepLabV3Plus(encoder, decoder_atrous_rates=(2, 4, 6), **common)
            else:
                make = smp.Unet if config.architecture == "unet" else smp.UnetPlusPlus
                model = make(encoder, decoder_channels=widths[: config.depth], **common)
        if config.architecture == "unet":
            model.decoder.blocks = model.decoder.blocks[:2]
            width, upscale = widths[1], 2 ** (config.depth - 3)
        elif config.architecture == "unet++":
            width, upscale = widths[config.depth - 1], 1
        else:
            # DeepLab's mean of the whole image, and its stretch from corner to corner, would make
            # the output depend on the window.
            model.decoder.aspp[0].convs[-1][0] = nn.AvgPool2d(7, 1, 3, count_include_pad=False)
            model.decoder.up = nn.Upsample(scale_factor=4, mode="bilinear")
            width, upscale = 64, 2
        self.config, self.encoder, self.decoder = config, model.encoder, model.decoder
        part_channels = (3 if config.borders else 2) * upscale**2
        self.part_head = nn.Sequential(
            nn.Conv2d(width, part_channels, 3, padding=1), nn.PixelShuffle(upscale)
        )
        self.class_head = nn.Conv2d(width, config.classes, 1)

    def forward(self, layers: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of the parts, and the logits of the classes, which may be coarser."""
        features = self.decoder(self.encoder(layers))
        return self.part_head(features).float(), self.class_head(features).float()


def standardise(pictures: Tensor) -> Tensor:
    """Turn (n, rows, columns, 3) bytes into the input of a network that sees only colour."""
    return (pictures.permute(0, 3, 1, 2).float() - GREY) / _COLOUR_SPREAD


def upsample(logits: Tensor, pictures: Tensor) -> Tensor:
    """Interpolate logits to the size of (n, rows, columns, 3) pictures."""
    return functional.interpolate(logits.contiguous(), pictures.shape[1:3], mode="bilinear")


class MaskGraph(nn.Module):
    """A network with the input and the output that `StoredNetwork.predict` expects."""

    def __init__(self, network: SegmentationNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, pictures: Tensor) -> Tensor:
        """Return the probabilities of shape and of interior, and the class of each pixel."""
        parts, classes = self.network(standardise(pictures))
        parts = upsample(parts, pictures)
        # A softmax across so short an axis is many times slower than this.
        odds = (parts[:, 1:] - parts[:, :1]).clamp(max=30).exp()  # the limit keeps them finite
        shape = odds.sum(1, keepdim=True)
        best = functional.interpolate(classes.argmax(1, keepdim=True).float(), pictures.shape[1:3])
        return torch.cat([shape / (1 + shape), odds[:, :1] / (1 + shape), best], 1)


class CrownGraph(MaskGraph):
    """A network with the input and the output that `CrownProposer` expects."""

    def forward(self, layers: Tensor) -> Tensor:
        """Return the logits of crown and of interior, at half resolution."""
        background, interior, border = self.network(layers)[0].split(1, 1)
        crown = interior + functional.softplus(border - interior)  # the logarithm of their sum
        not_interior = background + functional.softplus(border - background)
        return torch.cat([crown - background, interior - not_interior], 1)


def export_graph(network: SegmentationNetwork) -> bytes:
    """Return the network as the ONNX graph that its kind of model stores."""
    if network.config.heights:
        layers = torch.zeros(1, 4, _EXAMPLE_SIZE, _EXAMPLE_SIZE)
        return to_onnx(CrownGraph(network).eval(), {"layers": layers}, [2, 3])
    pictures = torch.zeros(1, _EXAMPLE_SIZE, _EXAMPLE_SIZE, 3, dtype=torch.uint8)
    return to_onnx(MaskGraph(network).eval(), {"pictures": pictures}, [1, 2])
