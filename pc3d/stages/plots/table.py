"""Sample plots and stands: which one each tree is in, and the rows of `plots.csv`."""

from collections import Counter, defaultdict

import numpy as np
import shapely

from pc3d.errors import Pc3dError
from pc3d.io.frame import DEGREE, METRE, Frame
from pc3d.io.layers import Layer
from pc3d.io.mosaic import Mosaic
from pc3d.tree_table import Columns

TREE_COLUMNS = {"plot_id": "With `--plots`: the plot that holds the top."}
COLUMNS = {
    "plot_id": "The plot's name in its file, or its number. A repeated name gets its row too.",
    "species": "Only where trees have one: blank for the whole plot, then a row for each species.",
    "area_ha": "The plot's area.",
    "scanned_ha": "The part that the result covers. All figures are of this part.",
    "trees": "Trees whose tops are in the plot.",
    "stems_per_ha": "The same, a hectare.",
    "top_height_m": "Mean height of the 100 tallest trees a hectare.",
    "cover": "The share, 0 to 1, under canopy trees' crowns. At the border of an `--area`, it is "
    "from the whole crowns of the plot's own trees.",
    "basal_area_m2_per_ha": "Where trees have a DBH. Blank if over a fifth lack one.",
    "biomass_t_per_ha": "Likewise, with `--allometry`.",
    "trees_without_dbh": "Trees that those two leave out.",
}

_KEPT = "height_m", "dbh_cm", "biomass_kg", "species"
_SIDES = 32  # of a quarter circle
_PROBES = 4000  # places at which a plot is tested for data
_MOST_BLANK = 0.2
_OVERHANG = 3  # metres


class Plots:
    """Takes the tree table part by part."""

    def __init__(
        self, layer: Layer, frame: Frame, radius: float | None, area: shapely.Geometry | None = None
    ) -> None:
        shapes = layer.in_metres(frame)
        if not len(shapes):
            raise Pc3dError(f"{layer.name}: it holds no plots")
        if not layer.has_polygons:
            if "bare_radius" in layer.columns and frame.xy not in (METRE, DEGREE):
                raise Pc3dError(
                    f"{layer.name}: beside a cloud in {frame.xy.plural}, its radii could be feet "
                    "or metres; name the column radius_ft or radius_m"
                )
            radii = layer.columns.get("radius_m", np.full(len(shapes), np.nan))
            radii = np.where(np.isnan(radii), radius or np.nan, radii)
            if not ((radii > 0) & (radii <= 1000)).all():
                raise Pc3dError(
                    f"{layer.name}: each centre needs a radius of up to 1000 m, in a column "
                    "radius_m or from --plot-radius"
                )
            turn = np.pi / 2 / _SIDES  # the polygon gets the circle's area
            shapes = shapely.buffer(shapes, radii * np.sqrt(turn / np.sin(turn)), quad_segs=_SIDES)
        given = layer.columns.get("plot_id", np.arange(1, len(shapes) + 1).astype(str)).tolist()
        counts = Counter(given)
        names = (
            one if one and counts[one] == 1 else f"{one} (row {row})".strip()
            for row, one in enumerate(given, 1)
        )
        self.names, self.shapes = np.array([*names], object), shapes
        shapely.prepare(self.shapes)
        # Trees outside the area are not listed, so there the crowns that leave a plot stand in for
        # those that would enter it.
        self._at_border = np.zeros(len(shapes), bool)
        if area is not None:
            self._at_border = shapely.dwithin(area.boundary, shapes, _OVERHANG)
        self._members: list[Columns] = []
        self._covers: dict[tuple[int, str | None], float] = defaultdict(float)

    def take(self, trees: Columns) -> np.ndarray:
        """Each tree's plot, or the first where plots overlap. `crown` is WKB."""
        boxes = shapely.box(*(trees[side] for side in ("xmin", "ymin", "xmax", "ymax")))
        plot, tree = shapely.STRtree(boxes).query(self.shapes, "intersects")
        inside = shapely.intersects_xy(self.shapes[plot], trees["x"][tree], trees["y"][tree])
        # A top on the line between two plots is in one of them.
        on_line = inside & ~shapely.contains_xy(
            self.shapes[plot], trees["x"][tree], trees["y"][tree]
        )
        inside[
            np.delete(np.flatnonzero(on_line), np.unique(tree[on_line], return_index=True)[1])
        ] = False
        members = {name: trees[name][tree[inside]] for name in _KEPT if name in trees}
        self._members.append(members | {"plot": plot[inside]})
        names = np.full(len(boxes), None, object)
        names[tree[inside][::-1]] = self.names[plot[inside][::-1]]

        seen = (trees["layer"][tree] == "canopy") & (inside | ~self._at_border[plot])
        plot, tree = plot[seen], tree[seen]
        areas, cut = trees["crown_area_m2"][tree], ~shapely.contains(self.shapes[plot], boxes[tree])
        cut &= ~self._at_border[plot]
        crowns = shapely.from_wkb(trees["crown"][tree[cut]])
        areas[cut] = shapely.area(shapely.intersection(crowns, self.shapes[plot[cut]]))
        species = trees.get("species", np.full(len(boxes), None))[tree]
        for key, area in zip(zip(plot.tolist(), species, strict=True), areas, strict=True):
            self._covers[key] += area
        return names

    def table(self, scanned: Mosaic) -> Columns:
        trees = {
            name: np.concatenate([one[name] for one in self._members]) for name in self._members[0]
        }
        order = np.argsort(trees["plot"], kind="stable")
        groups = np.split(order, np.searchsorted(trees["plot"][order], range(1, len(self.names))))
        covers: dict[int, dict[str | None, float]] = defaultdict(dict)
        for (plot, species), area in self._covers.items():
            covers[plot][species] = area
        rows = []
        for plot, (shape, group) in enumerate(zip(self.shapes, groups, strict=True)):
            own = {name: values[group] for name, values in trees.items()}
            hectares = shape.area / 1e4 * _scanned_share(shape, scanned)
            common = {"plot_id": self.names[plot], "area_ha": round(shape.area / 1e4, 4)}
            common["scanned_ha"] = round(hectares, 4)
            whole = {"species": None} if "species" in trees else {}
            rows.append(common | whole | _figures(own, hectares, sum(covers[plot].values())))
            for species in sorted(filter(None, {*own.get("species", ()), *covers[plot]})):
                some = {name: values[own["species"] == species] for name, values in own.items()}
                figures = _figures(some, hectares, covers[plot].get(species, 0))
                rows.append(common | {"species": species} | figures)
        kinds = {"plot_id": object, "species": object}
        return {
            name: np.array([row[name] for row in rows], kinds.get(name))
            for name in COLUMNS
            if name in rows[0]
        }


def _figures(trees: Columns, hectares: float, cover: float) -> dict[str, float]:
    count, a_hectare = len(trees["plot"]), 1 / hectares if hectares else np.nan
    heights = np.sort(trees["height_m"][np.isfinite(trees["height_m"])])
    tallest = heights[-max(round(100 * hectares), 1) :]
    known = len(heights) and len(heights) >= (1 - _MOST_BLANK) * count
    figures = {
        "trees": count,
        "stems_per_ha": round(count * a_hectare, 1),
        "top_height_m": round(tallest.mean(), 2) if known else np.nan,
        "cover": round(np.minimum(cover / 1e4 * a_hectare, 1), 3),
    }
    if "dbh_cm" in trees:
        blank = int(np.isnan(trees["dbh_cm"]).sum())
        a_hectare = a_hectare if blank <= _MOST_BLANK * count else np.nan
        figures |= {
            "basal_area_m2_per_ha": round(
                np.nansum(np.pi * (trees["dbh_cm"] / 200) ** 2) * a_hectare, 2
            ),
            "trees_without_dbh": blank,
        }
    if "biomass_kg" in trees:
        figures["biomass_t_per_ha"] = round(np.nansum(trees["biomass_kg"]) / 1000 * a_hectare, 2)
    return figures


def _scanned_share(shape: shapely.Geometry, scanned: Mosaic) -> float:
    parts = [one for one in shapely.get_parts(shape) if one.area]
    shares, steps = [], np.arange(_PROBES)
    for part in parts:
        west, south, east, north = part.bounds
        # Evenly spread, and in no rows that an edge of the data could line up with.
        x = west + (east - west) * (steps + 0.5) / _PROBES
        y = south + (north - south) * (steps * 0.618034 % 1)
        x, y = (one[shapely.contains_xy(part, x, y)] for one in (x, y))
        shares.append(np.isfinite(scanned.nearest(x, y)).sum() / max(len(x), 1))
    share = np.average(shares, weights=shapely.area(parts)) if parts else 0
    return 1.0 if share > 0.98 else float(share)
