"""Training a `SegmentationNetwork` on random crops."""

import hashlib
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pc3d import progress
from pc3d.training import loop
from pc3d.training.export import quantize_int8
from pc3d.training.images import network
from pc3d.training.images.crops import CropConfig, CropSampler, find_gaps
from pc3d.training.images.dataset import TrainingImage
from pc3d.training.images.targets import BACKGROUND, FULL_WEIGHT, INTERIOR
from pc3d.training.options import TrainOptions
from pc3d.vision.proposals import network_inputs

_BATCH = 8  # crops
_LEARNING_RATE = 0.002
_FINAL_STEPS = 0.3  # of the first stage's steps, for the final stage that includes the test data
_FINAL_RATE = 0.5  # of the first stage's learning rate
_FOCAL_WEIGHT = 4  # of the focal loss, beside a Dice loss of weight 1
_CLASS_WEIGHT = 0.15  # of the cross-entropy of the classes
_CALIBRATION_CROPS = 16  # that show the range of the values in a graph that is quantised


class _SegmentationLoss(nn.Module):
    """Dice loss plus focal loss on the parts, and cross-entropy on the classes within shapes."""

    def __init__(self, module: network.SegmentationNetwork) -> None:
        super().__init__()
        self.network = loop.channels_last(module)

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        layers = batch["layers"] if "layers" in batch else network.standardise(batch["pictures"])
        parts, classes = self.network(layers.contiguous(memory_format=torch.channels_last))
        true_parts, true_classes, weight = batch["targets"].unbind(3)
        true_parts, weight = true_parts.long(), weight / FULL_WEIGHT
        log_p = network.upsample(parts, batch["targets"]).log_softmax(1)
        log_p_true = log_p.gather(1, true_parts[:, None])[:, 0]
        focal = -(weight * (1 - log_p_true.exp()) ** 2 * log_p_true).sum() / (weight.sum() + 1)
        loss = _FOCAL_WEIGHT * focal
        masks = [(1 - log_p[:, BACKGROUND].exp(), true_parts != BACKGROUND)]
        if parts.shape[1] > 2:
            masks.append((log_p[:, INTERIOR].exp(), true_parts == INTERIOR))
        for predicted, true in masks:
            overlap, total = (weight * predicted * true).sum(), (weight * (predicted + true)).sum()
            loss = loss + (1 - (2 * overlap + 1) / (total + 1)) / len(masks)
        if classes.shape[1] > 1:
            step = true_classes.shape[1] // classes.shape[2]
            wanted = (true_classes * (weight > 0))[:, step // 2 :: step, step // 2 :: step].long()
            errors = functional.cross_entropy(classes, wanted - 1, ignore_index=-1, reduction="sum")
            loss = loss + _CLASS_WEIGHT * errors / ((wanted > 0).sum() + 1)
        return loss


class NetworkTrainer:
    """Trains one network, and returns it as an ONNX graph after each stage."""

    def __init__(
        self,
        config: network.NetworkConfig,
        crops: CropConfig,
        steps: int,
        options: TrainOptions,
        checkpoint: Path,
        quantise: bool = False,
    ) -> None:
        torch.manual_seed(options.seed)
        self.device = loop.choose_device(options.device)
        self._network = network.SegmentationNetwork(config)
        self._crops, self._steps, self._seed = crops, steps, options.seed
        self._checkpoint, self._quantise = checkpoint, quantise
        # A checkpoint is resumed only by a run with the same settings and the same data.
        self._identity = hashlib.sha256(f"{config} {crops} {steps}".encode())

    def fit(self, dataset: list[TrainingImage]) -> bytes:
        """Train on the training images, and return the graph that is to be tested."""
        schedule = loop.Schedule(self._steps, _BATCH, _LEARNING_RATE, self._seed)
        return self._run_stage("Training", dataset, schedule, self._checkpoint)

    def finish(self, dataset: list[TrainingImage]) -> bytes:
        """Train a little longer on all images, the test images too, and return the final graph."""
        steps = max(round(_FINAL_STEPS * self._steps), 1)
        schedule = loop.Schedule(steps, _BATCH, _FINAL_RATE * _LEARNING_RATE, self._seed + 1)
        checkpoint = self._checkpoint.with_stem(f"{self._checkpoint.stem}_final")
        return self._run_stage("Training on all data", dataset, schedule, checkpoint)

    def _run_stage(
        self, title: str, dataset: list[TrainingImage], schedule: loop.Schedule, checkpoint: Path
    ) -> bytes:
        for image in dataset:
            self._identity.update(image.rgb[::4, ::4].tobytes() + image.targets.tobytes())
        draw = partial(_draw_sample, CropSampler(dataset, self._crops))
        loss, identity = _SegmentationLoss(self._network), self._identity.hexdigest()
        with progress.within(f"{title}: {self._checkpoint.stem}", 0, 1):
            loop.fit(loss, draw, schedule, checkpoint, identity, self.device)
        graph = network.export_graph(self._network)
        if not self._quantise:
            return graph
        rng = np.random.default_rng(self._seed)
        samples = [{"pictures": draw(rng)["pictures"][None]} for _ in range(_CALIBRATION_CROPS)]
        return quantize_int8(graph, ("network/encoder", "network/decoder"), samples)


def _draw_sample(sampler: CropSampler, rng: np.random.Generator) -> loop.Sample:
    crop = sampler.draw(rng)
    if crop.heights is None:
        return {"pictures": crop.rgb, "targets": crop.targets}
    rgba = np.dstack([crop.rgb, np.where(find_gaps(crop.rgb, crop.targets), 0, np.uint8(255))])
    return {"layers": network_inputs(rgba, crop.heights), "targets": crop.targets}
