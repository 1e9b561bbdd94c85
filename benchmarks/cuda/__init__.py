"""Checks and timings of the CUDA kernels, through PyTorch. They run under Python 3.12 too."""
