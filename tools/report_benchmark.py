"""Time `pc3d report`, and the page in headless Chromium.

    python -m tools.report_benchmark                    # a simulated survey of about 50,000 trees
    python -m tools.report_benchmark --points 8.8e6     # twice that
    python -m tools.report_benchmark --folder results   # results of your own, which it only reads

It needs the dev extra, and chromium on the PATH. Run it on a quiet machine.
"""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from playwright.sync_api import Browser, sync_playwright

from tools.benchmark import list_seconds, time_pc3d, write_mosaic

# Without these flags, Chromium contacts its maker's servers.
_FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
_FLAGS += ["--disable-background-networking", "--disable-component-update"]
_WAIT_FOR_PAINT = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def find_chromium() -> str | None:
    """Return the path of Chromium, if it is installed."""
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def chromium() -> Iterator[Browser]:
    """Start a headless Chromium that makes no requests of its own."""
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=find_chromium(), args=_FLAGS)


def time_page(path: Path) -> dict[str, float]:
    """Return the seconds that the report takes to open, and to answer each action."""
    with chromium() as browser:
        page, seconds = browser.new_page(viewport={"width": 1280, "height": 850}), {}
        actions = {
            "open": lambda: (page.goto(path.as_uri()), page.wait_for_selector("#legend span")),
            "click": lambda: page.locator("#map").click(),
            "repaint": lambda: page.select_option("#basemap", "Nothing"),
            "sort": lambda: page.locator("#trees th", has_text="Height").first.click(),
        }
        for name, act in actions.items():
            started = time.perf_counter()
            act()
            page.evaluate(_WAIT_FOR_PAINT)
            seconds[name] = time.perf_counter() - started
        return seconds


@click.command(help=__doc__)
@click.option("--points", default=4.4e6, help="The number of points in the simulated survey.")
@click.option("--folder", type=Path, help="A result folder to use instead of a simulated survey.")
def main(points: float, folder: Path | None) -> None:
    """Time the writing of a report, and its use."""
    with tempfile.TemporaryDirectory() as work:
        if folder is None:
            folder, cloud = Path(work, "results"), Path(work, "survey.laz")
            write_mosaic(cloud, None, "als", points)
            time_pc3d("segment", cloud, "-o", folder, "--method", "watershed")
        for run_file in sorted(folder.rglob("run.json")):
            counts = json.loads(run_file.read_bytes())["counts"]
            print(f"{counts['trees']:,} trees, {counts['points']:,} points")
        page = Path(work, "report.html")
        fastest = min(time_pc3d("report", folder, "-o", page) for _ in range(3))
        size_mb = page.stat().st_size / 1e6
        print(f"write {fastest.seconds:.1f} s (CPU {fastest.cpu_seconds:.1f} s), {size_mb:.1f} MB")
        print(list_seconds(time_page(page)))


if __name__ == "__main__":
    main()
