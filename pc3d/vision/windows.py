"""The sliding window with which a network covers an image of any size."""

from collections.abc import Iterator

from pc3d.io.images import Window


def sliding_windows(
    shape: tuple[int, ...], size: int, margin: int, offset: tuple[int, int] = (0, 0)
) -> Iterator[tuple[Window, Window]]:
    """Yield the core and the context of each window of an image, row by row.

    The cores are squares of `size` that cover the image without overlap. A context is a core with
    `margin` around it. The network sees the context and only its output for the core is used, so
    there are no seams. The first core starts `offset` rows and columns before the image, which
    lets a caller anchor the windows to the map. Cores and contexts are clipped to the image.
    """
    rows, columns = shape[:2]
    for top in range(-offset[0], rows, size):
        for left in range(-offset[1], columns, size):
            core = Window(left, top, left + size, top + size).widened(0, shape)
            yield core, core.widened(margin, shape)
