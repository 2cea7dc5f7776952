"""Labelled single trees from whole clouds and a field table of stems or crowns.

The clouds are segmented as they will be when the model is used, so that the model learns from the
kind of segment that it will later classify. An outline that no segment fits is cut out as drawn.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from shapely.affinity import translate

from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.evaluation.field_stems import FieldStems
from pc3d.grid import Raster
from pc3d.io import layers
from pc3d.io.frame import Frame
from pc3d.io.inputs import list_inputs, source_name
from pc3d.io.options import InputOptions
from pc3d.io.orthos import Ortho
from pc3d.jobs.options import SegmentOptions
from pc3d.jobs.segment import run_segmentation, segment_stages
from pc3d.result import Segmentation
from pc3d.stages.classification.chips import read_chip
from pc3d.stages.classification.samples import TreeSample
from pc3d.stages.imagery.colour import MIN_COVERAGE
from pc3d.stages.imagery.crown_views import crop_crown
from pc3d.training.classifier.dataset import LabelledTree, TreeDataset, join_names
from pc3d.training.options import ClassifierOptions, orthos_for
from pc3d.vision.picture import Picture

_LABEL_REACH = 12  # metres around a label, in which the survey is segmented
_MIN_IOU = 0.55  # the intersection over union at which a segment stands for an outline
_PICTURE_MARGIN = 2  # metres around an outline that are read from the orthophoto
_MASK_CELL = 0.5  # metres, as in a segment's mask, so that its rim does not give an outline away


def read_field_table(table: Path, clouds: list[Path], options: ClassifierOptions) -> TreeDataset:
    """Segment the clouds, and return the trees that match the table's stems or outlines."""
    label_column = options.label or options.kind
    columns = label_column, "site", "height_m", "dbh_cm"
    forms = [layers.POINT_COLUMNS, layers.BOX_COLUMNS, layers.LON_LAT]
    named = options.named_columns
    layer = layers.read_layer(table, columns, ("stems", "crowns", "trees"), forms, named)
    if label_column not in layer.columns:
        raise Pc3dError(
            f"{table}: the table has no column of {label_column}. Name the column with --label"
        )
    if layer.has_polygons and table.suffix.lower() in layers.TABLE_SUFFIXES:
        layer = replace(layer, shapes=layers.inscribed_ellipses(layer.shapes))
    labels = layer.columns[label_column]
    sites = layer.columns.get("site", [""] * len(labels))
    files = [Path(cloud.name) for cloud in list_inputs(clouds)]
    # Clouds with orthophotos of their own are separate plots. Other clouds form one survey.
    are_plots = not options.ortho and any(orthos_for(file, options) for file in files)
    surveys = [[file] for file in files] if are_plots else [files]
    area = replace(layer, reach=_LABEL_REACH) if len(surveys) == 1 else None
    trees, pixel_sizes = {}, []
    for number, survey in enumerate(surveys):
        progress.report("Finding the labelled trees", number / len(surveys))
        with tempfile.TemporaryDirectory() as chips, progress.muted():
            keywords = options.subset(InputOptions)
            keywords.update(dtm=options.dtm, ortho=orthos_for(survey[0], options), chips=chips)
            settings = SegmentOptions(health="none", **keywords)
            result = run_segmentation(survey, settings, segment_stages(settings, area))
            stand = _SegmentedStand(result, Path(chips))
            pixel_sizes += [picture["pixel_m"] for picture in stand.imagery["pictures"][:1]]
            shapes = layer.in_metres(stand.frame)
            match = stand.match_outlines if layer.has_polygons else stand.match_stems
            for row, sample in match(layer):
                source, place = f"number {row + 1}", shapes[row].centroid.coords[0]
                trees[row] = LabelledTree(sample, labels[row], sites[row], source, place)
    if not trees:
        raise Pc3dError(
            f"{table}: none of its {len(labels):,} labels matches a tree of {source_name(clouds)}. "
            "Check that the table and the clouds have the same place and coordinate system"
        )
    missed = [f"{row + 1} ({name})" for row, name in enumerate(labels) if name and row not in trees]
    note = f"{len(missed):,} of {len(labels):,} labels match no tree: rows {join_names(missed)}."
    notes = [note, *layer.notes] if missed else [*layer.notes]
    pixel_m = options.pixel_size or max(pixel_sizes, default=None)
    return TreeDataset([trees[row] for row in sorted(trees)], pixel_m, notes)


class _SegmentedStand:
    """A segmentation, and the folder into which it wrote its trees as chips."""

    def __init__(self, result: Segmentation, chips: Path) -> None:
        self.result, self.chips = result, chips
        self.frame = Frame.from_json(result.run["frame"])
        self.imagery = result.run["imagery"] or {"pictures": []}

    def read_tree(self, index: int) -> TreeSample:
        """Read the chip of the tree in this row of the result."""
        return read_chip(self.chips / f"{index + 1}.laz", InputOptions())

    def match_stems(self, layer: layers.Layer) -> Iterator[tuple[int, TreeSample]]:
        """Yield the row and the tree of each stem that pairs with a tree's top."""
        trees = self.result.trees
        x, y = self.frame.to_metres(trees["x"].to_numpy(), trees["y"].to_numpy())
        tops = {"x": x, "y": y, "height_m": trees["height_m"].to_numpy()}
        # A stem without a place is put far from every tree.
        stems = np.nan_to_num(shapely.bounds(layer.in_metres(self.frame))[:, :2], nan=1e9)
        partners = FieldStems.from_columns(layer.name, stems, layer.columns).paired_with(tops)
        for row in np.flatnonzero(partners >= 0).tolist():
            yield row, self.read_tree(partners[row])

    def match_outlines(self, layer: layers.Layer) -> Iterator[tuple[int, TreeSample]]:
        """Yield the row and the tree of each outline that overlaps a crown of the canopy."""
        frame, detected = self.frame, self.result.run["detected"]
        outlines, pictures = layer.in_metres(frame), self.imagery["pictures"]
        orthos = [Ortho.from_json(picture, frame) for picture in pictures if picture["file"]]
        extent = frame.shapes_to_metres(shapely.box(*detected["min"][:2], *detected["max"][:2]))
        crowns = frame.shapes_to_metres(self.result.crowns)
        index = shapely.STRtree(crowns)
        in_canopy = (self.result.trees["layer"] == "canopy").to_numpy()
        # The outlines were drawn on the photo, so they move with the photo.
        east, north = orthos[0].shift if orthos else (0, 0)
        for row in np.flatnonzero(shapely.intersects(extent, shapely.centroid(outlines))).tolist():
            outline = translate(outlines[row], east, north)
            near = index.query(outline, "intersects")
            near = near[in_canopy[near]]
            shared = shapely.area(shapely.intersection(crowns[near], outline))
            iou = shared / (shapely.area(crowns[near]) + outline.area - shared)
            if iou.max(initial=0) >= _MIN_IOU:
                yield row, self.read_tree(near[iou.argmax()])
            elif len(near):
                points, height = _clip_points(outline, [self.read_tree(tree) for tree in near])
                crops = [_clip_picture(outline, ortho, self.imagery["cell_m"]) for ortho in orthos]
                yield row, TreeSample(points, height, crops)


def _clip_points(outline: shapely.Geometry, trees: list[TreeSample]) -> tuple[np.ndarray, float]:
    """Return the trees' points that lie inside an outline, and the height of the highest."""
    parts, height = [], 0.0
    for tree in trees:
        assert tree.points is not None
        ground = tree.points[:, 2].max(initial=0) - tree.height
        parts.append(tree.points[shapely.contains_xy(outline, tree.points[:, :2])])
        height = (parts[-1][:, 2] - ground).max(initial=height)
    return np.concatenate(parts), float(height)


def _clip_picture(outline: shapely.Geometry, ortho: Ortho, cell: float) -> np.ndarray | None:
    corner = np.floor(np.array(outline.bounds[:2]) - _PICTURE_MARGIN)
    width, height = np.ceil(outline.bounds[2:] - corner + _PICTURE_MARGIN).astype(int).tolist()
    picture = Picture(ortho.read(corner, (height, width), cell), cell)
    y, x = np.mgrid[:height:_MASK_CELL, :width:_MASK_CELL] + _MASK_CELL / 2
    inside = shapely.contains_xy(outline, x + corner[0], y + corner[1])
    if not inside.any() or picture.coarser(_MASK_CELL).valid[inside].mean() < MIN_COVERAGE:
        return None
    box = outline.bounds - np.tile(corner, 2)
    return crop_crown(picture, Raster(inside, _MASK_CELL), box, True)
