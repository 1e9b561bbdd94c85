"""The command line of `tools/check_cuda.py`. It imports PyTorch when it runs, and never TensorFlow."""

import argparse
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_BUILD_SCRIPT = Path(__file__).resolve().parents[2] / "tf_ops" / "build.py"
_NEIGHBOR_COUNT = 16


def main() -> None:
    """Build, check and time the kernels. The exit status is 1 for a wrong result, and 2 for a usage error."""
    parser = _create_parser()
    options = parser.parse_args()
    if options.batch < 1 or options.repeats < 0:
        parser.error(f"--batch must be at least 1 and --repeats at least 0, got {options.batch} and {options.repeats}")
    if options.points < (min_point_count := _NEIGHBOR_COUNT * 4 ** (len(options.widths) - 1)):
        parser.error(f"--points must be at least {min_point_count} for these --widths, got {options.points}")
    if any(width not in range(16, 513, 8) for width in options.widths):
        parser.error(f"--widths must be multiples of 8 from 16 to 512, got {options.widths}")
    try:
        import torch
    except ImportError:
        parser.error("PyTorch is not installed")
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    from benchmarks.cuda import layers, ops, step

    builder = runpy.run_path(str(_BUILD_SCRIPT))
    major, minor = torch.cuda.get_device_capability()
    with tempfile.TemporaryDirectory() as directory:
        library_path = Path(directory) / "kernels.so"
        try:
            builder["build_cuda"](library_path, Path(directory), with_adapter=False, architectures=[10 * major + minor])
        except (builder["NoCompilerError"], subprocess.CalledProcessError) as error:
            parser.error(str(error))
        ops.load_kernels(library_path, "cuda")

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    arguments = options.batch, options.points, options.widths, "cuda", options.repeats
    is_correct = True
    # A CUDA graph cannot be captured on the default stream.
    with torch.cuda.stream(torch.cuda.Stream()):
        if options.only != "step":
            is_correct &= layers.check_layers(*arguments)
        if options.only != "layers":
            is_correct &= step.check_step(*arguments, profile=options.profile)
    sys.exit(0 if is_correct else 1)


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Check the CUDA kernels, and time them beside compiled PyTorch.")
    parser.add_argument("--batch", type=int, default=6)
    parser.add_argument("--points", type=int, default=40960)
    parser.add_argument("--widths", type=_parse_widths, default=[16, 64, 128, 256, 512])
    parser.add_argument("--repeats", type=int, default=5, help="0 checks without timing, as for compute-sanitizer")
    parser.add_argument("--only", choices=["layers", "step"], help="check only single layers, or only a training step")
    parser.add_argument("--profile", action="store_true", help="list the slowest GPU kernels of a training step")
    return parser


def _parse_widths(text: str) -> list[int]:
    return [int(width) for width in text.split(",")]
