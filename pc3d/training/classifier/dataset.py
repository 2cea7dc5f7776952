"""Labelled single trees for a classifier: from a table of files, and how they are split."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from pc3d import progress
from pc3d.errors import OptionError, Pc3dError
from pc3d.io.field_tables import read_table
from pc3d.io.layers import BOX_COLUMNS, TABLE_SUFFIXES
from pc3d.io.photos import PHOTO_SUFFIXES
from pc3d.stages.classification.chips import read_picture, read_specimen, shrunk
from pc3d.stages.classification.classifier import HEALTH, SPECIES, UNKNOWN
from pc3d.stages.classification.image_features import PHOTO_SIDE
from pc3d.stages.classification.samples import TreeSample
from pc3d.training.options import ClassifierOptions

NO_LABEL = {"", UNKNOWN, "na", "n/a", "nan", "null", "none", "-", "?"}


@dataclass(frozen=True)
class Examples:
    specimens: list[TreeSample]
    labels: np.ndarray
    sites: np.ndarray  # "" where none is named
    places: np.ndarray  # (n, 2) in metres, or NaN
    sources: np.ndarray  # the file that each is from
    pixel: float | None = None
    notes: list[str] = field(default_factory=list)
    whole: bool = False  # whether they are whole photos, and not trees

    def __len__(self) -> int:
        return len(self.labels)

    def only(self, wanted: np.ndarray) -> "Examples":
        rows = np.arange(len(self))[wanted]
        columns = {
            name: getattr(self, name)[rows] for name in ("labels", "sites", "places", "sources")
        }
        return replace(self, specimens=[self.specimens[at] for at in rows], **columns)


def is_label(kind: str, text: str) -> bool:
    """No damage, or no fire, is a state of health; no species is a blank."""
    return text.lower() not in NO_LABEL or (kind == HEALTH and text.lower() == "none")


def listed(names: list[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def lists_files(table: Path) -> bool:
    try:
        return table.suffix.lower() in TABLE_SUFFIXES and bool(read_table(table, [["file"]]))
    except Pc3dError:
        return False


def from_tables(kind: str, paths: list[Path], options: ClassifierOptions) -> Examples:
    """Each row has a `file` and a label, and may have a `site` and a box in that file's pixels."""
    label, rows = options.label or kind, []
    said: dict[tuple[object, ...], str] = {}
    sizes: list[tuple[int, ...]] = []  # of loose pictures
    picture = lru_cache(1)(read_picture)
    for path in paths:
        table = read_table(path, [["file", label]], ["site", *BOX_COLUMNS])
        if table.keys() & {*BOX_COLUMNS} and not table.keys() >= {*BOX_COLUMNS}:
            raise Pc3dError(f"{path}: a box needs all of the columns {', '.join(BOX_COLUMNS)}")
        for at, name in enumerate(table["file"]):
            progress.report("Reading trees", at / len(table["file"]))
            if not is_label(kind, table[label][at]):
                continue
            file = path.parent / name.replace("\\", "/")
            key = file.resolve(), *(table[side][at] for side in BOX_COLUMNS if side in table)
            if (
                key in said
                and said[key].casefold() != table[label][at].casefold()
                and len(key) == 1
            ):
                raise Pc3dError(f"{path}: {name} is both {said[key]} and {table[label][at]}")
            if key in said:
                continue
            said[key] = table[label][at]
            if table.keys() >= {*BOX_COLUMNS} and file.suffix.lower() not in (".las", ".laz"):
                box = np.array([table[side][at] for side in BOX_COLUMNS])
                specimen = TreeSample(pictures=[_cut_out(f"{path}, {name}", picture(file), box)])
            elif file.suffix.lower() in PHOTO_SUFFIXES:
                specimen = TreeSample(pictures=[shrunk(picture(file))])
                sizes.append(picture(file).shape[:2])
            else:
                specimen = read_specimen(file, options, with_points=kind == SPECIES)
            rows.append(
                (
                    specimen,
                    table[label][at],
                    table["site"][at] if "site" in table else "",
                    str(file),
                )
            )
    if not rows:
        raise Pc3dError(f"{paths[0]}: no row has a label")
    specimens, labels, sites, sources = zip(*rows, strict=True)
    has_points = [one.points is not None and len(one.points) for one in specimens]
    places = [
        one.points[0, :2] if has else (np.nan, np.nan)
        for one, has in zip(specimens, has_points, strict=True)
    ]
    named, placed, source = (np.array(one, object) for one in (labels, sites, sources))
    examples = Examples([*specimens], named, placed, np.array(places), source, options.pixel_size)
    is_loose = len(sizes) == len(rows) and options.pictures != "crowns"
    if options.pictures == "photos" and not is_loose:
        raise OptionError("--pictures photos needs a table of pictures, without boxes or clouds")
    if is_loose and (options.pictures == "photos" or (kind == HEALTH and _are_photos(sizes))):
        note = "The pictures are taken for whole photos; `--pictures crowns` says otherwise."
        return replace(examples, whole=True, notes=[note] * (options.pictures == "auto"))
    return examples


def _are_photos(sizes: list[tuple[int, ...]]) -> bool:
    """Crowns are cut out small, and each to its own size."""
    longer = np.median(np.max(sizes, 1))
    return longer >= 2 * PHOTO_SIDE or (longer >= 0.75 * PHOTO_SIDE and len({*sizes}) <= 3)


def _cut_out(name: str, rgba: np.ndarray, box: np.ndarray) -> np.ndarray:
    left, top, right, bottom = np.nan_to_num(box + np.array([0, 0, 1, 1])).clip(0).astype(int)
    if np.isnan(box).any() or min((part := rgba[top:bottom, left:right]).shape[:2]) < 3:
        raise Pc3dError(
            f"{name}: the box {', '.join(f'{side:g}' for side in box)} is not in the picture, "
            f"which has {rgba.shape[1]} by {len(rgba)} pixels"
        )
    return shrunk(part.copy())


def learnable(kind: str, name: str, examples: Examples, inputs: list[str], fewest: int) -> Examples:
    """Without the trees that show nothing, and the classes that have too few."""
    notes, labelled = [*examples.notes], [is_label(kind, one) for one in examples.labels]
    examples = examples.only(np.array(labelled, bool))
    shows = np.array([any(map(one.has, inputs)) for one in examples.specimens], bool)
    if not shows.any():
        needed = "a picture of each crown: give pictures, or clouds with --ortho"
        raise Pc3dError(
            f"{name}: this model needs {needed if 'points' not in inputs else 'points or pictures'}"
        )
    if not shows.all():
        notes.append(
            f"Left out, for too few points or no picture: {listed([*examples.sources[~shows]])}."
        )
    examples = examples.only(shows)
    # Oak and oak are one class, spelled as most rows have it.
    spellings = {one.casefold(): one for one, _ in reversed(Counter(examples.labels).most_common())}
    labels = np.array([spellings[one.casefold()] for one in examples.labels], object)
    counts = Counter(labels).most_common()
    small = [f"{label} ({count})" for label, count in counts if count < fewest]
    if len(counts) - len(small) < 2:
        have = listed([f"{label} ({count})" for label, count in counts], 12)
        raise Pc3dError(f"{name}: it takes two classes of {fewest} trees or more; it has {have}")
    if small:
        notes.append(f"Left out, for fewer than {fewest} trees: {listed(small, 30)}.")
    kept = np.isin(labels, [label for label, count in counts if count >= fewest])
    return replace(examples, labels=labels, notes=notes).only(kept)
