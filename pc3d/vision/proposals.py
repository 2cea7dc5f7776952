"""Crowns as a U-Net sees them in colour and canopy height."""

from typing import Any

import numpy as np
from PIL import Image

from pc3d.errors import Pc3dError
from pc3d.grid import Raster, dilate, smooth
from pc3d.io.models import Model
from pc3d.vision.picture import CELL, Picture

KIND, GRAPH = "crowns", "crowns.onnx"
OUT_CELL = 2 * CELL

_WINDOW, _MARGIN = 64, 4  # metres. Windows are anchored to the map, so the cut has no say.
_LOWEST = 1.5  # metres of canopy under a crown
_SMALLEST_CORE = 3  # cells
_UNLIKE = 3.4  # deviations from the training plots, in any measure of the imagery


def layers_of(rgba: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """(4, rows, columns) for the network, from a picture and the canopy model under it."""
    rows, columns = rgba.shape[:2]
    canopy = Image.fromarray(np.sqrt(np.nan_to_num(heights).clip(0), dtype=np.float32) / 2 - 1)
    layers = np.empty((4, rows, columns), np.float32)
    layers[:3] = (rgba[..., :3].transpose(2, 0, 1) - np.float32(120)) * (rgba[..., 3] == 255) / 60
    layers[3] = np.asarray(canopy.resize((columns, rows), Image.Resampling.BILINEAR))
    return layers


def image_signature(samples: list[tuple[np.ndarray, Picture]]) -> list[float]:
    """Measures of a scene, from surfaces in 0.5 m cells and their pictures."""
    rows, weights = [], []
    for surface, picture in samples:
        coarse, valid = picture.coarser(0.5), ~dilate(~picture.valid, 4)
        both = coarse.valid & np.isfinite(surface)
        if both.sum() < 200 or not valid.any():
            continue
        grey = picture.rgba[..., :3].mean(2, dtype=np.float32)
        red, green, blue = coarse.rgba[both][:, :3].T + np.float32(8)
        total = red + green + blue
        floor = -dilate(-np.nan_to_num(surface, nan=1e6), 8)
        raised = (surface - floor)[both] > 3
        rows.append([
            np.log(total.mean()),
            total.std() / total.mean(),
            (green / total).mean(),
            (red / total).mean(),
            np.log((green / total).std() + 0.002),
            np.log((grey - smooth(grey, 2))[valid].std() / (grey[valid].std() + 1) + 0.01),
            np.mean((raised - raised.mean()) * green / total) / ((green / total).std() + 0.002),
        ])  # fmt: skip
        weights.append(both.sum())
    return np.average(rows, 0, weights).round(4).tolist() if rows else []


def matches_signature(card: dict[str, Any], measures: list[float]) -> bool:
    """Whether a scene's signature is like those of a model's training plots."""
    mean, spread = (np.array(card["imagery"][name]) for name in ("mean", "spread"))
    return bool(measures) and bool((abs(measures - mean) < _UNLIKE * spread).all())


class CrownProposer:
    def __init__(self, model: Model) -> None:
        if GRAPH not in model.graphs:
            raise Pc3dError(f"{model.name}: the model is incomplete")
        self._session = model.session(GRAPH)

    def __call__(self, picture: Picture, chm: Raster, corner: np.ndarray) -> Raster:
        """Each cell's crown, from 0, or -1."""
        from scipy import ndimage

        picture = picture.coarser(CELL)
        crown, core = self._predict(picture, chm, corner) > 0
        step = round(chm.cell / OUT_CELL)
        crown &= dilate(chm.values > _LOWEST).repeat(step, 0).repeat(step, 1)
        cores, count = ndimage.label(core & crown)
        kept = np.bincount(cores.ravel(), minlength=count + 1) >= _SMALLEST_CORE
        crowns = np.where(kept[cores], cores, 0).astype(np.int32)
        # Each interior grows out to its border, a cell at a time.
        for turn in range(12):
            padded = np.pad(crowns, 1)
            sides = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
            near = (
                dilate(crowns)
                if turn % 2
                else np.maximum(np.maximum(*sides[:2]), np.maximum(*sides[2:]))
            )
            np.copyto(crowns, near, where=crown & (crowns == 0))
        crowns[[0, -1]] = crowns[:, [0, -1]] = 0
        return Raster(crowns - 1, OUT_CELL)

    def _predict(self, picture: Picture, chm: Raster, corner: np.ndarray) -> np.ndarray:
        """(2, rows, columns): the logits of crown, and of its interior."""
        said = np.full((2, len(picture.rgba) // 2, picture.rgba.shape[1] // 2), -9, np.float32)
        extent = np.array(picture.rgba.shape[1::-1]) * CELL
        for south in range(-(corner[1] % _WINDOW), int(extent[1]), _WINDOW):
            for west in range(-(corner[0] % _WINDOW), int(extent[0]), _WINDOW):
                inner = np.clip([[west, south], [west + _WINDOW, south + _WINDOW]], 0, extent)
                outer = np.clip(inner + [[-_MARGIN], [_MARGIN]], 0, extent)  # noqa: RUF005
                valid = picture.rgba[_cells(inner, CELL)][::2, ::2, 3] == 255
                if not valid.any() or chm.values[_cells(inner, chm.cell)].max() <= _LOWEST:
                    continue
                layers = layers_of(
                    picture.rgba[_cells(outer, CELL)], chm.values[_cells(outer, chm.cell)]
                )
                logits = self._session.run(None, {"layers": layers[None]})[0][0]
                for found, whole in zip(logits, said, strict=True):
                    part = found[_cells(inner - outer[0], OUT_CELL)]
                    whole[_cells(inner, OUT_CELL)] = np.where(valid, part, -9)
        return said


def _cells(box: np.ndarray, cell: float) -> tuple[slice, slice]:
    (west, south), (east, north) = (box / cell).astype(int)
    return np.s_[south:north, west:east]
