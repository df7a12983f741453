"""Numba and CuPy kernels: arrays in, arrays out. Nothing here imports fastcdfg."""
