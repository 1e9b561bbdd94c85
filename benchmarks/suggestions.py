"""Compare suggested clicks with random clicks, in rounds of simulated labeling on a scan with ground truth.

Both arms start from the same 5 random clicks per class. In each round, one arm adds 15 suggested points, and the other
adds 3 random points of each class. A suggested point whose class is not evaluated gets no label, but counts as a click.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

import randla_ssl
from benchmarks.harness import EVALUATED_CLASS_CODES
from benchmarks.scoring import compute_miou
from benchmarks.validation_scans import find_scan_path
from randla_ssl.formats import open_cloud

INITIAL_CLICKS_PER_CLASS = 5
CLICKS_PER_ROUND = 15
ARM_COLORS = {"suggested": "#2f6fc4", "random": "#8a929a"}


class RoundResult(NamedTuple):
    """The result of training on the clicks of one round.

    Attributes:
        class_codes: (N,) the predicted class code of each point, or -1 for a point without a prediction.
        suggest_point_indices: Returns the indices of the points to label in the next round.
    """

    class_codes: np.ndarray
    suggest_point_indices: Callable[[], np.ndarray]


class RoundFunction(Protocol):
    """A model that trains on the clicks, and on no other label."""

    def __call__(self, scan_path: Path, clicks: np.ndarray, runs_directory: Path, arm: str) -> RoundResult:
        """Run one round.

        Args:
            scan_path: The scan.
            clicks: (n, 4) the clicks of all rounds so far, as rows of x, y, z and class code.
            runs_directory: A directory that persists across the rounds, and is initially empty.
            arm: `suggested` or `random`.

        Returns:
            The prediction, and a function that computes the next suggestions.
        """


def _run_teacher_round(scan_path: Path, clicks: np.ndarray, runs_directory: Path, arm: str) -> RoundResult:
    """Fit a new teacher to the clicks, and predict with it."""
    from randla_ssl.active_learning.candidates import ScenePrediction
    from randla_ssl.active_learning.selection import select_candidates
    from randla_ssl.methods.weak.planning import plan_weak_training
    from randla_ssl.methods.weak.training import create_teacher_targets
    from randla_ssl.training.initialization import parse_initialization
    from randla_ssl.training.request import create_request

    request = create_request("classify", scan_path, {})
    plan, annotations = plan_weak_training(request, runs_directory, parse_initialization("none"), clicks=clicks)
    targets, _ = create_teacher_targets(plan, annotations)
    class_codes = np.full(plan.sources[0].count, -1)
    predictions = []
    scene_targets = zip(targets.scenes, targets.weighted_targets, targets.labeled_masks, strict=True)
    for scene, weighted_targets, labeled_mask in scene_targets:
        probabilities = weighted_targets / np.maximum(
            weighted_targets.sum(axis=1, keepdims=True, dtype=np.float32), 1e-9
        )
        predictions.append(ScenePrediction(0, scene, probabilities, np.flatnonzero(labeled_mask)))
        fine_voxel_codes = np.take(targets.class_codes, weighted_targets.argmax(axis=1))
        class_codes[scene.point_indices] = fine_voxel_codes[scene.nearest_fine_voxel]

    def suggest_point_indices() -> np.ndarray:
        rng = np.random.default_rng([0, len(clicks)])
        return select_candidates(predictions, len(class_codes), CLICKS_PER_ROUND, rng).point_indices

    return RoundResult(class_codes, suggest_point_indices)


def _run_network_round(scan_path: Path, clicks: np.ndarray, runs_directory: Path, arm: str) -> RoundResult:
    """Run `classify --continue-from` and `suggest`. The first round has twice the epochs of a later one."""
    from randla_ssl.config.schema import TeacherConfig
    from randla_ssl.training.initialization import CONTINUATION_SCHEDULE

    round_index = len(list(runs_directory.iterdir()))
    run_directory = runs_directory / str(round_index)
    previous_run = runs_directory / str(round_index - 1) if round_index else None
    first_schedule = CONTINUATION_SCHEDULE | {"train.epochs": 2 * CONTINUATION_SCHEDULE["train.epochs"]}
    settings: dict[str, float] = {} if previous_run else dict(first_schedule)
    if arm == "random":
        # A continued run decays the teacher's class-prior correction unless it is set. Random clicks need all of it.
        defaults = TeacherConfig()
        settings |= {"teacher.prior": defaults.prior, "teacher.label_count_exponent": defaults.label_count_exponent}
    # The file holds the ground truth, so none of its classes may be preserved in the prediction.
    result = randla_ssl.classify(
        scan_path, clicks, save=run_directory, continue_from=previous_run, reclassify="all", set=settings
    )
    return RoundResult(result.codes, lambda: randla_ssl.suggest(run_directory, scan_path, CLICKS_PER_ROUND).row)


ROUND_FUNCTIONS: dict[str, RoundFunction] = {"teacher": _run_teacher_round, "network": _run_network_round}


def simulate_labeling(run_round: RoundFunction, scan_path: Path, draw: str, arm: str, round_count: int) -> list[float]:
    """Alternate between training and adding clicks, whose labels come from the scan's ground truth.

    Args:
        run_round: The model.
        scan_path: The scan, with a `clicks` directory beside it.
        draw: The letter that selects the file of initial clicks, and seeds the random clicks.
        arm: `suggested` or `random`.
        round_count: Number of rounds after the initial clicks.

    Returns:
        The mIoU after the initial clicks, and after each round.
    """
    from randla_ssl.labels.clicks import snap_clicks

    source = open_cloud(scan_path)
    cloud = source.read()
    rng = np.random.default_rng(ord(draw))
    ground_truth = cloud.labels
    assert ground_truth is not None
    # The code that the simulated user assigns to each point, or -1 for a point that the user skips.
    oracle_codes = np.where(np.isin(ground_truth, EVALUATED_CLASS_CODES) & cloud.usable, ground_truth, -1)
    clicks_path = scan_path.parent / "clicks" / f"{INITIAL_CLICKS_PER_CLASS}-per-class-{draw}.csv"
    (initial_annotations,), _ = snap_clicks(clicks_path, [source], None)
    clicked_indices = initial_annotations.point_indices
    mious = []
    with tempfile.TemporaryDirectory() as runs_directory:
        for round_index in range(round_count + 1):
            clicks = np.column_stack([cloud.xyz[clicked_indices], ground_truth[clicked_indices]])
            result = run_round(scan_path, clicks, Path(runs_directory), arm)
            mious.append(compute_miou(ground_truth, result.class_codes, EVALUATED_CLASS_CODES))
            if round_index == round_count:
                break
            if arm == "suggested":
                suggested_indices = result.suggest_point_indices()
                new_indices = suggested_indices[oracle_codes[suggested_indices] >= 0]
            else:
                new_indices = _sample_random_clicks(oracle_codes, clicked_indices, rng)
            clicked_indices = np.concatenate([clicked_indices, new_indices])
    print(scan_path.stem, draw, arm, np.round(mious, 1), file=sys.stderr)
    return mious


def _sample_random_clicks(class_codes: np.ndarray, clicked_indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of one round of points that are not yet clicked, equally many of each evaluated class."""
    clicks_per_class = CLICKS_PER_ROUND // len(EVALUATED_CLASS_CODES)
    sampled_indices = []
    for code in EVALUATED_CLASS_CODES:
        candidate_indices = np.setdiff1d(np.flatnonzero(class_codes == code), clicked_indices)
        sampled_indices.append(rng.choice(candidate_indices, clicks_per_class, replace=False))
    return np.concatenate(sampled_indices)


def plot_learning_curves(results: Mapping[str, Mapping[str, list[list[float]]]], output_path: Path) -> None:
    """Plot each arm's mean mIoU and its range over the draws, against the number of clicks.

    Args:
        results: By scan name and by arm, the mIoU values with shape (draws, rounds + 1).
        output_path: The image file to write.
    """
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4 * len(results), 3.1), layout="constrained")
    subplots = figure.subplots(1, len(results), squeeze=False, sharey=True)[0]
    initial_click_count = INITIAL_CLICKS_PER_CLASS * len(EVALUATED_CLASS_CODES)
    for axes, (scan_name, curves_by_arm) in zip(subplots, results.items(), strict=True):
        for arm, curves in curves_by_arm.items():
            mious = np.array(curves)
            color = ARM_COLORS[arm]
            click_counts = initial_click_count + CLICKS_PER_ROUND * np.arange(mious.shape[1])
            axes.plot(click_counts, mious.mean(axis=0), "o-", color=color, label=arm)
            axes.fill_between(click_counts, mious.min(axis=0), mious.max(axis=0), color=color, alpha=0.18, linewidth=0)
        axes.set(title=scan_name, xlabel="clicks", xticks=click_counts)
        axes.grid(alpha=0.3)
    subplots[0].set_ylabel("mIoU")
    subplots[0].legend(loc="lower right")
    figure.savefig(output_path, dpi=100)


def main() -> None:
    """Run the simulations that the command line selects, print their results as JSON, and plot them."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    parser = argparse.ArgumentParser(description="Print mIoU after each round of clicks as JSON, and plot it.")
    parser.add_argument(
        "--model", choices=ROUND_FUNCTIONS, default="teacher", help="the network takes ten times as long"
    )
    parser.add_argument("--scans", nargs="+", choices=["village", "town"], default=["village", "town"])
    parser.add_argument("--draws", nargs="+", choices=list("abc"), default=list("abc"))
    parser.add_argument("--arms", nargs="+", choices=ARM_COLORS, default=list(ARM_COLORS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("suggestions.png"))
    arguments = parser.parse_args()
    run_round = ROUND_FUNCTIONS[arguments.model]
    results = {}
    for scan_name in arguments.scans:
        scan_path = find_scan_path(scan_name)
        if not scan_path or not scan_path.exists():
            parser.error(f"RANDLA_SSL_DATA must name the directory that contains {scan_name}/{scan_name}.laz")
        results[scan_name] = {
            arm: [simulate_labeling(run_round, scan_path, draw, arm, arguments.rounds) for draw in arguments.draws]
            for arm in arguments.arms
        }
    print(json.dumps(results))
    plot_learning_curves(results, arguments.out)
