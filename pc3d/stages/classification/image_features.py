"""Pictures of crowns and whole photos at a fixed size, and the features of their colours.

Stored models hold a weight for each feature, so the features and their constants cannot change.
The small numbers that are added before a logarithm or a division keep the result finite.
"""

import numpy as np
from PIL import Image

CROWN_SIDE = 56  # pixels
PHOTO_SIDE = 128  # pixels
OUTSIDE_ALPHA = 96  # the opacity of the pixels of a crown's picture that are not the crown

_FADE_GREY = np.float32(110)  # the grey level towards which those pixels fade
_ZOOM = 0.9  # the share of the side of a crown's picture that is used, unless training varies it
_MAX_TRIM = 0.06  # the share of a whole photo that augmentation may cut from each side
_COARSENING = 0.45, 1.4  # the range of factors by which augmentation resamples a crown
_BRIGHTNESS_SIGMA = 0.1  # of the logarithm of the gain of all bands, in augmentation
_TINT_SIGMA = 0.02  # of the logarithm of the gain of each band, in augmentation
_DARK_OFFSET = 8  # grey levels added to each band, so that ratios stay steady in shadows
_PATCH = 4  # pixels along the side of a patch of a whole photo
_PATCH_QUANTILES = 0, 0.02, 0.2, 0.5, 0.8, 0.98, 1
_BILINEAR = Image.Resampling.BILINEAR

# The middle of a crown's picture at half size, where neighbours seldom show.
_ROWS, _COLUMNS = np.mgrid[: CROWN_SIDE // 2, : CROWN_SIDE // 2] - (CROWN_SIDE // 2 - 1) / 2
_DISC = np.hypot(_ROWS, _COLUMNS) < 0.4 * CROWN_SIDE // 2


def sample_crown(
    rgba: np.ndarray, masked: bool, rng: np.random.Generator | None = None
) -> np.ndarray:
    """Return a crown as square RGB bytes. If `masked`, the pixels around the crown fade to grey."""
    rgb, size = rgba[..., :3], np.array(rgba.shape[1::-1])
    if masked:
        opacity = rgba[..., 3:] / np.float32(255)
        rgb = (_FADE_GREY + (rgb - _FADE_GREY) * opacity).astype(np.uint8)
    image = Image.fromarray(np.ascontiguousarray(rgb))
    zoom = _ZOOM if rng is None else rng.uniform(0.6, 1) ** 0.7 * rng.uniform(0.9, 1, 2)
    corner = size * (1 - zoom) * (0.5 if rng is None else rng.random(2))
    box = (*corner, *np.minimum(corner + size * zoom, size))
    if rng is None:
        return np.asarray(image.resize((CROWN_SIDE, CROWN_SIDE), _BILINEAR, box))
    # Training sees the crown coarser, as a small crown is, in another light, and from any side.
    side = int(min(size.min() * rng.uniform(*_COARSENING), CROWN_SIDE)) + 1
    image = image.resize((side, side), _BILINEAR, box).resize((CROWN_SIDE, CROWN_SIDE), _BILINEAR)
    mirrored = _jitter_colours(np.asarray(image), rng)[:: rng.choice([-1, 1])]
    return np.rot90(mirrored, int(rng.integers(4)))


def sample_photo(rgba: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
    """Return all of a photo, upright, as square RGB bytes. Smoke may be in any corner."""
    height, width = rgba.shape[:2]
    trims = np.zeros(4) if rng is None else rng.uniform(0, _MAX_TRIM, 4)
    box = width * trims[0], height * trims[1], width * (1 - trims[2]), height * (1 - trims[3])
    image = Image.fromarray(rgba[..., :3]).resize((PHOTO_SIDE, PHOTO_SIDE), _BILINEAR, box)
    pixels = np.asarray(image)
    return pixels if rng is None else _jitter_colours(pixels, rng)[:, :: rng.choice([-1, 1])]


def _jitter_colours(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    gains = rng.lognormal(0, _BRIGHTNESS_SIGMA) * rng.lognormal(0, _TINT_SIGMA, 3)
    return (pixels * gains.astype(np.float32)).clip(0, 255).astype(np.uint8)


def describe_photos(samples: np.ndarray) -> np.ndarray:
    """Return each photo's features, as quantiles over patches: a flame fills only a few of them."""
    patches = samples.reshape(len(samples), PHOTO_SIDE // _PATCH, _PATCH, -1, _PATCH, 3)
    patches = patches.astype(np.float32) + _DARK_OFFSET
    colour = patches.mean((2, 4))
    red, green, blue = np.moveaxis(colour / colour.sum(3, keepdims=True), 3, 0)
    layers = red, green, blue, np.log(colour.sum(3)), np.log(patches.sum(5).std((2, 4)) + 2)
    quantiles = [np.quantile(layer, _PATCH_QUANTILES, (1, 2)).T for layer in layers]
    return np.hstack(quantiles).astype(np.float32)


def describe_crowns(samples: np.ndarray) -> np.ndarray:
    """Return the features of the colour and texture in the middle of each crown's picture."""
    halved = samples[:, ::2, ::2].astype(np.float32) + _DARK_OFFSET
    total = halved.sum(3)
    chromas = [halved[..., band][:, _DISC] / total[:, _DISC] for band in range(3)]
    light = np.log(total)
    disc_light = light[:, _DISC]
    sunlit = disc_light >= np.median(disc_light, 1, keepdims=True)
    hue = (halved[..., 0] - halved[..., 2]) / total
    speckle = abs(2 * hue - np.roll(hue, 1, 1) - np.roll(hue, 1, 2))[:, _DISC].mean(1)
    features = [speckle, speckle / (hue[:, _DISC].std(1) + 0.005)]
    features += [np.quantile(layer, [0.1, 0.5, 0.9], axis=1).T for layer in (*chromas, disc_light)]
    features += [(chroma * sunlit).sum(1) / sunlit.sum(1) for chroma in chromas]
    features += [np.log(chroma.std(1) + 0.001) for chroma in chromas]
    for step in 1, 3:  # pixels, for fine texture and for coarse texture
        contrast = abs(light - np.roll(light, step, 1)) + abs(light - np.roll(light, step, 2))
        features.append(np.log(contrast[:, _DISC].mean(1) + 0.005))
    return np.column_stack(features).astype(np.float32)
