"""The `train-weak` command."""

import os
from collections.abc import Sequence
from typing import Unpack

import keras

from randla_ssl.datasets.dataset import Clouds, Dataset
from randla_ssl.errors import InputError
from randla_ssl.labels.clicks import ClickTable
from randla_ssl.labels.sampling import parse_label_setting
from randla_ssl.methods.weak.planning import plan_weak_training
from randla_ssl.methods.weak.training import train_weak_model
from randla_ssl.preprocessing.cache import use_cache
from randla_ssl.reporting.run_report import write_segmentation_report
from randla_ssl.training.extensions import Extensions, ExtraLoss, PointLoss
from randla_ssl.training.initialization import parse_initialization
from randla_ssl.training.request import TrainingOptions, create_request
from randla_ssl.training.results import RunResult


@use_cache()
def train_weak(
    data: Clouds | Dataset | None = None,
    out: str | os.PathLike | None = None,
    setting: str | None = None,
    clicks: ClickTable | None = None,
    pretrained: str | os.PathLike | None = None,
    continue_from: str | os.PathLike | None = None,
    *,
    loss: PointLoss | None = None,
    extra_loss: ExtraLoss | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    **options: Unpack[TrainingOptions],
) -> RunResult:
    """Train from a few labeled points in each scene.

    Args:
        data: The training clouds. By default, generated rooms.
        out: The run's directory. By default, one under `runs/`. Repeating the call resumes the run.
        setting: `given` uses the files' labels, and is the default with `data`. `1pt`, `spt` and `N%` hide all but a
            sample of them.
        clicks: A clicks file, or (n, 4) rows of x, y, z and class code, to train on in place of the files' labels.
        pretrained: A run whose encoder to start from, or "none". By default, the encoder is pretrained on `data`.
        continue_from: A run whose settings and weights to start from.
        loss: Replaces the cross-entropy. It maps targets (B, N, C) and logits (B, N, C) to losses (B, N).
        extra_loss: A further term. It maps a batch, its logits (B, N, C) and its embedding (B, N, D) to a scalar.
        callbacks: Keras callbacks for the segmentation loop.
        **options: The keywords of `TrainingOptions`.

    Returns:
        The run, with its scores on the validation data.

    Raises:
        InputError: `clicks` is combined with generated rooms, or with a `setting` that samples labels.
    """
    initialization = parse_initialization(pretrained, continue_from)
    setting = parse_label_setting(setting or ("1pt" if data is None else "given"))
    if clicks is not None and (data is None or setting != "given"):
        raise InputError("--clicks needs --data, and cannot be combined with a --setting that samples labels")
    extensions = Extensions(loss, extra_loss, callbacks=callbacks)
    request = create_request("train-weak", data, options, extensions=extensions)
    plan, annotations = plan_weak_training(request, out, initialization, setting=setting, clicks=clicks)
    trainer = train_weak_model(plan, annotations, initialization)
    scores = trainer.record_final_scores()
    write_segmentation_report(trainer, scores)
    return RunResult(plan.directory.path, scores)
