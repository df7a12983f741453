"""Turns blobs into objects: joins the fragments of one, and separates several that touch."""

import cv2
import numpy as np

from fastcdfg.tracks.objects.blobs import Blob, find_blobs
from fastcdfg.tracks.objects.detections import GROUP, HUMAN, VEHICLE, CentredBox, Detection
from fastcdfg.tracks.objects.perspective import UPRIGHT, PersonSize
from fastcdfg.tracks.objects.templates import TemplateFitter
from fastcdfg.tracks.objects.track import Track
from fastcdfg.tracks.objects.tracker import Tracker
from fastcdfg_kernels.blobs import count_overlaps

MIN_OBJECT_PIXELS, SURE_OBJECT_PIXELS = 30, 80
"""A smaller blob than the first is no object. Below the second it may be a leaf, so it must travel."""
MIN_PERSON_SHARE = 0.3
"""A blob with less of a person's area at that place is litter, a bird or a piece of shadow."""
CLAIM_SHARE = 0.15
"""The share of a track's predicted box that a blob must fill to be taken as holding that object."""
CLAIM_SECONDS = 1.0
"""A track that has been lost for longer has too vague a place to claim a blob."""
OVERSIZE, UNDERSIZE = 1.3, 0.8
"""One object's size stays within these factors of what is expected of it."""
STRIDE = 0.6
"""In heights: the widest that one person gets."""
FRAGMENT_GAP = 0.1
"""In sizes: the widest gap between parts of one vehicle, such as a windscreen that matches the road."""
GROUP_AREA = 1.35
"""In the areas of one person: the least that two people cover, unless one is nearly hidden."""
VEHICLE_FILL = 0.7
"""A vehicle fills at least this share of its box. People leave gaps between their heads and legs."""
LOOSE_FILL = 0.5
"""Even a vehicle that is seen along a diagonal fills this share of its box."""
BLOCK_FILL = 0.9
"""The share of a block that a vehicle's body fills, in spite of its windows."""
MIN_ALONE_SECONDS = 0.25
"""A track that was seen on its own for this long is known to be an object of its own."""
SHAPE_PRIOR = 0.8
"""The weight of people's usual shape in a person's width. The outline alone swings with every step."""
NESTED_SHARE = 0.6
"""A vehicle's box that lies this far inside another's is a part of the same vehicle."""


class Separator:
    """Call `detect` for each frame, between the tracker's `predict` and `update`."""

    def __init__(self) -> None:
        self.person_size = PersonSize()
        self._fitter: TemplateFitter | None = None
        self.mask = np.zeros((0, 0), np.uint8)  # the last frame's foreground, without noise and shadows

    def detect(
        self, image: np.ndarray, labels: np.ndarray, tracker: Tracker, tracks: list[Track]
    ) -> list[Detection]:
        self._learn(tracks, tracker.elapsed)
        self.mask, runs, count, blobs = find_blobs(labels)
        self._fitter = TemplateFitter(image, self.mask, tracker, self.person_size)
        recent = tracker.seconds - max(CLAIM_SECONDS, 1.5 * tracker.elapsed)
        tracks = [track for track in tracks if track.seen_seconds >= recent]
        if tracks and blobs:
            overlaps = np.zeros((len(tracks), count))
            count_overlaps(runs, np.array([track.box for track in tracks]), overlaps)
            blobs = self._assign_tracks(blobs, tracks, overlaps[:, [blob.number for blob in blobs]])
        return [found for blob in blobs for found in self._objects_in(blob, self._fitter)]

    def _learn(self, tracks: list[Track], elapsed: float) -> None:
        """Learn from the previous frame, now that the tracker has given its detections to tracks."""
        if self._fitter is None:
            return
        self._fitter.learn()
        for track in tracks:
            if track.seen_seconds == self._fitter.seconds and track.is_travelling:
                found = track.record["detection"]
                if width := found["blob_width"]:
                    self.person_size.observe(
                        found["y"] + found["height"] / 2, found["height"], width, elapsed
                    )

    def _assign_tracks(self, blobs: list[Blob], tracks: list[Track], overlaps: np.ndarray) -> list[Blob]:
        """Give each track to the blob that fills most of its box, and join that blob's fragments to it."""
        hosts = [blobs[index] for index in overlaps.argmax(axis=1).tolist()]
        for track, host, pixels in zip(tracks, hosts, overlaps.max(axis=1).tolist(), strict=True):
            usual = self.person_size.area(self.person_size.height_at(track.box.bottom) or 0.0)
            is_fragment = track.box.area < usual / 2 and not track.is_cut
            if track.is_confirmed and not is_fragment and pixels > CLAIM_SHARE * track.box.area:
                host.tracks.append(track)
        kept: dict[int, Blob] = {}
        # Blobs come largest first, so a fragment only ever joins a larger blob.
        for blob, nearest, pixels in zip(
            blobs, overlaps.argmax(0).tolist(), overlaps.max(0).tolist(), strict=True
        ):
            host, is_inside = hosts[nearest], not blob.tracks and pixels > blob.area / 2
            if is_inside and host.number in kept and self._are_one(host, blob, tracks[nearest]):
                host.absorb(blob)
            else:
                kept[blob.number] = blob
        return list(kept.values())

    def _are_one(self, whole: Blob, part: Blob, track: Track) -> bool:
        first, second, joined = whole.box, part.box, whole.box.joined(part.box)
        if track.type == HUMAN:
            height = self.person_size.height_at(joined.bottom) or track.box.height
            return joined.height < OVERSIZE * height and joined.width < STRIDE * height
        gap = max(joined.width - first.width - second.width, joined.height - first.height - second.height)
        is_minor = joined.area < OVERSIZE * first.area or part.area < whole.area / 4
        return is_minor and gap < FRAGMENT_GAP * joined.size

    def _type_of(self, blob: Blob, person_height: float | None) -> str:
        box, fill = blob.box, blob.area / blob.box.area
        if person_height is not None:
            is_small = blob.area < GROUP_AREA * self.person_size.area(person_height)
            if is_small and box.height < OVERSIZE * person_height:
                return HUMAN
            if self._is_bulky(box, person_height):
                return VEHICLE
            if fill < VEHICLE_FILL and UNDERSIZE * person_height < box.height < 2 * person_height:
                return GROUP
        if box.height > UPRIGHT * box.width:
            return HUMAN
        if fill < LOOSE_FILL and box.height > box.width / 2:
            return HUMAN if box.height > OVERSIZE * box.width else GROUP
        return VEHICLE

    def _objects_in(self, blob: Blob, fitter: TemplateFitter) -> list[Detection]:
        box, height = blob.box, self.person_size.height_at(blob.box.bottom)
        kind, is_cut = self._type_of(blob, height), box.touches_edge(self.mask.shape)
        is_short = height is not None and box.height < UNDERSIZE * height and not is_cut
        if separated := self._separate(blob, fitter, kind, is_short):
            return separated
        is_small = height is not None and blob.area < MIN_PERSON_SHARE * self.person_size.area(height)
        if blob.area < MIN_OBJECT_PIXELS or (is_small and not blob.tracks):
            return []
        if kind == GROUP and box.height > UPRIGHT * box.width:
            kind = HUMAN
        if kind == HUMAN and height is not None and not is_cut and not is_short:
            box = box._replace(
                width=box.width + SHAPE_PRIOR * (self.person_size.aspect * box.height - box.width)
            )
        rank = 0.0 if is_short or blob.area < SURE_OBJECT_PIXELS else 1.0
        return [
            Detection(
                box,
                blob.area,
                blob.perimeter,
                kind,
                rank,
                is_cut=is_cut,
                blob_width=0.0 if is_cut else blob.box.width,
                person_height=height or 0.0,
            )
        ]

    def _separate(self, blob: Blob, fitter: TemplateFitter, kind: str, is_short: bool) -> list[Detection]:
        """The objects of a blob that holds several, or part of a person. Empty if it is one whole object."""
        # The first sliver of an entering vehicle looks like anything, so it must not split that vehicle.
        tracks = [
            track for track in blob.tracks if kind != VEHICLE or track.alone_seconds >= MIN_ALONE_SECONDS
        ]
        types = {track.type for track in tracks}
        is_group = kind == GROUP and VEHICLE not in types
        if not (len(tracks) > 1 or is_group or (is_short and HUMAN in types)):
            return []
        found = fitter.place([track for track in tracks if track.type != GROUP or not is_group])
        if self.person_size.is_known and kind != VEHICLE and VEHICLE not in types:
            found += fitter.find_people(blob.box, found)
        elif HUMAN not in types and len(found) > 1:
            found = _stretch_to(blob.box, found)
        if kind == VEHICLE and found and sum(one.box.area for one in found) < blob.area / 2:
            found.append(Detection(blob.box, blob.area, blob.perimeter, kind, is_occluded=True))
        is_wide = blob.box.height < UPRIGHT * blob.box.width
        return found if len(found) > 1 or (HUMAN in types and (is_short or (is_group and is_wide))) else []

    def _is_bulky(self, box: CentredBox, person_height: float) -> bool:
        """Whether a blob holds a solid block as wide as a person is tall, and half as high."""
        block = round(person_height), round(person_height / 2)
        if box.width < block[0]:
            return False
        filled = cv2.boxFilter(self.mask[box.window()], cv2.CV_32F, block, borderType=cv2.BORDER_CONSTANT)
        return bool(filled.max() > BLOCK_FILL)


def _stretch_to(blob: CentredBox, found: list[Detection]) -> list[Detection]:
    """Let vehicles that touch grow and shrink: each side of their blob is a side of the outermost one."""
    corners = np.array([one.box.corners for one in found]).clip(blob.corners[:2] * 2, blob.corners[2:] * 2)
    corners[[*corners[:, :2].argmin(axis=0), *corners[:, 2:].argmax(axis=0)], range(4)] = blob.corners
    for one, sides in zip(found, corners.tolist(), strict=True):
        one.box = CentredBox.from_corners(*sides)
    kept: list[Detection] = []
    for one in sorted(found, key=lambda one: -one.box.area):
        if all(one.box.shared_area(larger.box) < NESTED_SHARE * one.box.area for larger in kept):
            kept.append(one)
    return kept
