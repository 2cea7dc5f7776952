"""The U-Net that draws crowns, the crops that it learns from, and its model."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import segmentation_models_pytorch as smp
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from pc3d.io.models import Model, package_model
from pc3d.training import loop
from pc3d.training.encoders import CREDIT, ENCODER, explain_download_errors
from pc3d.training.export import to_onnx
from pc3d.vision.proposals import GRAPH, KIND, network_inputs

STEPS = 700

_BATCH, _SIDE, _RATE = 10, 112, 0.002  # pixels
_LEAST_SPREADS = 0.08, 0.03, 0.006, 0.008, 0.12, 0.1, 0.15  # of each measure of a signature


@dataclass(frozen=True)
class Drawing:
    """A labelled plot. All arrays are on the picture's grid."""

    rgba: np.ndarray
    heights: np.ndarray
    targets: np.ndarray  # (3, rows, columns): crown, its interior, and how much a pixel counts
    measures: list[float]


class CrownNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        with explain_download_errors():
            self.unet = smp.Unet(
                f"tu-{ENCODER}", 3, in_channels=4, classes=2, decoder_channels=(64, 32, 16)
            )
        # Crowns are drawn at half the picture's resolution, which spares the costliest stage.
        self.unet.decoder.blocks = self.unet.decoder.blocks[:-1]
        self.unet.segmentation_head = nn.Conv2d(32, 2, 3, padding=1)

    def forward(self, layers: Tensor) -> Tensor:
        return self.unet.segmentation_head(self.unet.decoder(self.unet.encoder(layers)))


class _Training(nn.Module):
    def __init__(self, network: CrownNetwork) -> None:
        super().__init__()
        self.network = loop.channels_last(network)

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        said = self.network(batch["layers"].contiguous(memory_format=torch.channels_last)).float()
        true, weight = functional.avg_pool2d(batch["targets"], 2).split(2, 1)
        wrong = functional.binary_cross_entropy_with_logits(said, true, reduction="none")
        chance = said.sigmoid()
        shared, both = ((one * weight).sum((0, 2, 3)) for one in (chance * true, chance + true))
        return (wrong * weight).mean() + (1 - 2 * shared / (both + 1)).mean()


def train(
    drawings: list[Drawing],
    steps: int,
    seed: int,
    checkpoint: Path,
    device: str,
    about: dict[str, Any],
) -> Model:
    torch.manual_seed(seed)
    network, identity = CrownNetwork(), hashlib.sha256()
    for one in drawings:
        identity.update(one.rgba.tobytes() + one.targets.tobytes())
    # Crops are centred on crowns, so that unlabelled land costs no steps.
    places = [np.argwhere(one.targets[:, ::8, ::8].min(0) > 0) * 8 for one in drawings]
    shares = np.sqrt([len(one) for one in places])

    def draw(rng: np.random.Generator) -> loop.Sample:
        at = rng.choice(len(drawings), p=shares / shares.sum())
        return _crop(drawings[at], rng.choice(places[at]) + rng.normal(0, 30, 2), rng)

    schedule = loop.Schedule(steps, _BATCH, _RATE, seed)
    loop.fit(_Training(network), draw, schedule, checkpoint, identity.hexdigest(), device)
    graph = to_onnx(network, {"layers": torch.zeros(1, 4, 64, 64)}, [2, 3])
    measures = np.array([one.measures for one in drawings if one.measures] or [[0.0] * 7])
    spread = np.maximum(measures.std(0), _LEAST_SPREADS)
    usual = {"mean": measures.mean(0).round(4).tolist(), "spread": spread.round(4).tolist()}
    credits = [*about.get("credits", ()), CREDIT]
    return package_model(KIND, {GRAPH: graph}, about | {"credits": credits, "imagery": usual})


def _crop(drawing: Drawing, middle: np.ndarray, rng: np.random.Generator) -> loop.Sample:
    """Turned, scaled and lit anew, with the canopy model a little off, as it is in life."""
    turn, scale = rng.uniform(0, 2 * np.pi), rng.lognormal(0, 0.18)
    matrix = scale * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    matrix[:, 0] *= rng.choice([-1, 1])
    low = np.maximum(middle - 1.3 * _SIDE, 0).astype(int)
    near = np.s_[low[0] : low[0] + 3 * _SIDE, low[1] : low[1] + 3 * _SIDE]

    def moved(values: np.ndarray, off: Any = 0) -> np.ndarray:
        placing = (
            np.c_[matrix, (middle - low)[::-1] + off - matrix.sum(1) * _SIDE / 2].ravel().tolist()
        )
        image = Image.fromarray(np.ascontiguousarray(values[near]))
        how = Image.Transform.AFFINE, placing, Image.Resampling.BILINEAR
        return np.asarray(image.transform((_SIDE, _SIDE), *how))

    rgb = moved(drawing.rgba[..., :3]) / np.float32(255)
    grey = rgb.mean(2, keepdims=True)
    rgb = (grey + (rgb - grey) * rng.lognormal(0, 0.25)).clip(0, 1) ** rng.lognormal(0, 0.2)
    rgb = (255 * rgb * rng.lognormal(0, 0.1) * rng.lognormal(0, 0.03, 3)).clip(0, 255)
    rgba = np.dstack([rgb.astype(np.uint8), moved(drawing.rgba[..., 3])])
    heights = moved(drawing.heights, rng.normal(0, 2, 2)) * np.float32(scale**-0.5)
    return {
        "layers": network_inputs(rgba, heights),
        "targets": np.stack([*map(moved, drawing.targets)]),
    }
