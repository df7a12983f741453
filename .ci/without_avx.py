"""A small job for each compiled library and for the vector kernels, which `emulated` runs on an old CPU.

An instruction that the CPU lacks ends the process. The demo would cover more, but takes minutes there.
"""

import tempfile
from pathlib import Path

import av
import cv2
import numpy as np
import polars as pl
import scipy.linalg
import shapely
import xxhash

from bench.small_network import write_network
from fastcdfg.descriptors.session import OnnxNetwork
from fastcdfg_kernels.dense import pack_blocks, packed_products
from fastcdfg_kernels.simd import CPU_FEATURES

assert "sse4.2" in CPU_FEATURES and "avx" not in CPU_FEATURES, "this CPU is not an old one"
matrix = np.random.default_rng(0).random((32, 32), np.float32)
square = matrix @ matrix.T
np.testing.assert_allclose(packed_products(matrix, pack_blocks([matrix], 32, 32)), square, rtol=1e-3)
np.testing.assert_allclose(scipy.linalg.eigvalsh(square).sum(), square.trace(), rtol=1e-3)
assert pl.read_csv(b"x\n2\n1\n").sort("x")["x"].to_list() == [1, 2]
assert shapely.box(0, 0, 2, 2).intersection(shapely.box(1, 1, 3, 3)).area == 1
assert xxhash.xxh3_64_hexdigest(b"") == "2d06800538d394c2"
with tempfile.TemporaryDirectory() as folder:
    with av.open(video := Path(folder, "grey.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=25, width=128, height=96)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((96, 128), 100, np.uint8), "gray")))
        container.mux(stream.encode())
    with av.open(video) as container:
        frame = cv2.resize(next(container.decode()).to_ndarray(format="gray"), (64, 48))
    assert abs(frame.mean() - 100) < 2
    assert OnnxNetwork(write_network(Path(folder, "small.onnx")), "cpu", 1).run(frame[None]).any()
print("a CPU without AVX runs the libraries and the vector kernels")
