"""Objects from an ONNX detector: Ultralytics' YOLO and RT-DETR exports, and DETR."""

import re
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy.special import softmax

from fastcdfg.errors import InputError
from fastcdfg.support.devices import brief_error, open_session
from fastcdfg.support.runtime import Runtime
from fastcdfg.tracks.objects.detections import (
    HUMAN,
    PAPER_TYPES,
    VEHICLE,
    FrameObjects,
    objects_from_boxes,
    type_codes,
    type_of_class,
)
from fastcdfg.video import Frame
from fastcdfg.video.clip import check_frame_size
from fastcdfg.video.frame import Shape

YOLO_SIDE, DETR_SIDE = 640, 800
"""In pixels: the longer side that each is given, if its graph leaves the size open."""
YOLO_CUT, DETR_CUT = 0.15, 0.5
"""The least probability that continues a track. DETR's run much higher than YOLO's."""
YOLO_PADDING = 114
"""The grey that Ultralytics pads pictures with in training."""
MAX_OVERLAP = 0.6
"""The IoU above which two boxes of one type are the same object."""
MAX_DETECTIONS = 300
"""The most that are kept from one frame, as in Ultralytics' own code."""
_IMAGENET_MEAN, _IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_COCO_CLASSES, _DETR_CLASSES = 80, 91
# COCO lists a person first, and then a bicycle, car, motorcycle, aeroplane, bus, train, truck and boat.
_COCO_TYPES = {0: HUMAN} | dict.fromkeys([1, 2, 3, 5, 6, 7, 8], VEHICLE)
_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


class NetworkObjects:
    def __init__(self, path: Path, runtime: Runtime) -> None:
        device = runtime.with_chosen_device(needs_onnx=True).device
        self._path, self._session = path, open_session(path, device, runtime.thread_count)
        inputs: list[Any] = self._session.get_inputs() or [None]
        self._input, self._masks = inputs[0], inputs[1:]
        shape = _fixed_sizes(self._input) if self._input else []
        is_image = len(shape) == 4 and shape[1] in (3, None) and self._input.type in _DTYPES
        if not is_image or [mask.name for mask in self._masks] not in ([], ["pixel_mask"]):
            raise InputError(
                f"{path}: a detector must take float pictures of shape (batch, 3, height, width)"
            )
        self._batch, _, self._height, self._width = shape
        check_frame_size(path, self._width or 1, self._height or 1)
        outputs = self._session.get_outputs()
        self._is_detr = len(outputs) > 1 and all(len(output.shape) == 3 for output in outputs[:2])
        metadata = self._session.get_modelmeta().custom_metadata_map
        self._names = [
            name for _, name in re.findall(r"""\d["']?: *(["'])(.*?)\1""", metadata.get("names", ""))
        ]
        self.type_names = list(PAPER_TYPES)

    def detect(self, frame: Frame, shape: Shape) -> FrameObjects:
        if self._is_detr:
            boxes, scores, classes, types = self._run_detr(frame)
        else:
            boxes, scores, classes, types = self._run_ultralytics(frame)
        cut = DETR_CUT if self._is_detr else YOLO_CUT
        is_sound = np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] > 0).all(axis=1)
        kept = np.flatnonzero(is_sound & (scores > cut) & np.isin(classes, list(types)))
        boxes, scores = boxes[kept].astype(float), scores[kept].astype(float)
        names = np.array([types[number] for number in classes[kept].tolist()], str)
        # A van may be both a car and a truck, so overlaps are suppressed by type and not by class.
        corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]]) * YOLO_SIDE
        groups = np.unique(names, return_inverse=True)[1].astype(np.int32)
        best = np.array(
            cv2.dnn.NMSBoxesBatched(corners.tolist(), scores.tolist(), groups.tolist(), 0, MAX_OVERLAP), int
        )[:MAX_DETECTIONS]
        ranks = np.minimum((scores[best] - cut) / (1 - cut), 1)
        codes = type_codes(names[best].tolist(), self.type_names)
        return objects_from_boxes(frame.pixels.rgb(shape), boxes[best], (1, 1), codes, ranks)

    def _run(self, image: np.ndarray) -> list[np.ndarray]:
        batch = self._batch or 1
        feed = {
            self._input.name: np.repeat(image.transpose(2, 0, 1)[None], batch, 0).astype(
                _DTYPES[self._input.type]
            )
        }
        for mask in self._masks:
            sizes = zip(_fixed_sizes(mask), (batch, *image.shape[:2]), strict=False)
            feed[mask.name] = np.ones(
                [fixed or size for fixed, size in sizes], _DTYPES.get(mask.type, np.int64)
            )
        try:
            return [np.asarray(output[0], np.float32) for output in self._session.run(None, feed)[:2]]
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise InputError(f"{self._path}: the detector failed to run ({brief_error(error)})") from error

    def _input_shape(self, frame: Frame, side: int) -> Shape:
        """Sizes that the graph leaves open keep the frame's shape, in the networks' steps of 32 pixels."""
        height, width = (
            32 * -(-size * side // (32 * max(frame.pixels.shape))) for size in frame.pixels.shape
        )
        return self._height or height, self._width or width

    def _types(self, count: int) -> dict[int, str]:
        """Of a general detector's classes, only people and vehicles are kept. A special one keeps all."""
        if self._names:
            types = dict(enumerate(map(type_of_class, self._names)))
            is_general = len(types) >= _COCO_CLASSES and HUMAN in types.values()
            return {n: kind for n, kind in types.items() if not is_general or kind in (HUMAN, VEHICLE)}
        if count in (_COCO_CLASSES, _DETR_CLASSES):
            return {number + (count == _DETR_CLASSES): kind for number, kind in _COCO_TYPES.items()}
        return {number: f"class {number}" for number in range(count)}

    def _run_detr(self, frame: Frame) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[int, str]]:
        image = frame.pixels.rgb(self._input_shape(frame, DETR_SIDE))
        logits, boxes = self._run((image / 255 - _IMAGENET_MEAN) / _IMAGENET_DEVIATION)
        if boxes.shape[1] != 4:
            logits, boxes = boxes, logits
        # DETR's later variants drop its last class, "no object", and score the others differently.
        if boxes.shape != (len(logits), 4) or logits.shape[1] in (1, _COCO_CLASSES, _DETR_CLASSES):
            raise self._unknown_output(logits.shape)
        chances = softmax(logits, axis=1)[:, :-1]
        return boxes, chances.max(axis=1), chances.argmax(axis=1), self._types(chances.shape[1])

    def _run_ultralytics(self, frame: Frame) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[int, str]]:
        shape = np.array(self._input_shape(frame, YOLO_SIDE))
        height, width = (
            np.maximum(np.round(min(shape / frame.pixels.shape) * np.array(frame.pixels.shape)), 1)
            .astype(int)
            .tolist()
        )
        top, left = (shape - (height, width)) // 2
        image = np.full((*shape, 3), YOLO_PADDING, np.uint8)
        image[top : top + height, left : left + width] = frame.pixels.rgb((height, width))
        output, *prototypes = self._run(image / np.float32(255))
        boxes, scores, classes, count = self._decode(output, len(prototypes[0]) if prototypes else 0)
        if boxes.max(initial=0) <= 2:  # RT-DETR gives shares of the input's size.
            boxes = boxes * np.tile(shape[::-1], 2)
        return (
            (boxes - (left, top, 0, 0)) / (width, height, width, height),
            scores,
            classes,
            self._types(count),
        )

    def _decode(
        self, output: np.ndarray, mask_columns: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """Centred boxes, scores, classes and the number of classes, from any of Ultralytics' layouts."""
        if output.ndim != 2:
            raise self._unknown_output(output.shape)
        count, (down, across) = len(self._names) or _COCO_CLASSES, output.shape
        across -= mask_columns
        if down - mask_columns == 4 + count or (
            4 < down < across and across not in (6, 4 + count, 5 + count)
        ):
            # YOLOv8 and YOLO11 have a column for each candidate. Masks or keypoints may follow its classes.
            boxes, chances = output[:4].T, output[4 : down - mask_columns][: len(self._names) or None].T
        elif across == 6 and (output[:, 5] == output[:, 5].round()).all():
            # End-to-end exports, and those with NMS inside, list corners, a score and a class.
            boxes = np.hstack([(output[:, :2] + output[:, 2:4]) / 2, output[:, 2:4] - output[:, :2]])
            return boxes, output[:, 4], output[:, 5].astype(int), count
        elif across == 5 + count:  # YOLOv5 has a score for any object, before the classes.
            boxes, chances = output[:, :4], output[:, 4:5] * output[:, 5:across]
        elif across == 4 + count:
            boxes, chances = output[:, :4], output[:, 4:across]
        else:
            raise self._unknown_output(output.shape)
        return boxes, chances.max(axis=1), chances.argmax(axis=1), chances.shape[1]

    def _unknown_output(self, shape: tuple[int, ...]) -> InputError:
        return InputError(
            f"{self._path}: an output of shape {shape} for each picture is neither an Ultralytics "
            "detector's nor DETR's; write this network's detections to a file, and give that as --objects"
        )


def _fixed_sizes(tensor: Any) -> list[int | None]:
    return [size if isinstance(size, int) and size > 0 else None for size in tensor.shape]
