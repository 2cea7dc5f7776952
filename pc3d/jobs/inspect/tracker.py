"""Recognising a defect in the next image, from the way that the bark around it has moved."""

from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from pc3d.evaluation.boxes import pair_boxes
from pc3d.io.images import resize_image
from pc3d.jobs.inspect.detector import Detection, reduced_shape

_KEYPOINT_SIDE = 320  # pixels; keypoints are found in a copy with the area of this square
_MAX_KEYPOINTS = 300
_MIN_INLIERS = 15  # matching keypoints that must agree on a motion
_INLIER_DISTANCE = 2  # pixels of the small copy
_BOX_PADDING = 0.02  # of the image's longer side, so that thin boxes still overlap
_MIN_IOU_IN_VIDEO = 0.2  # for two boxes to be one defect, after a known motion in a video
_MIN_IOU_IN_PHOTOS = 0.5  # the same in photos, or where the motion is not known
_MAX_FRAMES_WITHOUT_MOTION = 5  # for this long, the camera is assumed to stand still
_MIN_DETECTION_RATE = 1 / 3  # of the frames that show its place; a rarer defect is a flicker


@dataclass(frozen=True)
class Keypoints:
    """The ORB keypoints of an image."""

    points: np.ndarray  # (n, 2), in the image's pixels
    descriptors: np.ndarray | None
    scale: float  # the image's pixels along one pixel of the small copy

    @classmethod
    def detect(cls, image: np.ndarray) -> "Keypoints":
        """Find the keypoints in a small copy of an image."""
        small = resize_image(image, reduced_shape(image.shape, _KEYPOINT_SIDE))
        orb = cv2.ORB.create(_MAX_KEYPOINTS, nlevels=3, edgeThreshold=16, fastThreshold=5)
        points, descriptors = orb.detectAndCompute(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), None)
        scale = image.shape[1] / small.shape[1]
        return cls(np.array([point.pt for point in points]) * scale, descriptors, scale)

    def motion_to(self, other: "Keypoints") -> np.ndarray | None:
        """Return the (2, 3) transform to another image, or None if that shows different bark."""
        if self.descriptors is None or other.descriptors is None:
            return None
        matcher = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True)
        matches = matcher.match(self.descriptors, other.descriptors)
        if len(matches) < _MIN_INLIERS:
            return None
        motion, inliers = cv2.estimateAffinePartial2D(
            self.points[[match.queryIdx for match in matches]],
            other.points[[match.trainIdx for match in matches]],
            ransacReprojThreshold=_INLIER_DISTANCE * self.scale,
        )
        return motion if motion is not None and inliers.sum() >= _MIN_INLIERS else None


@dataclass(frozen=True)
class View:
    """A photo or a frame of a video, with the defects that were detected in it."""

    path: Path
    frame: int | None  # None for a photo
    time: float  # seconds
    shape: tuple[int, ...]
    detections: list[Detection]
    picture: str | None  # the name of its annotated copy, or None if no files are written


@dataclass(eq=False)
class Track:
    """One defect, with all its detections."""

    corners: np.ndarray  # (4, 2): its box in the latest image, even if that lies outside the image
    history: list[tuple[View, Detection]] = field(default_factory=list)
    misses: int = 0  # frames that showed its place without a detection

    @property
    def is_steady(self) -> bool:
        """Whether the defect was detected often enough not to be a flicker."""
        return len(self.history) >= _MIN_DETECTION_RATE * (len(self.history) + self.misses)


class Tracker:
    """Links detections into tracks. A track stays active while each image matches the last."""

    def __init__(self) -> None:
        self.tracks: list[Track] = []
        self._active: list[Track] = []
        self._keypoints: Keypoints | None = None
        self._frames_without_motion = 0

    def add(self, view: View, keypoints: Keypoints | None) -> None:
        """Add the detections of the next image to the active tracks, or start new tracks."""
        is_video, knows_motion = view.frame is not None, self._follow_motion(keypoints)
        if not knows_motion and not is_video:
            self._active = []
        # Without a known motion, the image may show another trunk.
        matched = self._match(view, is_same_trunk=is_video and knows_motion)
        self._frames_without_motion = 0 if knows_motion else self._frames_without_motion + 1
        if self._frames_without_motion > _MAX_FRAMES_WITHOUT_MOTION:
            self._active = [*matched.values()]
        for index, detection in enumerate(view.detections):
            left, top, right, bottom = detection.box
            corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)
            if index not in matched:
                matched[index] = Track(corners)
                self.tracks.append(matched[index])
                self._active.append(matched[index])
            matched[index].corners = corners
            matched[index].history.append((view, detection))

    def _follow_motion(self, keypoints: Keypoints | None) -> bool:
        """Move the active tracks into the new image, and return whether it matches the last."""
        previous, self._keypoints = self._keypoints, keypoints
        motion = previous.motion_to(keypoints) if self._active and previous and keypoints else None
        if motion is None:
            return False
        for track in self._active:
            track.corners = track.corners @ motion[:, :2].T + motion[:, 2]
        return True

    def _match(self, view: View, is_same_trunk: bool) -> dict[int, Track]:
        """Return the active track of each detection that has one, and count the others' misses."""
        size = np.array(view.shape[1::-1])
        padding = _BOX_PADDING * size.max() * np.r_[-1, -1, 1, 1]
        corners = np.reshape([track.corners for track in self._active], (-1, 4, 2))
        expected = np.c_[corners.min(1), corners.max(1)]
        clipped, padded = expected.clip(0, np.tile(size, 2)), expected + padding
        near = np.flatnonzero((padded[:, 2:] > 0).all(1) & (padded[:, :2] < size).all(1))
        detected = np.reshape([detection.box for detection in view.detections], (-1, 4))
        min_iou = _MIN_IOU_IN_VIDEO if is_same_trunk else _MIN_IOU_IN_PHOTOS
        pairs = pair_boxes(clipped[near] + padding, detected + padding, min_iou)
        matched = {detection: self._active[near[track]] for track, detection in pairs.tolist()}
        for track, is_in_view in zip(self._active, (expected == clipped).all(1), strict=True):
            if is_same_trunk and is_in_view and track not in matched.values():
                track.misses += 1
        return matched
