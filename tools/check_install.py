"""Install pc3d as a user would, and run it far from the checkout.

    python tools/check_install.py                  # a wheel, with the base dependencies
    python3.13 tools/check_install.py --git --extra dask

The environment is made read-only. Root, which could still write there, gives up that right.
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
# What each extra must let a user import.
EXTRAS = {
    "cuda": "cuda_ops.gpu",
    "dask": "pc3d.engine.cluster",
    "learn": "pc3d.training.classifier.train, pc3d.training.images.crowns, "
    "pc3d.training.segmenter.fine_tuning",
    "open3d": "open3d, pc3d.jobs.view",
}


def install(place: Path, from_git: bool, extra: str | None) -> Path:
    """Install pc3d in a new, read-only environment, and return the folder of its programs."""
    subprocess.run([sys.executable, "-m", "venv", place / "env"], check=True)
    programs = place / "env" / ("Scripts" if os.name == "nt" else "bin")
    pip: list[Any] = [programs / "python", "-m", "pip", "--quiet", "--disable-pip-version-check"]
    source = f"git+{ROOT.as_uri()}".replace(":///", "://localhost/")  # an older pip wants a host
    if not from_git:
        # From a copy, so that no build is left in the checkout and no stale one is taken from it.
        skip = shutil.ignore_patterns(".*", "build", "site", "*.egg-info", "__pycache__", "*_pc3d")
        copy = shutil.copytree(ROOT, place / "source", ignore=skip)
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", place, copy], check=True)
        source = next(place.glob("pc3d-*.whl")).as_uri()
    subprocess.run([*pip, "install", f"pc3d{f'[{extra}]' if extra else ''} @ {source}"], check=True)
    for path in (place / "env").rglob("*"):
        if not path.is_symlink():
            path.chmod(path.stat().st_mode & ~0o222)
    return programs


def run_jobs(programs: Path, home: Path, extra: str | None) -> None:
    """Run some commands in a new home folder, and check what they did."""
    home.mkdir()
    variables = {"HOME": str(home), "SYSTEMROOT": os.environ.get("SYSTEMROOT", "")}
    prefix = []
    if (setpriv := shutil.which("setpriv")) and os.geteuid() == 0:
        prefix = [setpriv, "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    run = partial(subprocess.run, cwd=home, env=variables, check=True)
    for words in (
        "simulate -o stand --size 50 --ortho",
        "segment stand/forest.laz --ortho stand/forest.tif --crowns crowns -o result",
        "evaluate result stand/forest.reference.csv -o result",
        "report result",
    ):
        run([*prefix, programs / "pc3d", *words.split()])
    if any(programs.parent.rglob("*.nbi")):
        raise SystemExit("the environment was written to")
    if extra:
        run([programs / "python", "-c", f"import {EXTRAS[extra]}"])
    with (home / "result/trees.csv").open(encoding="utf-8") as stream:
        if not any(row["health"] == "alive" for row in csv.DictReader(stream)):
            raise SystemExit("the shipped models found no living tree")


def main() -> None:
    """Install pc3d in a temporary folder, and use it there."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--git", action="store_true", help="install the last commit by its URL")
    parser.add_argument("--extra", choices=EXTRAS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        programs = install(Path(folder), options.git, options.extra)
        run_jobs(programs, Path(folder, "home"), options.extra)


if __name__ == "__main__":
    main()
