"""Pictures, and models that go by colour alone, so that the right answer is known to the pixel."""

import os

import numpy as np
import pytest
import rasterio
from PIL import Image

from pc3d.io.models import package_model

if not os.environ.get("CI"):
    pytest.importorskip("onnx")

import onnx.parser

GRID = rasterio.Affine(0.1, 0, 500_000, 0, -0.1, 5_400_000)
GROUND, RIM, MIDDLE, BLUE = (40, 40, 30), (220, 40, 30), (220, 220, 30), (220, 220, 230)

_GRAPH = """<ir_version: 9, opset_import: ["": 18]>
colours (uint8[1, h, w, 3] pictures) => (float[1, 3, h, w] output)
<float[3, 3] weights = {%s}, float[3] bias = {%s}> {
    values = Cast <to = 1> (pictures)
    sums = MatMul (values, weights)
    logits = Add (sums, bias)
    chances = Sigmoid (logits)
    output = Transpose <perm = [0, 3, 1, 2]> (chances)
}"""


def _graph(weights, bias):
    numbers = (", ".join(f"{value:f}" for value in np.ravel(part)) for part in (weights, bias))
    return onnx.parser.parse_model(_GRAPH % tuple(numbers)).SerializeToString()


def mask_model(folder, **card):
    """Red is a shape, green its interior, and blue the second class."""
    details = {"classes": ["oak", "ash"], "shapes": "crowns", "pixel_m": 0.1, "shrink": 1}
    details |= {"smallest_px": 20, "window_px": 576}
    package_model("mask", {"mask.onnx": _graph(np.eye(3), [-130] * 3)}, details | card).save(folder)
    return folder


def defect_model(folder):
    """What is nearly black is a hole."""
    graph = _graph([[-1, 0, 0], [0, 0, 0], [0, 0, 0]], [40, 0, -50])
    details = {"classes": ["hole"], "frame_px": 416, "outline_px": 832, "smallest_px": 20}
    package_model("defects", {"detector.onnx": graph, "outliner.onnx": graph}, details).save(folder)
    return folder


def stand(shape, step=41, radius=22):
    """Round crowns that touch, in colours that `mask_model` knows; and how many."""
    y, x = (abs(axis % step - step // 2) for axis in np.indices(shape))
    distance = np.hypot(x, y)[..., None]
    rgb = np.where(distance < 0.6 * radius, MIDDLE, np.where(distance < radius, RIM, GROUND))
    return rgb.astype(np.uint8), (shape[0] // step) * (shape[1] // step)


def write_ortho(path, values, crs="EPSG:32632", transform=GRID, **profile):
    size = *values.shape[1::-1], values.shape[2]
    with rasterio.open(
        path, "w", "GTiff", *size, crs, transform, values.dtype, **profile
    ) as raster:
        raster.write(values.transpose(2, 0, 1))
    return path


def write_turned(path, rgb):
    """As a camera that is held on its side stores it."""
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(rgb)).save(path, exif=exif)
    return path
