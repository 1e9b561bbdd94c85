"""RandLA-Net's training loss in PyTorch, twice: literally as in the paper, and on the CUDA kernels.

Both networks have the same parameters. `FusedNetwork` follows `randla_ssl.models` op for op. Neither has the bias
before a batch norm, which the norm cancels in training.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.cuda import ops, peers
from benchmarks.cuda.kernels import EPSILON, SLOPE
from benchmarks.cuda.peers import gather_rows

Batch = Mapping[str, Tensor]
INPUT_WIDTH = 6
EMBEDDING_WIDTH = 32
CLASS_COUNT = 13
_STEM_WIDTH = 8
_UPDATE_RATE = 0.01  # Of the moving statistics.


def _create_kernel(input_width: int, output_width: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(input_width, output_width) * (2 / (input_width + output_width)) ** 0.5)


class SharedMLP(nn.Module):
    """The weights of a dense layer and its batch norm. A `slope` of 1 means no activation."""

    moving_mean: Tensor
    moving_variance: Tensor

    def __init__(self, input_width: int, width: int, slope: float = SLOPE):
        super().__init__()
        self.slope = slope
        self.kernel = _create_kernel(input_width, width)
        self.gamma = nn.Parameter(torch.ones(width))
        self.beta = nn.Parameter(torch.zeros(width))
        self.register_buffer("moving_mean", torch.zeros(width))
        self.register_buffer("moving_variance", torch.ones(width))

    def update_statistics(self, mean: Tensor, variance: Tensor) -> None:
        """Move the moving statistics toward a batch's `mean` and `variance`, both (width,)."""
        self.moving_mean.lerp_(mean.detach(), _UPDATE_RATE)
        self.moving_variance.lerp_(variance.detach(), _UPDATE_RATE)


class ResidualBlock(nn.Module):
    """The weights of a dilated residual block, which has 2 `width` outputs."""

    def __init__(self, input_width: int, width: int):
        super().__init__()
        half_width = width // 2
        self.narrow = SharedMLP(input_width, half_width)
        self.positions = nn.ModuleList([SharedMLP(10, half_width), SharedMLP(half_width, half_width)])
        self.scores = nn.ParameterList([_create_kernel(width, width) for _ in range(2)])
        self.pooled = nn.ModuleList([SharedMLP(width, half_width), SharedMLP(width, width)])
        self.shortcut = SharedMLP(input_width, 2 * width, slope=1.0)
        self.widen = SharedMLP(width, 2 * width)


class LiteralNetwork(nn.Module):
    """The network in stock PyTorch ops.

    Args:
        widths: The width of each level's block.
    """

    def __init__(self, widths: Sequence[int]):
        super().__init__()
        output_widths = [2 * width for width in widths]
        input_widths = [_STEM_WIDTH, *output_widths[:-1]]
        skip_widths = [output_widths[0], *output_widths[:-1]]
        coarse_widths = [*skip_widths[1:], output_widths[-1]]
        self.stem = SharedMLP(INPUT_WIDTH, _STEM_WIDTH)
        self.blocks = nn.ModuleList(map(ResidualBlock, input_widths, widths))
        self.middle = SharedMLP(output_widths[-1], output_widths[-1])
        self.decoder = nn.ModuleList(
            SharedMLP(skip + coarse, skip) for skip, coarse in zip(skip_widths, coarse_widths, strict=True)
        )
        self.head = nn.ModuleList([SharedMLP(skip_widths[0], 64), SharedMLP(64, EMBEDDING_WIDTH)])
        self.classifier = nn.Linear(EMBEDDING_WIDTH, CLASS_COUNT)

    def forward(self, batch: Batch) -> Tensor:
        """Compute the weighted cross-entropy.

        Args:
            batch: The tensors of the neighbor pyramid, `features` (B, N, 6), `labels` (B, N), `label_weights` (B, N)
                and a boolean `dropout_mask` (B, N, 32).

        Returns:
            The loss, a scalar.
        """
        x = self._apply_mlp(self.stem, batch["features"])
        skips = []
        for level, block in enumerate(self.blocks):
            neighbors = batch[f"neighbors_{level}"]
            features = self._aggregate(block, self._apply_mlp(block.narrow, x), batch[f"xyz_{level}"], neighbors)
            encoded = self._apply_mlp(block.widen, features, self._apply_mlp(block.shortcut, x))
            skips.append(x if level else encoded)
            x = self._max_pool(neighbors, batch[f"sampled_indices_{level}"], encoded)
        x = self._apply_mlp(self.middle, x)
        for level in reversed(range(len(skips))):
            x = self._upsample(self.decoder[level], skips[level], x, batch[f"upsample_{level}"])
        for mlp in self.head:
            x = self._apply_mlp(mlp, x)
        logits = self.classifier(2 * x * batch["dropout_mask"])
        losses = functional.cross_entropy(logits.flatten(0, 1), batch["labels"].flatten(), reduction="none")
        return (losses * batch["label_weights"].flatten()).mean()

    def _apply_mlp(self, mlp: SharedMLP, x: Tensor, residual: Tensor | None = None) -> Tensor:
        return self._normalize(mlp, x @ mlp.kernel, residual)

    def _normalize(self, mlp: SharedMLP, x: Tensor, residual: Tensor | None = None) -> Tensor:
        weights = mlp.moving_mean, mlp.moving_variance, mlp.gamma, mlp.beta
        y = functional.batch_norm(x.flatten(0, -2), *weights, training=True, momentum=_UPDATE_RATE, eps=EPSILON)
        y = y.view_as(x) if residual is None else y.view_as(x) + residual
        return y if mlp.slope == 1 else functional.leaky_relu(y, mlp.slope)

    def _aggregate(self, block: ResidualBlock, features: Tensor, xyz: Tensor, neighbors: Tensor) -> Tensor:
        neighbor_xyz = gather_rows(xyz, neighbors)
        center_xyz = xyz[:, :, None].expand_as(neighbor_xyz)
        offset = center_xyz - neighbor_xyz
        position_features = torch.cat([offset.norm(dim=-1, keepdim=True), offset, center_xyz, neighbor_xyz], -1)
        for i in range(2):
            position_features = self._apply_mlp(block.positions[i], position_features)
            pooled = peers.pool_edges(neighbors, features, position_features, block.scores[i])
            features = self._apply_mlp(block.pooled[i], pooled)
        return features

    def _max_pool(self, neighbors: Tensor, sampled_indices: Tensor, x: Tensor) -> Tensor:
        return peers.max_pool(neighbors, sampled_indices, x)

    def _upsample(self, mlp: SharedMLP, skip: Tensor, coarse: Tensor, nearest_indices: Tensor) -> Tensor:
        return self._apply_mlp(mlp, torch.cat([skip, gather_rows(coarse, nearest_indices)], -1))


class FusedNetwork(LiteralNetwork):
    """The same function on the CUDA kernels. Dense layers use the framework's matrix product, as in the package."""

    def _normalize(self, mlp: SharedMLP, x: Tensor, residual: Tensor | None = None) -> Tensor:
        y, mean, variance = ops.batch_norm(mlp.slope, x, mlp.gamma, mlp.beta, residual)
        mlp.update_statistics(mean, variance)
        return y

    def _aggregate(self, block: ResidualBlock, features: Tensor, xyz: Tensor, neighbors: Tensor) -> Tensor:
        layers: list[Tensor] = []
        for i in range(2):
            layers.append(self._fold_position_layer(block.positions[i], xyz, neighbors, layers))
            pooled = ops.attentive_pool(xyz, neighbors, features, block.scores[i], *layers)
            features = self._apply_mlp(block.pooled[i], pooled)
        return features

    def _fold_position_layer(self, mlp: SharedMLP, xyz: Tensor, neighbors: Tensor, layers: list[Tensor]) -> Tensor:
        """Return `mlp` as one affine map, with its batch statistics derived from the moments of its input."""
        kernel: Tensor = mlp.kernel
        if not layers:
            # The kernels' position code omits the neighbor's coordinates, which are the center's minus the offset.
            kernel = torch.cat([kernel[:1], kernel[1:4] - kernel[7:], kernel[4:7] + kernel[7:]])
        input_mean, covariance = ops.position_moments(xyz, neighbors, *layers)
        mean = (input_mean[None] @ kernel)[0]
        variance = (kernel * (covariance @ kernel)).sum(0).relu()
        mlp.update_statistics(mean, variance)
        scale = mlp.gamma * (variance + EPSILON).rsqrt()
        return torch.cat([kernel * scale, (mlp.beta - mean * scale)[None]])

    def _max_pool(self, neighbors: Tensor, sampled_indices: Tensor, x: Tensor) -> Tensor:
        return ops.max_pool(neighbors, sampled_indices, x)

    def _upsample(self, mlp: SharedMLP, skip: Tensor, coarse: Tensor, nearest_indices: Tensor) -> Tensor:
        skip_kernel, coarse_kernel = mlp.kernel.split([skip.shape[-1], coarse.shape[-1]])
        return self._normalize(mlp, skip @ skip_kernel + gather_rows(coarse @ coarse_kernel, nearest_indices))
