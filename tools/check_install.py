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
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
# What each extra must let a user import.
EXTRAS = {
    "cuda": "cuda_ops.gpu",
    "dask": "pc3d.engine.cluster",
    "learn": "pc3d.training.classifier.train, pc3d.training.images.crowns",
    "open3d": "open3d, pc3d.jobs.view",
}


def install(place: Path, from_git: bool, extra: str | None) -> Path:
    """The folder with the environment's programs."""
    subprocess.run([sys.executable, "-m", "venv", place / "env"], check=True)
    programs = place / "env" / ("Scripts" if os.name == "nt" else "bin")
    pip: list[Any] = [programs / "python", "-m", "pip", "--quiet", "--disable-pip-version-check"]
    source = f"git+{ROOT.as_uri()}".replace(":///", "://localhost/")  # an older pip wants a host
    if not from_git:
        # From a copy, so that no build is left in the checkout and no stale one is taken from it.
        ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "*_pc3d")
        copy = shutil.copytree(ROOT, place / "source", ignore=ignored)
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", place, copy], check=True)
        source = next(place.glob("pc3d-*.whl")).as_uri()
    subprocess.run([*pip, "install", f"pc3d{f'[{extra}]' if extra else ''} @ {source}"], check=True)
    for path in (place / "env").rglob("*"):
        if not path.is_symlink():
            path.chmod(path.stat().st_mode & ~0o222)
    return programs


def use(programs: Path, home: Path, extra: str | None) -> None:
    home.mkdir()
    how: dict[str, Any] = {"cwd": home, "check": True}
    how["env"] = {"HOME": str(home), "SYSTEMROOT": os.environ.get("SYSTEMROOT", "")}
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0 and shutil.which("setpriv")
    bound = [is_root, "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if is_root else []
    for words in (
        "simulate -o stand --size 50 --ortho",
        "segment stand/forest.laz --ortho stand/forest.tif --crowns crowns -o result",
        "evaluate result stand/forest.reference.csv -o result",
        "report result",
    ):
        subprocess.run([*bound, programs / "pc3d", *words.split()], **how)
    if any(programs.parent.rglob("*.nbi")):
        raise SystemExit("the environment was written to")
    if extra:
        subprocess.run([programs / "python", "-c", f"import {EXTRAS[extra]}"], **how)
    with (home / "result/trees.csv").open(encoding="utf-8") as stream:
        if not any(row["health"] == "alive" for row in csv.DictReader(stream)):
            raise SystemExit("the shipped models found no living tree")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--git", action="store_true", help="install the last commit by its URL")
    parser.add_argument("--extra", choices=EXTRAS)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        use(install(Path(folder), given.git, given.extra), Path(folder, "home"), given.extra)


if __name__ == "__main__":
    main()
