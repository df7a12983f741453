"""Finds the objects inside a blob that holds several, by fitting a template of each to its pixels."""

import math
from typing import NamedTuple

import numpy as np

from fastcdfg.tracks.objects.detections import HUMAN, CentredBox, Detection
from fastcdfg.tracks.objects.perspective import PERSON_FILL, PersonSize
from fastcdfg.tracks.objects.track import Track
from fastcdfg.tracks.objects.tracker import Tracker
from fastcdfg_kernels import appearance, linking
from fastcdfg_kernels.appearance import COVER, FREE, TEMPLATE_SHAPE

RESIZE_SECONDS = 0.5
"""How quickly a partly hidden person's box takes the size that people have at that place."""
REACH = 0.3
"""In sizes: how far from its predicted place an object is looked for."""
STIFFNESS = 0.25
"""The share of a perfect fit that is given up to stay at the predicted place, and not a reach away."""
COLOUR_WEIGHT = 0.7
"""The share of a pixel's support that depends on its colour. The rest comes from being foreground."""
MIN_SUPPORT = 0.35
"""The share of a template that must lie on foreground, whether its own or a nearer object's."""
CLEAR_SHARE = 0.6
"""An object is plainly there when this share of its template lies on pixels that nothing else explains."""
GLIMPSE_SHARE = 0.15
"""This share is enough for HIDDEN_SECONDS afterwards."""
HIDDEN_SECONDS = 0.5
"""The time it takes to pass behind someone. A track that stays hidden for longer may be a duplicate."""
MAX_BESIDE_HEAD = 0.35
"""The share of the air beside a head that may be unexplained foreground, such as a neighbour's shoulder."""
BODY_COVER, OUTLINE_COVER = 0.4, 0.1
"""A template's cells with this much cover are the object's body, and its body with its swinging limbs."""


class _Fit(NamedTuple):
    score: float
    free: float
    taken: float
    box: tuple[float, float, float, float]


def _silhouette() -> np.ndarray:
    """A template of anyone: an upright oval, with no colours."""
    rows, columns, _ = TEMPLATE_SHAPE
    y, x = np.meshgrid(np.linspace(-0.95, 0.95, rows), np.linspace(-0.9, 0.9, columns), indexing="ij")
    template = np.zeros(TEMPLATE_SHAPE, np.float32)
    template[..., COVER] = np.clip(1.5 * (1 - x**2 - y**4), 0, 1)
    return template


def _beside_head() -> np.ndarray:
    """A template of the air on both sides of a head, in a box of twice a person's width."""
    template = np.zeros(TEMPLATE_SHAPE, np.float32)
    template[:3, [1, 2, 7, 8], COVER] = 1
    return template


_SILHOUETTE, _BESIDE_HEAD = _silhouette(), _beside_head()


class TemplateFitter:
    """Works on one frame: an RGB `image`, and a `mask` of bytes that is 1 on its foreground."""

    def __init__(
        self, image: np.ndarray, mask: np.ndarray, tracker: Tracker, person_size: PersonSize
    ) -> None:
        self._image, self._mask, self._tracker, self._person_size = image, mask, tracker, person_size
        self.seconds, self._foreground = tracker.seconds, mask.copy()

    def learn(self) -> None:
        """Update the templates of the tracks that were detected in this frame."""
        linking.learn_templates(
            self._tracker.tracks, self._image, self._mask, self.seconds, self._tracker.elapsed
        )

    def place(self, tracks: list[Track]) -> list[Detection]:
        """Find each of the tracks. The best fit is taken to be in front, so it claims its pixels first."""
        found, now = [], self.seconds
        fits = {track: self._fit(track) for track in tracks}
        while fits:
            track = max(fits, key=fits.__getitem__)
            fit = fits.pop(track)
            if fit.free >= CLEAR_SHARE:
                track.record["visible_seconds"] = now
            may_hide = now - track.record["visible_seconds"] < min(HIDDEN_SECONDS, track.age)
            if fit.free < (GLIMPSE_SHARE if may_hide else CLEAR_SHARE) or fit.free + fit.taken < MIN_SUPPORT:
                continue
            appearance.take_pixels(track.record["template"], self._foreground, fit.box, BODY_COVER)
            box, last = CentredBox(*fit.box), track.record["detection"]
            found.append(
                Detection(
                    box, last["area"], last["perimeter"], track.type, is_occluded=True, owner=track.index
                )
            )
            fits |= {
                other: self._fit(other) for other in fits if box.shared_area(CentredBox(*fits[other].box))
            }
        return found

    def _fit(self, track: Track) -> _Fit:
        x, y, width, height = track.box
        if track.type == HUMAN and (usual := self._person_size.height_at(track.box.bottom)):
            rate = -math.expm1(-self._tracker.elapsed / RESIZE_SECONDS)
            width += rate * (usual * self._person_size.aspect - width)
            height += rate * (usual - height)
        reach = REACH * track.box.size + math.sqrt(track.position_variance) / 2
        scene = track.record["template"], self._image, self._foreground
        box = appearance.find_template(
            *scene, (x, y, width, height), (reach, reach), STIFFNESS, COLOUR_WEIGHT
        )
        return _Fit._make((*appearance.template_match(*scene, box, COLOUR_WEIGHT), box))

    def find_people(self, blob: CentredBox, known: list[Detection]) -> list[Detection]:
        """Fit silhouettes to the part of a blob that the `known` objects leave unexplained."""
        window, found = blob.window(), list[Detection]()
        unexplained = np.zeros_like(self._foreground)
        unexplained[window] = self._foreground[window]
        for one in known:
            appearance.take_pixels(_SILHOUETTE, unexplained, tuple(one.box), OUTLINE_COVER)
        scene = _SILHOUETTE, self._image, unexplained
        while len(rows := np.nonzero(unexplained[window] == FREE)[0]):
            height = self._person_size.height_around(window[0].start + float(rows.mean()))
            width = height * self._person_size.aspect
            if len(rows) < CLEAR_SHARE * PERSON_FILL * width * height:
                break
            reach = max(blob.width - width, width) / 2, max(blob.height - height, width) / 2
            box = appearance.find_template(*scene, (blob.x, blob.y, width, height), reach, 0.0, 0.0)
            if appearance.template_match(*scene, box, 0.0)[1] < CLEAR_SHARE:
                break
            # A vehicle or a patch of light would hold silhouettes too, but it has no heads.
            around = (*box[:2], 2 * width, height)
            if (
                appearance.template_match(_BESIDE_HEAD, self._image, unexplained, around, 0.0)[1]
                > MAX_BESIDE_HEAD
            ):
                break
            appearance.take_pixels(_SILHOUETTE, unexplained, box, OUTLINE_COVER)
            area, perimeter = PERSON_FILL * width * height, 2 * (width + height)
            found.append(Detection(CentredBox(*box), area, perimeter, HUMAN, is_occluded=True))
            if np.count_nonzero(unexplained[window] == FREE) == len(rows):
                break
        return found
