"""Finds the sample plot or stand that each tree is in, and computes the rows of `plots.csv`."""

from collections import Counter

import numpy as np
import shapely

from pc3d.errors import Pc3dError
from pc3d.io.frame import DEGREE, METRE, Frame
from pc3d.io.layers import Layer
from pc3d.io.mosaic import Mosaic
from pc3d.tree_table import Columns

TREE_COLUMNS = {"plot_id": "With `--plots`, this is the plot that holds the tree's top."}
COLUMNS = {
    "plot_id": "The plot's name in your file, or its number if the file has no names. "
    "pc3d adds the row number to a name that occurs more than once.",
    "species": "If the trees have species, each plot has one row with a blank species for the "
    "whole plot, and then one row for each species.",
    "area_ha": "The area of the plot.",
    "scanned_ha": "The part of the plot that the result covers. All figures refer to it.",
    "trees": "The number of trees whose tops are in the plot.",
    "stems_per_ha": "The number of trees per hectare.",
    "top_height_m": "The mean height of the 100 tallest trees per hectare.",
    "cover": "The share of the plot, from 0 to 1, under the crowns of canopy trees. If the "
    "plot touches the border of `--area`, the whole crowns of the plot's own trees count instead.",
    "basal_area_m2_per_ha": "If the trees have a DBH, this is their basal area per hectare. It is "
    "blank if more than a fifth of the trees have no DBH.",
    "biomass_t_per_ha": "With `--allometry`, this is the dry mass above the ground per hectare. It "
    "is blank if more than a fifth of the trees have no DBH.",
    "trees_without_dbh": "This many trees have no DBH, and add nothing to basal area or biomass.",
}

_MEMBER_COLUMNS = "height_m", "dbh_cm", "biomass_kg", "species"  # that the figures need
_M2_PER_HA = 10_000
_MAX_RADIUS = 1000  # metres
_QUARTER_SEGMENTS = 32  # the sides of a quarter of a round plot's polygon
_OVERHANG = 3  # metres; a plot this near the border of an --area is at that border
_TOP_HEIGHT_TREES = 100  # the tallest trees per hectare, whose mean is the top height
_MAX_BLANK_SHARE = 0.2  # of a plot's trees; if more lack a value, the plot's figure is blank
_PROBES = 4000  # places at which a plot is tested for data
_GOLDEN_RATIO = 0.618034  # spreads probes evenly, in no rows that the data's edge could follow
_FULLY_SCANNED = 0.98  # a plot with data at a larger share of its probes counts as whole


class Plots:
    """The user's plots, which gather their trees while the tree table passes by in parts."""

    def __init__(
        self, layer: Layer, frame: Frame, radius: float | None, area: shapely.Geometry | None = None
    ) -> None:
        self.shapes = layer.in_metres(frame)
        if not len(self.shapes):
            raise Pc3dError(f"{layer.name}: the file holds no plots. Give polygons or centres.")
        if not layer.has_polygons:
            self.shapes = _circles(self.shapes, layer, frame, radius)
        shapely.prepare(self.shapes)
        names = layer.columns.get("plot_id", np.arange(1, len(self.shapes) + 1).astype(str))
        self.names, counts = names.astype(object), Counter(names)
        for row, name in enumerate(names):
            if not name or counts[name] > 1:
                self.names[row] = f"{name} (row {row + 1})".strip()
        self._attributes: Columns = {}  # the user's other columns
        for heading, cells in layer.others.items():
            while heading.lower() in COLUMNS or heading in self._attributes:
                heading = f"input_{heading}"
            self._attributes[heading] = cells
        # Trees outside the area are not listed. So at its border, the crowns that leave a plot
        # stand in for the crowns that would enter the plot.
        self._at_border = np.zeros(len(self.shapes), bool)
        if area is not None:
            self._at_border = shapely.dwithin(area.boundary, self.shapes, _OVERHANG)
        self._members: list[Columns] = []
        self._crown_areas: list[dict[str | None, float]] = [{} for _ in self.shapes]  # by species

    def add_trees(self, trees: Columns) -> np.ndarray:
        """Add a part of the tree table, whose `crown` is WKB, and return each tree's plot name.

        A tree in overlapping plots counts in all of them, and gets the name of the first.
        """
        boxes = shapely.box(trees["xmin"], trees["ymin"], trees["xmax"], trees["ymax"])
        plot, tree = shapely.STRtree(boxes).query(self.shapes, "intersects")
        shapes, x, y = self.shapes[plot], trees["x"][tree], trees["y"][tree]
        inside = shapely.contains_xy(shapes, x, y)
        # A top on the line between two plots is in the first of them only.
        on_line = np.flatnonzero(shapely.intersects_xy(shapes, x, y) & ~inside)
        inside[on_line[np.unique(tree[on_line], return_index=True)[1]]] = True
        members = {name: trees[name][tree[inside]] for name in _MEMBER_COLUMNS if name in trees}
        self._members.append(members | {"plot": plot[inside]})
        names = np.full(len(boxes), None, object)
        names[tree[inside][::-1]] = self.names[plot[inside][::-1]]

        covers = (trees["layer"][tree] == "canopy") & (inside | ~self._at_border[plot])
        plot, tree, shapes = plot[covers], tree[covers], shapes[covers]
        areas = trees["crown_area_m2"][tree]
        is_cut = ~shapely.contains(shapes, boxes[tree]) & ~self._at_border[plot]
        crowns = shapely.from_wkb(trees["crown"][tree[is_cut]])
        areas[is_cut] = shapely.area(shapely.intersection(crowns, shapes[is_cut]))
        species = trees.get("species", np.full(len(boxes), None))[tree]
        for index, name, area in zip(plot, species, areas, strict=True):
            self._crown_areas[index][name] = self._crown_areas[index].get(name, 0.0) + area
        return names

    def table(self, scanned: Mosaic) -> Columns:
        """Return the columns of `plots.csv`. `scanned` is NaN where the result has no data."""
        parts = self._members
        members = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        order = np.argsort(members["plot"], kind="stable")
        groups = np.split(order, np.searchsorted(members["plot"][order], range(1, len(self.names))))
        rows = []
        for plot, (shape, group) in enumerate(zip(self.shapes, groups, strict=True)):
            trees = {name: values[group] for name, values in members.items()}
            area_ha, crown_areas = shape.area / _M2_PER_HA, self._crown_areas[plot]
            hectares = area_ha * _scanned_share(shape, scanned)
            row = {"plot_id": self.names[plot], "area_ha": round(area_ha, 4)}
            row["scanned_ha"] = round(hectares, 4)
            row |= {name: cells[plot] or None for name, cells in self._attributes.items()}
            if "species" in members:
                row["species"] = None
            rows.append(row | _figures(trees, hectares, sum(crown_areas.values())))
            for species in sorted(filter(None, {*trees.get("species", ()), *crown_areas})):
                subset = {name: trees[name][trees["species"] == species] for name in trees}
                figures = _figures(subset, hectares, crown_areas.get(species, 0))
                rows.append(row | {"species": species} | figures)
        dtypes = dict.fromkeys(("plot_id", "species", *self._attributes), object)
        names = [name for name in (*COLUMNS, *self._attributes) if name in rows[0]]
        return {name: np.array([row[name] for row in rows], dtypes.get(name)) for name in names}


def _circles(centres: np.ndarray, layer: Layer, frame: Frame, radius: float | None) -> np.ndarray:
    """Return round plots, with the radii in `layer`, or with `radius` where the layer has none."""
    if "bare_radius" in layer.columns and frame.xy not in (METRE, DEGREE):
        raise Pc3dError(
            f"{layer.name}: the cloud is in {frame.xy.plural}, so the plots' radii could be in "
            "feet or in metres. Name the column radius_ft or radius_m."
        )
    radii = layer.columns.get("radius_m", np.full(len(centres), np.nan))
    radii = np.where(np.isnan(radii), radius or np.nan, radii)
    if not ((radii > 0) & (radii <= _MAX_RADIUS)).all():
        raise Pc3dError(
            f"{layer.name}: each plot centre needs a radius above 0 and up to {_MAX_RADIUS} m. "
            "Give the radii in a column radius_m, or give one radius with --plot-radius."
        )
    angle = np.pi / 2 / _QUARTER_SEGMENTS
    radii = radii * np.sqrt(angle / np.sin(angle))  # so that the polygon has the circle's area
    return shapely.buffer(centres, radii, quad_segs=_QUARTER_SEGMENTS)


def _figures(trees: Columns, hectares: float, crown_area: float) -> dict[str, float]:
    """Return the figures of one row, for the `trees` on `hectares` of scanned ground."""
    count, per_ha = len(trees["plot"]), 1 / hectares if hectares else np.nan
    heights = np.sort(trees["height_m"][np.isfinite(trees["height_m"])])
    tallest = heights[-max(round(_TOP_HEIGHT_TREES * hectares), 1) :]
    has_heights = len(heights) and len(heights) >= (1 - _MAX_BLANK_SHARE) * count
    figures = {
        "trees": count,
        "stems_per_ha": round(count * per_ha, 1),
        "top_height_m": round(tallest.mean(), 2) if has_heights else np.nan,
        "cover": round(np.minimum(crown_area / _M2_PER_HA * per_ha, 1), 3),
    }
    if "dbh_cm" in trees:
        figures["trees_without_dbh"] = int(np.isnan(trees["dbh_cm"]).sum())
        if figures["trees_without_dbh"] > _MAX_BLANK_SHARE * count:
            per_ha = np.nan
        basal_area = np.nansum(np.pi * (trees["dbh_cm"] / 200) ** 2)
        figures["basal_area_m2_per_ha"] = round(basal_area * per_ha, 2)
    if "biomass_kg" in trees:
        figures["biomass_t_per_ha"] = round(np.nansum(trees["biomass_kg"]) / 1000 * per_ha, 2)
    return figures


def _scanned_share(shape: shapely.Geometry, scanned: Mosaic) -> float:
    """Estimate the share of a plot's area that has data."""
    parts = [part for part in shapely.get_parts(shape) if part.area]
    shares, probes = [], np.arange(_PROBES)
    for part in parts:
        west, south, east, north = part.bounds
        x = west + (east - west) * (probes + 0.5) / _PROBES
        y = south + (north - south) * (probes * _GOLDEN_RATIO % 1)
        inside = shapely.contains_xy(part, x, y)
        has_data = np.isfinite(scanned.nearest(x[inside], y[inside]))
        shares.append(has_data.sum() / max(len(has_data), 1))
    share = np.average(shares, weights=shapely.area(parts)) if parts else 0
    return 1.0 if share > _FULLY_SCANNED else float(share)
