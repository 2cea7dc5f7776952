"""Train the shipped crown model, and measure it on plots left out.

    python models/crowns/recipe.py DATA WORK

DATA is the reference data (docs/measurements.md). WORK is that of the segmenter's recipe: a plot
is scored with the segmenter and the crown model that both left it out. The model itself is
written beside this file.
"""

import sys
from pathlib import Path
from typing import Any

import pc3d
from pc3d import progress
from pc3d.cli.common import progress_bar
from pc3d.evaluation.scores import Score
from pc3d.training.images.crowns import fit, score_crowns
from pc3d.training.options import TrainOptions
from pc3d.training.plots import find_files, read_site
from pc3d.training.splits import SitePart, describe_split
from pc3d.vision.proposals import matches_signature

FOLDS = {"A": (43, 44, 45, 46), "B": (47, 49, 50, 51), "C": (52, 53, 54, 55)}
CREDITS = ["Crown boxes at TEAK: NEON; Weinstein et al., weecology/DeepForest (MIT)"]

_SEGMENTER = "without_C"  # the fold of sites that holds TEAK
_BARE: dict[str, Any] = {"crowns": "none", "health": "none"}


def main(data: Path, work: Path) -> None:
    options, folds = TrainOptions(), {}
    for fold, numbers in FOLDS.items():
        files = find_files(data / f"plots/boxes/TEAK_{number:03}.laz" for number in numbers)
        with progress.muted():
            folds[fold] = [SitePart(read_site(cloud, truth, options)) for cloud, truth in files]
    scores = {"test": Score(), "test_before": Score()}
    for fold, tested in folds.items():
        taught = [part for other, parts in folds.items() if other != fold for part in parts]
        folder = work / f"crowns_without_{fold}"
        about: dict[str, Any] = {"split": describe_split("by plot", taught, tested)}
        model = fit(taught, options, folder.with_suffix(".safetensors"), about)
        model.save(folder)
        for part in tested:
            # As by default: only where the imagery is like that of the other folds.
            seen = pc3d.segment(part.site.path, ortho=part.site.path.with_suffix(".tif"), **_BARE)
            knows = matches_signature(model.card, seen.run["imagery"]["pictures"][0]["measures"])
            for name, crowns in ("test", folder if knows else "none"), ("test_before", "none"):
                found = score_crowns([part], options, crowns=crowns, model=work / _SEGMENTER)
                scores[name] += Score.from_json(found["boxes"])
    print({name: one.as_json() for name, one in scores.items()})
    parts = [part for parts in folds.values() for part in parts]
    about = {
        "credits": CREDITS,
        "split": describe_split("three folds of plots, each left out in turn", parts, []),
        **{name: {"boxes": one.as_json()} for name, one in scores.items()},
    }
    fit(parts, options, work / "crowns.safetensors", about).save(Path(__file__).parent)


if __name__ == "__main__":
    with progress_bar():
        main(*map(Path, sys.argv[1:]))
