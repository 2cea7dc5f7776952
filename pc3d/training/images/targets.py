"""The targets of an image network: each pixel's part of a shape, its class and its weight."""

from typing import Any

import cv2
import numpy as np
import shapely
from rasterio.features import rasterize
from rasterio.transform import Affine

from pc3d.io.images import Window

PART, CLASS, WEIGHT = range(3)  # the channels of a (rows, columns, 3) uint8 array of targets
BACKGROUND, INTERIOR, BORDER = range(3)  # the values of PART
FULL_WEIGHT = 40  # the weight of a pixel that counts once

_BORDER_WIDTH = 0.4  # of a crown's radius
_USUAL_AREA = 1000  # pixels; a smaller shape gets more weight, and a larger shape less
_BOOST_RANGE = 0.5, 3  # the least and the most that a shape's weight is multiplied by
_BOOST_KERNEL = np.ones((9, 9), np.uint8)  # spreads the factor 4 pixels around a shape


def paint(shapes: Any, box: Window) -> np.ndarray:
    """Return a raster of `box` with each shape's number, from 1. Small shapes lie on top."""
    canvas = np.zeros(box.shape, np.int32)
    order = np.argsort(-shapely.area(shapes), kind="stable")
    pairs = [(shapes[index], index + 1) for index in order if not shapes[index].is_empty]
    if pairs:
        rasterize(pairs, out=canvas, transform=Affine.translation(box.left, box.top))
    return canvas


def paint_targets(
    shapes: np.ndarray, classes: np.ndarray, weights: np.ndarray, box: Window, borders: bool
) -> np.ndarray:
    """Return the targets of `box`, from shapes, their classes from 1, and the pixels' weights.

    With `borders`, each shape has an interior and a border, so that touching crowns can be split.
    """
    instances = paint(shapes, box)
    class_raster = np.r_[0, classes].astype(np.uint8)[instances]
    parts = np.where(class_raster > 0, INTERIOR, BACKGROUND).astype(np.uint8)
    if borders:
        radii = 2 * shapely.area(shapes) / shapely.length(shapes).clip(1e-9)
        interiors = shapely.buffer(shapes, -_BORDER_WIDTH * radii, quad_segs=2)
        parts[(class_raster > 0) & (paint(interiors, box) != instances)] = BORDER
    return np.dstack([parts, class_raster, weights])


def balance_by_size(weights: np.ndarray, instances: np.ndarray) -> np.ndarray:
    """Return weights that favour small shapes. Otherwise a network learns only the large shapes."""
    areas = np.bincount(instances.ravel()).clip(1).astype(np.float32)
    boosts = np.sqrt(_USUAL_AREA / areas).clip(*_BOOST_RANGE)
    boosts[0] = 0
    factors = cv2.dilate(boosts[instances], _BOOST_KERNEL)
    return (weights * np.where(factors > 0, factors, 1)).astype(np.uint8)
