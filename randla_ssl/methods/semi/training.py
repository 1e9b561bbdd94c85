"""The training loop of semi-supervision: each step reads a labeled batch and, later in the run, an unlabeled one."""

import functools
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from randla_ssl.config.schema import SemiConfig
from randla_ssl.labels.annotations import Annotations
from randla_ssl.labels.targets import Targets
from randla_ssl.methods.semi.baselines import AgreementBaseline, compute_ramp_up, sample_rotation
from randla_ssl.methods.semi.guidance import compute_guided_losses, sample_superpoint_members
from randla_ssl.methods.semi.planning import AGREEMENT_METHODS, LabelSplit
from randla_ssl.methods.semi.pseudo_labels import PseudoLabeler
from randla_ssl.methods.teacher.forests import Teacher
from randla_ssl.models.heads import create_edge_head
from randla_ssl.models.network import RandLANet
from randla_ssl.models.weights import get_named_weights
from randla_ssl.pipeline.batches import BatchStream
from randla_ssl.pipeline.crops import Crop, build_segmentation_arrays
from randla_ssl.pipeline.transforms import Arrays, Batch, has_coordinate_features
from randla_ssl.training.distribution import LossTerms, compile_step, get_strategy
from randla_ssl.training.extensions import NO_EXTENSIONS, Extensions
from randla_ssl.training.initialization import Initialization, load_initial_weights
from randla_ssl.training.optimizer import Adam
from randla_ssl.training.plan import TrainingPlan
from randla_ssl.training.segmentation import SegmentationTrainer


def train_semi_model(
    plan: TrainingPlan, labels: LabelSplit, initialization: Initialization, method: str
) -> SegmentationTrainer:
    """Train, resume or load a semi-supervised run.

    Args:
        plan: The run's plan.
        labels: The labels to train on, and the hidden ones.
        initialization: Where the network's weights start.
        method: One of `METHODS`.

    Returns:
        The trainer, with the final weights.
    """
    config = plan.config
    settings = config.semi
    trainer = SegmentationTrainer(plan)
    if trainer.was_finished:
        return trainer
    load_initial_weights(trainer.network, plan.manifest, initialization)
    with plan.lock_run():
        trainer.record_annotations(labels.visible)
        labeled_targets = plan.create_targets(labels.visible)
        streams = [_create_stream(plan, labeled_targets, is_labeled=True)]
        pseudo_labeler = None
        if settings.pseudo_labels or settings.edges or settings.consistency or method in AGREEMENT_METHODS:
            unlabeled_indices = [index for index in range(len(plan.training_files)) if index not in labels.visible]
            unlabeled_targets = plan.create_targets(dict.fromkeys(unlabeled_indices, Annotations.create_empty()))
            streams.append(_create_stream(plan, unlabeled_targets, is_labeled=False))
            if settings.pseudo_labels:
                teacher = _create_teacher(plan, labeled_targets)
                pseudo_labeler = PseudoLabeler(unlabeled_targets, trainer.predictor, settings, teacher, plan.extensions)
        hidden_labels = [labels.hidden[index] for index in labels.hidden for _ in plan.training_files[index].scenes]

        with get_strategy().scope():
            edge_head = create_edge_head(len(plan.manifest.classes))
        baseline = _create_baseline(plan, trainer.network, method)
        loop = trainer.start_loop(get_named_weights(edge_head), baseline.variables if baseline else None)
        class_weights = labeled_targets.compute_class_weights(config.train.balance)
        run_step = create_semi_step(
            trainer.network, edge_head, loop.optimizer, class_weights, settings, baseline, plan.extensions
        )
        for epoch in loop.iterate_epochs():
            uses_unlabeled = loop.progress >= settings.start
            if uses_unlabeled and pseudo_labeler is not None:
                loop.record_metrics(**pseudo_labeler.refresh_targets(hidden_labels, loop.progress))
            agreement_weight = tf.constant(settings.agreement * compute_ramp_up(loop.progress, settings.start))
            iterators = [stream.iterate_epoch(epoch) for stream in (streams if uses_unlabeled else streams[:1])]
            for batches in loop.iterate_steps(zip(*iterators, strict=True)):
                loop.record_losses(run_step(batches, agreement_weight, trainer.freeze_batch_norm))
            trainer.record_validation_score()
        trainer.finish_run()
    return trainer


def create_semi_step(
    network: RandLANet,
    edge_head: keras.Model,
    optimizer: Adam,
    class_weights: np.ndarray | float,
    settings: SemiConfig,
    baseline: AgreementBaseline | None = None,
    extensions: Extensions = NO_EXTENSIONS,
) -> Callable[..., LossTerms]:
    """Compile the training step, which minimizes the sum of both batches' loss terms.

    Args:
        network: The network.
        edge_head: The edge prediction head.
        optimizer: The optimizer of both.
        class_weights: (C,) weight of each class on the labeled batch.
        settings: Which terms apply, and their weights.
        baseline: The Π-model or mean teacher, whose loss replaces the unlabeled batch's terms.
        extensions: The user's own losses.

    Returns:
        A function from (labeled batch,) or (labeled batch, unlabeled batch), the baseline's weight, and whether batch
        norm is frozen, to the weighted loss terms.
    """
    compute_losses = functools.partial(compute_guided_losses, network, edge_head, extensions=extensions)

    @compile_step
    def run_step(batches: tuple[Batch, ...], agreement_weight: tf.Tensor, freeze_batch_norm: bool) -> LossTerms:
        training = not freeze_batch_norm
        with tf.GradientTape() as tape:
            terms = compute_losses(batches[0], class_weights, settings, training=training)
            if len(batches) > 1 and baseline is not None:
                terms["agreement"] = agreement_weight * baseline.compute_loss(batches[1], training=training)
            elif len(batches) > 1:
                # Class weights on pseudo-labels would move the class boundaries further with every refresh.
                unlabeled_terms = compute_losses(batches[1], 1.0, settings, training=training)
                terms |= {f"unlabeled_{name}": term for name, term in unlabeled_terms.items()}
            loss = tf.add_n(list(terms.values()))
        step_count = optimizer.minimize(loss, tape)
        if baseline is not None:
            baseline.update_ema_weights(step_count)
        return terms

    return run_step


def _create_stream(plan: TrainingPlan, targets: Targets, *, is_labeled: bool) -> BatchStream:
    settings = plan.config.semi

    def build_arrays(crop: Crop) -> Arrays:
        arrays = build_segmentation_arrays(crop, plan.manifest.features, targets, plan.config)
        if settings.aggregate or settings.edges or settings.consistency:
            superpoint_ids = crop.scene.superpoint_ids[arrays["fine_indices"]]
            arrays |= sample_superpoint_members(superpoint_ids, crop.valid_mask, settings.samples, crop.rng)
            arrays["edge_labels"] = crop.scene.edge_labels.take(arrays["fine_indices"], axis=0)
        return arrays | {"rotation": sample_rotation(crop.rng)}

    if is_labeled:
        return plan.create_batch_stream(targets.scenes, build_arrays, targets.labeled_masks)
    return plan.create_batch_stream(targets.scenes, build_arrays, stream_index=1)


def _create_teacher(plan: TrainingPlan, labeled_targets: Targets) -> Teacher | None:
    config = plan.config
    if config.semi.forest_exponent and config.teacher.trees and plan.manifest.features.names:
        return Teacher(labeled_targets, config.teacher, config.seed, use_position=False)
    return None


def _create_baseline(plan: TrainingPlan, network: RandLANet, method: str) -> AgreementBaseline | None:
    if method not in AGREEMENT_METHODS:
        return None
    return AgreementBaseline(
        network=network,
        ema_network=plan.create_network() if method == "mean-teacher" else None,
        ema_decay=plan.config.semi.ema_decay,
        has_coordinate_features=has_coordinate_features(plan.manifest.features, plan.config.network),
    )
