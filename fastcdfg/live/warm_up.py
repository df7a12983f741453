"""Loading a detector's kernels before a camera connects. Loaded or compiled later, they cost it frames."""

import cv2
import numpy as np

from fastcdfg.descriptors.motion import ASSUMED_FPS
from fastcdfg.detector.detector import Detector
from fastcdfg.video.frame import ArrayPixels, Frame

WARM_UP_SECONDS = 1.5  # of video, since the cues for left objects and tampering look only now and then
MAX_FPS = 120  # A model that states a wrong rate must not make the start endless.
SHAKE_PIXELS = 3  # enough to be stabilized


def warm_up(detector: Detector) -> None:
    """Score the empty scene, shaken and with an object in it, on an analyzer that is then thrown away."""
    model, analyzer = detector.model_, detector.analyzer(still=WARM_UP_SECONDS / 3)
    (height, width), reference = model.view.shape, model.view.reference
    scene = cv2.resize(np.zeros((1, 1), np.uint8) if reference is None else reference, (width, height))
    fps = min(model.fps or ASSUMED_FPS, MAX_FPS)
    count = 2 if model.recipe.uses_network else 2 + round(WARM_UP_SECONDS * fps)
    for number in range(1, count + 1):
        image = np.roll(scene.astype(np.uint8), SHAKE_PIXELS * (number > 2), axis=1)
        image[height // 2 : height * 5 // 8, width // 2 : width * 5 // 8] ^= 128
        analyzer.push(Frame(number, None, ArrayPixels(image)))
