"""Train the built-in crown model, and measure it on held-out plots.

    python models/crowns/recipe.py DATA WORK

DATA is the reference data (docs/measurements.md). WORK is the folder of the segmenter's recipe,
because each plot is scored with a segmenter and a crown model that both left it out. The model
itself is written beside this file.
"""

import sys
from pathlib import Path
from typing import Any

import pc3d
from pc3d.cli.common import progress_bar
from pc3d.evaluation.scores import Score
from pc3d.training.images.crowns import fit_crown_model, score_crowns
from pc3d.training.options import CrownsOptions
from pc3d.training.plots import find_files, read_site
from pc3d.training.splits import SitePart, describe_split
from pc3d.vision.proposals import matches_signature

FOLDS = {"A": (43, 44, 45, 46), "B": (47, 49, 50, 51), "C": (52, 53, 54, 55)}
CREDITS = ["Crown boxes at TEAK: NEON; Weinstein et al., weecology/DeepForest (MIT)"]

_SEGMENTER = "without_C"  # the segmenter that left out the fold of sites with TEAK


def main(data: Path, work: Path) -> None:
    """Cross-validate over three folds of plots, and then train on all the plots."""
    options, folds = CrownsOptions(), {}
    for fold, numbers in FOLDS.items():
        files = find_files(data / f"plots/boxes/TEAK_{number:03}.laz" for number in numbers)
        folds[fold] = [SitePart(read_site(cloud, truth, options)) for cloud, truth in files]
    scores = {"test": Score(), "test_before": Score()}
    for fold, test in folds.items():
        train = [part for other, parts in folds.items() if other != fold for part in parts]
        folder = work / f"crowns_without_{fold}"
        details: dict[str, Any] = {"split": describe_split("by plot", train, test)}
        model = fit_crown_model(train, options, folder.with_suffix(".safetensors"), details)
        model.save(folder)
        for part in test:
            # As by default, the model runs only on imagery like that of its training plots.
            ortho = part.site.path.with_suffix(".tif")
            run = pc3d.segment(part.site.path, ortho=ortho, crowns="none", health="none").run
            matches = matches_signature(model.card, run["imagery"]["pictures"][0]["measures"])
            for name, crowns in ("test", folder if matches else "none"), ("test_before", "none"):
                plot_scores = score_crowns([part], options, crowns=crowns, model=work / _SEGMENTER)
                scores[name] += Score.from_json(plot_scores["boxes"])
    results = {name: {"boxes": score.as_json()} for name, score in scores.items()}
    print(results)
    parts = [part for parts in folds.values() for part in parts]
    split = describe_split("three folds of plots, each left out in turn", parts, [])
    details = {"credits": CREDITS, "split": split, **results}
    fit_crown_model(parts, options, work / "crowns.safetensors", details).save(
        Path(__file__).parent
    )


if __name__ == "__main__":
    with progress_bar():
        main(Path(sys.argv[1]), Path(sys.argv[2]))
