"""`train crowns`: from plots with orthophotos and crown outlines to a tested model."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.grid import dilate
from pc3d.io.frame import Frame
from pc3d.io.images import Window, resize_image
from pc3d.io.layers import inscribed_ellipses
from pc3d.io.models import Model, package_model
from pc3d.io.options import InputOptions
from pc3d.io.orthos import Ortho
from pc3d.jobs.segment import segment
from pc3d.training.encoders import CREDIT, RESNET18
from pc3d.training.images.crops import CropConfig
from pc3d.training.images.dataset import TrainingImage, fill_gaps
from pc3d.training.images.targets import FULL_WEIGHT, balance_by_size, paint, paint_targets
from pc3d.training.options import CrownsOptions, orthos_for
from pc3d.training.plots import Site, find_files, read_site, reference_notes
from pc3d.training.splits import SitePart, describe_split, score_parts, split_sites
from pc3d.vision.picture import CELL
from pc3d.vision.proposals import GRAPH, KIND

_MARGIN = 6  # metres of orthophoto that are read around a plot's outlines
_MAX_SPAN = 400  # metres that one plot's outlines may span
_CHM_CELL = 0.5  # metres; the grid on which the canopy height is sampled
_CANOPY_HEIGHT = 3  # metres; higher vegetation should have an outline
_COMPLETE_SHARE = 0.5  # if outlines cover this much of the canopy, the rest counts as background
_OUTLINE_REACH = 6  # pixels; otherwise only canopy this near to an outline counts as background
# Every crop lies on a crown, so that land without outlines costs no steps.
_CROPS = CropConfig(colour_jitter=0.7, centred_share=1)
# The least spread of each measure of `image_signature` that a card states.
_MIN_SPREADS = 0.08, 0.03, 0.006, 0.008, 0.12, 0.1, 0.15


def train_crowns(data: list[Path], options: CrownsOptions, checkpoints: Path) -> Model:
    """Train a crown model, and score the held-out plots with it and without it."""
    files = find_files(data, outlines_first=True)
    sites: list[Site] = []
    for cloud, reference in files:
        if not orthos_for(cloud, options):
            raise Pc3dError(
                f"{cloud}: the cloud has no orthophoto. Put {cloud.stem}.tif beside the cloud, or "
                "give --ortho."
            )
        progress.report("Reading plots", len(sites) / len(files))
        sites.append(read_site(cloud, reference, options, options.named_columns))
        if sites[-1].reference.shapes is None:
            raise Pc3dError(
                f"{reference}: a crown model learns from boxes or polygons, and this file holds "
                "points or stems"
            )
    how, train, test = split_sites(sites, options.seed)
    details = {"split": describe_split(how, train, test), "notes": reference_notes(sites)}
    model = fit_crown_model(train, options, checkpoints / "crowns", details)
    progress.report("Testing", 0)
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder))
        model.card["test"] = score_crowns(test, options, crowns=folder)
    model.card["test_before"] = score_crowns(test, options, crowns="none")
    return model


def score_crowns(parts: list[SitePart], options: CrownsOptions, **keywords: Any) -> dict[str, Any]:
    """Return the scores of `segment` with an orthophoto and `keywords`, by kind of reference."""

    def settings(cloud: Path) -> dict[str, Any]:
        return {"ortho": orthos_for(cloud, options)[0], "health": "none", **keywords}

    return {kind: score.as_json() for kind, score in score_parts(parts, options, settings).items()}


def fit_crown_model(
    parts: list[SitePart], options: CrownsOptions, checkpoint: Path, details: dict[str, Any]
) -> Model:
    """Train a crown model on plots, and return it with `details` in its card."""
    with progress.muted():
        plots = [_read_plot(part, options) for part in parts]
    from pc3d.training.images.network import NetworkConfig
    from pc3d.training.images.trainer import NetworkTrainer

    config = NetworkConfig(RESNET18, borders=True, depth=3, heights=True)
    trainer = NetworkTrainer(config, _CROPS, options.steps, options, checkpoint)
    graph = trainer.fit([image for image, _ in plots])
    signatures = np.array([signature for _, signature in plots if signature] or [[0.0] * 7])
    mean, spread = signatures.mean(0), np.maximum(signatures.std(0), _MIN_SPREADS)
    details = details | {
        "training": {"steps": options.steps, "seed": options.seed, "device": trainer.device},
        "credits": [*details.get("credits", ()), CREDIT],
        "imagery": {"mean": mean.round(4).tolist(), "spread": spread.round(4).tolist()},
    }
    return package_model(KIND, {GRAPH: graph}, details)


def _read_plot(part: SitePart, options: CrownsOptions) -> tuple[TrainingImage, list[float]]:
    """Return a plot's picture with its canopy heights and targets, and the picture's signature."""
    reference, path = part.site.reference, orthos_for(part.site.path, options)[0]
    keywords = {"ortho": path, "crowns": "none", "health": "none", **options.subset(InputOptions)}
    result = segment(part.site.cloud, **keywords)
    frame, imagery = Frame.from_json(result.run["frame"]), result.run["imagery"]["pictures"][0]
    ortho = Ortho.from_json(imagery, frame)
    assert reference.shapes is not None
    # The outlines were drawn on the orthophoto, so they move with it.
    shapes = shapely.transform(reference.shapes, lambda xy: xy + ortho.shift)
    bounds = shapely.total_bounds(shapes)
    corner = np.floor(bounds[:2] - _MARGIN)
    width, height = np.ceil(bounds[2:] + _MARGIN - corner).astype(int).tolist()
    if max(width, height) > _MAX_SPAN:
        raise Pc3dError(
            f"{reference.name}: the outlines span {max(width, height):,} m. Cut the cloud and the "
            f"outlines into plots of less than {_MAX_SPAN} m."
        )
    rgba = ortho.read(corner, (height, width), CELL)
    y, x = np.mgrid[0:height:_CHM_CELL, 0:width:_CHM_CELL] + _CHM_CELL / 2
    places = np.c_[x.ravel(), y.ravel()] + corner
    chm = result.chm.nearest(*frame.to_map(places[:, 0], places[:, 1])).reshape(x.shape)
    heights = resize_image(np.sqrt(np.nan_to_num(chm), dtype=np.float32), rgba.shape) ** 2
    step = round(_CHM_CELL / CELL)
    in_part = np.isfinite(chm) & part.holds(places).reshape(x.shape)
    usable = in_part.repeat(step, 0).repeat(step, 1) & (rgba[..., 3] == 255)
    shapes = shapely.transform(shapes, lambda xy: (xy - corner) / CELL)
    shapes = inscribed_ellipses(shapes) if reference.kind == "boxes" else shapes
    rgb, targets = fill_gaps(rgba, _crown_targets(shapes, heights, usable))
    image = TrainingImage(rgb, targets, heights)
    if not image.shape_pixels.any():
        raise Pc3dError(f"{path}: the orthophoto shows none of the crowns of {reference.name}")
    return image, imagery["measures"]


def _crown_targets(shapes: np.ndarray, heights: np.ndarray, usable: np.ndarray) -> np.ndarray:
    box = Window(0, 0, heights.shape[1], heights.shape[0])
    crowns = paint(shapes, box)
    weights = balance_by_size(FULL_WEIGHT * usable, crowns)
    canopy = (heights > _CANOPY_HEIGHT) & usable
    if (canopy & (crowns > 0)).sum() < _COMPLETE_SHARE * canopy.sum():
        weights[canopy & ~dilate(crowns > 0, _OUTLINE_REACH)] = 0
    return paint_targets(shapes, np.ones(len(shapes)), weights, box, borders=True)
