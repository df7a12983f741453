"""Sweeps: every source against every target, over a grid of settings."""
