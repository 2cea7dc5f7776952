"""`defects.csv`: one row for each defect, however many pictures show it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from pc3d.jobs.inspect.detections import Detection, millimetres_a_pixel
from pc3d.jobs.inspect.tracker import Track, View

COLUMNS = {
    "id": "From 1, as on the annotated pictures.",
    "label": "Its class.",
    "confidence": "The mean chance that the model gives its pixels.",
    "file": "The photo or video in which it is nearest to its median size.",
    "frame": "That frame, from 1; blank for a photo.",
    "time_s": "Likewise.",
    "frames": "How many photos or frames it was found in.",
    "area_mm2": "With `--distance` and `--fov`: the median over those that show it whole.",
    "length_mm": "Likewise: its longest chord, or the run of a crack along its bends.",
    "width_mm": "Likewise: the widest circle that fits in it.",
    "area_px": "The same three in pixels.",
    "length_px": "Likewise.",
    "width_px": "Likewise.",
    **dict.fromkeys(
        ("xmin", "ymin", "xmax", "ymax"), "Its box there, in pixels from the top left."
    ),
    "at_edge": "Whether no picture shows it whole, so that it may be larger.",
    "picture": "The annotated picture that shows it.",
}

_KINDS = dict.fromkeys(("label", "file", "frame", "picture"), object) | {"at_edge": bool}
_KINDS |= dict.fromkeys(("id", "frames", "area_px", "xmin", "ymin", "xmax", "ymax"), int)


@dataclass(frozen=True)
class Row:
    number: int
    track: Track
    view: View
    sighting: Detection
    label: str
    pixels: np.ndarray  # area, length and width
    millimetres: np.ndarray  # likewise, or NaN

    @classmethod
    def of(
        cls, number: int, track: Track, classes: list[str], camera: tuple[float, float] | None
    ) -> "Row":
        """`camera` is its distance and field of view."""
        views, sightings = zip(*track.whole, strict=True)
        sizes = np.array([(one.area, one.length, one.width) for one in sightings])
        scales = np.array(
            [millimetres_a_pixel(one.shape, *camera) if camera else np.nan for one in views]
        )
        pixels, metric = np.median(sizes, 0), np.median(sizes * scales[:, None] ** [2, 1, 1], 0)
        usual = int(abs(sizes[:, 0] - pixels[0]).argmin())
        kind = Counter(one.kind for one in sightings).most_common(1)[0][0]
        return cls(number, track, views[usual], sightings[usual], classes[kind], pixels, metric)

    @property
    def caption(self) -> str:
        in_pixels = np.isnan(self.millimetres[0])
        _, length, width = self.pixels if in_pixels else self.millimetres
        return (
            f"{self.number} {self.label}, {length:.0f} x {width:.0f} {'px' if in_pixels else 'mm'}"
        )

    def cells(self, file: str, picture: str | None) -> tuple[object, ...]:
        frame, seen = self.view.frame, self.track.seen
        return (
            self.number,
            self.label,
            round(float(np.median([one.confidence for _, one in seen])), 2),
            file,
            None if frame is None else frame + 1,
            round(self.view.time, 3),
            len(seen),
            *self.millimetres.round(1),
            *self.pixels.round(1),
            *self.sighting.box,
            self.sighting.at_edge,
            picture,
        )


def as_columns(rows: list[tuple[object, ...]]) -> dict[str, np.ndarray]:
    return {
        name: np.array([one[at] for one in rows], _KINDS.get(name, float))
        for at, name in enumerate(COLUMNS)
    }
