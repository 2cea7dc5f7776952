"""The `report` job."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from pc3d.errors import Pc3dError
from pc3d.io.folder import (
    COMPARISON_FILE,
    EVALUATION_FILE,
    REPORT_FILE,
    RUN_FILE,
    is_own_report,
    result_file,
)
from pc3d.io.results import check_folder
from pc3d.options import Options, PathLike, option, with_source_and_options
from pc3d.reporting.page.comparison import comparison_page
from pc3d.reporting.page.document import Page, render
from pc3d.reporting.page.evaluation import evaluation_page
from pc3d.reporting.page.segmentation import segmentation_page

_DATA = ".json", ".csv", ".laz", ".gpkg", ".tif"


@dataclass(frozen=True)
class ReportOptions(Options):
    output: PathLike | None = option(
        None, f"The file to write. By default {REPORT_FILE} in the folder."
    )
    _: KW_ONLY
    overwrite: bool = option(
        False, f"Replace that file. pc3d's own {REPORT_FILE} in the folder is always replaced."
    )
    title: str | None = option(None, "The heading. By default, the input's name.")
    ortho: PathLike | None = option(None, "Where the orthophoto is now, if it has moved.")


@dataclass(frozen=True)
class Report:
    """The result of `pc3d.report`."""

    path: Path
    notes: list[str]  # on what had to be left out


@with_source_and_options(ReportOptions)
def report(folder: PathLike, options: ReportOptions) -> Report:
    """Write one offline HTML file for a segmentation, an evaluation or a comparison."""
    check_folder(folder := Path(folder))
    path = folder / REPORT_FILE if options.output is None else Path(options.output)
    is_ours = path.resolve() == (folder / REPORT_FILE).resolve() and is_own_report(path)
    if path.is_file() and not (is_ours or options.overwrite):
        raise Pc3dError(
            f"{path}: it exists; pass --overwrite to replace it, or choose another file with -o"
        )
    inputs = [one for one in folder.iterdir() if one.suffix in _DATA]
    with result_file(path, options.overwrite or is_ours, [*inputs, options.ortho]) as staged:
        assert staged
        return Report(path, write_page(folder, staged, options.title, options.ortho))


def write_page(
    folder: Path, path: Path, title: str | None = None, ortho: PathLike | None = None
) -> list[str]:
    """Write the page for `folder` straight to `path`, and return notes on what was left out."""
    page = _page(folder, None if ortho is None else Path(ortho))
    path.write_bytes(render(page, title or page.title).encode("utf-8", "replace"))
    return page.left_out


def _page(folder: Path, ortho: Path | None) -> Page:
    if (folder / COMPARISON_FILE).is_file():
        return comparison_page(folder, ortho)
    if (folder / EVALUATION_FILE).is_file() and not (folder / RUN_FILE).is_file():
        return evaluation_page(folder)
    return segmentation_page(folder, ortho)
