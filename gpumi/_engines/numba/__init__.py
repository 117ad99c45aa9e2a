"""Tuned CPU kernels. Importing this package imports Numba."""
