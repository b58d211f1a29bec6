"""Vectorised kernels on every core of the CPU."""
