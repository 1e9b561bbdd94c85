"""The CUDA kernels as differentiable PyTorch operators, which `torch.compile` and CUDA graphs accept.

The functions mirror `randla_ssl.ops`, and have the signatures of their peers in `peers`. Call `load_kernels` first.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.cuda.kernels import CudaKernels

_kernels: CudaKernels


def load_kernels(library_path: Path, device: str) -> None:
    """Make the operators call the kernels in `library_path`.

    Args:
        library_path: The shared library of the kernels.
        device: `cuda`, or `cpu` for emulated kernels.
    """
    global _kernels
    _kernels = CudaKernels(
        library_path,
        allocate=lambda shape, dtype: torch.empty(tuple(shape), dtype=getattr(torch, dtype), device=device),
        get_address=Tensor.data_ptr,
        get_stream=lambda: torch.cuda.current_stream().cuda_stream if device == "cuda" else None,
        is_tf32_allowed=lambda: torch.get_float32_matmul_precision() != "highest",
    )


def knn(support: Tensor, queries: Tensor, k: int) -> Tensor:
    """Return the indices (B, M, k) of the points in `support` (B, N, 3) nearest to `queries` (B, M, 3)."""
    return _kernels.knn(support, queries, k)


def max_pool(neighbors: Tensor, sampled_indices: Tensor, x: Tensor) -> Tensor:
    """Return the maxima (B, M, C) of `x` (B, N, C) over the `neighbors` (B, N, K) of `sampled_indices` (B, M)."""
    return _MaxPool.apply(x, neighbors, sampled_indices)


def position_moments(xyz: Tensor, neighbors: Tensor, *layers: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean (H,) and covariance (H, H) of the position code after 0 or 1 `layers`."""
    if layers:
        return _PositionMoments.apply(xyz, neighbors, *layers)
    mean, covariance = torch.ops.randla.position_moments(xyz, neighbors, [])
    return mean, covariance


def attentive_pool(xyz: Tensor, neighbors: Tensor, features: Tensor, score_kernel: Tensor, *layers: Tensor) -> Tensor:
    """Pool `features` (B, N, H) and the position code after 1 or 2 `layers`, with `score_kernel` (2H, 2H)."""
    feature_kernel, position_kernel = score_kernel.chunk(2)
    second_layer = layers[1] if len(layers) == 2 else None
    feature_scores = features @ feature_kernel
    return _AttentivePool.apply(xyz, neighbors, layers[0], second_layer, features, feature_scores, position_kernel)


def batch_norm(
    slope: float, x: Tensor, gamma: Tensor, beta: Tensor, residual: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return leaky_relu(batch_norm(x) + residual) for `x` (B, N, C), and the batch's mean and variance (C,)."""
    return _BatchNorm.apply(slope, x, gamma, beta, residual)


def _make_contiguous(argument: Any) -> Any:
    if isinstance(argument, list):
        return [tensor.contiguous() for tensor in argument]
    return argument.contiguous() if isinstance(argument, Tensor) else argument


def _define_operator(name: str, schema: str, allocate_outputs: Callable[..., Any]) -> None:
    def call_kernel(*arguments: Any) -> Any:
        return getattr(_kernels, name)(*map(_make_contiguous, arguments))

    torch.library.define(f"randla::{name}", schema)
    torch.library.impl(f"randla::{name}", ("cpu", "cuda"), call_kernel)
    torch.library.register_fake(f"randla::{name}", allocate_outputs)


def _allocate_like(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in tensors]


def _allocate_moments(xyz: Tensor, _neighbors: Tensor, layers: Sequence[Tensor]) -> list[Tensor]:
    width = layers[0].shape[1] if layers else 7
    return [xyz.new_empty(width), xyz.new_empty(width, width)]


def _drop_missing(*tensors: Tensor | None) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor is not None]


_MAX_POOL = "Tensor x, Tensor neighbors, Tensor sampled_indices"
_POSITIONS = "Tensor xyz, Tensor neighbors, Tensor[] layers"
_define_operator(
    "max_pool",
    f"({_MAX_POOL}) -> Tensor",
    lambda x, _neighbors, sampled_indices: x.new_empty(*sampled_indices.shape, x.shape[2]),
)
_define_operator("max_pool_grad", f"({_MAX_POOL}, Tensor y, Tensor dy) -> Tensor", lambda x, *_: x.new_empty(x.shape))
_define_operator("position_moments", f"({_POSITIONS}) -> Tensor[]", _allocate_moments)
_define_operator(
    "position_moments_grad",
    f"({_POSITIONS}, Tensor affine) -> Tensor[]",
    lambda _xyz, _neighbors, layers, _affine: _allocate_like(layers),
)
_define_operator(
    "attentive_pool",
    f"({_POSITIONS}, Tensor[] inputs) -> Tensor",
    lambda _xyz, _neighbors, _layers, inputs: _allocate_like(inputs)[1],
)
_define_operator(
    "attentive_pool_grad",
    f"({_POSITIONS}, Tensor[] inputs, Tensor y, Tensor dy) -> Tensor[]",
    lambda _xyz, _neighbors, layers, inputs, *_: _allocate_like([*layers, *inputs]),
)
_define_operator(
    "batch_norm", "(Tensor[] inputs, float slope) -> Tensor[]", lambda inputs, _: _allocate_like(inputs[:3])
)
_define_operator(
    "batch_norm_grad",
    "(Tensor[] inputs, float slope, Tensor mean, Tensor variance, Tensor dy) -> Tensor[]",
    lambda inputs, *_: _allocate_like(inputs),
)


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, neighbors: Tensor, sampled_indices: Tensor) -> Tensor:
        y = torch.ops.randla.max_pool(x, neighbors, sampled_indices)
        context.save_for_backward(x, neighbors, sampled_indices, y)
        return y

    @staticmethod
    def backward(context: Any, dy: Tensor) -> Any:
        return torch.ops.randla.max_pool_grad(*context.saved_tensors, dy), None, None


class _PositionMoments(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, xyz: Tensor, neighbors: Tensor, layer: Tensor) -> tuple[Tensor, Tensor]:
        mean, covariance = torch.ops.randla.position_moments(xyz, neighbors, [layer])
        context.save_for_backward(xyz, neighbors, layer, mean)
        return mean, covariance

    @staticmethod
    def backward(context: Any, dmean: Tensor, dcovariance: Tensor) -> Any:
        xyz, neighbors, layer, mean = context.saved_tensors
        symmetric = dcovariance + dcovariance.T
        affine = torch.cat([symmetric, dmean[None] - mean[None] @ symmetric]) / neighbors.numel()
        return None, None, torch.ops.randla.position_moments_grad(xyz, neighbors, [layer], affine)[0]


class _AttentivePool(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        xyz: Tensor,
        neighbors: Tensor,
        first_layer: Tensor,
        second_layer: Tensor | None,
        features: Tensor,
        feature_scores: Tensor,
        position_kernel: Tensor,
    ) -> Tensor:
        layers = _drop_missing(first_layer, second_layer)
        inputs = [features, feature_scores, position_kernel]
        y = torch.ops.randla.attentive_pool(xyz, neighbors, layers, inputs)
        context.save_for_backward(xyz, neighbors, y, *layers, *inputs)
        return y

    @staticmethod
    def backward(context: Any, dy: Tensor) -> Any:
        xyz, neighbors, y, *tensors = context.saved_tensors
        gradients = torch.ops.randla.attentive_pool_grad(xyz, neighbors, tensors[:-3], tensors[-3:], y, dy)
        dsecond_layer = gradients[1] if len(gradients) == 5 else None
        return None, None, gradients[0], dsecond_layer, *gradients[-3:]


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, slope: float, x: Tensor, gamma: Tensor, beta: Tensor, residual: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        inputs = _drop_missing(x, gamma, beta, residual)
        y, mean, variance = torch.ops.randla.batch_norm(inputs, slope)
        context.slope = slope
        context.save_for_backward(mean, variance, *inputs)
        context.mark_non_differentiable(mean, variance)
        return y, mean, variance

    @staticmethod
    def backward(context: Any, dy: Tensor, _dmean: Tensor, _dvariance: Tensor) -> Any:
        mean, variance, *inputs = context.saved_tensors
        gradients = torch.ops.randla.batch_norm_grad(inputs, context.slope, mean, variance, dy)
        dresidual = gradients[3] if len(gradients) == 4 else None
        return None, *gradients[:3], dresidual
