"""The `overheads` benchmark: the time that training spends on input, label propagation and pseudo-labels."""

import functools
import itertools
import tempfile
import time
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.harness import BenchmarkOptions, BenchmarkResult, measure_min_time, run_in_subprocess
from benchmarks.scans import make_sparsely_labeled_cloud

if TYPE_CHECKING:
    from randla_ssl.labels.targets import Targets
    from randla_ssl.training.segmentation import SegmentationTrainer

WARMUP_STEP_COUNT = 20
STEPS_PER_REPEAT = 40
PREDICTION_REPEATS = 3


def benchmark_overheads(options: BenchmarkOptions) -> BenchmarkResult:
    """Measure a training step, and the costs around it.

    Args:
        options: Benchmark options. `scan`, `point_count` and `repeats` apply.

    Returns:
        The median time of a step without label propagation, which has no peer. The notes have the percentage of time
        spent waiting for input, the percentage that label propagation adds to a step, and the time of a pseudo-label
        refresh as a multiple of one prediction pass.
    """
    from randla_ssl.methods.semi.pseudo_labels import PseudoLabeler
    from randla_ssl.methods.weak.planning import plan_weak_training
    from randla_ssl.training.initialization import parse_initialization
    from randla_ssl.training.request import create_request
    from randla_ssl.training.segmentation import SegmentationTrainer

    request = create_request("benchmark", make_sparsely_labeled_cloud(options), {"config": "semi"})
    with tempfile.TemporaryDirectory() as run_directory:
        plan, annotations = plan_weak_training(request, run_directory, parse_initialization("none"))
        trainer = SegmentationTrainer(plan)
    targets = plan.create_targets(dict(enumerate(annotations)))
    input_seconds, step_seconds = _measure_steps(trainer, targets, STEPS_PER_REPEAT * options.repeats)
    baseline_seconds, propagation_seconds = np.median(step_seconds.reshape(-1, 2), axis=0)

    predictor = trainer.predictor
    pseudo_labeler = PseudoLabeler(targets, predictor, plan.config.semi, teacher=None)
    prediction_seconds, _ = measure_min_time(
        lambda: [predictor.predict_probabilities(scene) for scene in targets.scenes], PREDICTION_REPEATS
    )
    refresh_seconds, _ = measure_min_time(lambda: pseudo_labeler.refresh_targets(hidden_labels=()), PREDICTION_REPEATS)
    notes = {
        "waiting_percent": float(100 * input_seconds.sum() / (input_seconds + step_seconds).sum()),
        "propagation_percent": float(100 * (propagation_seconds / baseline_seconds - 1)),
        "refresh_in_passes": refresh_seconds / prediction_seconds,
    }
    return BenchmarkResult("overheads", float(baseline_seconds), "none", peer_s=None, notes=notes)


def _measure_steps(trainer: "SegmentationTrainer", targets: "Targets", step_count: int) -> np.ndarray:
    """Return (2, step_count) seconds: the wait for each batch, and each step. Odd steps use label propagation."""
    import tensorflow as tf

    from randla_ssl.methods.weak.propagation import Prototypes
    from randla_ssl.methods.weak.training import create_target_stream, create_weak_step
    from randla_ssl.models.weights import get_named_weights
    from randla_ssl.training.optimizer import Adam

    batches = create_target_stream(trainer.plan, targets).iterate_epoch(0)
    optimizer = Adam(get_named_weights(trainer.network))
    step_functions = []
    for propagation in (0, 1):
        settings = trainer.plan.config.weak.model_copy(update={"propagation": propagation})
        embedding_width, class_count = trainer.network.last.kernel.shape
        prototypes = Prototypes(embedding_width, class_count, settings.prototype_decay)
        step_functions.append(create_weak_step(trainer.network, optimizer, 1.0, settings, prototypes))
    propagation_weight = tf.constant(1.0)
    durations = []
    for run_step in itertools.islice(itertools.cycle(step_functions), WARMUP_STEP_COUNT + step_count):
        start_time = time.perf_counter()
        batch = next(batches)
        batch_ready_time = time.perf_counter()
        run_step(batch, propagation_weight)["segmentation"].numpy()
        durations.append([batch_ready_time - start_time, time.perf_counter() - batch_ready_time])
    return np.array(durations[WARMUP_STEP_COUNT:]).T


BENCHMARKS = {"overheads": functools.partial(run_in_subprocess, benchmark_overheads)}
