"""Drawing random, augmented crops from training images."""

from dataclasses import dataclass

import cv2
import numpy as np

from pc3d.training.images.dataset import TrainingImage
from pc3d.training.images.targets import CLASS, WEIGHT
from pc3d.vision.network import GREY

_SIZE = 128  # pixels along the side of a crop
_MAX_OFFSET = 0.35  # of a crop's side, between its centre and the pixel that was drawn for it
_MIN_EDGE_DISTANCE = 0.42  # of a crop's side, from its centre to the edge; so some crops overhang
_SCALE_SPREAD = 0.15  # the standard deviation of the logarithm of a crop's scale
_STRETCH_SPREAD = 0.05  # the same for each axis apart
_CHM_SHIFT = 2  # pixels; the standard deviation of the shift between a real CHM and its picture


@dataclass(frozen=True)
class CropConfig:
    """Where crops are taken from, and how they are augmented."""

    augment: str = "all"  # as the option --augment
    max_rotation: float = np.pi  # radians
    colour_jitter: float = 1  # the strength of the changes of light and colour
    shade_share: float = 0  # of the crops, which are put in patchy shade and haze
    centred_share: float = 0.5  # of the crops, which are laid on a shape


class CropSampler:
    """Draws crops, and prefers the pixels with more weight."""

    def __init__(self, dataset: list[TrainingImage], config: CropConfig) -> None:
        self._dataset, self._config = dataset, config
        self._cumulative_odds = {
            centred: np.cumsum([_centre_odds(image, centred)[0].sum() for image in dataset])
            for centred in (False, True)
        }

    def draw(self, rng: np.random.Generator) -> TrainingImage:
        """Return one random crop."""
        config, centred = self._config, bool(rng.random() < self._config.centred_share)
        image = self._dataset[_draw_index(self._cumulative_odds[centred], rng)]
        centre, matrix = _draw_centre(image, centred, rng), np.eye(2)
        if config.augment != "none":
            angle = rng.uniform(-1, 1) * config.max_rotation
            matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            flips, scale = rng.choice([-1, 1], 2), rng.lognormal(0, _SCALE_SPREAD)
            matrix *= flips * scale * rng.lognormal(0, _STRETCH_SPREAD, 2)
        rgb = _warp(image.rgb, matrix, centre, cv2.INTER_CUBIC, GREY)
        targets, heights = _warp(image.targets, matrix, centre, cv2.INTER_NEAREST, 0), None
        if image.heights is not None:
            shifted = centre + rng.normal(0, _CHM_SHIFT, 2)
            heights = _warp(image.heights, matrix, shifted, cv2.INTER_LINEAR, 0)
            heights /= abs(np.linalg.det(matrix)) ** 0.25  # a tree that looks wider is also taller
        if config.augment == "all":
            gaps = find_gaps(rgb, targets)
            if config.shade_share and rng.random() < config.shade_share:
                rgb = _add_shade(rgb, rng)
            rgb = _jitter_colours(rgb, config.colour_jitter, rng)
            rgb[gaps] = GREY
        return TrainingImage(rgb, targets, heights)


def find_gaps(rgb: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return where a crop has no data."""
    return (rgb == GREY).all(2) & (targets[..., WEIGHT] == 0)


def _centre_odds(image: TrainingImage, centred: bool) -> tuple[np.ndarray, int]:
    """Return the odds that a crop is centred on each of a grid of pixels, and the grid's step."""
    step = 2 if centred else 8
    targets = image.targets[::step, ::step]
    return targets[..., WEIGHT] * (targets[..., CLASS] > 0 if centred else 1), step


def _draw_centre(image: TrainingImage, centred: bool, rng: np.random.Generator) -> np.ndarray:
    odds, step = _centre_odds(image, centred)
    row = _draw_index(odds.sum(1).cumsum(), rng)
    centre = np.array([_draw_index(odds[row].cumsum(), rng), row]) * step
    centre = centre + rng.uniform(-_MAX_OFFSET, _MAX_OFFSET, 2) * _SIZE
    size = np.array(image.rgb.shape[1::-1])
    margin = np.minimum(_MIN_EDGE_DISTANCE * _SIZE, size / 2)
    return centre.clip(margin, size - margin).round()


def _draw_index(cumulative_odds: np.ndarray, rng: np.random.Generator) -> int:
    index = np.searchsorted(cumulative_odds, rng.random() * cumulative_odds[-1], "right")
    return min(int(index), len(cumulative_odds) - 1)


def _warp(
    values: np.ndarray, matrix: np.ndarray, centre: np.ndarray, interpolation: int, fill: int
) -> np.ndarray:
    to_image = np.c_[matrix, centre - matrix.sum(1) * (_SIZE // 2)]
    flags = interpolation | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(values, to_image, (_SIZE, _SIZE), flags=flags, borderValue=[fill] * 3)


def _add_shade(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add patchy shade and haze, or a model would take every dark slope for a burnt area."""
    patches = cv2.resize(rng.normal(0, 0.35, (4, 4)), rgb.shape[:2], interpolation=cv2.INTER_CUBIC)
    light = np.exp(patches + rng.uniform(-0.8, 0.4))[..., None]
    haze, sky_colour = rng.uniform(0, 0.3), rng.normal([190, 215, 235], 15)
    return ((1 - haze) * rgb * light + haze * sky_colour).clip(0, 255).astype(np.uint8)


def _jitter_colours(rgb: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Return the crop as another camera would show it on another day."""
    saturation = rng.lognormal(0, 0.25 * strength)
    gamma = rng.lognormal(0, 0.25 * strength)
    exposure = rng.lognormal(0, 0.15 * strength)
    white_balance = rng.lognormal(0, 0.05 * strength, 3)
    haze = rng.normal(0, 0.06 * strength) + rng.normal(0, 0.015 * strength, 3)
    is_blurred = rng.random() < 0.15 * strength
    tones = np.linspace(0, 1, 256)[:, None] ** gamma * exposure * white_balance
    tones += haze * (1 - tones)
    rgb = cv2.transform(rgb, saturation * np.eye(3) + (1 - saturation) / 3)
    rgb = cv2.LUT(rgb, (255 * tones).clip(0, 255).astype(np.uint8)[:, None])
    return cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.4, 1.2)) if is_blurred else rgb
