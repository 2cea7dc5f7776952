"""Running a crown model, which outlines crowns from an orthophoto and the canopy height."""

from typing import Any

import numpy as np
from PIL import Image

from pc3d.grid import Raster, dilate, smooth
from pc3d.io.models import Model
from pc3d.vision.network import StoredNetwork
from pc3d.vision.picture import CELL, DARK_OFFSET, MIN_SAMPLE_CELLS, Picture

KIND = "crowns"
GRAPH = "crowns.onnx"

_OUTPUT_CELL = 2 * CELL  # metres; the network outlines crowns at half the picture's resolution
_WINDOW = 64  # metres; windows are anchored to the map, so the tiling does not change the result
_MARGIN = 4  # metres that the network sees around a window
_MIN_CANOPY_HEIGHT = 1.5  # metres; there is no crown over lower vegetation
_MIN_SEED_CELLS = 3  # a smaller interior starts no crown
_COLOUR_MEAN = 120  # of 255; stored models expect colours that are standardised with this mean
_COLOUR_SPREAD = 60  # of 255; and with this spread
_RAISED_HEIGHT = 3  # metres above the lowest surface nearby, for a cell to count as canopy
_MAX_DEVIATIONS = 3.4  # from the training plots, in any measure of a signature


def network_inputs(rgba: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return the crown network's (4, rows, columns) input, from a picture and the CHM under it."""
    rows, columns = rgba.shape[:2]
    canopy = Image.fromarray(np.sqrt(np.nan_to_num(heights).clip(0), dtype=np.float32) / 2 - 1)
    layers = np.empty((4, rows, columns), np.float32)
    centred = rgba[..., :3].transpose(2, 0, 1) - np.float32(_COLOUR_MEAN)
    layers[:3] = centred * (rgba[..., 3] == 255) / _COLOUR_SPREAD
    layers[3] = np.asarray(canopy.resize((columns, rows), Image.Resampling.BILINEAR))
    return layers


def image_signature(samples: list[tuple[np.ndarray, Picture]]) -> list[float]:
    """Return seven measures of the look of an orthophoto, or none if the samples show too little.

    Each sample is a surface in 0.5 m cells and its picture. Model cards store these measures, so
    their formulas must not change.
    """
    measures, weights = [], []
    for surface, picture in samples:
        coarse, far_from_gaps = picture.coarser(0.5), ~dilate(~picture.valid, 4)
        usable = coarse.valid & np.isfinite(surface)
        if usable.sum() < MIN_SAMPLE_CELLS or not far_from_gaps.any():
            continue
        grey = picture.rgba[..., :3].mean(2, dtype=np.float32)
        detail = (grey - smooth(grey, 2))[far_from_gaps].std() / (grey[far_from_gaps].std() + 1)
        red, green, blue = coarse.rgba[usable][:, :3].T + DARK_OFFSET
        total = red + green + blue
        green_spread = (green / total).std() + 0.002
        lowest_nearby = -dilate(-np.nan_to_num(surface, nan=1e6), 8)
        raised = (surface - lowest_nearby)[usable] > _RAISED_HEIGHT
        measures.append([
            np.log(total.mean()),  # brightness
            total.std() / total.mean(),  # contrast
            (green / total).mean(),
            (red / total).mean(),
            np.log(green_spread),
            np.log(detail + 0.01),  # sharpness
            np.mean((raised - raised.mean()) * green / total) / green_spread,  # green canopy
        ])  # fmt: skip
        weights.append(usable.sum())
    return np.average(measures, 0, weights).round(4).tolist() if measures else []


def matches_signature(card: dict[str, Any], measures: list[float]) -> bool:
    """Return whether an orthophoto's signature is like those of a model's training plots."""
    mean, spread = np.array(card["imagery"]["mean"]), np.array(card["imagery"]["spread"])
    return bool(measures) and bool((abs(measures - mean) < _MAX_DEVIATIONS * spread).all())


class CrownProposer:
    """A model from `pc3d train crowns`, ready to run.

    Its methods import their helpers late, since most runs of `pc3d segment` have no crown model.
    """

    def __init__(self, model: Model) -> None:
        self._network = StoredNetwork(model, GRAPH)

    def __call__(self, picture: Picture, chm: Raster, corner: np.ndarray) -> Raster:
        """Return the crown in each cell of a tile, counted from 0, or -1 where there is none."""
        from pc3d.vision.instances import split_instances

        crown, interior = self._predict(picture.coarser(CELL), chm, corner)
        step = round(chm.cell / _OUTPUT_CELL)
        canopy = dilate(chm.values > _MIN_CANOPY_HEIGHT).repeat(step, 0).repeat(step, 1)
        crowns = split_instances(crown & canopy, interior, _MIN_SEED_CELLS)
        crowns[[0, -1]] = crowns[:, [0, -1]] = 0
        return Raster(crowns - 1, _OUTPUT_CELL)

    def _predict(self, picture: Picture, chm: Raster, corner: np.ndarray) -> np.ndarray:
        """Return (2, rows, columns): whether each cell is crown, and whether it is interior."""
        from pc3d.io.images import sliding_windows

        valid = picture.rgba[::2, ::2, 3] == 255
        masks = np.zeros((2, *valid.shape), bool)
        metres = tuple(int(side * _OUTPUT_CELL) for side in valid.shape)
        offset = corner[1] % _WINDOW, corner[0] % _WINDOW
        for core in sliding_windows(metres, (_WINDOW, _WINDOW), offset):
            cells = _cells(core.within(), _OUTPUT_CELL)
            tallest = chm.values[_cells(core.within(), chm.cell)].max()
            if not valid[cells].any() or tallest <= _MIN_CANOPY_HEIGHT:
                continue
            context = core.widened(_MARGIN, metres)
            rgba = picture.rgba[_cells(context.within(), CELL)]
            heights = chm.values[_cells(context.within(), chm.cell)]
            logits = self._network.run(network_inputs(rgba, heights))
            masks[:, *cells] = logits[:, *_cells(core.within(context), _OUTPUT_CELL)] > 0
        return masks & valid


def _cells(metres: tuple[slice, ...], cell: float) -> tuple[slice, ...]:
    """Convert slices in metres to slices of a raster with cells of this size."""
    return tuple(slice(int(span.start / cell), int(span.stop / cell)) for span in metres)
