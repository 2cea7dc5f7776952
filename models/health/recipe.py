"""Train the built-in health model, and measure it on sites left out.

    python models/health/recipe.py DATA WORK

DATA is the reference data (docs/measurements.md). WORK gets the pictures and the checkpoints, from
which a broken run resumes. The model itself is written beside this file.
"""

import shutil
import sys
from pathlib import Path

import pc3d
from pc3d.cli.common import progress_bar
from pc3d.io.models import open_model

CREDIT = "Crown pictures: NEON; Weinstein et al., weecology/DeepTreeAttention (MIT)"


def main(data: Path, work: Path) -> None:
    """Unpack the pictures, train on them, and store the model with their credit."""
    shutil.unpack_archive(data / "health/neon/crops.zip", work / "neon")
    table = shutil.copyfile(data / "health/neon/labels.csv", work / "neon/labels.csv")
    pc3d.train("health", table, work / "health", pixel_size=0.1, overwrite=True)
    model = open_model(work / "health", "health")
    model.card["credits"].insert(0, CREDIT)
    model.save(Path(__file__).parent)
    print(model.card["test"])


if __name__ == "__main__":
    with progress_bar():
        main(*map(Path, sys.argv[1:]))
