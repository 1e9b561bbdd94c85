"""Check and time each CUDA kernel at each level of the network."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from benchmarks.cuda import ops, peers
from benchmarks.cuda.harness import (
    NEIGHBOR_COUNT,
    TIMING_HEADER,
    capture_graph,
    compute_relative_error,
    convert_to_double,
    format_timings,
    generate_points,
    measure_milliseconds,
    use_tf32,
)
from benchmarks.cuda.kernels import SLOPE

# Against float64. Rounding moves a few activations across zero, which changes their gradients by a factor of 5, so a
# gradient's error is about the square root of the precision.
FLOAT32_TOLERANCE = 1e-3
TF32_TOLERANCE = 5e-2


@dataclass(frozen=True)
class LayerResult:
    """One row of the report. The errors are relative, except kNN's, which count wrong indices."""

    name: str
    float32_error: float
    tf32_error: float
    peer_tf32_error: float
    timings: str

    @property
    def is_correct(self) -> bool:
        """Whether both of the kernel's errors are within their tolerances."""
        return self.float32_error <= FLOAT32_TOLERANCE and self.tf32_error <= TF32_TOLERANCE


def check_layers(batch_size: int, point_count: int, widths: Sequence[int], device: str, repeat_count: int) -> bool:
    """Print each layer's errors and timings.

    Args:
        batch_size: The number of clouds.
        point_count: The number of points at the first level. Each further level has a quarter.
        widths: The width of each level's block.
        device: `cuda`, or `cpu` for emulated kernels.
        repeat_count: The number of timings of each function. With 0, nothing is compiled or timed.

    Returns:
        Whether all errors are within their tolerances.
    """
    print(f"{'':42}{'error':>27}{'forward':>30}{'forward and backward':>30}")
    print(f"{'':42}{'float32':>9}{'TF32':>9}{'peer':>9}{TIMING_HEADER}{TIMING_HEADER}")
    is_correct = True
    for result in _compare_levels(batch_size, point_count, widths, device, repeat_count):
        is_correct &= result.is_correct
        errors = f"{result.float32_error:9.0e}{result.tf32_error:9.0e}{result.peer_tf32_error:9.0e}"
        print(f"{result.name:42}{errors}{result.timings}{'' if result.is_correct else '  WRONG'}", flush=True)
    return is_correct


def _compare_levels(
    batch_size: int, point_count: int, widths: Sequence[int], device: str, repeat_count: int
) -> Iterator[LayerResult]:
    def create_input(*shape: int, scale: float = 1.0) -> Tensor:
        return (torch.randn(shape, device=device) * scale).requires_grad_()

    torch.manual_seed(0)
    xyz = generate_points(batch_size, point_count, device)
    for width in widths:
        size = xyz.shape[1]
        yield _compare_knn(xyz, repeat_count)
        neighbors = ops.knn(xyz, xyz, NEIGHBOR_COUNT)
        sampled_indices = torch.arange(0, size, 4, dtype=torch.int32, device=device).repeat(batch_size, 1)
        half_width = width // 2
        layers = [create_input(count + 1, half_width, scale=count**-0.5) for count in (7, half_width)]
        pool_inputs = [create_input(batch_size, size, half_width), create_input(width, width, scale=width**-0.5)]
        encoded, residual = (create_input(batch_size, size, 2 * width) for _ in range(2))
        cases: list[tuple[str, str, list[Any], list[Tensor]]] = [
            ("max_pool", "", [neighbors, sampled_indices], [encoded]),
            ("batch_norm", "", [SLOPE], [encoded, create_input(2 * width), create_input(2 * width), residual]),
            ("position_moments", "", [xyz, neighbors], layers[:1]),
            ("attentive_pool", ", 1 layer", [xyz, neighbors], [*pool_inputs, layers[0]]),
            ("attentive_pool", ", 2 layers", [xyz, neighbors], [*pool_inputs, *layers]),
        ]
        for op_name, suffix, constants, inputs in cases:
            name = f"{op_name} {batch_size}x{size}x{width}{suffix}"
            yield _compare_op(name, op_name, constants, inputs, repeat_count)
        xyz = xyz[:, ::4].contiguous()


def _compare_knn(xyz: Tensor, repeat_count: int) -> LayerResult:
    batch_size, size, _ = xyz.shape
    query_step = 1 + size // 256
    expected = peers.find_exact_neighbors(xyz, xyz[:, ::query_step], NEIGHBOR_COUNT)
    searches = [functools.partial(module.knn, xyz, xyz, NEIGHBOR_COUNT) for module in (ops, peers)]
    mismatch_count = (searches[0]()[:, ::query_step] != expected).sum().item()
    timings = ""
    if repeat_count:
        with use_tf32(enabled=True):
            timings = format_timings(*(measure_milliseconds(search, repeat_count) for search in searches))
    return LayerResult(f"knn {batch_size}x{size}", mismatch_count, mismatch_count, float("nan"), timings)


def _compare_op(name: str, op_name: str, constants: list[Any], inputs: list[Tensor], repeat_count: int) -> LayerResult:
    def select_outputs(outputs: Any) -> list[Tensor]:
        return [outputs] if isinstance(outputs, Tensor) else [y for y in outputs if y.requires_grad]

    def run_forward(function: Callable[..., Any]) -> None:
        with torch.no_grad():
            function(*constants, *inputs)

    def run_backward(function: Callable[..., Any]) -> list[Tensor]:
        outputs = select_outputs(function(*constants, *inputs))
        return [*outputs, *torch.autograd.grad(outputs, inputs, output_gradients)]

    kernel = getattr(ops, op_name)
    peer = getattr(peers, op_name)
    output_gradients = [torch.randn_like(y) for y in select_outputs(kernel(*constants, *inputs))]
    expected = run_backward(lambda *arguments: peer(*map(convert_to_double, arguments)))
    with use_tf32(enabled=False):
        float32_error = compute_relative_error(run_backward(kernel), expected)
    timings = ""
    with use_tf32(enabled=True):
        tf32_errors = [compute_relative_error(run_backward(function), expected) for function in (kernel, peer)]
        if repeat_count:
            torch.compiler.reset()
            functions = kernel, torch.compile(peer, dynamic=False)
            for run in (run_forward, run_backward):
                replays = [capture_graph(functools.partial(run, function)) for function in functions]
                timings += format_timings(*(measure_milliseconds(replay, repeat_count) for replay in replays))
    return LayerResult(name, float32_error, tf32_errors[0], tf32_errors[1], timings)
