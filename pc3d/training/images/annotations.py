"""Pictures with what was drawn on them, from masks, boxes or map layers: all as polygons."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import shapely
from rasterio import features
from scipy.sparse.csgraph import connected_components

from pc3d import progress
from pc3d.errors import OptionError, Pc3dError
from pc3d.io.field_tables import read_table
from pc3d.io.inputs import given_paths, source_name
from pc3d.io.layers import BOX_COLUMNS, LAYER_SUFFIXES, TABLE_SUFFIXES, Layer, read_layer
from pc3d.io.photos import list_files, read_mask
from pc3d.io.scenes import IMAGE_SUFFIXES, RasterImage, moved, open_image
from pc3d.training.classifier.dataset import listed, lists_files
from pc3d.training.options import TrainOptions

UNSURE = " unsure"  # the label of what is to be left out; no cell starts with a space

_NEIGHBOURS = 10  # metres; orthophotos nearer than this could share a tree, and are one site
_MOST_CLASSES = 32  # a mask with more values numbers its shapes
_FORMS = (
    "give a labels.csv of pictures and masks (file, mask, site) or of boxes (file, xmin, ymin, "
    "xmax, ymax), or orthophotos and their polygons"
)


@dataclass(frozen=True)
class Drawing:
    scene: RasterImage
    shapes: np.ndarray  # in its pixels
    labels: np.ndarray  # "" where they have none
    site: str
    drawn: shapely.Geometry | None = None  # the part that is fully drawn, if the user says


@dataclass(frozen=True)
class Drawings:
    each: list[Drawing]
    form: str  # masks, boxes or polygons
    notes: list[str] = field(default_factory=list)

    def relabelled(self, names: dict[str, str]) -> "Drawings":
        """Without the shapes whose labels have no new name."""
        each = []
        for one in self.each:
            kept = np.array([label in names for label in one.labels], bool)
            labels = np.array([names[label] for label in one.labels[kept]], object)
            each.append(replace(one, shapes=one.shapes[kept], labels=labels))
        return replace(self, each=each)

    @property
    def counts(self) -> Counter[str]:
        return Counter(label for one in self.each for label in one.labels if label != UNSURE)


def read_drawings(data: list[Path], options: TrainOptions) -> Drawings:
    given = [*data, *(given_paths(options.ortho) if options.ortho else ())]
    given = [one / "labels.csv" if (one / "labels.csv").is_file() else one for one in given]
    named = any(one.suffix.lower() in (*LAYER_SUFFIXES, *TABLE_SUFFIXES) for one in given)
    files = list_files(
        given,
        IMAGE_SUFFIXES if named else (*IMAGE_SUFFIXES, *LAYER_SUFFIXES, ".csv"),
        "pictures or labels",
    )
    images = [one for one in files if one.suffix.lower() in IMAGE_SUFFIXES]
    layers = [one for one in files if one.suffix.lower() in (*LAYER_SUFFIXES, *TABLE_SUFFIXES)]
    for other in sorted({*files} - {*images, *layers}):
        raise Pc3dError(f"{other}: neither a picture nor a table or layer; {_FORMS}")
    tables_alone = not images and all(one.suffix.lower() in TABLE_SUFFIXES for one in layers)
    if layers and (tables_alone or all(map(lists_files, layers))):
        return _from_tables(layers, options)
    if not layers:
        beside = (
            one.with_suffix(f"{mark}{end}")
            for one in images
            for mark in ("", ".reference")
            for end in (*LAYER_SUFFIXES, ".csv")
        )
        layers = [one for one in beside if one.is_file()]
    if not layers or not images:
        raise Pc3dError(f"{source_name(data)}: {_FORMS}")
    return _from_layers(images, layers, options)


def _scene(path: Path, options: TrainOptions) -> RasterImage:
    return replace(open_image(path, options.crs, options.pixel_size), rgba=None)


def _from_tables(paths: list[Path], options: TrainOptions) -> Drawings:
    """Rows name pictures, each with a mask, or with a box in its pixels."""
    each, faults, off, forms = [], [], [], set()
    label = options.label or "species"
    for path in paths:
        table = read_table(
            path,
            [["file", *BOX_COLUMNS]] if _has_boxes(path) else [["file"]],
            ["mask", "site", label],
        )
        form = "masks" if "mask" in table else "boxes"
        if form == "boxes" and "xmin" not in table:
            raise Pc3dError(f"{path}: it has neither a `mask` column nor boxes; {_FORMS}")
        if form == "boxes" and options.label and label not in table:
            raise Pc3dError(f"{path}: it has no column {label}")
        forms.add(form)
        rows_of: dict[str, list[int]] = {}
        for row, name in enumerate(table["file"]):
            rows_of.setdefault(name, []).append(row)
        for number, (name, rows) in enumerate(rows_of.items()):
            progress.report("Reading labels", number / len(rows_of))
            try:
                scene = _scene(_beside(path, name), options)
                if form == "masks":
                    masks = [
                        _beside(path, one) for one in dict.fromkeys(table["mask"][rows]) if one
                    ]
                    shapes, labels = _traced(scene, masks)
                else:
                    shapes = shapely.box(*(table[side][rows] for side in BOX_COLUMNS))
                    labels = (
                        table[label][rows] if label in table else np.full(len(rows), "", object)
                    )
                    on = shapely.area(shapely.clip_by_rect(shapes, 0, 0, *scene.shape[::-1])) > 0
                    off += [
                        f"{name} ({', '.join(f'{side:g}' for side in one.bounds)})"
                        for one in shapes[~on]
                    ]
                    shapes, labels = shapes[on], labels[on]
                    if not on.any():
                        continue
            except Pc3dError as error:
                faults.append(str(error))
                continue
            each.append(
                Drawing(scene, shapes, labels, table["site"][rows[0]] if "site" in table else "")
            )
    if faults:
        raise Pc3dError(
            "; ".join(faults[:5]) + f"; and {len(faults) - 5:,} more" * (len(faults) > 5)
        )
    if len(forms) > 1:
        raise Pc3dError(f"{source_name(paths)}: give tables of masks or of boxes, not both")
    if not each:
        why = f"every box is off its picture, in whose pixels it must be: {listed(off, 2)}"
        raise Pc3dError(f"{paths[0]}: {why if off else 'it lists no pictures'}")
    notes = [f"Boxes that are off their pictures were left out: {listed(off)}."] * bool(off)
    drawings = Drawings(each, forms.pop(), notes)
    return _named(drawings, options.classes) if drawings.form == "masks" else drawings


def _has_boxes(table: Path) -> bool:
    return read_table(table, [["file"]], ["mask", *BOX_COLUMNS]).keys() == {"file", *BOX_COLUMNS}


def _beside(table: Path, name: str) -> Path:
    return table.parent / name.replace("\\", "/")


def _traced(scene: RasterImage, masks: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    shapes, labels = [], []
    for path in masks:
        mask = read_mask(path)
        if mask.shape != scene.shape:
            turned = ", once upright as its EXIF says" * (mask.shape[::-1] == scene.shape)
            raise Pc3dError(
                f"{path}: this mask has {mask.shape[1]} by {len(mask)} pixels, and its picture "
                f"{scene.path.name} {scene.shape[1]} by {scene.shape[0]}{turned}"
            )
        for shape, value in features.shapes(mask, mask > 0):
            shapes.append(shapely.geometry.shape(shape))
            labels.append(f"#{int(value) & 0xFFFFFF:06x}" if value >= 1 << 24 else f"{value:.0f}")
    return np.array(shapes, object), np.array(labels, object)


def _named(drawings: Drawings, classes: str | None) -> Drawings:
    """What the values of masks stand for."""
    counts = drawings.counts
    values = sorted(counts, key=lambda one: (len(one), one))
    names = {one: one for one in values}
    given = [one.strip() for one in classes.split(",")] if classes else []
    # Beside small numbers, 255 by custom marks what was not drawn.
    unsure = len(values) > 1 and values[-1] == "255" and int(values[-2]) < _MOST_CLASSES
    if unsure and len(given) != len(values):
        names[values.pop()] = UNSURE
    pictures = Counter(label for one in drawings.each for label in {*one.labels})
    once_each = counts.total() < 1.2 * pictures.total() and pictures.total() > 6 * len(
        drawings.each
    )
    if len(values) > _MOST_CLASSES or (once_each and len(given) < 2):
        names |= dict.fromkeys(values, given[0] if given else "")
    elif given and len(given) != len(values):
        raise OptionError(
            f"--classes has {len(given)} names, and the masks {len(values)} values above 0: "
            f"{listed(values, 12)}"
        )
    elif given or len(values) == 1:
        names |= zip(values, given or [""], strict=True)
    return drawings.relabelled(names)


def _from_layers(images: list[Path], paths: list[Path], options: TrainOptions) -> Drawings:
    label = options.label or "species"
    layers = [
        read_layer(one, (label, "site"), ("crowns", "polygons"), [BOX_COLUMNS]) for one in paths
    ]
    area = read_layer(options.area, (), ("area",), [BOX_COLUMNS]) if options.area else None
    for layer in (*layers, *filter(None, [area])):
        if not layer.has_polygons:
            raise Pc3dError(f"{layer.name}: it has no polygons")
        if options.label and layer is not area and label not in layer.columns:
            raise Pc3dError(f"{layer.name}: it has no column {label}")

    def column(name: str) -> np.ndarray:
        return np.concatenate(
            [one.columns.get(name, np.full(len(one.shapes), "", object)) for one in layers]
        )

    labels, sites, each, bare = column(label), column("site"), [], []
    used = np.zeros(len(labels), bool)
    for number, path in enumerate(images):
        progress.report("Reading labels", number / len(images))
        scene = _scene(path, options)
        if not scene.frame:
            raise Pc3dError(f"{path}: it has no map coordinates, so polygons cannot be laid on it")
        shapes = np.concatenate([_in_pixels(one, scene) for one in layers])
        # A crown that only grazes it belongs to the plot next door.
        inside = shapely.area(shapely.intersection(shapes, shapely.box(0, 0, *scene.shape[::-1])))
        if not (on := inside > 0).any() or inside.sum() < 0.02 * min(
            shapely.area(shapes[on]).sum(), np.prod(scene.shape)
        ):
            bare.append(scene)
            continue
        used |= on
        drawn = shapely.union_all(_in_pixels(area, scene)) if area else None
        each.append(Drawing(scene, shapes[on], labels[on], sites[inside.argmax()], drawn))
    if not each:
        assert bare[0].frame
        raise layers[0].elsewhere(bare[0].frame, str(bare[0].path), _footprint(bare[0]).bounds)
    numbers = [
        f"{one.name}, number {at + 1}" if len(layers) > 1 else f"number {at + 1}"
        for one in layers
        for at in range(len(one.shapes))
    ]
    off = [one for one, is_used in zip(numbers, used, strict=True) if not is_used]
    notes = []
    if off:
        count = f"{len(off):,} of {len(used):,} polygons"
        notes.append(f"{count} are off the image, and were left out: {listed(off)}.")
    if bare:
        notes.append(
            f"Left out, for having no polygons: {listed([one.path.name for one in bare])}."
        )
    if len({one.site for one in each}) < 2:
        each = _by_neighbourhood(each)
    are_boxes = all(one.suffix.lower() in TABLE_SUFFIXES for one in paths)
    return Drawings(each, "boxes" if are_boxes else "polygons", notes)


def _in_pixels(layer: Layer, scene: RasterImage) -> np.ndarray:
    assert scene.frame
    shapes = layer.on_map(scene.frame).shapes
    shapes = np.where(np.isfinite(shapely.bounds(shapes)).all(1), shapes, shapely.Polygon())
    return shapely.make_valid(moved(shapes, ~scene.transform))


def _footprint(scene: RasterImage) -> shapely.Geometry:
    return moved(shapely.box(0, 0, *scene.shape[::-1]), scene.transform)


def _by_neighbourhood(each: list[Drawing]) -> list[Drawing]:
    prints = np.array(
        [
            one.scene.frame and one.scene.frame.shapes_to_metres(_footprint(one.scene))
            for one in each
        ]
    )
    groups = connected_components(shapely.dwithin(prints[:, None], prints, _NEIGHBOURS))[1]
    firsts = np.unique(groups, return_index=True)[1][groups]
    return [
        replace(one, site=str(each[at].scene.path)) for one, at in zip(each, firsts, strict=True)
    ]
