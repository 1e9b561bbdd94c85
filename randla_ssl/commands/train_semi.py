"""The `train-semi` command."""

import os
from collections.abc import Sequence
from typing import Unpack

import keras

from randla_ssl.datasets.dataset import Clouds, Dataset, open_clouds
from randla_ssl.errors import InputError
from randla_ssl.methods.semi.planning import METHODS, PRESET_VARIANT, plan_semi_training
from randla_ssl.methods.semi.training import train_semi_model
from randla_ssl.preprocessing.cache import use_cache
from randla_ssl.reporting.run_report import write_segmentation_report
from randla_ssl.training.extensions import Extensions, ExtraLoss, PointLoss, PseudoLabelRule
from randla_ssl.training.initialization import parse_initialization
from randla_ssl.training.request import TrainingOptions, create_request, get_read_options
from randla_ssl.training.results import RunResult

GENERATED_ROOMS_RATIO = 0.1


@use_cache()
def train_semi(
    data: Clouds | Dataset | None = None,
    out: str | os.PathLike | None = None,
    ratio: float | None = None,
    unlabeled: Clouds | None = None,
    method: str = "superpoint",
    pretrained: str | os.PathLike | None = None,
    *,
    loss: PointLoss | None = None,
    extra_loss: ExtraLoss | None = None,
    pseudo_label_rule: PseudoLabelRule | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    **options: Unpack[TrainingOptions],
) -> RunResult:
    """Train from a few labeled scenes and many unlabeled ones.

    Args:
        data: The training clouds. Those without labels count as unlabeled. By default, generated rooms.
        out: The run's directory. By default, one under `runs/`. Repeating the call resumes the run.
        ratio: The fraction of `data` that keeps its labels. For generated rooms, the default is 0.1.
        unlabeled: Further clouds, whose labels are not read.
        method: `superpoint`, or a baseline: `supervised`, `pseudo-labels`, `pi-model` or `mean-teacher`.
        pretrained: A run whose encoder to start from. By default, the weights are random.
        loss: Replaces the cross-entropy. It maps targets (B, N, C) and logits (B, N, C) to losses (B, N).
        extra_loss: A further term. It maps a batch, its logits (B, N, C) and its embedding (B, N, D) to a scalar.
        pseudo_label_rule: Maps an unlabeled scene's `ScenePrediction` to class indices (P,), with -1 for none.
        callbacks: Keras callbacks for the segmentation loop.
        **options: The keywords of `TrainingOptions`.

    Returns:
        The run, with its scores on the validation data.

    Raises:
        InputError: `method` or `ratio` is invalid, or both `ratio` and `unlabeled` are given.
    """
    if method not in METHODS:
        raise InputError(f"--method {method}: expected one of {', '.join(METHODS)}")
    if ratio is not None and unlabeled is not None:
        raise InputError("--ratio hides labels and --unlabeled adds files that have none: give one of them")
    if ratio is not None and not 0 < ratio <= 1:
        raise InputError(f"--ratio {ratio}: must be above 0 and at most 1, such as 0.1 for a tenth of the scenes")
    if data is None and unlabeled is None and ratio is None:
        ratio = GENERATED_ROOMS_RATIO
    initialization = parse_initialization(pretrained or "none")
    extensions = Extensions(loss, extra_loss, pseudo_label_rule, callbacks)
    request = create_request("train-semi", data, options, PRESET_VARIANT, extensions)
    unlabeled_sources = [] if unlabeled is None else open_clouds(unlabeled, get_read_options(options))
    plan, labels = plan_semi_training(
        request, out, initialization, method=method, ratio=ratio, unlabeled_sources=unlabeled_sources
    )
    trainer = train_semi_model(plan, labels, initialization, method)
    scores = trainer.record_final_scores()
    write_segmentation_report(trainer, scores)
    return RunResult(plan.directory.path, scores)
