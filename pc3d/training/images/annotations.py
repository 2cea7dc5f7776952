"""Reading annotated images. Masks, boxes and map layers all become polygons in image pixels."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from rasterio import features

from pc3d import progress
from pc3d.errors import OptionError, Pc3dError
from pc3d.io.field_tables import read_table
from pc3d.io.images import IMAGE_SUFFIXES, RasterImage, open_image, transform_shapes
from pc3d.io.inputs import given_paths, source_name
from pc3d.io.layers import BOX_COLUMNS, LAYER_SUFFIXES, TABLE_SUFFIXES, Layer, read_layer
from pc3d.io.photos import list_files, read_mask
from pc3d.training.classifier.dataset import join_names, lists_files
from pc3d.training.options import DefectsOptions, MaskOptions
from pc3d.training.splits import group_neighbours

IGNORE = " ignore"  # the label of pixels that training leaves out; no cell starts with a space

_MAX_CLASSES = 32  # a mask with more values numbers its shapes, and does not classify them
_MAX_SHAPES_PER_VALUE = 1.2  # in an image; a mask that numbers its shapes uses each value once
_MIN_NUMBERED_SHAPES = 6  # in the average image, for values that occur once to be such numbers
_MIN_OVERLAP = 0.02  # polygons that overlap an image by less belong to the plot next door
_MAX_ERRORS_SHOWN = 5
_ACCEPTED_INPUTS = (
    "Give a labels.csv of pictures and masks (file, mask, site) or of boxes (file, xmin, ymin, "
    "xmax, ymax), or give orthophotos and their polygons."
)

_Options = MaskOptions | DefectsOptions


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """An image and the shapes that were drawn on it."""

    image: RasterImage
    shapes: np.ndarray  # polygons in the image's pixels
    labels: np.ndarray  # "" for a shape without a label
    site: str
    complete_area: shapely.Geometry | None = None  # where every shape was drawn, from --area


@dataclass(frozen=True)
class Annotations:
    """All the annotated images of one training run."""

    images: list[AnnotatedImage]
    form: str  # masks, boxes or polygons
    notes: list[str]

    def relabel(self, names: dict[str, str]) -> "Annotations":
        """Return a copy with new labels, and without the shapes whose label is not in `names`."""
        images = []
        for image in self.images:
            keep = np.array([label in names for label in image.labels], bool)
            labels = np.array([names[label] for label in image.labels[keep]], object)
            images.append(replace(image, shapes=image.shapes[keep], labels=labels))
        return replace(self, images=images)

    @property
    def counts(self) -> Counter[str]:
        """The number of shapes with each label."""
        return Counter(label for image in self.images for label in image.labels if label != IGNORE)


def read_annotations(data: list[Path], options: _Options) -> Annotations:
    """Read tables that list images, or orthophotos and the layers that were drawn on them."""
    paths = [*data, *(given_paths(options.ortho) if options.ortho else ())]
    paths = [path / "labels.csv" if (path / "labels.csv").is_file() else path for path in paths]
    label_suffixes, sidecar_suffixes = (*LAYER_SUFFIXES, *TABLE_SUFFIXES), (*LAYER_SUFFIXES, ".csv")
    # Folders are searched for labels only if the user names no file of labels.
    names_labels = any(path.suffix.lower() in label_suffixes for path in paths)
    suffixes = IMAGE_SUFFIXES if names_labels else (*IMAGE_SUFFIXES, *sidecar_suffixes)
    files = list_files(paths, suffixes, "pictures or labels")
    images = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    layers = [path for path in files if path.suffix.lower() in label_suffixes]
    if others := {*files} - {*images, *layers}:
        raise Pc3dError(f"{min(others)}: this is no picture, table or layer. {_ACCEPTED_INPUTS}")
    list_images = (lists_files(path, options.named_columns) for path in layers)
    if layers and ((not images and _are_tables(layers)) or all(list_images)):
        return _read_tables(layers, options)
    if not layers:
        endings = [infix + suffix for infix in ("", ".reference") for suffix in sidecar_suffixes]
        sidecars = (image.with_suffix(ending) for image in images for ending in endings)
        layers = [path for path in sidecars if path.is_file()]
    if not layers or not images:
        raise Pc3dError(f"{source_name(data)}: pictures or labels are missing. {_ACCEPTED_INPUTS}")
    return _read_layers(images, layers, options)


def _are_tables(paths: list[Path]) -> bool:
    return all(path.suffix.lower() in TABLE_SUFFIXES for path in paths)


def _open_header(path: Path, options: _Options) -> RasterImage:
    return replace(open_image(path, options.crs, options.pixel_size), rgba=None)


def _read_tables(paths: list[Path], options: _Options) -> Annotations:
    """Read tables in which each row names an image, and either a mask or a box in its pixels."""
    images, errors, stray_boxes, forms, notes = [], [], [], set(), []
    for path in paths:
        table, table_notes = _read_label_table(path, options)
        notes += table_notes
        forms.add("masks" if "mask" in table else "boxes")
        files = table.groupby("file", sort=False)
        for done, (name, rows) in enumerate(files):
            progress.report("Reading labels", done / files.ngroups)
            site = rows["site"].iloc[0]
            try:
                image = _open_header(_listed_path(path, name), options)
                if "mask" in table:
                    masks = [_listed_path(path, mask) for mask in rows["mask"].unique() if mask]
                    shapes, labels = _trace_masks(image, masks)
                    images.append(AnnotatedImage(image, shapes, labels, site))
                    continue
            except Pc3dError as error:
                errors.append(str(error))
                continue
            bounds, labels = rows[BOX_COLUMNS].to_numpy(), rows["label"].to_numpy(object)
            boxes = shapely.box(*bounds.T)
            inside = shapely.area(shapely.clip_by_rect(boxes, *_outline(image).bounds)) > 0
            for box in bounds[~inside]:
                stray_boxes.append(f"{name} ({', '.join(f'{side:g}' for side in box)})")
            if inside.any():
                images.append(AnnotatedImage(image, boxes[inside], labels[inside], site))
    if len(errors) > _MAX_ERRORS_SHOWN:
        errors[_MAX_ERRORS_SHOWN:] = [f"and {len(errors) - _MAX_ERRORS_SHOWN:,} more"]
    if errors:
        raise Pc3dError("; ".join(errors))
    if len(forms) > 1:
        raise Pc3dError(f"{source_name(paths)}: give tables of masks or of boxes, but not both")
    if not images and stray_boxes:
        raise Pc3dError(
            f"{paths[0]}: every box lies outside its picture, such as "
            f"{join_names(stray_boxes, 2)}. Give the boxes in pixels of the picture."
        )
    if not images:
        raise Pc3dError(f"{paths[0]}: the table lists no pictures")
    note = f"These boxes lie outside their pictures, and were left out: {join_names(stray_boxes)}."
    annotations = Annotations(images, forms.pop(), [*notes, note] if stray_boxes else notes)
    return _name_values(annotations, options.classes) if "mask" in table else annotations


def _read_label_table(path: Path, options: _Options) -> tuple[pd.DataFrame, list[str]]:
    """Return the columns `file`, `site` and `label`, and `mask` or those of a box, with notes."""
    label, named = options.label, options.named_columns
    columns = read_table(path, [["file"]], ["mask", *BOX_COLUMNS], named)[0].keys()
    if "mask" not in columns and not columns >= {*BOX_COLUMNS}:
        raise Pc3dError(f"{path}: the table has no `mask` column and no boxes. {_ACCEPTED_INPUTS}")
    needed = ["file"] if "mask" in columns else ["file", *BOX_COLUMNS]
    table, notes = read_table(path, [needed], ["mask", "site", label or "species"], named)
    if "mask" not in table and label and label not in table:
        raise Pc3dError(f"{path}: the table has no column {label}. Check --label.")
    optional = {"site": table.get("site", ""), "label": table.get(label or "species", "")}
    return pd.DataFrame(table | optional), notes


def _listed_path(table: Path, name: str) -> Path:
    return table.parent / name.replace("\\", "/")


def _trace_masks(image: RasterImage, masks: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    """Return the polygons in an image's masks, and the value or the colour of each as its label."""
    shapes, labels = [], []
    for path in masks:
        mask = read_mask(path)
        if mask.shape != image.shape:
            turned = ", once turned as its EXIF says" if mask.shape[::-1] == image.shape else ""
            raise Pc3dError(
                f"{path}: this mask has {mask.shape[1]} by {len(mask)} pixels, but its picture "
                f"{image.path.name} has {image.shape[1]} by {image.shape[0]}{turned}"
            )
        for shape, value in features.shapes(mask, mask > 0):
            shapes.append(shapely.geometry.shape(shape))
            labels.append(f"#{int(value) & 0xFFFFFF:06x}" if value >= 1 << 24 else f"{value:.0f}")
    return np.array(shapes, object), np.array(labels, object)


def _name_values(annotations: Annotations, classes: str | None) -> Annotations:
    """Replace the values of masks with the names from `--classes`."""
    values = sorted(annotations.counts, key=lambda value: (len(value), value))
    names = {value: value for value in values}
    class_names = [name.strip() for name in classes.split(",")] if classes else []
    # Beside small numbers, 255 by custom marks what was not annotated.
    has_void = len(values) > 1 and values[-1] == "255" and int(values[-2]) < _MAX_CLASSES
    if has_void and len(class_names) != len(values):
        names[values.pop()] = IGNORE
    distinct = sum(len({*image.labels}) for image in annotations.images)
    numbers_shapes = annotations.counts.total() < _MAX_SHAPES_PER_VALUE * distinct
    numbers_shapes &= distinct > _MIN_NUMBERED_SHAPES * len(annotations.images)
    if len(values) > _MAX_CLASSES or (numbers_shapes and len(class_names) < 2):
        names |= dict.fromkeys(values, class_names[0] if class_names else "")
    elif class_names and len(class_names) != len(values):
        raise OptionError(
            f"--classes has {len(class_names)} names, but the masks have {len(values)} values "
            f"above 0: {join_names(values, 12)}. Give one name for each value."
        )
    elif class_names or len(values) == 1:
        names |= zip(values, class_names or [""], strict=True)
    return annotations.relabel(names)


def _read_layers(image_paths: list[Path], paths: list[Path], options: _Options) -> Annotations:
    """Lay the polygons or boxes of map layers on orthophotos."""
    label = options.label or "species"
    columns, layer_names, named = (label, "site"), ("crowns", "polygons"), options.named_columns
    layers = [read_layer(path, columns, layer_names, [BOX_COLUMNS], named) for path in paths]
    area = read_layer(options.area, (), ("area",), [BOX_COLUMNS]) if options.area else None
    for layer in [*layers, area] if area else layers:
        if not layer.has_polygons:
            raise Pc3dError(f"{layer.name}: the layer has no polygons")
        if options.label and layer is not area and label not in layer.columns:
            raise Pc3dError(f"{layer.name}: the layer has no column {label}. Check --label.")
    labels, sites = _join_column(layers, label), _join_column(layers, "site")
    images, unannotated, is_used = [], [], np.zeros(len(labels), bool)
    for done, path in enumerate(image_paths):
        progress.report("Reading labels", done / len(image_paths))
        image = _open_header(path, options)
        if not image.frame:
            raise Pc3dError(f"{path}: the image has no map coordinates, so polygons cannot fit it")
        shapes = np.concatenate([_to_pixels(layer, image) for layer in layers])
        overlaps = shapely.area(shapely.intersection(shapes, _outline(image)))
        inside = overlaps > 0
        max_overlap = min(shapely.area(shapes[inside]).sum(), np.prod(image.shape))
        if not inside.any() or overlaps.sum() < _MIN_OVERLAP * max_overlap:
            unannotated.append(image)
            continue
        is_used |= inside
        complete_area = shapely.union_all(_to_pixels(area, image)) if area else None
        site = sites[overlaps.argmax()]
        images.append(AnnotatedImage(image, shapes[inside], labels[inside], site, complete_area))
    if not images:
        image = unannotated[0]
        assert image.frame
        bounds = transform_shapes(_outline(image), image.transform).bounds
        raise layers[0].no_overlap_error(image.frame, str(image.path), bounds)
    notes = [] if is_used.all() else [_unused_note(layers, is_used)]
    notes += [note for layer in layers for note in layer.notes]
    if unannotated:
        names = join_names([image.path.name for image in unannotated])
        notes.append(f"These images have no polygons, and were left out: {names}.")
    if len({image.site for image in images}) < 2:
        images = _sites_by_distance(images)
    return Annotations(images, "boxes" if _are_tables(paths) else "polygons", notes)


def _join_column(layers: list[Layer], name: str) -> np.ndarray:
    parts = [layer.columns.get(name, np.full(len(layer.shapes), "", object)) for layer in layers]
    return np.concatenate(parts)


def _unused_note(layers: list[Layer], is_used: np.ndarray) -> str:
    names = []
    for layer in layers:
        prefix = f"{layer.name}, " if len(layers) > 1 else ""
        names += [f"{prefix}number {row + 1}" for row in range(len(layer.shapes))]
    unused = [names[index] for index in np.flatnonzero(~is_used)]
    count = f"{len(unused):,} of {len(names):,}"
    return f"{count} polygons are off the image, and were left out: {join_names(unused)}."


def _to_pixels(layer: Layer, image: RasterImage) -> np.ndarray:
    assert image.frame
    shapes = layer.on_map(image.frame).shapes
    shapes = np.where(np.isfinite(shapely.bounds(shapes)).all(1), shapes, shapely.Polygon())
    return shapely.make_valid(transform_shapes(shapes, ~image.transform))


def _outline(image: RasterImage) -> shapely.Geometry:
    return shapely.box(0, 0, image.shape[1], image.shape[0])


def _sites_by_distance(images: list[AnnotatedImage]) -> list[AnnotatedImage]:
    """Make one site of orthophotos that lie close together, named after the first of them."""
    footprints = []
    for image in (annotated.image for annotated in images):
        assert image.frame
        on_map = transform_shapes(_outline(image), image.transform)
        footprints.append(image.frame.shapes_to_metres(on_map))
    names: dict[int, str] = {}
    return [
        replace(annotated, site=names.setdefault(group, str(annotated.image.path)))
        for annotated, group in zip(images, group_neighbours(footprints), strict=True)
    ]
