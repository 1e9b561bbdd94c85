"""The input, the timer and the error measure that `layers` and `step` share."""

import contextlib
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

NEIGHBOR_COUNT = 16
_CALLS_PER_REPEAT = 10


def generate_points(batch_size: int, point_count: int, device: str) -> Tensor:
    """Sample a curved surface, in strips so that neighbors are near in memory, and on a grid so that distances tie.

    Returns:
        The coordinates, (batch_size, point_count, 3).
    """
    xy = torch.rand(batch_size, point_count, 2, device=device) * 8 - 4
    xy = xy.take_along_dim((xy[..., :1].mul(8).floor() * 8 + xy[..., 1:]).argsort(1), 1)
    return (torch.cat([xy, xy.prod(-1, keepdim=True).sin()], -1) * 256).round() / 256


def convert_to_double(value: Any) -> Any:
    """Return a floating-point tensor as float64, and any other value unchanged."""
    return value.double() if isinstance(value, Tensor) and value.is_floating_point() else value


def compute_relative_error(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """Return the largest ‖actual − expected‖ / ‖expected‖ of any pair of tensors, or NaN if one has a NaN."""
    errors = [(a - b).norm() / b.norm() for a, b in zip(actual, expected, strict=True)]
    return torch.stack(errors).max().item()


@contextlib.contextmanager
def use_tf32(*, enabled: bool) -> Iterator[None]:
    """Allow or forbid TF32 in PyTorch's matrix products and in the CUDA kernels."""
    previous_precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if enabled else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(previous_precision)


def capture_graph(function: Callable[[], Any]) -> Callable[[], None]:
    """Record the GPU work of `function` in a CUDA graph, on the current stream, which must not be the default one.

    Returns:
        A function that replays the work, with no Python or launch overhead between its kernels.
    """
    for _ in range(3):
        function()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        function()
    return graph.replay


def measure_milliseconds(function: Callable[[], Any], repeat_count: int) -> float:
    """Return the time of one call of `function`: the median of `repeat_count` means of 10 calls, after a warm-up."""
    function()
    durations = []
    for _ in range(repeat_count):
        start = torch.cuda.Event(enable_timing=True)
        end = torch.cuda.Event(enable_timing=True)
        torch.cuda.synchronize()
        start.record()
        for _ in range(_CALLS_PER_REPEAT):
            function()
        end.record()
        end.synchronize()
        durations.append(start.elapsed_time(end) / _CALLS_PER_REPEAT)
    return statistics.median(durations)


def format_timings(kernel_milliseconds: float, peer_milliseconds: float) -> str:
    """Return both times and their ratio, as three columns that are 30 characters wide in all."""
    return f"{kernel_milliseconds:12.3f}{peer_milliseconds:10.3f}{peer_milliseconds / kernel_milliseconds:7.1f}x"


TIMING_HEADER = f"{'kernels ms':>12}{'peer ms':>10}{'ratio':>8}"
