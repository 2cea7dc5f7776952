"""The frames of a video are read, and turned upright as its header says."""

import itertools
import os
from collections.abc import Container, Iterator
from pathlib import Path

import cv2
import numpy as np

from pc3d.errors import DamagedError

VIDEO_SUFFIXES = ".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mts", ".mpg", ".mpeg", ".wmv"

_MAX_FAILURES = 100  # this many unreadable frames in a row end a video
_COUNT_TOLERANCE = 0.02  # share of the frame count, which a header may have only estimated
_MAX_LISTED_GAPS = 10  # in a message


class Video:
    """A video file. `count` is the number of frames that its header claims."""

    def __init__(self, path: Path) -> None:
        # FFmpeg is silenced, because pc3d reports the same faults in one line.
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        self.path = path
        capture = self._open()
        is_readable = capture.grab()
        self.count = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 1)
        self._frame_rate = capture.get(cv2.CAP_PROP_FPS)
        self._times: list[float] = []  # seconds, of each frame that has been read
        capture.release()
        if not is_readable:
            raise DamagedError(f"{path}: not a video, or the file is damaged")

    def frames(
        self, only: Container[object] | None = None
    ) -> Iterator[tuple[int, float, np.ndarray]]:
        """Yield the index, seconds and RGB of each readable frame, or of the frames in `only`."""
        capture, failures, self._times = self._open(), 0, []
        try:
            while failures < _MAX_FAILURES:
                if not capture.grab():
                    failures += 1
                    continue
                failures, index = 0, len(self._times)
                self._times.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
                if only is None or index in only:
                    is_decoded, bgr = capture.retrieve()
                    if is_decoded:
                        yield index, self._times[-1], cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
        finally:
            capture.release()

    def faults(self) -> list[str]:
        """Return a message about the missing frames, if any, once `frames` has run to the end."""
        if len(self._times) >= self.count:
            return []
        numbers = np.rint(np.multiply(self._times, self._frame_rate)).astype(int) + 1
        neighbours = itertools.pairwise([0, *numbers, self.count + 1])
        gaps = [(before + 1, after - 1) for before, after in neighbours if after - before > 1]
        if gaps and gaps[-1][0] > max(numbers.max(), (1 - _COUNT_TOLERANCE) * self.count - 1):
            gaps.pop()
        spans = [f"{first} to {last}" if last > first else str(first) for first, last in gaps]
        if len(spans) > _MAX_LISTED_GAPS:
            spans[_MAX_LISTED_GAPS:] = ["and others"]
        message = f"of the video's {self.count:,} frames, {', '.join(spans)} cannot be read"
        return [f"{self.path}: {message}"] if gaps else []

    def _open(self) -> cv2.VideoCapture:
        capture = cv2.VideoCapture(str(self.path.absolute()), cv2.CAP_FFMPEG)
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        return capture
