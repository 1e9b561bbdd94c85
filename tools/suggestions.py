"""Plot mIoU against the number of random or suggested clicks: python tools/suggestions.py [--model network]."""

import sys
from pathlib import Path

# `benchmarks` is not installed. Its parent is appended, so an installed `randla_ssl` and its kernels take precedence.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from benchmarks.suggestions import main

if __name__ == "__main__":
    main()
