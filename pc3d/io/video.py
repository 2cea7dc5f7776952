"""The frames of a video, upright as its header says."""

import os
from collections.abc import Container, Iterator
from pathlib import Path

import cv2
import numpy as np

from pc3d.errors import DamagedError

VIDEO_SUFFIXES = ".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mts", ".mpg", ".mpeg", ".wmv"

_PATIENCE = 100  # unreadable frames in a row that end a video
_SLACK = 0.02  # of its length, which a header may have only estimated


class Video:
    def __init__(self, path: Path) -> None:
        # What FFmpeg would print, pc3d says in one line.
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        self.path, capture = path, _opened(path)
        is_readable = capture.grab()
        self.count = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 1)
        self._rate = capture.get(cv2.CAP_PROP_FPS)
        self._times: list[float] = []
        capture.release()
        if not is_readable:
            raise DamagedError(f"{path}: not a video, or a damaged one")

    def frames(
        self, only: Container[object] | None = None
    ) -> Iterator[tuple[int, float, np.ndarray]]:
        """Each readable frame's place among those, its time in seconds, and its RGB."""
        capture, failures, self._times = _opened(self.path), 0, []
        try:
            while failures < _PATIENCE:
                if not capture.grab():
                    failures += 1
                    continue
                failures, at = 0, len(self._times)
                self._times.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
                if (only is None or at in only) and (taken := capture.retrieve())[0]:
                    yield at, self._times[-1], cv2.cvtColor(taken[1], cv2.COLOR_BGR2RGB)
        finally:
            capture.release()

    def faults(self) -> list[str]:
        """Once it has been gone through: the frames that its header promises, and it lacks."""
        if len(self._times) >= self.count:
            return []
        read = np.rint(np.multiply(self._times, self._rate)).astype(int) + 1
        ends = np.r_[0, read, self.count + 1]
        gaps = [(low + 1, high - 1) for low, high in zip(ends, ends[1:]) if high - low > 1]  # noqa: B905, RUF007
        if gaps and gaps[-1][0] > max(read.max(), (1 - _SLACK) * self.count - 1):
            gaps.pop()
        named = ", ".join(f"{low}" + f" to {high}" * int(high > low) for low, high in gaps[:10])
        more = " and others" * (len(gaps) > 10)
        return [f"{self.path}: of its {self.count:,} frames, {named}{more} cannot be read"] * bool(
            gaps
        )


def _opened(path: Path) -> cv2.VideoCapture:
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    return capture
