"""Labelled single trees for a classifier, and reading them from tables that list their files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import compress
from pathlib import Path

import numpy as np

from pc3d import progress
from pc3d.errors import OptionError, Pc3dError
from pc3d.io.column_names import Named
from pc3d.io.field_tables import has_columns, read_table
from pc3d.io.layers import BOX_COLUMNS, TABLE_SUFFIXES
from pc3d.io.photos import PHOTO_SUFFIXES
from pc3d.stages.classification.chips import read_chip, read_picture, shrink
from pc3d.stages.classification.classifier import HEALTH, SPECIES, UNKNOWN
from pc3d.stages.classification.image_features import PHOTO_SIDE
from pc3d.stages.classification.samples import INTENSITY, PICTURES, SHAPE, TreeSample
from pc3d.training.options import ClassifierOptions

NO_LABEL = {"", UNKNOWN, "na", "n/a", "nan", "null", "none", "-", "?"}

_MIN_INPUT_SHARE = 0.3  # of the trees, which must have an input before the input is learned
_MIN_BOX_SIDE = 3  # pixels
_MAX_CAMERA_SIZES = 3  # pictures that come in no more sizes than this were not cut out one by one


@dataclass(frozen=True)
class LabelledTree:
    """One training example."""

    sample: TreeSample
    label: str
    site: str  # "" if none is named
    source: str  # the tree's file, or its number in a field table
    place: Sequence[float] = (np.nan, np.nan)  # x and y in metres


@dataclass(frozen=True)
class TreeDataset:
    """The examples that a classifier learns from, and notes for the user about them."""

    trees: list[LabelledTree]
    pixel_m: float | None = None
    notes: list[str] = field(default_factory=list)
    whole_photos: bool = False

    def column(self, name: str) -> np.ndarray:
        """Return one field of every tree as an array."""
        return np.array([getattr(tree, name) for tree in self.trees])


def is_label(kind: str, text: str) -> bool:
    """Return whether a cell names a class. For health, `none` is the class without damage."""
    return text.lower() not in NO_LABEL or (kind == HEALTH and text.lower() == "none")


def join_names(names: list[str], most: int = 6) -> str:
    """Return the first names with commas between them, and say how many more there are."""
    text = ", ".join(names[:most])
    return f"{text} and {len(names) - most:,} more" if len(names) > most else text


def lists_files(table: Path, named: Named) -> bool:
    """Return whether a file is a table with a `file` column."""
    return table.suffix.lower() in TABLE_SUFFIXES and has_columns(table, ["file"], named)


def read_file_tables(paths: list[Path], options: ClassifierOptions) -> TreeDataset:
    """Read tables whose rows have a `file` and a label, and perhaps a `site` and a box."""
    kind, label_column = options.kind, options.label or options.kind
    trees: dict[tuple[object, ...], LabelledTree] = {}  # by file and box, so that none is repeated
    sizes = []  # of the pictures that are used whole
    notes: list[str] = []
    cached_picture = lru_cache(1)(read_picture)
    for path in paths:
        required, optional = ["file", label_column], ["site", *BOX_COLUMNS]
        table, table_notes = read_table(path, [required], optional, options.named_columns)
        notes += table_notes
        sides = [table[side] for side in BOX_COLUMNS if side in table]
        if 0 < len(sides) < len(BOX_COLUMNS):
            raise Pc3dError(f"{path}: a box needs all of the columns {', '.join(BOX_COLUMNS)}")
        for row, (name, label) in enumerate(zip(table["file"], table[label_column], strict=True)):
            progress.report("Reading trees", row / len(table["file"]))
            file, box = path.parent / name.replace("\\", "/"), [side[row] for side in sides]
            if not is_label(kind, label):
                continue
            if earlier := trees.get(key := (file.resolve(), *box)):
                if not box and earlier.label.casefold() != label.casefold():
                    raise Pc3dError(
                        f"{path}: {name} is both {earlier.label} and {label}. Give it one label"
                    )
                continue
            if box and file.suffix.lower() not in (".las", ".laz"):
                sample = TreeSample(pictures=[_crop(f"{path}, {name}", cached_picture(file), box)])
            elif file.suffix.lower() in PHOTO_SUFFIXES:
                sample = TreeSample(pictures=[shrink(cached_picture(file))])
                sizes.append(cached_picture(file).shape[:2])
            else:
                sample = read_chip(file, options, with_points=kind == SPECIES)
            site = table["site"][row] if "site" in table else ""
            trees[key] = LabelledTree(sample, label, site, str(file))
            if sample.points is not None and len(sample.points):
                trees[key] = replace(trees[key], place=sample.points[0, :2].tolist())
    if not trees:
        raise Pc3dError(f"{paths[0]}: no row has a label")
    dataset = TreeDataset([*trees.values()], options.pixel_size, notes)
    only_pictures = len(sizes) == len(trees)
    if options.pictures == "photos":
        if not only_pictures:
            raise OptionError("--pictures photos needs a table of pictures without boxes or clouds")
        return replace(dataset, whole_photos=True)
    if options.pictures == "auto" and kind == HEALTH and only_pictures and _are_photos(sizes):
        note = "The pictures seem to be whole photos. If each is one crown, add --pictures crowns."
        return replace(dataset, whole_photos=True, notes=[*notes, note])
    return dataset


def _are_photos(sizes: list[tuple[int, ...]]) -> bool:
    """Guess whether pictures are whole photos. Crowns are cut out small, each to its own size."""
    longer_side, from_camera = np.median(np.max(sizes, 1)), len({*sizes}) <= _MAX_CAMERA_SIZES
    return longer_side >= (0.75 if from_camera else 2) * PHOTO_SIDE


def _crop(name: str, rgba: np.ndarray, box: list[float]) -> np.ndarray:
    left, top, right, bottom = np.nan_to_num(np.add(box, [0, 0, 1, 1])).clip(0).astype(int)
    crown = rgba[top:bottom, left:right]
    if np.isnan(box).any() or min(crown.shape[:2]) < _MIN_BOX_SIDE:
        raise Pc3dError(
            f"{name}: the box {', '.join(f'{side:g}' for side in box)} is not in the picture, "
            f"which has {rgba.shape[1]} by {len(rgba)} pixels. Give boxes in pixels"
        )
    return shrink(crown.copy())


def choose_inputs(
    name: str, dataset: TreeDataset, options: ClassifierOptions
) -> tuple[TreeDataset, list[str]]:
    """Return the trees that can be learned from, and the inputs that enough of them have."""
    inputs = [SHAPE, INTENSITY, *PICTURES] if options.kind == SPECIES else [*PICTURES]
    labelled = [tree for tree in dataset.trees if is_label(options.kind, tree.label)]
    dataset = _drop_unusable(name, replace(dataset, trees=labelled), inputs, options.min_count)
    shares = {key: np.mean([tree.sample.has(key) for tree in dataset.trees]) for key in inputs}
    min_share = min(_MIN_INPUT_SHARE, float(max(shares.values())))
    inputs = [key for key in inputs if shares[key] >= min_share]
    return _drop_unusable(name, dataset, inputs, options.min_count), inputs


def _drop_unusable(
    name: str, dataset: TreeDataset, inputs: list[str], min_count: int
) -> TreeDataset:
    """Drop the trees that have none of the `inputs`, and the classes that are rare."""
    notes, trees = [*dataset.notes], dataset.trees
    has_input = np.array([any(map(tree.sample.has, inputs)) for tree in trees], bool)
    if not has_input.any():
        if SHAPE in inputs:
            raise Pc3dError(f"{name}: no labelled tree has enough points or a picture")
        raise Pc3dError(
            f"{name}: this model needs a picture of each crown. Give pictures, or give clouds "
            "with --ortho"
        )
    if empty := [tree.source for tree in compress(trees, ~has_input)]:
        notes.append(f"Trees with too few points or no picture were left out: {join_names(empty)}.")
    trees = [*compress(trees, has_input)]
    # "Oak" and "oak" are one class, which is spelled as most rows spell it.
    by_frequency = Counter(tree.label for tree in trees).most_common()
    spellings = {label.casefold(): label for label, _ in reversed(by_frequency)}
    trees = [replace(tree, label=spellings[tree.label.casefold()]) for tree in trees]
    counts = Counter(tree.label for tree in trees)
    classes = [f"{label} ({count})" for label, count in counts.most_common()]
    common = sum(count >= min_count for count in counts.values())
    if common < 2:
        raise Pc3dError(
            f"{name}: training needs two classes with at least {min_count} trees each, but the "
            f"data has {join_names(classes, 12)}. Label more trees, or lower --min-count"
        )
    if rare := join_names(classes[common:], 30):
        notes.append(f"Classes with fewer than {min_count} trees were left out: {rare}.")
    trees = [tree for tree in trees if counts[tree.label] >= min_count]
    return replace(dataset, trees=trees, notes=notes)
