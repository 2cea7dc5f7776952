"""The networks that give each pixel a class, the crops that they learn from, and their loss."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import segmentation_models_pytorch as smp
import torch
from torch import Tensor, nn
from torch.nn import functional

from pc3d import progress
from pc3d.training import loop
from pc3d.training.encoders import MOBILE, explain_download_errors
from pc3d.training.export import in_eight_bits, to_onnx
from pc3d.training.images.dataset import CLASS, FULL, INTERIOR, WEIGHT, Lesson
from pc3d.training.options import TrainOptions
from pc3d.vision.network import GREY

_BATCH = 8
_LAST_STEPS, _LAST_RATE = 0.3, 0.5  # of the first stage's, for the stage that also takes the test


@dataclass(frozen=True)
class Course:
    """What a network is, and how it is taught."""

    network: str
    encoder: str
    classes: int
    borders: bool
    steps: int
    side: int = 128  # of a crop
    rate: float = 0.002
    turn: float = np.pi  # the most that a crop is turned by
    light: float = 1  # how much its light varies
    shade: float = 0  # the share of crops that are put in patchy shade and haze
    centred: float = 0.5  # the share of crops that are laid on a shape
    eight_bits: bool = False


class SegmentationNetwork(nn.Module):
    """A decoder stops at a quarter of the picture's size, which spares its costliest stages.

    The head then draws each of those cells as four.
    """

    def __init__(self, course: Course) -> None:
        super().__init__()
        encoder, self.parts = f"tu-{course.encoder}", 2 + course.borders
        widths = (32, 24, 16, 16) if course.encoder == MOBILE else (64, 32, 16, 16)
        with explain_download_errors(course.encoder):
            if course.network == "deeplabv3+":
                rates = {"decoder_atrous_rates": (2, 4, 6), "decoder_aspp_dropout": 0}
                net = smp.DeepLabV3Plus(encoder, 4, decoder_channels=64, **rates)
            else:
                make = smp.Unet if course.network == "unet" else smp.UnetPlusPlus
                net = make(encoder, len(widths), decoder_channels=widths)
        width, fine = 64, 2
        if course.network == "unet":
            net.decoder.blocks, width = net.decoder.blocks[:-2], widths[-3]
        elif course.network == "unet++":
            width, fine = widths[-1], 1
        else:
            # Its mean of the whole picture, and its stretch from corner to corner, would make the
            # answer depend on the window.
            net.decoder.aspp[0].convs[-1][0] = nn.AvgPool2d(7, 1, 3, count_include_pad=False)
            net.decoder.up = nn.Upsample(scale_factor=4, mode="bilinear")
        self.encoder, self.decoder = net.encoder, net.decoder
        self.shapes = nn.Sequential(
            nn.Conv2d(width, self.parts * fine**2, 3, padding=1), nn.PixelShuffle(fine)
        )
        self.classes = nn.Conv2d(width, course.classes, 1)

    def logits(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """Of each pixel's part; and, more coarsely, of its class."""
        features = self.decoder(self.encoder((pictures.permute(0, 3, 1, 2).float() - GREY) / 58))
        return _spread(self.shapes(features).float(), pictures), self.classes(features).float()

    def forward(self, pictures: Tensor) -> Tensor:
        parts, classes = self.logits(pictures)
        # Softmax across so short an axis is many times slower than this.
        odds = (parts[:, 1:] - parts[:, :1]).clamp(max=30).exp()
        shape = odds.sum(1, keepdim=True)
        kinds = functional.interpolate(classes.argmax(1, keepdim=True).float(), pictures.shape[1:3])
        return torch.cat([shape / (1 + shape), odds[:, :1] / (1 + shape), kinds], 1)


def _spread(values: Tensor, pictures: Tensor) -> Tensor:
    return functional.interpolate(values.contiguous(), pictures.shape[1:3], mode="bilinear")


class _Training(nn.Module):
    """Dice plus focal loss on the parts, and cross-entropy on the classes within shapes."""

    def __init__(self, network: SegmentationNetwork) -> None:
        super().__init__()
        self.network = loop.channels_last(network)
        self.logits = network.logits

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        parts, classes = self.logits(batch["pictures"])
        true, kinds, weight = batch["truth"].unbind(3)
        true, weight = true.long(), weight / FULL
        logs = parts.log_softmax(1)
        right = logs.gather(1, true[:, None])[:, 0]
        loss = -(weight * (1 - right.exp()) ** 2 * right).sum() / (weight.sum() + 1) * 4
        pairs = [(1 - logs[:, 0].exp(), true > 0), (logs[:, INTERIOR].exp(), true == INTERIOR)]
        for chance, wanted in pairs[: parts.shape[1] - 1]:
            shared, both = (weight * chance * wanted).sum(), (weight * (chance + wanted)).sum()
            loss = loss + (1 - (2 * shared + 1) / (both + 1)) / (parts.shape[1] - 1)
        if classes.shape[1] > 1:
            step = true.shape[1] // classes.shape[2]
            kinds = (kinds * (weight > 0))[:, step // 2 :: step, step // 2 :: step].long() - 1
            wrong = functional.cross_entropy(classes, kinds, ignore_index=-1, reduction="sum")
            loss = loss + 0.15 * wrong / ((kinds >= 0).sum() + 1)
        return loss


def teach(
    course: Course,
    taught: list[Lesson],
    everything: list[Lesson],
    options: TrainOptions,
    work: Path,
) -> Iterator[bytes]:
    """The graph that has learned from `taught`, to be tested; then one that has seen everything."""
    torch.manual_seed(options.seed)
    training = _Training(network := SegmentationNetwork(course))
    device, identity = loop.choose_device(options.device), hashlib.sha256()
    identity.update(f"{course} {options.augment}".encode())
    last = max(round(_LAST_STEPS * course.steps), 1), _LAST_RATE * course.rate
    for stage, (lessons, (steps, rate)) in enumerate(
        [(taught, (course.steps, course.rate)), (everything, last)]
    ):
        for one in lessons:
            identity.update(one.rgb[::4, ::4].tobytes() + one.truth.tobytes())
        schedule = loop.Schedule(steps, _BATCH, rate, options.seed + stage)
        crops, checkpoint = (
            _Crops(lessons, course, options.augment),
            work.with_name(f"{work.name}{stage}"),
        )
        with progress.within(("Training", "Learning the rest")[stage] + f": {work.name}", 0, 1):
            loop.fit(training, crops, schedule, checkpoint, identity.hexdigest(), device)
        graph = to_onnx(network, {"pictures": torch.zeros(1, 64, 64, 3, dtype=torch.uint8)}, [1, 2])
        if course.eight_bits:
            rng = np.random.default_rng(options.seed)
            samples = [{"pictures": crops(rng)["pictures"][None]} for _ in range(2 * _BATCH)]
            graph = in_eight_bits(graph, ("encoder", "decoder"), samples)
        yield graph


class _Crops:
    def __init__(self, lessons: list[Lesson], course: Course, augment: str) -> None:
        self.lessons, self.course, self.augment = lessons, course, augment
        self.shares = [
            np.cumsum([self._odds(one, centred).sum() for one in lessons])
            for centred in (False, True)
        ]

    @staticmethod
    def _odds(lesson: Lesson, centred: bool) -> np.ndarray:
        """Of each place being a crop's middle."""
        truth = lesson.truth[::2, ::2] if centred else lesson.truth[::8, ::8]
        return truth[..., WEIGHT] * (truth[..., CLASS] > 0 if centred else 1)

    def __call__(self, rng: np.random.Generator) -> loop.Sample:
        side, centred = self.course.side, bool(rng.random() < self.course.centred)
        lesson = self.lessons[_pick(self.shares[centred], rng)]
        odds = self._odds(lesson, centred)
        row = _pick(odds.sum(1).cumsum(), rng)
        middle = np.array([_pick(odds[row].cumsum(), rng), row]) * (2 if centred else 8)
        middle = middle + rng.uniform(-0.35, 0.35, 2) * side
        # Mostly within the picture, but now and then over its edge.
        size = np.array(lesson.rgb.shape[1::-1])
        reach = np.minimum(0.42 * side, size / 2)
        middle, matrix = middle.clip(reach, size - reach).round(), np.eye(2)
        if self.augment != "none":
            turn = rng.uniform(-1, 1) * self.course.turn
            matrix = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
            matrix *= rng.choice([-1, 1], 2) * rng.lognormal(0, 0.15) * rng.lognormal(0, 0.05, 2)
        placing = np.c_[matrix, middle - matrix.sum(1) * (side // 2)]

        def cut(values: np.ndarray, how: int, fill: int) -> np.ndarray:
            flags = how | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(
                values, placing, (side, side), flags=flags, borderValue=[fill] * 3
            )

        rgb, truth = cut(lesson.rgb, cv2.INTER_CUBIC, GREY), cut(lesson.truth, cv2.INTER_NEAREST, 0)
        if self.augment == "all":
            blank = (rgb == GREY).all(2) & (truth[..., WEIGHT] == 0)
            if self.course.shade and rng.random() < self.course.shade:
                rgb = _shaded(rgb, rng)
            rgb = _relit(rgb, self.course.light, rng)
            rgb[blank] = GREY
        return {"pictures": rgb, "truth": truth}


def _pick(sums: np.ndarray, rng: np.random.Generator) -> int:
    return min(int(np.searchsorted(sums, rng.random() * sums[-1], "right")), len(sums) - 1)


def _shaded(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Or whatever is dark would be taken for burnt, and so would every slope that faces north."""
    patches = cv2.resize(rng.normal(0, 0.35, (4, 4)), rgb.shape[:2], interpolation=cv2.INTER_CUBIC)
    light = np.exp(patches + rng.uniform(-0.8, 0.4))[..., None]
    haze, sky = rng.uniform(0, 0.3), rng.normal([190, 215, 235], 15)
    return ((1 - haze) * rgb * light + haze * sky).clip(0, 255).astype(np.uint8)


def _relit(rgb: np.ndarray, much: float, rng: np.random.Generator) -> np.ndarray:
    """As another camera would show it on another day: saturation, tone, cast, haze and focus."""
    colour = rng.lognormal(0, 0.25 * much)
    rgb = cv2.transform(rgb, colour * np.eye(3) + (1 - colour) / 3)
    tones = np.linspace(0, 1, 256)[:, None] ** rng.lognormal(0, 0.25 * much)
    tones = tones * rng.lognormal(0, 0.15 * much) * rng.lognormal(0, 0.05 * much, 3)
    tones += (rng.normal(0, 0.06 * much) + rng.normal(0, 0.015 * much, 3)) * (1 - tones)
    rgb = cv2.LUT(rgb, (255 * tones).clip(0, 255).astype(np.uint8)[:, None])
    if rng.random() < 0.15 * much:
        rgb = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.4, 1.2))
    return rgb
