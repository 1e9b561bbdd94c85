"""Benchmark each processing step against a peer library: python tools/benchmark.py [NAME...] [--json]."""

import sys
from pathlib import Path

# `benchmarks` is not installed. Its parent is appended, so an installed `randla_ssl` and its kernels take precedence.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from benchmarks.runner import main

if __name__ == "__main__":
    main()
