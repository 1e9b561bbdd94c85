"""The training loop of weak supervision: a pretrained encoder, a few labeled points, and label propagation.

The default recipe adds a teacher, whose soft labels cover the points that have no label.
"""

import functools
import logging
from collections.abc import Callable, Sequence

import numpy as np
import scipy.special
import tensorflow as tf

from randla_ssl.config.schema import WeakConfig
from randla_ssl.formats.source import UNCLASSIFIED
from randla_ssl.inference.predictor import Predictor
from randla_ssl.labels.annotations import Annotations, Origin
from randla_ssl.labels.reading import list_class_codes
from randla_ssl.labels.targets import Targets
from randla_ssl.methods.colorization.training import pretrain_encoder
from randla_ssl.methods.teacher.accuracy import score_out_of_bag
from randla_ssl.methods.teacher.class_affinity import compute_class_affinity
from randla_ssl.methods.teacher.forests import Teacher
from randla_ssl.methods.teacher.model_prior import ModelPrediction
from randla_ssl.methods.teacher.polygon_evidence import draw_polygon_labels, locate_zones
from randla_ssl.methods.weak.propagation import Prototypes, compute_propagation_loss, compute_propagation_weight
from randla_ssl.models.network import RandLANet
from randla_ssl.pipeline.batches import BatchStream
from randla_ssl.pipeline.crops import build_segmentation_arrays
from randla_ssl.pipeline.head_batches import HeadBatchStream
from randla_ssl.pipeline.transforms import Batch
from randla_ssl.preprocessing.scene import Scene
from randla_ssl.runs.network import create_network
from randla_ssl.runs.registry import CLOSE_RANGE_MODEL
from randla_ssl.training.distribution import LossTerms, compile_step
from randla_ssl.training.extensions import NO_EXTENSIONS, Extensions
from randla_ssl.training.fine_tuning import find_base_model, load_model_weights
from randla_ssl.training.initialization import (
    BuiltInModel,
    Initialization,
    PreviousRun,
    SelfPretraining,
    load_initial_weights,
)
from randla_ssl.training.optimizer import Adam
from randla_ssl.training.plan import TrainingPlan
from randla_ssl.training.segmentation import SegmentationTrainer

logger = logging.getLogger(__name__)


def train_weak_model(
    plan: TrainingPlan,
    annotations: Sequence[Annotations],
    initialization: Initialization,
    output_scenes: Sequence[Scene] = (),
    on_epoch_start: Callable[[SegmentationTrainer, Targets], None] = lambda trainer, targets: None,
) -> SegmentationTrainer:
    """Train, resume or load a weakly supervised run.

    Args:
        plan: The run's plan.
        annotations: The labels of each training file. They are all that the run sees of the ground truth.
        initialization: Where the network's weights start.
        output_scenes: Scenes whose prediction after training must also fit into the time budget.
        on_epoch_start: Called before each epoch.

    Returns:
        The trainer, with the final weights.
    """
    config = plan.config
    trainer = SegmentationTrainer(plan, output_scenes)
    if trainer.was_finished:
        return trainer
    # An encoder that does not fit is refused before the run's directory is created.
    load_initial_weights(trainer.network, plan.manifest, initialization)
    if isinstance(initialization, BuiltInModel):
        logger.info("Starting from the built-in model %s.", initialization.directory.path.name)
        load_model_weights(trainer.network, plan.manifest, initialization)
    inherits_statistics = isinstance(initialization, BuiltInModel | PreviousRun)
    trainer.has_trained_statistics = inherits_statistics and config.train.frozen_batch_norm_fraction == 1
    trainer.network.backbone.trainable = not config.weak.freeze_backbone
    with plan.lock_run():
        trainer.record_annotations(dict(enumerate(annotations)))
        if isinstance(initialization, SelfPretraining) and not plan.directory.has_checkpoint:
            encoder = pretrain_encoder(plan)
            if encoder is not None:
                load_initial_weights(trainer.network, plan.manifest, encoder)
        logger.info("Training on %s labeled points.", f"{sum(map(len, annotations)):,}")
        frozen_scenes = plan.scenes if config.weak.freeze_backbone else []
        backbone_features = [trainer.predictor.store_backbone_features(scene) for scene in frozen_scenes]
        model_predictor = trainer.predictor if isinstance(initialization, BuiltInModel) else None
        targets, teacher = create_teacher_targets(plan, annotations, model_predictor)
        # Labels that were drawn from polygons are not the user's, so they estimate nothing.
        if teacher is not None and plan.manifest.spacing is not None and "polygons" not in plan.manifest.arguments:
            trainer.oob_scores = score_out_of_bag(teacher, plan.manifest.spacing, _list_kept_classes(plan, annotations))
        stream: BatchStream | HeadBatchStream
        if config.weak.freeze_backbone:
            stream = HeadBatchStream(targets, backbone_features, plan.manifest.features, config)
        else:
            stream = create_target_stream(plan, targets, require_label=teacher is None)
        loop = trainer.start_loop()
        class_weights = targets.compute_class_weights(config.train.balance)
        prototypes = Prototypes(config.network.head[-1], len(class_weights), config.weak.prototype_decay)
        run_step = create_weak_step(
            trainer.network, loop.optimizer, class_weights, config.weak, prototypes, plan.extensions
        )
        for epoch in loop.iterate_epochs():
            on_epoch_start(trainer, targets)
            prototypes.reset_state()
            propagation_weight = tf.constant(compute_propagation_weight(loop.progress, config.weak))
            for batch in loop.iterate_steps(stream.iterate_epoch(epoch)):
                loop.record_losses(run_step(batch, propagation_weight, trainer.freeze_batch_norm))
            trainer.record_validation_score()
        for weight in trainer.network.last.weights:
            weight.assign(config.weak.logit_scale * weight.numpy())
        trainer.finish_run()
    return trainer


def predict_with_model(plan: TrainingPlan, model: BuiltInModel, predictor: Predictor | None = None) -> ModelPrediction:
    """Predict a built-in model's own classes on a fine-tuned run's scenes.

    Args:
        plan: The run's plan.
        model: The model.
        predictor: One whose network has the model's weights in all but its last layer. By default, one is created.

    Returns:
        The probabilities, backed by a temporary file.
    """
    if predictor is None:
        network = create_network(plan.manifest)
        load_model_weights(network, plan.manifest, model)
        predictor = Predictor(plan.manifest, network)
    weights = model.directory.read_weights()
    kernel, bias = (weights[weight.path] for weight in predictor.network.last.weights)
    probabilities = Targets(plan.scenes, model.manifest.classes).weighted_targets
    for scene, scene_probabilities in zip(plan.scenes, probabilities, strict=True):
        scene_probabilities[:] = scipy.special.softmax(predictor.project_embeddings(scene, kernel, bias), axis=1)
    manifest = plan.manifest
    affinity = compute_class_affinity(model.manifest.class_names, manifest.classes, manifest.class_names)
    has_unclassified = UNCLASSIFIED in manifest.classes and UNCLASSIFIED in model.manifest.classes
    return ModelPrediction(
        class_codes=model.manifest.classes,
        probabilities=probabilities,
        affinity=affinity,
        unclassified_code=UNCLASSIFIED if has_unclassified else None,
        # In an airborne scan, one superpoint holds both ground and low vegetation.
        uses_regions=model.directory.path.name == CLOSE_RANGE_MODEL,
    )


def create_teacher_targets(
    plan: TrainingPlan, annotations: Sequence[Annotations], model_predictor: Predictor | None = None
) -> tuple[Targets, Teacher | None]:
    """Turn the labels into targets, and let the teacher assign soft labels to the other fine voxels.

    If the run descends from a built-in model, the teacher combines that model's prediction with its own. It also
    weighs the plan's polygons.

    Args:
        plan: The run's plan.
        annotations: The labels of each training file.
        model_predictor: As `predictor` in `predict_with_model`.

    Returns:
        The targets, and the teacher. There is none if it is disabled, has no features, or has nothing to label.
    """
    config = plan.config
    targets = plan.create_targets(dict(enumerate(annotations)))
    if not config.teacher.trees or not plan.manifest.features.names or targets.is_fully_labeled:
        return targets, None
    model = find_base_model(plan.manifest)
    prediction = None if model is None else predict_with_model(plan, model, model_predictor)
    zones = [
        locate_zones(scene, file.polygon_labels, targets.class_codes, config.data.grid)
        for file in plan.training_files
        if file.polygon_labels is not None
        for scene in file.scenes
    ]
    if zones:
        draw_polygon_labels(
            targets, zones, prediction, np.random.default_rng(config.seed), plan.manifest.unclassified_code
        )
    teacher = Teacher(targets, config.teacher, config.seed, use_position=len(plan.training_files) == 1)
    teacher.assign_soft_labels(prediction, zones)
    return targets, teacher


def create_target_stream(plan: TrainingPlan, targets: Targets, *, require_label: bool = True) -> BatchStream:
    """Create the stream of training batches.

    Args:
        plan: The run's plan.
        targets: The targets of the scenes to crop.
        require_label: Whether every crop must hold one of the user's labels.

    Returns:
        Batches with the arrays of `build_segmentation_arrays`.
    """
    build_arrays = functools.partial(
        build_segmentation_arrays, statistics=plan.manifest.features, targets=targets, config=plan.config
    )
    return plan.create_batch_stream(targets.scenes, build_arrays, targets.labeled_masks if require_label else None)


def create_weak_step(
    network: RandLANet,
    optimizer: Adam,
    class_weights: np.ndarray | float,
    settings: WeakConfig,
    prototypes: Prototypes | None = None,
    extensions: Extensions = NO_EXTENSIONS,
) -> Callable[..., LossTerms]:
    """Compile the training step, which minimizes L_seg + λ · L_sp.

    Args:
        network: The network.
        optimizer: Its optimizer.
        class_weights: (C,) weight of each class in L_seg.
        settings: The settings of weak supervision.
        prototypes: The prototypes of label propagation, which `settings.propagation` requires.
        extensions: The user's own losses.

    Returns:
        A function from a batch, λ, and whether batch norm is frozen, to the unweighted loss terms.
    """

    @compile_step
    def run_step(batch: Batch, propagation_weight: tf.Tensor, freeze_batch_norm: bool = False) -> LossTerms:
        with tf.GradientTape() as tape:
            features = batch.get("backbone_features")
            if features is None:
                features = network.compute_backbone_features(batch, training=not freeze_batch_norm)
            # (B, N, D)
            embedding = network.point_head.compute_embedding(features, batch.get("detail"), not freeze_batch_norm)
            logits = network.point_head.compute_logits(embedding, training=True, seed=batch["seed"])  # (B, N, C)
            terms = extensions.compute_loss_terms(batch, logits, embedding, class_weights)
            loss = tf.add_n(list(terms.values()))
            if settings.propagation:
                assert prototypes is not None
                terms["propagation"] = compute_propagation_loss(embedding, logits, batch, prototypes, settings)
                loss += propagation_weight * terms["propagation"]
        optimizer.minimize(loss, tape)
        return terms

    return run_step


def _list_kept_classes(plan: TrainingPlan, annotations: Sequence[Annotations]) -> list[int]:
    """Return the classes whose labels were sampled from the files, beside the clicks."""
    if "file_labels" not in plan.manifest.arguments:
        return []
    return list_class_codes([labels[labels.origins == Origin.FILE] for labels in annotations], plan.sources)
