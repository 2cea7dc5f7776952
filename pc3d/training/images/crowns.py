"""`train crowns`: from plots with orthophotos and outlines to a tested model."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from PIL import Image
from rasterio.features import rasterize
from rasterio.transform import Affine
from shapely import affinity

from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.grid import dilate
from pc3d.io.frame import Frame
from pc3d.io.layers import ellipses
from pc3d.io.models import Model
from pc3d.io.options import InputOptions
from pc3d.io.orthos import Ortho
from pc3d.jobs.segment import segment
from pc3d.training.options import TrainOptions, orthos_for
from pc3d.training.plots import Site, find_files, read_site
from pc3d.training.splits import SitePart, describe_split, score_parts, split
from pc3d.vision.picture import CELL

if TYPE_CHECKING:
    from pc3d.training.images.crown_network import Drawing

_INTERIOR = 0.55  # of a crown's width
_WIDEST = 400  # metres of one plot's outlines
_WELL_DRAWN = 0.5  # the share of canopy under outlines at which the rest is taken for no crown


def train_crowns(data: list[Path], options: TrainOptions, work: Path) -> Model:
    files = find_files(data, outlines_first=True)
    sites: list[Site] = []
    for cloud, reference in files:
        if not orthos_for(cloud, options):
            raise Pc3dError(
                f"{cloud}: no orthophoto; put {cloud.stem}.tif beside it, or give --ortho"
            )
        progress.report("Reading plots", len(sites) / len(files))
        with progress.muted():
            sites.append(read_site(cloud, reference, options))
        if sites[-1].reference.shapes is None:
            raise Pc3dError(
                f"{reference}: crowns are learned from boxes or polygons, not points or stems"
            )
    how, taught, tested = split(sites, options.seed)
    model = fit(taught, options, work / "crowns", {"split": describe_split(how, taught, tested)})
    progress.report("Testing", 0)
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder))
        for name, crowns in ("test", folder), ("test_before", "none"):
            model.card[name] = score_crowns(tested, options, crowns=crowns)
    return model


def score_crowns(parts: list[SitePart], options: TrainOptions, **keywords: Any) -> dict[str, Any]:
    def settings(cloud: Path) -> dict[str, Any]:
        return {"ortho": orthos_for(cloud, options)[0], "health": "none", **keywords}

    return {kind: one.as_json() for kind, one in score_parts(parts, options, settings).items()}


def fit(
    parts: list[SitePart], options: TrainOptions, checkpoint: Path, about: dict[str, Any]
) -> Model:
    with progress.muted():
        drawings = [_drawing(part, options) for part in parts]
    from pc3d.training import loop
    from pc3d.training.images import crown_network

    steps, device = options.steps or crown_network.STEPS, loop.choose_device(options.device)
    about = about | {"training": {"steps": steps, "seed": options.seed, "device": device}}
    return crown_network.train(drawings, steps, options.seed, checkpoint, device, about)


def _drawing(part: SitePart, options: TrainOptions) -> "Drawing":
    from pc3d.training.images.crown_network import Drawing

    site, path = part.site, orthos_for(part.site.path, options)[0]
    result = segment(
        site.cloud, ortho=path, crowns="none", health="none", **options.of(InputOptions)
    )
    frame, seen = Frame.from_json(result.run["frame"]), result.run["imagery"]["pictures"][0]
    ortho = Ortho.from_json(seen, frame)
    assert site.reference.shapes is not None
    # Outlines are drawn on the photo, so they move with it.
    shapes = shapely.transform(site.reference.shapes, lambda xy: xy + ortho.shift)
    if site.reference.kind == "boxes":
        shapes = ellipses(shapes)
    bounds = shapely.total_bounds(shapes)
    corner = np.floor(bounds[:2] - 6)
    width, height = np.ceil(bounds[2:] + 6 - corner).astype(int).tolist()
    if max(width, height) > _WIDEST:
        raise Pc3dError(
            f"{site.reference.name}: its outlines span {max(width, height):,} m; "
            f"cut the cloud and them into plots of under {_WIDEST} m"
        )
    rgba = ortho.read(corner, (height, width), CELL)
    y, x = (np.mgrid[: 2 * height, : 2 * width].reshape(2, -1) + 0.5) / 2 + corner[::-1, None]
    coarse = result.chm.nearest(*frame.to_map(x, y)).reshape(2 * height, -1)
    counted = np.isfinite(coarse) & part.holds(np.c_[x, y]).reshape(coarse.shape)
    heights = Image.fromarray(np.sqrt(np.nan_to_num(coarse))).resize(
        rgba.shape[1::-1], Image.Resampling.BILINEAR
    )
    counted = counted.repeat(4, 0).repeat(4, 1) & (rgba[..., 3] == 255)
    targets = _targets(
        shapes, np.asarray(heights) ** 2, counted, Affine(CELL, 0, corner[0], 0, CELL, corner[1])
    )
    if not targets.min(0)[::8, ::8].any():
        raise Pc3dError(f"{path}: it shows none of the crowns of {site.reference.name}")
    return Drawing(rgba, np.asarray(heights) ** 2, targets, seen["measures"])


def _targets(
    shapes: np.ndarray, heights: np.ndarray, counted: np.ndarray, grid: Affine
) -> np.ndarray:
    interiors = [affinity.scale(one, _INTERIOR, _INTERIOR, origin="centroid") for one in shapes]
    crown, interior = (
        rasterize(one, heights.shape, transform=grid) > 0 for one in (shapes, interiors)
    )
    canopy = (heights > 3) & counted
    weight = counted.astype(np.float32)
    # A small crown counts for more, or the large ones would be all that is learned.
    order = np.argsort(-shapely.area(shapes))
    boosts = np.clip(12 / shapely.area(shapes[order]).clip(0.1), 0.6, 4) ** 0.5
    around = zip(shapely.buffer(shapes[order], 0.4), boosts, strict=True)
    weight *= rasterize(around, heights.shape, transform=grid, fill=1, dtype="float32")
    if (crown & canopy).sum() < _WELL_DRAWN * canopy.sum():
        weight[canopy & ~dilate(crown, 6)] = 0
    return np.stack([crown, interior, weight], dtype=np.float32)
