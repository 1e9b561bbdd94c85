"""Check and time the CUDA kernels with only nvcc and PyTorch."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.cuda.cli import main

if __name__ == "__main__":
    main()
