"""Time `pc3d report`, and the page in headless Chromium.

    python -m tools.report_benchmark                    # a simulated survey of about 50,000 trees
    python -m tools.report_benchmark --points 8.8e6     # twice that
    python -m tools.report_benchmark --folder results   # results of your own, which it only reads

It needs the dev extra, and chromium on the PATH. Run it on a quiet machine.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from playwright.sync_api import Browser, sync_playwright

from tools.benchmark import write_mosaic

# Without these, Chromium calls home.
_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
_DRAWN = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def find_chromium() -> str | None:
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=find_chromium(), args=_FLAGS)


def run_pc3d(*words: object) -> tuple[float, float]:
    """Seconds on the clock, and of all cores together."""
    before, command = os.times(), [sys.executable, "-m", "pc3d", *map(str, words)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return after.elapsed - before.elapsed, sum(after[2:4]) - sum(before[2:4])


def time_page(path: Path) -> dict[str, float]:
    with chromium() as browser:
        page, seconds = browser.new_page(viewport={"width": 1280, "height": 850}), {}

        @contextmanager
        def timing(name: str) -> Iterator[None]:
            started = time.perf_counter()
            yield
            page.evaluate(_DRAWN)
            seconds[name] = time.perf_counter() - started

        with timing("open"):
            page.goto(path.as_uri())
            page.wait_for_selector("#legend span")
        with timing("click"):
            page.locator("#map").click()
        with timing("repaint"):
            page.select_option("#backdrop", "Nothing")
        with timing("sort"):
            page.locator("#trees th", has_text="Height").first.click()
        return seconds


@click.command(help=__doc__)
@click.option("--points", default=4.4e6, help="Of the simulated survey.")
@click.option("--folder", type=Path, help="Results to use instead.")
def main(points: float, folder: Path | None) -> None:
    with tempfile.TemporaryDirectory() as work:
        if folder is None:
            folder, cloud = Path(work, "results"), Path(work, "survey.laz")
            write_mosaic(cloud, None, "als", points)
            run_pc3d("segment", cloud, "-o", folder, "--method", "watershed")
        runs = [json.loads(one.read_bytes())["counts"] for one in sorted(folder.rglob("run.json"))]
        path = Path(work, "report.html")
        wall, cpu = min(run_pc3d("report", folder, "-o", path, "--overwrite") for _ in range(3))
        print("; ".join(f"{one['trees']:,} trees, {one['points']:,} points" for one in runs))
        print(f"write {wall:.1f} s ({cpu:.1f} s of CPU), {path.stat().st_size / 1e6:.1f} MB")
        print(", ".join(f"{name} {one:.2f} s" for name, one in time_page(path).items()))


if __name__ == "__main__":
    main()
