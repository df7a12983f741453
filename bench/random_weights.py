"""Seeded random VGG weights: as slow as the real ones, and useless as a descriptor."""

import numpy as np

from fastcdfg.descriptors.weights import layer_specs


def random_vgg(name: str) -> dict[str, np.ndarray]:
    """Weights under torchvision's keys, scaled so that activations neither vanish nor grow."""
    random, tensors = np.random.default_rng(0), {}
    for spec in layer_specs(name):
        weight = random.random(spec.shape, np.float32)
        weight -= 0.5
        weight *= np.sqrt(24 / weight[0].size)
        tensors[f"{spec.keys[0]}.weight"] = weight
        tensors[f"{spec.keys[0]}.bias"] = 0.05 * random.standard_normal(len(weight), np.float32)
    return tensors
