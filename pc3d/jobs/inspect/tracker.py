"""Knowing a defect again in the next picture, by how the bark around it has moved."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from pc3d.evaluation.boxes import pair_boxes
from pc3d.io.scenes import resize_image
from pc3d.jobs.inspect.detections import Detection
from pc3d.jobs.inspect.detector import frame_grid

_SIDE, _MARKS, _AGREEING = 320, 300, 15  # pixels to look at; landmarks; those that prove a move
_ROOM = 0.02  # of the picture's side, around boxes, so that thin ones still overlap
_SAME_IN_VIDEO, _SAME_IN_PHOTOS = 0.2, 0.5  # overlaps over union
_BLIND = 5  # frames of a video for which the camera may be taken to stand still
_STEADY = 1 / 3  # of the frames that show its place; what is found in fewer is a flicker


@dataclass(frozen=True)
class Landmarks:
    places: np.ndarray
    looks: np.ndarray | None
    step: float  # of the picture's pixels in one of those that were looked at

    @classmethod
    def of(cls, picture: np.ndarray) -> "Landmarks":
        small = resize_image(picture, frame_grid(picture.shape, _SIDE))
        orb = cv2.ORB.create(_MARKS, nlevels=3, edgeThreshold=16, fastThreshold=5)
        points, looks = orb.detectAndCompute(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), None)
        step = picture.shape[1] / small.shape[1]
        return cls(np.array([one.pt for one in points]) * step, looks, step)

    def move_to(self, other: "Landmarks") -> np.ndarray | None:
        """(2, 3), from its pixels to the other's; None if they do not show the same bark."""
        if self.looks is None or other.looks is None:
            return None
        matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(self.looks, other.looks)
        if len(matches) < _AGREEING:
            return None
        own, theirs = np.array([(one.queryIdx, one.trainIdx) for one in matches]).T
        move, agree = cv2.estimateAffinePartial2D(
            self.places[own], other.places[theirs], ransacReprojThreshold=2 * self.step
        )
        return move if move is not None and agree.sum() >= _AGREEING else None


@dataclass(frozen=True)
class View:
    """A photo or a frame, and what was found in it."""

    source: int  # a place among the files
    frame: int | None  # None for a photo
    time: float
    shape: tuple[int, ...]
    sightings: list[Detection]


@dataclass(eq=False)
class Track:
    """One defect, in all the pictures that show it."""

    place: np.ndarray  # (4, 2): its corners in the latest picture, even if they are off it
    seen: list[tuple[View, Detection]] = field(default_factory=list)
    missed: int = 0  # frames that showed its place without it

    @property
    def is_steady(self) -> bool:
        return len(self.seen) >= _STEADY * (len(self.seen) + self.missed)

    @property
    def whole(self) -> list[tuple[View, Detection]]:
        """The sightings that the picture's edge does not cut, if there are any."""
        return [pair for pair in self.seen if not pair[1].at_edge] or self.seen


class Tracker:
    """Takes pictures in order. A defect is kept in mind for as long as each fits the one before."""

    def __init__(self) -> None:
        self.tracks: list[Track] = []
        self._known: list[Track] = []
        self._landmarks: Landmarks | None = None
        self._blind = 0

    def add(self, view: View, landmarks: Landmarks | None) -> None:
        is_video, has_moved = view.frame is not None, self._move(landmarks)
        if not has_moved and not is_video:
            self._known = []
        # Without a move to go by, it may be another trunk.
        owners = self._owners(view, is_sure=is_video and has_moved)
        self._blind = 0 if has_moved else self._blind + 1
        if self._blind > _BLIND:
            self._known = [*owners.values()]
        for at, sighting in enumerate(view.sightings):
            corners = np.array(sighting.box, float)[[[0, 1], [2, 1], [2, 3], [0, 3]]]
            if at not in owners:
                owners[at] = Track(corners)
                self.tracks.append(owners[at])
                self._known.append(owners[at])
            track = owners[at]
            track.place = corners
            track.seen.append((view, sighting))

    def _move(self, landmarks: Landmarks | None) -> bool:
        """Carry the known defects over to the new picture, if it fits the last."""
        last, self._landmarks = self._landmarks, landmarks
        if not (self._known and last and landmarks) or (move := last.move_to(landmarks)) is None:
            return False
        for track in self._known:
            track.place = track.place @ move[:, :2].T + move[:, 2]
        return True

    def _owners(self, view: View, is_sure: bool) -> dict[int, Track]:
        """For the sightings that are of known defects. Those that are missed are told so."""
        size = np.array(view.shape[1::-1])
        room = _ROOM * size.max() * np.r_[-1, -1, 1, 1]
        places = np.reshape([one.place for one in self._known], (-1, 4, 2))
        expected = np.c_[places.min(1), places.max(1)]
        in_view, wide = expected.clip(0, np.tile(size, 2)), expected + room
        near = np.flatnonzero((wide[:, 2:] > 0).all(1) & (wide[:, :2] < size).all(1))
        found = np.reshape([one.box for one in view.sightings], (-1, 4))
        least = _SAME_IN_VIDEO if is_sure else _SAME_IN_PHOTOS
        pairs = pair_boxes(in_view[near] + room, found + room, least)
        owners = {at: self._known[near[row]] for row, at in pairs.tolist()}
        for row in np.flatnonzero((expected == in_view).all(1) & is_sure):
            self._known[row].missed += self._known[row] not in owners.values()
        return owners
