"""Frames with their heat, events and score drawn on, and the video made of them."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import cv2
import numpy as np

from fastcdfg.detector.analyzer import FrameScore
from fastcdfg.detector.model import DetectorModel
from fastcdfg.events import Box, Event
from fastcdfg.support.files import StrPath
from fastcdfg.video import Frame
from fastcdfg.video.writing import mp4_writer, picture_size

Colour = tuple[int, int, int]
"""Blue, green and red."""

KIND_COLOURS: dict[str, Colour] = {
    "motion": (40, 40, 220),
    "presence": (0, 125, 200),
    "left_object": (215, 110, 0),
    "tamper": (150, 40, 130),
}
"""Each is dark enough for white text."""

LABEL_COLOUR: Colour = (80, 130, 20)

_WHITE, _GREY = (255, 255, 255), (60, 60, 60)
_CAPTION_HEIGHT, _TAG_HEIGHT = 32, 18  # pixels
_FAINTEST_HEAT = 0.7  # of the threshold; less is not drawn
_FONT, _TAG_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.45


def event_title(event: Event) -> str:
    """Such as `left object` or `tamper: covered`."""
    return event.kind.replace("_", " ") + (f": {event.reason}" if event.reason else "")


def draw_frame(frame: Frame, result: FrameScore, model: DetectorModel, size: tuple[int, int]) -> np.ndarray:
    """The frame in BGR, at this width and height. Excluded parts are dim, and each box names its kind."""
    picture = cv2.cvtColor(frame.pixels.rgb((size[1], size[0])), cv2.COLOR_RGB2BGR)
    # An event that only the end of its clip confirms is never open, and is drawn as it ends.
    incidents = {
        each.id: each
        for each in (*result.open_events, *result.events)
        if each.kind in ("left_object", "tamper")
    }
    if result.heat is not None:
        # The SVM's threshold is not a heat, but a heat of 1 is the usual speed.
        _add_heat(picture, result.heat / (1.0 if model.recipe.settings else model.threshold))
    if model.view.excluded is not None:
        excluded = cv2.resize(model.view.excluded.view(np.uint8), size, interpolation=cv2.INTER_NEAREST) > 0
        picture[excluded] = picture[excluded] // 3
    height, width = frame.pixels.shape
    marks = [(result.box, result.kind, result.kind)] if result.box and result.kind else []
    marks += [
        (each.box or Box(0, 0, width, height), each.kind, event_title(each)) for each in incidents.values()
    ]
    for box, kind, title in marks:
        left, top, right, bottom = (
            np.rint(np.multiply(box, [size[0] / width, size[1] / height] * 2)).astype(int).tolist()
        )
        cv2.rectangle(picture, (left, top), (right - 1, bottom - 1), KIND_COLOURS[kind], 2)
        # A left object's name goes below, where it does not hide that of an alarm at the same place.
        _tag(picture, title, left, bottom if kind == "left_object" else top - _TAG_HEIGHT, KIND_COLOURS[kind])
    return picture


def _add_heat(picture: np.ndarray, heat: np.ndarray) -> None:
    """Heat runs from yellow, just below an alarm at 1, to red. Only the part that is hot is blended."""
    left, top, width, height = cv2.boundingRect(
        cv2.dilate((heat > _FAINTEST_HEAT).view(np.uint8), np.ones((3, 3)))
    )
    across, down = picture.shape[1] / heat.shape[1], picture.shape[0] / heat.shape[0]
    part = picture[
        round(top * down) : round((top + height) * down),
        round(left * across) : round((left + width) * across),
    ]
    if not part.size:
        return
    heat = heat[top : top + height, left : left + width]
    size, colours = part.shape[1::-1], np.zeros((*heat.shape, 3), np.uint8)
    colours[..., 1], colours[..., 2] = np.interp(heat, [0.8, 1.3], [230, 0]), 255
    opacity = cv2.resize(np.interp(heat, [_FAINTEST_HEAT, 1.1], [0, 0.4]).astype(np.float32), size)
    part[...] = cv2.blendLinear(cv2.resize(colours, size), part, opacity, 1 - opacity)


def _tag(picture: np.ndarray, text: str, left: int, top: int, colour: Colour) -> None:
    """White text on a patch of colour, moved as far as it must be to lie inside the picture."""
    width = cv2.getTextSize(text, _FONT, _TAG_SCALE, 1)[0][0] + 8
    left, top = max(min(left, picture.shape[1] - width), 0), max(min(top, picture.shape[0] - _TAG_HEIGHT), 0)
    picture[top : top + _TAG_HEIGHT, left : left + width] = colour
    cv2.putText(picture, text, (left + 4, top + 13), _FONT, _TAG_SCALE, _WHITE, 1, cv2.LINE_AA)


def _caption(width: int, name: str, result: FrameScore, threshold: float) -> np.ndarray:
    bar = np.tile(
        np.array(KIND_COLOURS[result.kind] if result.kind else _GREY, np.uint8), (_CAPTION_HEIGHT, width, 1)
    )
    plain = "".join(letter for letter in unicodedata.normalize("NFC", name)[:24] if letter.isprintable())
    text = f"{plain}   frame {result.frame}   score {result.score:.2f} / {threshold:.2f}"
    cv2.putText(
        bar, text + f"   ALARM: {result.kind}" * result.alarm, (8, 22), _FONT, 0.55, _WHITE, 1, cv2.LINE_AA
    )
    return bar


@contextmanager
def video_writer(
    path: StrPath, model: DetectorModel, shape: tuple[int, ...], fps: float, labels: Mapping[str, np.ndarray]
) -> Iterator[Callable[[str, Frame, FrameScore], None]]:
    """Yield a function that adds a clip's frame to an H.264 MP4, which is written whole or not at all.

    `labels` says, for the clips that it names, whether each frame is anomalous.
    """
    width, height = size = picture_size(shape)
    with mp4_writer(path, (width, height + _CAPTION_HEIGHT), fps) as write:

        def add(name: str, frame: Frame, result: FrameScore) -> None:
            picture = draw_frame(frame, result, model, size)
            if name in labels and labels[name][result.frame - 1 : result.frame].any():
                _tag(picture, "labelled anomalous", width, 0, LABEL_COLOUR)
            write(np.vstack([picture, _caption(width, name, result, model.threshold)]))

        yield add
