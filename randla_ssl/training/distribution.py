"""Data-parallel training through `tf.distribute`. With one device, every function here is the identity."""

import functools
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

logger = logging.getLogger(__name__)

type LossTerms = dict[str, tf.Tensor]


class Worker(NamedTuple):
    """This process's position among the processes that train one run.

    Attributes:
        rank: Its index. Rank 0 is the chief.
        total: Number of processes.
    """

    rank: int
    total: int


def get_strategy() -> tf.distribute.Strategy:
    """Choose how to distribute training.

    Returns:
        The caller's strategy if its scope is open; else one for the machines in `TF_CONFIG`, or for all local GPUs.
    """
    return tf.distribute.get_strategy() if tf.distribute.has_strategy() else _create_default_strategy()


def get_worker() -> Worker:
    """Identify this process.

    Returns:
        Its rank, and the number of processes.
    """
    resolver = get_strategy().cluster_resolver
    jobs = resolver.cluster_spec().as_dict() if resolver else {}
    if not jobs:
        return Worker(rank=0, total=1)
    chief_count = len(jobs.get("chief", ()))
    rank = resolver.task_id + (chief_count if resolver.task_type == "worker" else 0)
    return Worker(rank, chief_count + len(jobs.get("worker", ())))


def is_chief() -> bool:
    """Decide whether this process writes the run's files.

    Returns:
        True for rank 0.
    """
    return get_worker().rank == 0


def split_batch_size(batch_size: int) -> int:
    """Divide a step's crops among the replicas, with a warning if that changes their total.

    Args:
        batch_size: Number of crops on all replicas together.

    Returns:
        The number on each replica, rounded up.
    """
    replica_count = get_strategy().num_replicas_in_sync
    replica_batch_size = math.ceil(batch_size / replica_count)
    if batch_size % replica_count:
        logger.warning(
            "data.batch=%d is not a multiple of the %d devices, so a step has %d crops.",
            batch_size,
            replica_count,
            replica_batch_size * replica_count,
        )
    return replica_batch_size


def distribute_batches[T](batches: Iterable[T]) -> Iterator[T]:
    """Assign consecutive batches to this process's devices.

    Args:
        batches: Batches for one device.

    Yields:
        Distributed values with one batch for each device.
    """
    device_count = _count_local_devices()
    if device_count == 1:
        yield from batches
        return
    for group in zip(*[iter(batches)] * device_count, strict=False):
        yield get_strategy().experimental_distribute_values_from_function(
            lambda context, group=group: group[context.replica_id_in_sync_group % len(group)]
        )


def compile_step(step: Callable[..., LossTerms]) -> Callable[..., LossTerms]:
    """Compile a training step to run on every replica.

    Args:
        step: A function that updates the weights, and returns its replica's part of each loss term.

    Returns:
        A `tf.function` that returns the terms summed over the replicas.
    """
    strategy = get_strategy()
    if strategy.num_replicas_in_sync == 1:
        return tf.function(step, autograph=False)

    @tf.autograph.experimental.do_not_convert
    def run_on_replica(*arguments: Any) -> LossTerms:
        return all_reduce_sum(step(*arguments))

    def run_on_all_replicas(*arguments: Any) -> LossTerms:
        return strategy.experimental_local_results(strategy.run(run_on_replica, arguments))[0]

    return tf.function(run_on_all_replicas, autograph=False)


def all_reduce_sum[T](values: T) -> T:
    """Sum over the replicas, inside a step.

    Args:
        values: A nest of this replica's tensors.

    Returns:
        The same nest of sums.
    """
    context = tf.distribute.get_replica_context()
    return values if context is None or context.num_replicas_in_sync == 1 else context.all_reduce("sum", values)


def compute_partial_mean(total: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Compute this replica's part of a mean over the points of all replicas, inside a step.

    Args:
        total: The sum over this replica's points.
        count: Their number, or their total weight.

    Returns:
        `total` divided by the count of all replicas, or zero if that is zero.
    """
    return tf.math.divide_no_nan(total, all_reduce_sum(tf.stop_gradient(tf.cast(count, total.dtype))))


def sum_over_workers(values: np.ndarray) -> np.ndarray:
    """Sum over the processes, between steps. Every process must call it, so it is also a barrier.

    Args:
        values: This process's float32 array.

    Returns:
        The sum, of the same shape.
    """
    if get_worker().total == 1:
        return values
    device_count = _count_local_devices()
    replica_values = get_strategy().experimental_distribute_values_from_function(
        lambda context: tf.constant(values * (context.replica_id_in_sync_group % device_count == 0), tf.float32)
    )
    return get_strategy().reduce("sum", replica_values, axis=None).numpy()


def is_true_on_any_worker(condition: bool) -> bool:
    """Agree on a decision that depends on each process's clock.

    Args:
        condition: This process's decision.

    Returns:
        Whether some process decided True.
    """
    return bool(sum_over_workers(np.array([condition], np.float32))[0])


def wait_for_workers() -> None:
    """Block until every process has called this function."""
    sum_over_workers(np.zeros(1, np.float32))


@functools.cache
def _create_default_strategy() -> tf.distribute.Strategy:
    if os.environ.get("TF_CONFIG"):
        return tf.distribute.MultiWorkerMirroredStrategy()
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def _count_local_devices() -> int:
    return get_strategy().num_replicas_in_sync // get_worker().total
