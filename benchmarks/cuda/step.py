"""Check and time a whole training step: the neighbor pyramid, the forward and backward passes, and Adam."""

import functools
from collections.abc import Callable, Sequence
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
from benchmarks.cuda.network import CLASS_COUNT, EMBEDDING_WIDTH, Batch, FusedNetwork, LiteralNetwork

Search = Callable[[Tensor, Tensor, int], Tensor]
# Of the loss, all gradients as one vector, and the worst single gradient, against float64. Under TF32, an error may
# also reach twice the peer's.
FLOAT32_TOLERANCES = (1e-5, 1e-2, 3e-2)
TF32_LOSS_TOLERANCE = 1e-3


class Trainer:
    """One network and its optimizer.

    Args:
        network: The network to train.
        batch: The input of `network`. Steps overwrite its pyramid and its dropout mask.
        search: The kNN function that builds the pyramid.
        is_compiled: Whether `torch.compile` compiles the network.
    """

    def __init__(self, network: LiteralNetwork, batch: Batch, search: Search, *, is_compiled: bool):
        self.network = network
        self.batch = {name: tensor.clone() for name, tensor in batch.items()}
        self.search = search
        self.compute_loss: Any = torch.compile(network, dynamic=False, fullgraph=True) if is_compiled else network
        is_cuda = batch["features"].is_cuda
        self.optimizer = torch.optim.Adam(network.parameters(), lr=0.01, fused=is_cuda, capturable=is_cuda)

    def compute_gradients(self) -> list[Tensor]:
        """Return the loss, then the gradient of each parameter."""
        loss = self.compute_loss(self.batch)
        return [loss.detach(), *torch.autograd.grad(loss, list(self.network.parameters()))]

    def update_pyramid(self) -> None:
        """Build the pyramid again, into the tensors that a captured step reads."""
        pyramid = build_pyramid(self.batch["xyz_0"], self.batch["priority"], len(self.network.blocks), self.search)
        for name, tensor in pyramid.items():
            self.batch[name].copy_(tensor)

    def run_step(self) -> None:
        """Draw a dropout mask, and update the parameters."""
        self.batch["dropout_mask"].bernoulli_(0.5)
        self.optimizer.zero_grad()
        self.compute_loss(self.batch).backward()
        self.optimizer.step()


def build_pyramid(xyz: Tensor, priority: Tensor, level_count: int, search: Search) -> dict[str, Tensor]:
    """Build the tensors of `randla_ssl.ops.pyramid`, with S3DIS's sampling ratios: 4, and 2 at the last level.

    Args:
        xyz: The coordinates, (B, N, 3).
        priority: The points of lowest priority (B, N) make up the next level.
        level_count: The number of levels.
        search: The kNN function.

    Returns:
        For each level, its `xyz`, `neighbors`, `sampled_indices` and `upsample` indices.
    """
    pyramid = {}
    for level in range(level_count):
        sample_count = xyz.shape[1] // (4 if level < level_count - 1 else 2)
        sampled_indices = priority.argsort(1)[:, :sample_count].sort(1).values
        sampled_xyz = peers.gather_rows(xyz, sampled_indices)
        pyramid[f"xyz_{level}"] = xyz
        pyramid[f"neighbors_{level}"] = search(xyz, xyz, NEIGHBOR_COUNT)
        pyramid[f"sampled_indices_{level}"] = sampled_indices.int()
        pyramid[f"upsample_{level}"] = search(sampled_xyz, xyz, 1)[..., 0]
        xyz = sampled_xyz
        priority = priority.gather(1, sampled_indices)
    return pyramid


def check_step(
    batch_size: int, point_count: int, widths: Sequence[int], device: str, repeat_count: int, *, profile: bool = False
) -> bool:
    """Print the errors of the loss and the gradients, and the timings of a step.

    Args:
        batch_size: The number of clouds.
        point_count: The number of points in each.
        widths: The width of each level's block.
        device: `cuda`, or `cpu` for emulated kernels.
        repeat_count: The number of timings of each function. With 0, nothing is compiled or timed.
        profile: Whether to print each side's slowest GPU kernels too.

    Returns:
        Whether all errors are within their tolerances.
    """

    def create_trainer(network_type: type[LiteralNetwork], search: Search, *, is_compiled: bool) -> Trainer:
        torch.manual_seed(1)
        return Trainer(network_type(widths).to(device), batch, search, is_compiled=is_compiled)

    batch = _generate_batch(batch_size, point_count, len(widths), device)
    torch.compiler.reset()
    reference = create_trainer(LiteralNetwork, peers.knn, is_compiled=False)
    reference.network.double()
    reference.batch = {name: convert_to_double(tensor) for name, tensor in batch.items()}
    expected = reference.compute_gradients()

    uncompiled = create_trainer(FusedNetwork, ops.knn, is_compiled=False)
    fused = create_trainer(FusedNetwork, ops.knn, is_compiled=repeat_count > 0)
    peer = create_trainer(LiteralNetwork, peers.knn, is_compiled=repeat_count > 0)
    print(f"{f'Training step {batch_size}x{point_count}, error':42}{'loss':>12}{'gradients':>12}{'worst one':>12}")
    with use_tf32(enabled=False):
        is_correct = _report_errors("kernels, float32", _compute_errors(uncompiled, expected), FLOAT32_TOLERANCES)
    with use_tf32(enabled=True):
        peer_errors = _compute_errors(peer, expected)
        tolerances = [max(2 * error, minimum) for error, minimum in zip(peer_errors, FLOAT32_TOLERANCES, strict=True)]
        tolerances[0] = TF32_LOSS_TOLERANCE
        is_correct &= _report_errors("kernels, TF32", _compute_errors(fused, expected), tolerances)
        is_correct &= _report_errors("peer, TF32", peer_errors, tolerances)
        if repeat_count:
            _report_timings(fused, peer, uncompiled, repeat_count)
        if profile:
            _report_profile("kernels", fused)
            _report_profile("peer", peer)
    return is_correct


def _generate_batch(batch_size: int, point_count: int, level_count: int, device: str) -> Batch:
    torch.manual_seed(0)
    xyz = generate_points(batch_size, point_count, device)
    priority = torch.rand(batch_size, point_count, device=device)
    labels = (xyz[..., 2].clamp(-1, 0.99).add(1) / 2 * CLASS_COUNT).long()
    class_frequencies = labels.flatten().bincount(minlength=CLASS_COUNT) / labels.numel()
    return {
        "features": torch.cat([xyz, torch.rand_like(xyz)], -1),
        "priority": priority,
        "labels": labels,
        "label_weights": 1 / (class_frequencies[labels] + 0.02),
        "dropout_mask": torch.rand(batch_size, point_count, EMBEDDING_WIDTH, device=device) < 0.5,
        **build_pyramid(xyz, priority, level_count, ops.knn),
    }


def _compute_errors(trainer: Trainer, expected: list[Tensor]) -> list[float]:
    def concatenate_gradients(results: list[Tensor]) -> list[Tensor]:
        return [torch.cat([gradient.flatten() for gradient in results[1:]])]

    actual = trainer.compute_gradients()
    return [
        compute_relative_error(actual[:1], expected[:1]),
        compute_relative_error(concatenate_gradients(actual), concatenate_gradients(expected)),
        compute_relative_error(actual[1:], expected[1:]),
    ]


def _report_errors(name: str, errors: Sequence[float], tolerances: Sequence[float]) -> bool:
    is_correct = all(error <= tolerance for error, tolerance in zip(errors, tolerances, strict=True))
    columns = "".join(f"{error:12.1e}" for error in errors)
    print(f"{name:42}{columns}{'' if is_correct else '  WRONG'}", flush=True)
    return is_correct


def _report_timings(fused: Trainer, peer: Trainer, uncompiled: Trainer, repeat_count: int) -> None:
    def report_row(name: str, *functions: Callable[[], None]) -> None:
        timings = format_timings(*(measure_milliseconds(function, repeat_count) for function in functions))
        print(f"{name:60}{timings}", flush=True)

    def run_with_pyramid(trainer: Trainer, run_step: Callable[[], None]) -> None:
        trainer.update_pyramid()
        run_step()

    print(f"{'':60}{TIMING_HEADER}")
    report_row("network, compiled", fused.run_step, peer.run_step)
    replay_fused = capture_graph(fused.run_step)
    replay_peer = capture_graph(peer.run_step)
    report_row("network, compiled, CUDA graph", replay_fused, replay_peer)
    report_row("network, only the peer compiled, CUDA graph", capture_graph(uncompiled.run_step), replay_peer)
    # The peer's TF32 distances choose other neighbors, so its pyramid is built only after its network is timed.
    report_row("pyramid", fused.update_pyramid, peer.update_pyramid)
    report_row(
        "pyramid and network, compiled, CUDA graph",
        functools.partial(run_with_pyramid, fused, replay_fused),
        functools.partial(run_with_pyramid, peer, replay_peer),
    )
    fused_gigabytes, peer_gigabytes = map(_measure_step_gigabytes, (fused, peer))
    print(f"Peak memory of a step: {fused_gigabytes:.2f} GB with the kernels, {peer_gigabytes:.2f} GB for the peer")


def _measure_step_gigabytes(trainer: Trainer) -> float:
    torch.cuda.reset_peak_memory_stats()
    initial_bytes = torch.cuda.memory_allocated()
    trainer.run_step()
    return (torch.cuda.max_memory_allocated() - initial_bytes) / 1e9


def _report_profile(name: str, trainer: Trainer) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        trainer.run_step()
        torch.cuda.synchronize()
    events = sorted(profiler.key_averages(), key=lambda event: -event.device_time_total)
    print(f"Profile of the {name}: {sum(event.device_time_total for event in events) / 1e3:.3f} ms")
    for event in events[:30]:
        kernel_name = event.key.replace("randla::cuda::", "").replace("(anonymous namespace)::", "")
        print(f"{event.device_time_total / 1e3:10.3f} ms{event.count:5} calls  {kernel_name[:90]}")
