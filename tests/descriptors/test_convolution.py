import os
import re
import subprocess
import sys

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastcdfg_kernels import simd
from fastcdfg_kernels.dense import BLOCK_ROWS, PANEL, dense_relu, multiply, pack_blocks, words_shape
from fastcdfg_kernels.winograd import convolve, convolve_grey, pack_filters
from fastcdfg_kernels.workspace import Workspace
from tests import naive
from tests.samples import relative_error

SPACE = Workspace(1 << 22)


def run(images, filters, bias, pool):
    count, height, width, _ = images.shape
    out = np.full((count, height >> pool, width >> pool, len(bias)), np.nan, np.float32)
    convolve(images, pack_filters(filters), bias, pool, out, SPACE)
    return out


def layer(seed, shape, outputs, scale=1.0):
    random = np.random.default_rng(seed)
    parts = scale * random.standard_normal(shape).clip(0), random.standard_normal((outputs, shape[3], 3, 3))
    return [part.astype(np.float32) for part in (*parts, scale * random.standard_normal(outputs))]


def run_with_empty_cache(script, folder):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.tuples(st.integers(1, 3), st.integers(1, 19), st.integers(1, 19), st.sampled_from([32, 64, 96])),
    st.sampled_from([32, 64, 160]),
    st.booleans(),
    st.sampled_from([1e-6, 1.0, 1e6]),
)
def test_convolution_matches_the_direct_sum(shape, outputs, pool, scale):
    shape = (shape[0], shape[1] << pool, shape[2] << pool, shape[3])
    parts = layer(sum(shape), shape, outputs, scale)
    assert relative_error(run(*parts, pool), naive.convolution(*parts, pool)) < 1e-3


def test_rows_in_line_with_the_weights_do_not_overflow():
    rows = np.stack([np.ones(25088), np.eye(1, 25088)[0], np.zeros(25088)]).astype(np.float32)
    matrix = np.resize(rows, (32, 25088))
    found = dense_relu(rows, pack_blocks([matrix], *matrix.shape), np.zeros(32, np.float32))
    np.testing.assert_allclose(found, rows @ matrix.T, rtol=5e-3)


@pytest.mark.parametrize("count", [1, 6, 13])
def test_dense_layer_matches_the_product(count):
    random = np.random.default_rng(count)
    rows, matrix, bias = (
        random.standard_normal(shape, np.float32) for shape in ((count, 256), (96, 256), 96)
    )
    expected = np.maximum(rows.astype(float) @ matrix.T + bias, 0)
    assert relative_error(dense_relu(rows, pack_blocks([matrix], *matrix.shape), bias), expected) < 5e-4


def test_an_image_does_not_depend_on_its_batch():
    images, filters, bias = layer(0, (5, 14, 14, 64), 64)
    assert np.array_equal(run(images, filters, bias, True)[3], run(images[3:4], filters, bias, True)[0])


@pytest.mark.parametrize("pool", [False, True])
def test_a_band_with_its_neighbouring_rows_equals_that_part_of_the_image(pool):
    images, filters, bias = layer(0, (1, 16, 10, 32), 256)
    whole = run(images, filters, bias, pool)
    assert relative_error(whole, naive.convolution(images, filters, bias, pool)) < 1e-3
    expected = whole[:, 4 >> pool : 12 >> pool]
    band = np.empty_like(expected)
    convolve(images[:, 3:13].copy(), pack_filters(filters), bias, pool, band, SPACE)
    assert np.array_equal(band, expected)


def test_grey_layer_takes_its_bias_by_border():
    image, filters, _ = layer(1, (1, 5, 7, 1), 64)
    bias = np.random.default_rng(2).standard_normal((3, 3, 64), np.float32)
    out = np.empty((5, 7, 64), np.float32)
    convolve_grey(np.pad(image[0, ..., 0], 1), filters[:, 0].transpose(1, 2, 0).copy(), bias, out)
    by_pixel = bias[[0, 1, 1, 1, 2]][:, [0, 1, 1, 1, 1, 1, 2]]
    np.testing.assert_allclose(out, naive.convolution(image, filters, by_pixel, False)[0], atol=1e-5)


def test_shapes_that_do_not_fit_never_reach_the_kernels():
    images, filters, bias = layer(0, (1, 8, 8, 64), 64)
    with pytest.raises(ValueError, match="do not fit"):
        run(images[..., :32].copy(), filters, bias, False)
    with pytest.raises(ValueError, match="wrong shape"):
        convolve(images, pack_filters(filters), bias, True, np.empty_like(images), SPACE)
    with pytest.raises(ValueError, match="multiples"):
        pack_filters(np.ones((30, 30, 3, 3), np.float32))


def multiplying_loop(instruction):
    """The shortest loop of `multiply` that holds the instruction, from its label to its branch."""
    rows, weights = np.ones((1, 32), np.float32), pack_blocks([np.ones((32, 32))], 32, 32)
    arguments = np.zeros(words_shape(1, 1, 32), np.int32), rows, 1, *weights, rows
    signature = tuple(map(numba.typeof, arguments))
    # Code that comes from the cache has no assembly, so the kernel is compiled again with its own options.
    fresh = numba.jit(**multiply.targetoptions | {"no_cpython_wrapper": True})(multiply.py_func)
    fresh.compile(signature)
    loops = re.findall(r"^(?=(\.?LBB\w+):(.*?\s\1)$)", fresh.inspect_asm(signature), re.M | re.S)
    body = min((body for _, body in loops if re.search(instruction, body)), key=len)
    return re.findall(r"^\t([a-z].*)", body, re.M)


@pytest.mark.skipif(not simd.IS_ARM, reason="needs an Arm CPU, which .ci/emulated provides")
def test_arm_takes_at_most_three_instructions_for_eight_products():
    loop = multiplying_loop("smlal")
    products = 4 * sum(line.startswith("smlal") for line in loop)
    print(f"{len(loop)} instructions for {products} products")
    assert products == BLOCK_ROWS * PANEL * 2 * simd.PAIRS_PER_STEP
    assert len(loop) <= 3 * products / 8
    assert not [line for line in loop if line.startswith("st") or "[sp" in line], "registers are spilled"


@pytest.mark.skipif("avx2" not in simd.CPU_FEATURES, reason="needs AVX2")
def test_x86_multiplies_in_pairs_and_keeps_its_sums_in_registers():
    loop = multiplying_loop("vpmaddwd|vpdpwssd")
    assert sum(line.startswith(("vpmaddwd", "vpdpwssd")) for line in loop) >= 2 * BLOCK_ROWS
    assert not [line for line in loop if "(%rsp)" in line and "mm" in line]


@pytest.mark.parametrize(
    ("machine", "feature", "lanes"), [("x86_64", "", 4), ("x86_64", "+avx512bw", 16), ("aarch64", "", 4)]
)
def test_other_vector_layouts(machine, feature, lanes, tmp_path):
    """The layout follows names that LLVM does not see, so any CPU can run every layout."""
    script = f"""
from unittest.mock import patch
import numba
with patch("numba.config.CPU_FEATURES", "{feature}"), patch("platform.machine", lambda: "{machine}"):
    from fastcdfg_kernels import simd
assert simd.LANES == {lanes}
from tests.descriptors import test_convolution as tests
for pool in (False, True):
    parts = tests.layer(0, (2, 14, 10, 64), 96)
    assert tests.relative_error(tests.run(*parts, pool), tests.naive.convolution(*parts, pool)) < 1e-3
tests.test_dense_layer_matches_the_product(13)
tests.test_grey_layer_takes_its_bias_by_border()
"""
    run_with_empty_cache(script, tmp_path)


def test_a_first_run_compiles_in_another_process_and_a_second_starts_none(tmp_path):
    script = """
from unittest.mock import patch
from fastcdfg.descriptors import int16_compiling
from fastcdfg_kernels import dense, winograd
int16_compiling.precompile_convolution()
with patch("subprocess.Popen", side_effect=AssertionError):
    int16_compiling.precompile_convolution()
int16_compiling._run_each_kernel()
for kernel in (winograd._convolve, winograd._convolve_grey, dense.multiply, dense._pack_panels):
    assert kernel.stats.cache_hits and not kernel.stats.cache_misses, kernel
"""
    run_with_empty_cache(script, tmp_path)
