"""Triton kernels for the parts of a frame that are particular to SAM 2.1. Each names its definition."""
