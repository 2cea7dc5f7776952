"""Small scenes with known answers, for all the tests."""

import sys

import laspy
import numpy as np
import pandas as pd
import pyogrio.raw
import pyproj
import pytest
import rasterio
import shapely
from scipy.spatial import KDTree

from pc3d.canopy import model_canopy
from pc3d.methods import METHODS
from pc3d.voxels import BLOCK

_DATED = ".json", ".gpkg"

BY_CROWNS = [name for name, method in METHODS.items() if not method.needs_trunks]
HOSTILE = ["</script><script>alert(1)</script>", "<b>oak</b>", "=1+1", "NA", "007 $data <!--"]
CORNER = np.array([500_000.0, 5_400_000.0, 300.0])
TREES = np.array(  # x, y, height, crown radius
    [(10, 10, 18, 3), (24, 12, 12, 2.5), (38, 9, 22, 3.5), (14, 28, 15, 3), (33, 30, 25, 4)], float
)


def slope(x, y):
    return 0.2 * x + 0.1 * y + 0.5 * np.sin(x / 9)


def cones(trees=TREES, size=48, density=12, seed=0, terrain=slope):
    """Conical trees on a slope: points on the map, and each one's tree from 1, or 0."""
    rng = np.random.default_rng(seed)
    xy = np.r_[trees[:, :2], rng.uniform(0, size, (int(density * size**2), 2))]
    height, labels = np.zeros(len(xy)), np.zeros(len(xy), int)
    for number, (x, y, top, radius) in enumerate(trees, 1):
        out = np.hypot(xy[:, 0] - x, xy[:, 1] - y) / radius
        depth = 0.55 * out + rng.exponential(0.04, len(xy)) * out
        hit = (out < 1) & ((rng.random(len(xy)) < 0.8) | (out == 0))
        height[hit], labels[hit] = top * (1 - depth[hit].clip(0, 0.8)), number
    z = terrain(*xy.T) + height + rng.normal(0, 0.02, len(xy))
    return np.c_[xy, z] + CORNER, labels


def trunk(x, y, diameter, count=1500, arc=360, lean=0.0, top=10, seed=0):
    """Points on a cylinder that stands on `slope`."""
    rng = np.random.default_rng(seed)
    up, around = rng.uniform(0, top, count), np.exp(1j * np.radians(rng.uniform(0, arc, count)))
    place = complex(x, y) + lean * (up - 1.3) + around * rng.normal(diameter / 2, 0.008, count)
    return np.c_[place.real, place.imag, slope(x, y) + up] + CORNER


def cones_with_trunks():
    """A trunk's diameter in cm is twice its tree's height in metres."""
    trunks = [trunk(x, y, height / 50, top=0.7 * height) for x, y, height, _ in TREES]
    return np.concatenate([cones(density=30)[0], *trunks])


def make_las(xyz, version="1.2", point_format=1, crs="EPSG:32632", scale=0.001, **fields):
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.scales = [scale, scale, 0.001]
    header.offsets = np.floor(xyz[0]) if len(xyz) else np.zeros(3)
    if crs:
        header.add_crs(pyproj.CRS(crs))
    las = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(xyz), header=header))
    las.x, las.y, las.z = xyz.T
    for name, values in fields.items():
        las[name] = np.broadcast_to(values, len(xyz)).copy()
    return las


def write_las(path, xyz, **keywords):
    make_las(xyz, **keywords).write(path)
    return path


def in_blocks(points):
    """As a tile holds them: on the 1/1024 m grain, block by block."""
    points = (np.floor(points * 1024) / 1024).astype(np.float32)
    return points[np.lexsort((points[:, 0] // BLOCK, points[:, 1] // BLOCK))]


def canopy_of(trees=TREES, **keywords):
    xyz, labels = cones(trees, terrain=lambda x, y: 0 * x, **keywords)
    points = in_blocks((xyz - CORNER)[labels > 0] + [4, 4, 0])
    return model_canopy(points, np.ones(len(points), np.float32), (64, 64), 0.5, 12**-0.5)


def share_found(trees, others, across=0.01, up=0.2):
    """The share of `trees` that have a top at the same place and height among `others`."""
    distance, nearest = KDTree(others[["x", "y"]]).query(trees[["x", "y"]])
    rise = abs(others["height_m"].to_numpy()[nearest] - trees["height_m"].to_numpy())
    return np.mean((distance <= across) & (rise <= up))


def write_layer(path, shapes, crs="EPSG:32632", **fields):
    values = [
        np.array(column, object if isinstance(column[0], str) else None)
        for column in fields.values()
    ]
    kind = shapes[0].geom_type
    pyogrio.raw.write(path, shapely.to_wkb(shapes), values, [*fields], geometry_type=kind, crs=crs)
    return path


def moved(shapes, crs, source="EPSG:32632"):
    change = pyproj.Transformer.from_crs(source, crs, always_xy=True)
    return shapely.transform(shapes, change.transform, interleaved=False)


def with_colon(name):
    """A test's parameter that is a file name with a colon."""
    skip = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such names")
    return pytest.param(name, marks=skip)


def contents(folder):
    """The results' bytes, less the two files that hold dates."""
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix not in _DATED)
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def closed_canopy():
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 60, (50_000, 2))
    tops = np.mgrid[2:62:7, 2:62:7].reshape(2, -1).T + rng.normal(0, 1, (81, 2))
    domes = rng.uniform(20, 26, 81) - 0.3 * ((xy[:, None] - tops) ** 2).sum(2)
    return np.c_[xy, slope(*xy.T) + domes.max(1)] + CORNER


def rewrite_raster(source, target, change=lambda values: values, shift=(0, 0), **profile):
    with rasterio.open(source) as raster:
        values, (a, b, c, d, e, f) = change(raster.read()), raster.transform[:6]
        placed = rasterio.Affine(a, b, c + shift[0], d, e, f + shift[1])
        profile = {"crs": raster.crs, "transform": placed, "dtype": values.dtype} | profile
    with rasterio.open(target, "w", "GTiff", *values.shape[::-1], **profile) as raster:
        raster.write(values)
    return target


def with_truth(trees, folder):
    """The canopy trees that are at a simulated tree's top, with its columns."""
    truth = pd.read_csv(folder / "forest.reference.csv").query("layer == 'canopy'")
    distance, nearest = KDTree(truth[["x", "y"]]).query(trees[["x", "y"]])
    known = {name: truth[name].to_numpy()[nearest] for name in ("form", "status")}
    return trees.assign(**known)[(distance < 1) & (trees["layer"] == "canopy")]
