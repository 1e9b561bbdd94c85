"""The literal layers in PyTorch: the peers of `ops`, whose docstrings give the shapes."""

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.cuda.kernels import EPSILON, SLOPE

_MAX_DISTANCE_COUNT = 2**28


def gather_rows(x: Tensor, indices: Tensor) -> Tensor:
    """Return the rows (B, ..., C) of `x` (B, N, C) at `indices` (B, ...)."""
    batch_indices = torch.arange(len(x), device=x.device).view(-1, *[1] * (indices.ndim - 1))
    return x[batch_indices, indices]


def knn(support: Tensor, queries: Tensor, k: int) -> Tensor:
    """Search with `cdist` and `topk`, in chunks of queries whose distances fit in 1 GB."""
    chunks = queries.split(max(1, _MAX_DISTANCE_COUNT // (support.shape[0] * support.shape[1])), 1)
    return torch.cat([torch.cdist(chunk, support).topk(k, largest=False).indices for chunk in chunks], 1).int()


def find_exact_neighbors(support: Tensor, queries: Tensor, k: int) -> Tensor:
    """Search with the rounding and the tie rule of `randla_ssl.ops.neighbors.knn`."""
    x, y, z = (support[:, None] - queries[:, :, None]).square().unbind(-1)
    return (x + y + z).argsort(dim=-1, stable=True)[..., :k]


def max_pool(neighbors: Tensor, sampled_indices: Tensor, x: Tensor) -> Tensor:
    """Take the maximum of the gathered neighbors."""
    return gather_rows(x, gather_rows(neighbors, sampled_indices)).amax(2)


def position_moments(xyz: Tensor, neighbors: Tensor, *layers: Tensor) -> tuple[Tensor, Tensor]:
    """Take the moments of the stored position features."""
    rows = _compute_position_features(xyz, neighbors, *layers).flatten(0, 2)
    mean = rows.mean(0)
    return mean, (rows - mean).T @ (rows - mean) / len(rows)


def attentive_pool(xyz: Tensor, neighbors: Tensor, features: Tensor, score_kernel: Tensor, *layers: Tensor) -> Tensor:
    """Pool the gathered features and the stored position features."""
    return pool_edges(neighbors, features, _compute_position_features(xyz, neighbors, *layers), score_kernel)


def pool_edges(neighbors: Tensor, features: Tensor, position_features: Tensor, score_kernel: Tensor) -> Tensor:
    """Return the attentive pooling (B, N, 2H) of `features` (B, N, H) and `position_features` (B, N, K, H)."""
    values = torch.cat([gather_rows(features, neighbors), position_features], -1)
    return ((values @ score_kernel).softmax(2) * values).sum(2)


def batch_norm(slope: float, x: Tensor, gamma: Tensor, beta: Tensor, residual: Tensor | None = None) -> tuple[Tensor]:
    """Normalize with PyTorch's batch norm, which does not return its statistics."""
    y = functional.batch_norm(x.flatten(0, 1), None, None, gamma, beta, training=True, eps=EPSILON).view_as(x)
    return (functional.leaky_relu(y if residual is None else y + residual, slope),)


def _compute_position_features(xyz: Tensor, neighbors: Tensor, *layers: Tensor) -> Tensor:
    offset = xyz[:, :, None] - gather_rows(xyz, neighbors)
    features = torch.cat([offset.norm(dim=-1, keepdim=True), offset, xyz[:, :, None].expand_as(offset)], -1)
    for layer in layers:
        features = functional.leaky_relu(features @ layer[:-1] + layer[-1], SLOPE)
    return features
