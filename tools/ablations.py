"""Run both papers' ablations with several seeds: python tools/ablations.py. See docs/reproducing.md."""

import sys
from pathlib import Path

# `benchmarks` is not installed. Its parent is appended, so an installed `randla_ssl` and its kernels take precedence.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from benchmarks.ablations.cli import main

if __name__ == "__main__":
    main()
