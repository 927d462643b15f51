"""Triton kernels for the layers that any model has. `ops/fusion.py` decides when they run."""
