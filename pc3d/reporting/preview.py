"""`preview.png`: the canopy height model with crown outlines, for a quick check of a result."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont

from pc3d.io.mosaic import Mosaic
from pc3d.reporting.colours import ramp_limit, sample_ramp

_PANEL_PX = 1000  # along the longer side of a panel
_MARGIN_PX = 20
_HEADER_PX = 56
_FOOTER_PX = 64
_LEGEND_PX = 260  # the length of the colour bar
_MAX_SCALE_BAR_PX = 200
_MIN_OUTLINE_SCALE = 3  # pixels per metre; at a smaller scale, outlines would hide the crowns
_THICK_OUTLINE_SCALE = 12  # pixels per metre from which outlines are two pixels wide
_CLOSE_UP_M = 150  # the width of the close-up that a large survey gets
_CROWN_REACH_M = 16  # a tree this far outside a panel can have part of its crown inside
_CROWN_REACH_PX = 100  # the same limit in pixels; the smaller of the two applies
_SHADING = 0.18  # the share by which hill shading can brighten or darken a colour
_STEEP_RISE = 12  # cell widths of rise between diagonal neighbours for nearly full shading
_RAMP = sample_ramp(["#e2dac4", "#96be6e", "#348c54", "#185c64", "#342c6e"], 256).astype(np.float32)
_TEXT_COLOUR = "#282828"
_MARKER_COLOUR = "#ff6030"
_NO_HEIGHT_COLOUR = "#969ca0"
_NO_DATA_GREY = 242


def draw_preview(
    path: Path,
    heading: str,
    chm: Mosaic,
    middle: np.ndarray | None,
    trees_within: Callable[[np.ndarray], dict[str, np.ndarray]],
) -> None:
    """Write the preview of a result. All coordinates are in metres.

    A large survey gets a second panel: a close-up around `middle`, which is None if there are no
    trees. `trees_within` returns the columns of the trees that stand in some boxes.
    """
    stride = math.ceil(max(chm.shape) / _PANEL_PX)
    overview = _Panel(chm, range(chm.shape[0]), range(chm.shape[1]), stride)
    panels = [overview]
    if middle is not None:
        if overview.scale < _MIN_OUTLINE_SCALE:
            rows, columns = _close_up_window(chm, middle)
            panels.append(_Panel(chm, rows, columns, max_height=overview.max_height))
            overview.draw_extent_of(panels[1])
        panels[-1].draw_trees(trees_within(panels[-1].search_box[None]))

    # A narrow panel still leaves room for its scale bar, and a narrow page for its heading.
    widths = [max(panel.image.width, 240) + _MARGIN_PX for panel in panels]
    bottom = _HEADER_PX + max(panel.image.height for panel in panels)
    page = Image.new("RGB", (max(sum(widths) + _MARGIN_PX, 640), bottom + _FOOTER_PX), "white")
    draw, left = ImageDraw.Draw(page), _MARGIN_PX
    draw.text((left, 16), heading, _TEXT_COLOUR, ImageFont.load_default(size=22))
    for panel, width in zip(panels, widths, strict=True):
        page.paste(panel.image, (left, _HEADER_PX))
        if chm.patches:
            _draw_scale_bar(draw, left, bottom + _MARGIN_PX, panel.scale)
        left += width
    _draw_legend(page, page.width - _MARGIN_PX - _LEGEND_PX, bottom + 14, overview.max_height)
    page.save(path, "PNG", compress_level=1)


class _Panel:
    """A picture of every `stride`-th cell in a window of the canopy height model."""

    def __init__(
        self, chm: Mosaic, rows: range, columns: range, stride: int = 1, max_height: float = 0
    ) -> None:
        values = chm.read(rows[::stride], columns[::stride])
        self.max_height = max_height or np.float64(ramp_limit(values[values > 0]))
        width, height = len(columns) * chm.cell, len(rows) * chm.cell
        west, north = chm.bounds[0] + columns[0] * chm.cell, chm.bounds[3] - rows[0] * chm.cell
        self.north_west = np.array([west, north])
        self.scale = _PANEL_PX / max(width, height)  # pixels per metre
        box = np.array([west, north - height, west + width, north])
        self.search_box = box + _CROWN_REACH_M * np.array([-1, -1, 1, 1])
        heights = np.nan_to_num(values)
        padded = np.pad(heights, 1, mode="edge")
        light = np.tanh((padded[2:, 2:] - padded[:-2, :-2]) / (_STEEP_RISE * chm.cell * stride))
        rgb = _ramp_colours(heights / self.max_height) * (1 + _SHADING * light[..., None])
        rgb[np.isnan(values)] = _NO_DATA_GREY
        size = max(1, round(width * self.scale)), max(1, round(height * self.scale))
        image = Image.fromarray(rgb.clip(0, 255).astype(np.uint8))
        self.image = image.resize(size, Image.Resampling.BILINEAR)

    def to_pixels(self, xy: np.ndarray) -> np.ndarray:
        return (xy - self.north_west) * [self.scale, -self.scale]

    def draw_extent_of(self, close_up: "_Panel") -> None:
        left, top = self.to_pixels(close_up.north_west)
        width, height = np.array(close_up.image.size) * self.scale / close_up.scale
        box = left, top, left + width, top + height
        ImageDraw.Draw(self.image).rectangle(box, outline=_MARKER_COLOUR, width=3)

    def draw_trees(self, trees: dict[str, np.ndarray]) -> None:
        """Outline the canopy crowns. Mark a canopy top with a dot, and other tops with a ring."""
        draw, tops = ImageDraw.Draw(self.image), self.to_pixels(np.c_[trees["x"], trees["y"]])
        near = ((tops > -_CROWN_REACH_PX) & (tops - _CROWN_REACH_PX < self.image.size)).all(1)
        outlined = near & (trees["layer"] == "canopy")
        crowns = shapely.from_wkb(trees["crown"][outlined])
        for crown, height in zip(crowns, trees["height_m"][outlined], strict=True):
            vertices = self.to_pixels(shapely.get_coordinates(crown)).ravel().tolist()
            if np.isnan(height):
                draw.polygon(vertices, _NO_HEIGHT_COLOUR)
            draw.line(vertices, "white", width=1 if self.scale < _THICK_OUTLINE_SCALE else 2)
        radius = float(np.clip(self.scale / 4, 1, 4))  # a quarter of a metre, but 1 to 4 pixels
        for (x, y), is_canopy in zip(tops[near], outlined[near], strict=True):
            draw.circle((x, y), radius, _MARKER_COLOUR if is_canopy else None, _MARKER_COLOUR)


def _close_up_window(chm: Mosaic, centre: np.ndarray) -> list[range]:
    """Return the rows and columns of a square around `centre`, moved to fit inside the raster."""
    row, column = (chm.bounds[3] - centre[1]) / chm.cell, (centre[0] - chm.bounds[0]) / chm.cell
    side, window = round(_CLOSE_UP_M / chm.cell), []
    for position, length in zip((row, column), chm.shape, strict=True):
        start = max(0, min(int(position) - side // 2, length - side))
        window.append(range(start, min(start + side, length)))
    return window


def _ramp_colours(fractions: np.ndarray) -> np.ndarray:
    return _RAMP.take((fractions.clip(0, 1) * 255).astype(np.uint8), axis=0)


def _draw_scale_bar(draw: ImageDraw.ImageDraw, left: int, top: int, scale: float) -> None:
    round_lengths = np.outer(10.0 ** np.arange(-2, 6), [1, 2, 5]).ravel()
    metres = round_lengths[round_lengths * scale <= _MAX_SCALE_BAR_PX].max(initial=round_lengths[0])
    draw.line((left, top, left + metres * scale, top), _TEXT_COLOUR, width=4)
    draw.text((left, top + 10), f"{metres:g} m", _TEXT_COLOUR, ImageFont.load_default(size=15))


def _draw_legend(page: Image.Image, left: int, top: int, max_height: float) -> None:
    bar = _ramp_colours(np.tile(np.linspace(0, 1, _LEGEND_PX), (12, 1)))
    page.paste(Image.fromarray(bar.astype(np.uint8)), (left, top))
    draw, font, y = ImageDraw.Draw(page), ImageFont.load_default(size=15), top + 16
    draw.text((left, y), "0", _TEXT_COLOUR, font)
    draw.text((left + _LEGEND_PX // 2, y), "canopy height", _TEXT_COLOUR, font, anchor="ma")
    draw.text((left + _LEGEND_PX, y), f"{max_height:g} m", _TEXT_COLOUR, font, anchor="ra")
