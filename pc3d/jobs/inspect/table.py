"""`defects.csv`, which has one row for each defect, however many images show the defect."""

from collections import Counter

import numpy as np

from pc3d.jobs.inspect.tracker import Track

COLUMNS = {
    "id": "The number of the defect, counted from 1, as on the annotated pictures.",
    "label": "The class of the defect.",
    "confidence": "The mean probability that the model gives the defect's pixels.",
    "file": "The photo or video in which the defect is closest to its median size.",
    "frame": "The frame in which it has that size, counted from 1. It is blank for a photo.",
    "time_s": "The time of that frame in the video. It is blank for a photo.",
    "frames": "The number of photos or frames in which the defect was found.",
    "area_mm2": "The area of the defect. Each size is the median over the pictures that show the "
    "whole defect. Sizes in mm need `--distance` and `--fov`.",
    "length_mm": "The longest chord of the defect, or the length of a crack along its bends.",
    "width_mm": "The diameter of the widest circle that fits in the defect.",
    **{
        f"{size}_px": f"The {size} of the defect, in pixels."
        for size in ("area", "length", "width")
    },
    **dict.fromkeys(
        ("xmin", "ymin", "xmax", "ymax"),
        "The defect's bounding box in that photo or frame, in pixels from the top left.",
    ),
    "at_edge": "`True` if no picture shows the whole defect, so the defect may be larger.",
    "picture": "The annotated picture that shows the defect.",
}

_DTYPES = dict.fromkeys(("label", "file", "frame", "picture"), object) | {"at_edge": bool}
_DTYPES |= dict.fromkeys(("id", "frames", "area_px", "xmin", "ymin", "xmax", "ymax"), int)


class Defect:
    """A defect, summarised over all the images that show it. Sizes are area, length and width."""

    def __init__(self, number: int, track: Track, classes: list[str], span_mm: float) -> None:
        """Summarise a track. `span_mm` is the bark along an image's longer side, or NaN."""
        self.number, self.track = number, track
        uncut = [(view, detection) for view, detection in track.history if not detection.at_edge]
        views, detections = zip(*(uncut or track.history), strict=True)
        sizes = np.array([detection.size for detection in detections])
        pixel_mm = np.array([[span_mm / max(view.shape[:2])] for view in views])
        self.size_px = np.median(sizes, 0)
        self.size_mm = np.median(sizes * pixel_mm ** [2, 1, 1], 0)  # NaN without a scale
        typical = int(abs(sizes[:, 0] - self.size_px[0]).argmin())
        self.view, self.detection = views[typical], detections[typical]
        votes = Counter(classes[detection.class_index] for detection in detections)
        self.label = votes.most_common(1)[0][0]

    @property
    def caption(self) -> str:
        """The text beside the defect on an annotated picture."""
        size, unit = (self.size_px, "px") if np.isnan(self.size_mm[0]) else (self.size_mm, "mm")
        return f"{self.number} {self.label}, {size[1]:.0f} x {size[2]:.0f} {unit}"

    def row(self) -> tuple[object, ...]:
        """Return the defect's cells, in the order of `COLUMNS`."""
        confidences = [detection.confidence for _, detection in self.track.history]
        return (
            self.number,
            self.label,
            round(float(np.median(confidences)), 2),
            str(self.view.path),
            None if self.view.frame is None else self.view.frame + 1,
            round(self.view.time, 3),
            len(confidences),
            *self.size_mm.round(1),
            *self.size_px.round(1),
            *self.detection.box,
            self.detection.at_edge,
            self.view.picture,
        )


def as_columns(rows: list[tuple[object, ...]]) -> dict[str, np.ndarray]:
    """Turn rows into typed columns."""
    return {
        name: np.array([row[index] for row in rows], _DTYPES.get(name, float))
        for index, name in enumerate(COLUMNS)
    }
