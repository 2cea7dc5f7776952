"""Labelled single trees from whole clouds and a field table of stems or crowns.

The clouds are segmented as they will be when the model is used, so it learns from the same kind
of tree that it will be shown. An outline that no segment fits is cut out as it is drawn.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.evaluation.field_stems import FieldStems
from pc3d.grid import Raster
from pc3d.io.frame import Frame
from pc3d.io.inputs import list_inputs, source_name
from pc3d.io.layers import (
    BOX_COLUMNS,
    LON_LAT,
    POINT_COLUMNS,
    TABLE_SUFFIXES,
    Layer,
    ellipses,
    read_layer,
)
from pc3d.io.options import InputOptions
from pc3d.io.orthos import Ortho
from pc3d.jobs.options import SegmentOptions
from pc3d.jobs.segment import segment_within
from pc3d.result import Segmentation
from pc3d.stages.classification.annotator import crop_crown
from pc3d.stages.classification.chips import read_specimen
from pc3d.stages.classification.samples import TreeSample
from pc3d.stages.imagery.colour import MIN_COVERAGE
from pc3d.training.classifier.dataset import Examples, listed
from pc3d.training.options import ClassifierOptions, orthos_for
from pc3d.vision.picture import Picture

_AROUND = 12  # metres from a label, in which trees are cut out
_FITS = 0.55  # the overlap over union at which a segment stands for an outline


def from_field(kind: str, table: Path, clouds: list[Path], options: ClassifierOptions) -> Examples:
    label, forms = options.label or kind, [POINT_COLUMNS, BOX_COLUMNS, LON_LAT]
    layer = read_layer(
        table, (label, "site", "height_m", "dbh_cm"), ("stems", "crowns", "trees"), forms
    )
    if label not in layer.columns:
        raise Pc3dError(f"{table}: it has no column of {label}; name one with --label")
    if layer.has_polygons and table.suffix.lower() in TABLE_SUFFIXES:
        layer = replace(layer, shapes=ellipses(layer.shapes))
    files = [Path(one.name) for one in list_inputs(clouds)]
    # Clouds with orthophotos of their own are plots. Others are one survey.
    apart = not options.ortho and any(orthos_for(one, options) for one in files)
    groups, pixels = [[one] for one in files] if apart else [files], []
    found: dict[int, TreeSample] = {}
    places = np.zeros((count := len(layer.shapes), 2))
    for number, group in enumerate(groups):
        progress.report("Finding the labelled trees", number / len(groups))
        with tempfile.TemporaryDirectory() as folder, progress.muted():
            stand = _Stand(
                _segment(group, layer, len(groups) == 1, options, Path(folder)), Path(folder)
            )
            pixels += [one["pixel_m"] for one in stand.imagery["pictures"][:1]]
            shapes = layer.in_metres(stand.frame)
            for row, specimen in (
                stand.at_outlines(shapes) if layer.has_polygons else stand.at_stems(layer)
            ):
                found[row], places[row] = specimen, shapes[row].centroid.coords[0]
    if not found:
        raise Pc3dError(
            f"{table}: none of its {count:,} labels matches a tree of {source_name(clouds)}; "
            "check that they are in the same place and system"
        )
    labels, rows = layer.columns[label], sorted(found)
    missed = [
        f"{row + 1} ({labels[row]})" for row in range(count) if row not in found and labels[row]
    ]
    notes = [f"{len(missed):,} of {count:,} labels match no tree: numbers {listed(missed)}."]
    return Examples(
        [found[row] for row in rows],
        labels[rows],
        layer.columns.get("site", np.full(count, "", object))[rows],
        places[rows],
        np.array([f"number {row + 1}" for row in rows], object),
        options.pixel_size or max(pixels, default=None),
        notes * bool(missed),
    )


def _segment(
    clouds: list[Path], layer: Layer, only_near: bool, options: ClassifierOptions, folder: Path
) -> Segmentation:
    given: dict[str, Any] = {"dtm": options.dtm, "chips": folder, "health": "none"}
    settings = SegmentOptions(
        ortho=orthos_for(clouds[0], options), **given, **options.of(InputOptions)
    )
    return segment_within(clouds, settings, replace(layer, reach=_AROUND) if only_near else None)


@dataclass(frozen=True)
class _Stand:
    result: Segmentation
    chips: Path

    @property
    def frame(self) -> Frame:
        return Frame.from_json(self.result.run["frame"])

    @property
    def imagery(self) -> dict[str, Any]:
        return self.result.run["imagery"] or {"pictures": []}

    def tree(self, row: int) -> TreeSample:
        return read_specimen(self.chips / f"{row + 1}.laz", InputOptions())

    def at_stems(self, layer: Layer) -> Iterator[tuple[int, TreeSample]]:
        frame, trees = self.frame, self.result.trees
        x, y = frame.to_metres(trees["x"].to_numpy(), trees["y"].to_numpy())
        xy = np.nan_to_num(shapely.bounds(layer.in_metres(frame))[:, :2], nan=1e9)
        tops = {"x": x, "y": y, "height_m": trees["height_m"].to_numpy()}
        partners = FieldStems.checked(layer.name, xy, layer.columns).paired_with(tops)
        return ((row, self.tree(at)) for row, at in enumerate(partners.tolist()) if at >= 0)

    def at_outlines(self, shapes: np.ndarray) -> Iterator[tuple[int, TreeSample]]:
        frame, detected = self.frame, self.result.run["detected"]
        orthos = [Ortho.from_json(one, frame) for one in self.imagery["pictures"] if one["file"]]
        cloud = frame.shapes_to_metres(shapely.box(*detected["min"][:2], *detected["max"][:2]))
        crowns = frame.shapes_to_metres(self.result.crowns)
        index, seen = shapely.STRtree(crowns), (self.result.trees["layer"] == "canopy").to_numpy()
        for row in np.flatnonzero(shapely.intersects(cloud, shapely.centroid(shapes))).tolist():
            # It was drawn on the photo, so it moves with it.
            shape = shapely.transform(
                shapes[row], lambda xy: xy + (orthos[0].shift if orthos else 0)
            )
            near = index.query(shape, "intersects")
            near = near[seen[near]]
            shared = shapely.area(shapely.intersection(crowns[near], shape))
            fits = shared / (shapely.area(crowns[near]) + shape.area - shared)
            if fits.max(initial=0) >= _FITS:
                yield row, self.tree(near[fits.argmax()])
            elif len(near):
                pictures = [_picture_of(shape, one, self.imagery["cell_m"]) for one in orthos]
                yield row, TreeSample(*_points_in(shape, [*map(self.tree, near)]), pictures)


def _points_in(shape: shapely.Geometry, trees: list[TreeSample]) -> tuple[np.ndarray, float]:
    """And their height."""
    clouds = [one.points for one in trees if one.points is not None]
    grounds = [
        np.full(len(one), one[:, 2].max(initial=0) - tree.height)
        for one, tree in zip(clouds, trees, strict=True)
    ]
    points, ground = np.concatenate(clouds), np.concatenate(grounds)
    inside = shapely.contains_xy(shape, points[:, :2])
    return points[inside], float((points[:, 2] - ground)[inside].max(initial=0))


def _picture_of(shape: shapely.Geometry, ortho: Ortho, cell: float) -> np.ndarray | None:
    corner = np.floor(np.array(shape.bounds[:2]) - 2)
    width, height = np.ceil(shape.bounds[2:] - corner + 2).astype(int).tolist()
    picture = Picture(ortho.read(corner, (height, width), cell), cell)
    # In cells as coarse as a segment's, so that the two cannot be told apart by their rims.
    y, x = (np.mgrid[: 2 * height, : 2 * width] + 0.5) / 2 + corner[::-1, None, None]
    inside = shapely.contains_xy(shape, x, y)
    if not inside.any() or picture.coarser(0.5).valid[inside].mean() < MIN_COVERAGE:
        return None
    return crop_crown(picture, Raster(inside, 0.5), shape.bounds - np.tile(corner, 2), True)
