"""`areas.csv` and `polygons.gpkg`, which have one row for each crown or area."""

from typing import Any

import numpy as np
import shapely

from pc3d.io.images import RasterImage, transform_shapes
from pc3d.io.staging import Staging
from pc3d.io.tables import append_csv, write_layer
from pc3d.jobs.map.polygons import Piece

TABLE = "areas.csv"
POLYGONS = "polygons.gpkg"
COLUMNS = {
    "id": "The number of the polygon, counted from 1. It is the same in `polygons.gpkg`.",
    "file": "The image in which the polygon was found.",
    "label": "The class of the polygon.",
    "confidence": "The mean probability, from 0.5 to 1, that the model gives the polygon's pixels.",
    "area_m2": "The area of the polygon. It is blank for a photo without `--pixel-size`.",
    "area_px": "The area of the polygon, in pixels of the image.",
    **dict.fromkeys(
        ("x", "y"), "The polygon's centroid on the map, or in pixels from the top left of a photo."
    ),
    **dict.fromkeys(
        ("xmin", "ymin", "xmax", "ymax"), "The polygon's bounding box, in the units of `x` and `y`."
    ),
    "at_edge": "Whether the edge of the image cuts the polygon.",
}

_MAX_WAITING_ROWS = 5000  # rows are written when this many wait
_MAX_WAITING_BATCHES = 100  # or when they come from this many windows


class AreaTable:
    """Writes polygons in batches, so that memory stays bounded, and sums them by class."""

    def __init__(self, staging: Staging, classes: list[str]) -> None:
        self._staging, self._classes = staging, np.array(classes, object)
        self._crs: Any = None
        self._batches: list[dict[str, np.ndarray]] = []
        self._counts = np.zeros(len(classes), int)
        self._area_m2, self._area_px = np.zeros((2, len(classes)))

    def add(self, pieces: list[Piece], image: RasterImage) -> None:
        """Add whole polygons, which are in cells of the image's grid."""
        frame, (rows, columns) = image.frame, image.grid
        on_grid = np.array([piece.polygon for piece in pieces], object)
        class_index = np.array([piece.class_number - 1 for piece in pieces], int)
        in_pixels = transform_shapes(on_grid, image.from_grid)
        polygons, area_px = transform_shapes(in_pixels, image.transform), shapely.area(in_pixels)
        area_m2 = area_px * (image.pixel_m or np.nan) ** 2
        if frame:
            area_m2 = shapely.area(frame.shapes_to_metres(polygons))
            self._crs = self._crs or frame.crs
        centroids = shapely.get_coordinates(shapely.centroid(polygons))
        decimals = frame.decimals if frame else 1
        coordinates = np.c_[centroids, shapely.bounds(polygons)].round(decimals)
        self._batches.append({
            "id": self._counts.sum() + 1 + np.arange(len(pieces)),
            "file": np.full(len(pieces), str(image.path), object),
            "label": self._classes[class_index],
            "confidence": np.round([piece.probability for piece in pieces], 2),
            "area_m2": area_m2.round(4),
            "area_px": area_px.round().astype(np.int64),
            **dict(zip(("x", "y", "xmin", "ymin", "xmax", "ymax"), coordinates.T, strict=True)),
            "at_edge": (shapely.bounds(on_grid) == [0, 0, columns, rows]).any(1),
            "wkb": shapely.to_wkb(polygons),
        })  # fmt: skip
        np.add.at(self._counts, class_index, 1)
        np.add.at(self._area_m2, class_index, area_m2)
        np.add.at(self._area_px, class_index, area_px)
        waiting_rows = sum(len(batch["id"]) for batch in self._batches)
        if waiting_rows > _MAX_WAITING_ROWS or len(self._batches) > _MAX_WAITING_BATCHES:
            self.flush()

    def flush(self) -> None:
        """Write the rows that wait."""
        batches, self._batches = self._batches, []
        if batches:
            columns = {name: np.concatenate([batch[name] for batch in batches]) for name in COLUMNS}
            wkb = np.concatenate([batch["wkb"] for batch in batches])
            path = self._staging.path_for(POLYGONS)
            append_csv(self._staging.path_for(TABLE), columns)
            write_layer(path, "polygons", "Polygon", wkb, columns, self._crs, path.exists())

    def totals(self, is_metric: bool) -> dict[str, Any]:
        """Return each class's value in the mask, its count and its area, for `run.json`."""
        return {
            name: {
                "value": index + 1,
                "count": int(self._counts[index]),
                "area_m2": round(self._area_m2[index], 2) if is_metric else None,
                "area_px": round(self._area_px[index]),
            }
            for index, name in enumerate(self._classes)
        }
