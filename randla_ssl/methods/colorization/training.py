"""The training loop of colorization pretraining."""

import logging
import time
from collections.abc import Callable

import tensorflow as tf

from randla_ssl.errors import InputError
from randla_ssl.formats import describe_sources
from randla_ssl.methods.colorization.pretext import NO_TARGET_MESSAGE, PretextTask, compute_colorization_losses
from randla_ssl.models.network import RandLANet
from randla_ssl.pipeline.crops import Crop
from randla_ssl.pipeline.transforms import Arrays, Batch, assemble_backbone_features
from randla_ssl.runs.directory import DEFAULT_PARENT, RunDirectory
from randla_ssl.training.budget import TrainingClock
from randla_ssl.training.distribution import LossTerms, compile_step, is_chief
from randla_ssl.training.initialization import PretrainedEncoder
from randla_ssl.training.loop import TrainingLoop
from randla_ssl.training.optimizer import Adam
from randla_ssl.training.plan import TrainingPlan

logger = logging.getLogger(__name__)

# The start of the default directory name of the `pretrain` command's runs.
RUN_NAME = "pretrain"


def train_colorization(
    plan: TrainingPlan,
    directory: RunDirectory,
    clock: TrainingClock,
    on_trained: Callable[[RandLANet], None] = lambda network: None,
) -> None:
    """Pretrain a network on the plan's scenes, without labels.

    Args:
        plan: The plan, whose run the caller has locked.
        directory: Where to store the pretraining run.
        clock: The time budget.
        on_trained: Called with the network after the last epoch, before the run is marked as finished.
    """
    config = plan.config
    statistics = plan.manifest.features
    pretext = PretextTask(statistics)
    logger.info("Pretraining to predict %s.", "color" if pretext.has_color else "intensity, as there is no color")
    network = plan.create_network(regression_width=3 * pretext.target_width)
    loop = TrainingLoop(directory, config, "pretrain", network, clock)

    def build_arrays(crop: Crop) -> Arrays:
        features = crop.scene.features.take(crop.voxel_indices, axis=0)
        masked_features, target = pretext.split_features(features)
        valid_mask = crop.valid_mask
        if config.data.color_dropout:  # Black is missing color, which is no target.
            valid_mask &= features[:, pretext.target_columns].any(axis=1)
        standardized = statistics.standardize(masked_features)
        backbone_features = assemble_backbone_features(crop.xyz, standardized, statistics, config.network)
        return {"features": backbone_features, "target": target, "valid_mask": valid_mask}

    run_step = create_colorization_step(network, loop.optimizer, config.pretrain.local_weight)
    stream = plan.create_batch_stream(plan.scenes, build_arrays)
    for epoch in loop.iterate_epochs():
        for batch in loop.iterate_steps(stream.iterate_epoch(epoch)):
            loop.record_losses(run_step(batch))
    on_trained(network)
    loop.finish_run()


def create_colorization_step(network: RandLANet, optimizer: Adam, local_weight: float) -> Callable[[Batch], LossTerms]:
    """Compile the training step, which minimizes L_ab + `local_weight` · L_local.

    Args:
        network: The network.
        optimizer: Its optimizer.
        local_weight: Weight of the loss on the neighborhood's mean and standard deviation.

    Returns:
        A function from a batch with `target` (B, N, W) to the unweighted loss terms.
    """

    @compile_step
    def run_step(batch: Batch) -> LossTerms:
        with tf.GradientTape() as tape:
            outputs = network(batch, training=True)
            terms = compute_colorization_losses(outputs, batch["target"], batch["neighbors_0"], batch["valid_mask"])
            loss = terms["color"] + local_weight * terms["local"]
        optimizer.minimize(loss, tape)
        return terms

    return run_step


def pretrain_encoder(plan: TrainingPlan) -> PretrainedEncoder | None:
    """Provide an encoder that is pretrained on a segmentation run's own scenes.

    It reuses what `pretrain` left in the default directory for the same data and settings, or else pretrains inside
    the run.

    Args:
        plan: The segmentation run's plan, whose run the caller has locked.

    Returns:
        The pretraining run, or None if the scenes have nothing to predict.
    """
    if not PretextTask(plan.manifest.features).target_width:
        logger.info("Pretraining is skipped: %s %s.", describe_sources(plan.sources), NO_TARGET_MESSAGE)
        return None
    directory = _find_matching_run(plan.manifest.encoder_identity) or plan.directory.pretraining
    if not directory.is_finished:
        if is_chief():
            directory.write_manifest(plan.manifest.model_copy(update={"command": "pretrain", "classes": []}))
        minutes = plan.config.minutes and plan.config.minutes * plan.config.pretrain.share
        train_colorization(plan, directory, TrainingClock(time.monotonic(), minutes))
    return PretrainedEncoder(directory, directory.read_manifest())


def _find_matching_run(encoder_identity: str) -> RunDirectory | None:
    for directory in map(RunDirectory, sorted(DEFAULT_PARENT.glob(f"{RUN_NAME}-*"))):
        try:
            if directory.is_finished and directory.read_manifest().encoder_identity == encoder_identity:
                return directory
        except InputError as error:
            logger.warning("Skipping %s", error)
    return None
