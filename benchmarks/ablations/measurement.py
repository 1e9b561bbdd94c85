"""Train and score one cell of a paper's table, on simulated rooms or on a real scan."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from benchmarks.harness import EVALUATED_CLASS_CODES
from benchmarks.validation_scans import get_data_directory
from randla_ssl.formats import open_cloud, write_cloud
from randla_ssl.reproduction.tables import Overrides

OUTPUT_DIRECTORY = Path("runs/ablations")
# The published superpoint thresholds cluster three quarters of a room at this noise in meters, and a tenth at 1 cm.
ROOM_NOISE = 0.002
# The seed determines a room's layout, so no layout is in two splits.
ROOM_SEEDS = {"train": range(40), "test": range(40, 50), "pretrain": range(1000, 1120)}
# The real scans that each site's encoder is pretrained on. No other real scan has color, so the village uses its own.
PRETRAINING_PATHS = {"village": ["village/train"], "town": ["scans/suburb.laz", "scans/riverbank.laz"]}


class SiteData(NamedTuple):
    """The files or directories of a site's three splits, and the class codes that are scored."""

    train: Sequence[Path]
    test: Sequence[Path]
    pretrain: Sequence[Path]
    class_codes: Sequence[int]


def measure_cell_miou(
    site_name: str,
    seed: int,
    command: str,
    overrides: Overrides,
    settings: Mapping[str, Any],
    pretraining_settings: Mapping[str, Any] | None,
) -> float:
    """Train or resume a run under the paper recipe, and score its last checkpoint on the site's test split.

    Args:
        site_name: `rooms`, `village` or `town`.
        seed: The run's seed. All seeds share one encoder, as the paper's runs do.
        command: `train-weak` or `train-semi`.
        overrides: What the cell's row and column change.
        settings: The settings of all cells, under dotted keys.
        pretraining_settings: The settings of the encoder, or None if the cell starts from random weights.

    Returns:
        The mIoU in percent.
    """
    from randla_ssl.commands.reproduce import COMMANDS, create_base_trial
    from randla_ssl.datasets.dataset import open_dataset
    from randla_ssl.reproduction.planning import create_cell_trial

    site = _prepare_site(site_name)
    encoder = None
    if pretraining_settings is not None:
        _, encoder = create_base_trial("pretrain", open_dataset(site.pretrain, None), {"set": pretraining_settings})
        with filelock.FileLock(OUTPUT_DIRECTORY / f"{site_name}-encoder.lock"):
            encoder.complete_run(COMMANDS)
    dataset = open_dataset(site.train, site.test)
    _, base = create_base_trial(command, dataset, {"set": settings, "seed": seed, "classes": site.class_codes})
    scores = create_cell_trial(base, overrides, dataset, encoder).complete_run(COMMANDS).scores
    assert scores is not None
    return scores["miou"]


def _prepare_site(site_name: str) -> SiteData:
    from randla_ssl.simulation.rooms import CLASS_NAMES

    if site_name == "rooms":
        with filelock.FileLock(OUTPUT_DIRECTORY / "rooms.lock"):
            paths = {split: [_write_room(seed) for seed in seeds] for split, seeds in ROOM_SEEDS.items()}
        return SiteData(**paths, class_codes=list(CLASS_NAMES))
    directory = get_data_directory()
    return SiteData(
        train=[directory / site_name / "train"],
        test=[directory / site_name / "test"],
        pretrain=[directory / path for path in PRETRAINING_PATHS[site_name]],
        class_codes=EVALUATED_CLASS_CODES,
    )


def _write_room(seed: int) -> Path:
    """Generate a room's file unless it exists, and return its path."""
    from randla_ssl.simulation.rooms import VERSION, generate_room

    path = OUTPUT_DIRECTORY / f"rooms-v{VERSION}" / f"room-{seed}.ply"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        write_cloud(open_cloud(generate_room(seed, ROOM_NOISE)), path)
    return path
