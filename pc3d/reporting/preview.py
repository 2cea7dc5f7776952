"""preview.png: the canopy with crown outlines, to see at a glance that the job worked."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont

from pc3d.io.mosaic import Mosaic

_SIDE, _MARGIN, _HEAD, _FOOT = 1000, 20, 56, 64  # pixels
_LEAST_SCALE = 3  # pixels a metre; any smaller and outlines would hide the crowns
_DETAIL = 150  # metres across the close-up of a large survey
_RAMP = np.array([(226, 218, 196), (150, 190, 110), (52, 140, 84), (24, 92, 100), (52, 44, 110)])
_INK, _PAPER, _NO_DATA, _MARK = (40, 40, 40), (255, 255, 255), (242, 242, 242), (255, 96, 48)
_NO_HEIGHT = 150, 156, 160


def draw_preview(
    path: Path,
    heading: str,
    chm: Mosaic,
    middle: np.ndarray | None,
    trees_within: Callable[[np.ndarray], dict[str, np.ndarray]],
) -> None:
    """`middle` is where a close-up looks. All is in metres."""
    rows, columns = range(chm.shape[0]), range(chm.shape[1])
    step = -(-max(chm.shape) // _SIDE)
    whole = chm.read(rows[::step], columns[::step])
    tallest = 5 * np.ceil(np.percentile(np.append(whole[whole > 0], 1), 99.5) / 5)
    views = [_View(chm, rows, columns, whole, step, tallest)]
    if views[0].scale < _LEAST_SCALE and middle is not None:
        rows, columns = _close_up(chm, middle)
        views.append(_View(chm, rows, columns, chm.read(rows, columns), 1, tallest))
        views[0].frame(views[1])
    if middle is not None:
        views[-1].outline(trees_within(views[-1].box[None]))

    widths = [max(view.image.width, 240) + _MARGIN for view in views]
    bottom = _HEAD + max(view.image.height for view in views)
    page = Image.new("RGB", (max(sum(widths) + _MARGIN, 640), bottom + _FOOT), _PAPER)
    pen = ImageDraw.Draw(page)
    pen.text((_MARGIN, 16), heading, _INK, ImageFont.load_default(22))
    for view, left in zip(views, np.cumsum([_MARGIN, *widths]).tolist(), strict=False):
        page.paste(view.image, (left, _HEAD))
        if chm.patches:
            _scale_bar(pen, left, bottom + 20, view.scale)
    _legend(page, pen, page.width - _MARGIN - 260, bottom + 14, tallest)
    page.save(path, "PNG", compress_level=1)


class _View:
    """A window on the canopy model, as a picture."""

    def __init__(
        self,
        chm: Mosaic,
        rows: range,
        columns: range,
        values: np.ndarray,
        step: int,
        tallest: float,
    ) -> None:
        self.west = chm.bounds[0] + columns[0] * chm.cell
        self.north = chm.bounds[3] - rows[0] * chm.cell
        self.scale = _SIDE / (max(len(rows), len(columns)) * chm.cell)
        south, east = self.north - len(rows) * chm.cell, self.west + len(columns) * chm.cell
        self.box = np.array([self.west - 16, south - 16, east + 16, self.north + 16])
        heights = np.nan_to_num(values)
        padded = np.pad(heights, 1, mode="edge")
        lit = np.tanh((padded[2:, 2:] - padded[:-2, :-2]) / (12 * chm.cell * step))
        colours = _colours(heights / tallest) * (1 + 0.18 * lit[..., None])
        colours[np.isnan(values)] = _NO_DATA
        size = [max(1, round(len(one) * chm.cell * self.scale)) for one in (columns, rows)]
        picture = Image.fromarray(colours.clip(0, 255).astype(np.uint8))
        self.image = picture.resize((size[0], size[1]), Image.Resampling.BILINEAR)

    def pixels(self, xy: np.ndarray) -> np.ndarray:
        return (xy - [self.west, self.north]) * [self.scale, -self.scale]

    def frame(self, other: "_View") -> None:
        left, top = self.pixels(np.array([other.west, other.north]))
        width, height = np.array(other.image.size) * self.scale / other.scale
        ImageDraw.Draw(self.image).rectangle(
            (left, top, left + width, top + height), None, _MARK, 3
        )

    def outline(self, trees: dict[str, np.ndarray]) -> None:
        pen, tops = ImageDraw.Draw(self.image), self.pixels(np.c_[trees["x"], trees["y"]])
        shown = ((tops > -100) & (tops < np.add(self.image.size, 100))).all(1)
        visible = shown & (trees["layer"] == "canopy")
        crowns = shapely.from_wkb(trees["crown"][visible])
        for crown, height in zip(crowns, trees["height_m"][visible], strict=True):
            corners = self.pixels(shapely.get_coordinates(crown)).ravel().tolist()
            if np.isnan(height):
                pen.polygon(corners, _NO_HEIGHT)
            pen.line(corners, _PAPER, 1 if self.scale < 12 else 2)
        radius = float(np.clip(self.scale / 4, 1, 4))
        for (x, y), layer in zip(tops[shown], trees["layer"][shown], strict=True):
            pen.circle((x, y), radius, _MARK if layer == "canopy" else None, _MARK)


def _close_up(chm: Mosaic, place: np.ndarray) -> tuple[range, range]:
    middle = (chm.bounds[3] - place[1]) / chm.cell, (place[0] - chm.bounds[0]) / chm.cell
    side = round(_DETAIL / chm.cell)
    rows, columns = (
        range(size)[max(0, min(int(at) - side // 2, size - side)) :][:side]
        for at, size in zip(middle, chm.shape, strict=True)
    )
    return rows, columns


def _colours(shares: np.ndarray) -> np.ndarray:
    stops = np.linspace(0, 1, len(_RAMP))
    table = np.array(
        [np.interp(np.linspace(0, 1, 256), stops, band) for band in _RAMP.T], np.float32
    ).T
    return table.take((shares.clip(0, 1) * 255).astype(np.uint8), axis=0)


def _scale_bar(pen: ImageDraw.ImageDraw, left: int, top: int, scale: float) -> None:
    lengths = np.outer(10.0 ** np.arange(-2, 6), [1, 2, 5]).ravel()
    metres = lengths[lengths * scale <= 200].max(initial=lengths[0])
    pen.line((left, top, left + metres * scale, top), _INK, 4)
    pen.text((left, top + 10), f"{metres:g} m", _INK, ImageFont.load_default(15))


def _legend(
    page: Image.Image, pen: ImageDraw.ImageDraw, left: int, top: int, tallest: float
) -> None:
    ramp = _colours(np.tile(np.linspace(0, 1, 260), (12, 1)))
    page.paste(Image.fromarray(ramp.astype(np.uint8)), (left, top))
    for offset, text, anchor in (
        (0, "0", "la"),
        (130, "canopy height", "ma"),
        (260, f"{tallest:g} m", "ra"),
    ):
        pen.text((left + offset, top + 16), text, _INK, ImageFont.load_default(15), anchor)
