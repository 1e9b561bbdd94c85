"""What the segmentation methods share around their loops: the network, validation and the final scores."""

import logging
import time
from collections.abc import Mapping, Sequence

from randla_ssl.inference.evaluation import score_files
from randla_ssl.inference.metrics import Scores
from randla_ssl.inference.predictor import Predictor
from randla_ssl.labels.annotations import Annotations
from randla_ssl.models.weights import NamedVariables, assign_variables, get_named_weights
from randla_ssl.preprocessing.scene import Scene
from randla_ssl.training.budget import TrainingClock, estimate_prediction_steps
from randla_ssl.training.distribution import is_chief
from randla_ssl.training.loop import TrainingLoop
from randla_ssl.training.monitoring import log_final_scores
from randla_ssl.training.plan import TrainingPlan

logger = logging.getLogger(__name__)

# Validation between epochs may take this fraction of the run's time.
MAX_VALIDATION_FRACTION = 0.05
# With fewer steps, the network is little better than chance.
MIN_STEP_COUNT = 80
# Time to reserve for writing the run's files.
FINISH_SECONDS = 3


class SegmentationTrainer:
    """A segmentation network in training. Validation is only displayed: the run always keeps its last weights.

    Args:
        plan: The run's plan. If the run is finished, the network gets its final weights.
        output_scenes: Scenes whose prediction after training must also fit into the time budget.

    Attributes:
        plan: The run's plan.
        network: The network.
        predictor: Predicts whole scenes with the network's current weights.
        was_finished: Whether the run was finished before this command.
        oob_scores: The teacher's out-of-bag scores on the labels, if the method has computed them.
        has_trained_statistics: Whether batch norm may be frozen from the first epoch, because the network's moving
            statistics come from a trained model.
        loop: The training loop, once `start_loop` has been called.
    """

    loop: TrainingLoop

    def __init__(self, plan: TrainingPlan, output_scenes: Sequence[Scene] = ()):
        self.plan = plan
        self.network = plan.create_network()
        self.predictor = Predictor(plan.manifest, self.network)
        self.was_finished = plan.directory.is_finished
        self.oob_scores: Scores | None = None
        self._validation_steps = estimate_prediction_steps(
            plan.config, [len(scene.xyz) for scene in plan.validation_scenes]
        )
        self._output_steps = estimate_prediction_steps(plan.config, [len(scene.xyz) for scene in output_scenes])
        self._validation_seconds = 0.0
        self.has_trained_statistics = False
        if self.was_finished:
            assign_variables(get_named_weights(self.network), plan.directory.read_weights(), str(plan.directory))

    @property
    def freeze_batch_norm(self) -> bool:
        """Whether the current epoch normalizes with the moving statistics, as prediction does."""
        has_statistics = self.has_trained_statistics or self.loop.epoch > 0
        return has_statistics and self.loop.progress >= 1 - self.plan.config.train.frozen_batch_norm_fraction

    def record_annotations(self, annotations: Mapping[int, Annotations]) -> None:
        """Store the labels that the run may see.

        Args:
            annotations: The labels of each labeled cloud, by its index in the plan's training files.
        """
        if is_chief():
            self.plan.directory.write_annotations(
                annotations, [source.compute_digest() for source in self.plan.sources]
            )

    def start_loop(
        self, extra_weights: NamedVariables | None = None, extra_state: NamedVariables | None = None
    ) -> TrainingLoop:
        """Create the training loop, restoring the checkpoint if there is one.

        Args:
            extra_weights: Further weights to train, by name.
            extra_state: Further variables to store in checkpoints, by name.

        Returns:
            The loop.
        """
        plan = self.plan
        clock = TrainingClock(plan.start_time, plan.config.minutes, self._estimate_reserve, MIN_STEP_COUNT)
        self.loop = TrainingLoop(
            plan.directory,
            plan.config,
            "train",
            self.network,
            clock,
            extra_weights,
            extra_state,
            plan.extensions.callbacks,
        )
        return self.loop

    def record_validation_score(self) -> None:
        """Add the validation mIoU to the current epoch's history, if that is quick enough or a callback may read it."""
        loop = self.loop
        is_last_epoch = loop.epoch + 1 == loop.schedule.epochs
        projected_seconds = self._validation_seconds + self._validation_steps * loop.clock.step_seconds
        is_affordable = projected_seconds < MAX_VALIDATION_FRACTION * loop.clock.elapsed_seconds
        is_needed = self.plan.extensions.callbacks or (is_affordable and not is_last_epoch)
        if self.plan.validation_scenes and is_chief() and is_needed:
            start_time = time.monotonic()
            loop.record_scores(self._score_validation_files())
            self._validation_seconds += time.monotonic() - start_time

    def finish_run(self) -> None:
        """Write the final weights."""
        step_count = sum(row["steps"] for row in self.loop.history)
        if self.plan.config.minutes and step_count < 2 * MIN_STEP_COUNT:
            logger.warning("--minutes left time for only %d steps; more would give better labels.", step_count)
        self.loop.finish_run()

    def record_final_scores(self) -> Scores | None:
        """Score the finished run on the validation data, and store the scores in it.

        Returns:
            The scores, or None if there is no validation data or this process is not the chief.
        """
        if not self.plan.validation_scenes or not is_chief():
            return None
        scores = self._score_validation_files()
        self.plan.directory.write_scores(scores)
        if not self.was_finished and "val_miou" not in self.loop.history[-1]:
            log_final_scores(self.plan.directory.log_directory, self.loop.history, scores)
        return scores

    def _estimate_reserve(self, step_seconds: float) -> float:
        return FINISH_SECONDS + step_seconds * (self._validation_steps + self._output_steps)

    def _score_validation_files(self) -> Scores:
        return score_files(self.predictor, [(file.scenes, file.ground_truth) for file in self.plan.validation_files])
