"""A crown or a whole photo as a classifier takes it: at one size, with measures of its colour."""

import numpy as np
from PIL import Image

SIDE, PHOTO_SIDE = 56, 128  # pixels
OUTSIDE_ALPHA = 96  # the opacity, in a crown's picture, of what is not the crown

_ZOOM = 0.9  # the share of a picture that is looked at; training varies it
_ROWS, _COLUMNS = np.mgrid[: SIDE // 2, : SIDE // 2] - (SIDE // 2 - 1) / 2
_DISC = np.hypot(_ROWS, _COLUMNS) < 0.4 * SIDE // 2


def sample_picture(
    rgba: np.ndarray, masked: bool, rng: np.random.Generator | None = None
) -> np.ndarray:
    """(SIDE, SIDE, 3) uint8. If `masked`, what is not the crown fades. With `rng`, it varies."""
    rgb = rgba[..., :3]
    if masked:
        rgb = (110 + (rgb - np.float32(110)) * (rgba[..., 3:] / np.float32(255))).astype(np.uint8)
    image, size = Image.fromarray(np.ascontiguousarray(rgb)), np.array(rgba.shape[1::-1])
    zoom = _ZOOM if rng is None else rng.uniform(0.6, 1) ** 0.7 * rng.uniform(0.9, 1, 2)
    corner = size * (1 - zoom) * (0.5 if rng is None else rng.random(2))
    box = (*corner, *np.minimum(corner + size * zoom, size))
    if rng is None:
        return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box))
    # Coarser, as a small crown is; in another light; and from any side.
    coarse = int(min(size.min() * rng.uniform(0.45, 1.4), SIDE)) + 1
    image = image.resize((coarse, coarse), Image.Resampling.BILINEAR, box)
    pixels = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    return np.rot90(_relit(pixels, rng)[:: rng.choice([-1, 1])], int(rng.integers(4)))


def sample_photo(rgba: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
    """(PHOTO_SIDE, PHOTO_SIDE, 3) uint8. All of it, since smoke may be in a corner, and upright."""
    image, size = Image.fromarray(rgba[..., :3]), np.array(rgba.shape[1::-1] * 2)
    box = size * ([0, 0, 1, 1] if rng is None else abs([0, 0, 1, 1] - rng.uniform(0, 0.06, 4)))
    pixels = np.asarray(image.resize((PHOTO_SIDE,) * 2, Image.Resampling.BILINEAR, tuple(box)))
    return pixels if rng is None else _relit(pixels, rng)[:, :: rng.choice([-1, 1])]


def _relit(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    light = rng.lognormal(0, 0.1) * rng.lognormal(0, 0.02, 3)
    return (pixels * light.astype(np.float32)).clip(0, 255).astype(np.uint8)


def describe_photos(samples: np.ndarray) -> np.ndarray:
    """(m, k) measures of whole photos, by patches: a flame is only the most extreme of them."""
    patches = samples.reshape(len(samples), PHOTO_SIDE // 4, 4, -1, 4, 3).astype(np.float32) + 8
    colour = patches.mean((2, 4))
    light, grain = np.log(colour.sum(3)), np.log(patches.sum(5).std((2, 4)) + 2)
    layers = *np.moveaxis(colour / colour.sum(3, keepdims=True), 3, 0), light, grain
    levels = 0, 0.02, 0.2, 0.5, 0.8, 0.98, 1
    return np.hstack([np.quantile(one, levels, (1, 2)).T for one in layers]).astype(np.float32)


def describe_colours(samples: np.ndarray) -> np.ndarray:
    """(m, k) measures of the middles of (m, SIDE, SIDE, 3) pictures."""
    small = samples[:, ::2, ::2].astype(np.float32) + 8
    total = small.sum(3)
    red, green, blue = (small[..., band][:, _DISC] / total[:, _DISC] for band in range(3))
    light = np.log(total)
    middle = light[:, _DISC]
    sunlit = middle >= np.median(middle, 1, keepdims=True)
    grain = [
        abs(light - np.roll(light, step, axis))[:, _DISC] for step in (1, 3) for axis in (1, 2)
    ]
    hue = (small[..., 0] - small[..., 2]) / total
    speckle = abs(2 * hue - np.roll(hue, 1, 1) - np.roll(hue, 1, 2))[:, _DISC].mean(1)
    return np.column_stack([
        speckle,
        speckle / (hue[:, _DISC].std(1) + 0.005),
        *(np.quantile(one, [0.1, 0.5, 0.9], axis=1).T for one in (red, green, blue, middle)),
        *((one * sunlit).sum(1) / sunlit.sum(1) for one in (red, green, blue)),
        *(np.log(one.std(1) + 0.001) for one in (red, green, blue)),
        *(np.log((grain[at] + grain[at + 1]).mean(1) + 0.005) for at in (0, 2)),
    ]).astype(np.float32)  # fmt: skip
