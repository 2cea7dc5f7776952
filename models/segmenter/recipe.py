"""Train the shipped segmenter, and measure it on plots left out.

    python models/segmenter/recipe.py DATA WORK

DATA is the reference data (docs/measurements.md). WORK gets the checkpoints, from which a broken
run resumes, and a model for each fold left out. The model itself is written beside this file.
"""

import sys
from collections.abc import Iterable
from pathlib import Path

import torch

import pc3d
from pc3d import progress
from pc3d.assess.scores import Score
from pc3d.cli.common import progress_bar
from pc3d.io.models import Model
from pc3d.learning import loop, segmenter
from pc3d.learning.network import Segmenter
from pc3d.learning.plots import find_files, read_site
from pc3d.learning.splits import Part, score_parts
from pc3d.methods import Learned
from pc3d.settings import InputOptions

SCENES, CALIBRATION_SCENES = 4500, 300
PRETRAINING = loop.Schedule(24_000, segmenter.BATCH, 0.003)
FINE_TUNING = loop.Schedule(800, segmenter.BATCH, 0.0005, seed=1)
SHARES = {"points": 0.15, "boxes": 0.08}  # of the crops; the rest are simulated

FOLDS = {
    "A": ("LPine1", "LPine3", "TEAK_043", "TEAK_044", "TEAK_045", "TEAK_046"),
    "B": ("LPine5", "SMaple", "TEAK_047", "TEAK_049", "TEAK_050", "TEAK_051"),
    "C": ("LPine7", "TAspen", "TEAK_052", "TEAK_053", "TEAK_054", "TEAK_055"),
}
CREDITS = [
    "Labelled ALS plots: Xi, Hopkinson and Chasmer 2024, truebelief/artemis_treescaling (MIT)",
    "Crown boxes at TEAK: NEON; Weinstein et al., weecology/DeepForest (MIT)",
]


def main(data: Path, work: Path) -> None:
    options, device = InputOptions(), loop.choose_device("auto")
    files = find_files(data / "plots" / kind for kind in ("points", "boxes"))
    with progress.muted():
        parts = {cloud.stem: Part(read_site(cloud, truth, options)) for cloud, truth in files}
    simulated = segmenter.simulate_plots(range(SCENES + CALIBRATION_SCENES))
    torch.manual_seed(0)
    network = Segmenter()
    groups = [(1.0, simulated[:SCENES])]
    segmenter.fit(network, groups, PRETRAINING, work / "simulated.safetensors", "", device)
    pretrained = {name: one.clone() for name, one in network.state_dict().items()}

    def train(name: str, folds: list[str]) -> Model:
        taught = [parts[plot] for fold in folds for plot in FOLDS[fold]]
        real = [
            (share, [one.plot() for one in taught if one.site.reference.kind == kind])
            for kind, share in SHARES.items()
        ]
        network.load_state_dict(pretrained)
        groups = [*real, (1 - sum(SHARES.values()), simulated[:SCENES])]
        segmenter.fit(
            network, groups, FINE_TUNING, work / f"{name}.safetensors", str(SHARES), device
        )
        about = {
            "credits": CREDITS,
            "training": {"scenes": SCENES, "steps": PRETRAINING.steps + FINE_TUNING.steps},
            "split": {"how": "three folds of plots", "train": [one.as_json() for one in taught]},
        }
        model = segmenter.package(network, simulated[SCENES:], about)
        model.save(work / name)
        return model

    def score_with(folder: Path, plots: Iterable[str]) -> dict[str, Score]:
        return score_parts((parts[one] for one in plots), options, lambda _: {"model": folder})

    model = train("all", list(FOLDS))
    trained_on = {plot for plots in FOLDS.values() for plot in plots}
    scores = score_with(work / "all", parts.keys() - trained_on)
    for cloud, stems in find_files([data / "plots/stems"]):
        found = pc3d.evaluate(pc3d.segment(cloud, method=Learned(work / "all")), stems).scores
        scores["stems"] = scores.get("stems", Score()) + Score.from_json(found)
    for fold, plots in FOLDS.items():
        train(f"without_{fold}", [other for other in FOLDS if other != fold])
        for kind, one in score_with(work / f"without_{fold}", plots).items():
            scores[kind] = scores.get(kind, Score()) + one
    model.card["test"] = {kind: scores[kind].as_json() for kind in sorted(scores)}
    model.save(Path(__file__).parent)
    print(model.card["test"])


if __name__ == "__main__":
    with progress_bar():
        main(*map(Path, sys.argv[1:]))
