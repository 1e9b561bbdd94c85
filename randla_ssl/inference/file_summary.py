"""Read each file of a project once, to find out where it lies and whether it can be predicted."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from randla_ssl.formats import CloudSource
from randla_ssl.formats.class_names import GROUND_CODE
from randla_ssl.inference.heights import HEIGHT_GRID
from randla_ssl.inference.job import PredictionJob
from randla_ssl.preprocessing import footprints
from randla_ssl.preprocessing.tile_files import TileKeys
from randla_ssl.preprocessing.tiling import create_tile_grid, iterate_usable_chunks

INTENSITY_SAMPLE_SIZE = 2000


@dataclass(frozen=True)
class FileSummary:
    """What the plan of a project needs to know about one cloud.

    Attributes:
        name: Its name in messages.
        digest: Its content hash.
        footprint: The area of its usable points, or None if it can have no neighbors. The attributes below are then
            not measured.
        point_count: Its number of points.
        bounds: (2, 2) the minimum and the maximum of x and y, in meters.
        tile_keys: The tiles of `create_tile_grid` that hold its usable points.
        height_keys: The tiles of `HEIGHT_GRID` that hold them, if the output depends on heights.
        intensities: (n,) a sample of its intensities, if the run reads them.
        has_trusted_ground: Whether its height features are measured from class 2.
    """

    name: str
    digest: str
    footprint: footprints.Footprint | None = None
    point_count: int = 0
    bounds: np.ndarray = field(default_factory=lambda: np.zeros((2, 2)))
    tile_keys: TileKeys = field(default_factory=TileKeys)
    height_keys: TileKeys = field(default_factory=TileKeys)
    intensities: np.ndarray = field(default_factory=lambda: np.empty(0))
    has_trusted_ground: bool = False


def summarize_file(job: PredictionJob, cloud: object, *, may_have_neighbors: bool) -> FileSummary:
    """Summarize one input.

    Args:
        job: The run and the options.
        cloud: A path, a cloud in memory, or an open source. Only a path can have neighbors, so the scenes of a
            benchmark cannot.
        may_have_neighbors: Whether there are other inputs.

    Returns:
        The summary.

    Raises:
        InputError: The cloud is damaged, or the run cannot be applied to it.
    """
    source = job.open_cloud(cloud)
    if not may_have_neighbors or not isinstance(cloud, Path):
        return FileSummary(source.name, source.compute_digest())
    options = job.output_options
    # The existing classes are read only if they matter.
    output = job.plan_output(source, None) if options.height or GROUND_CODE in options.keep_classes else None
    return _measure_file(
        job,
        source,
        needs_heights=output is not None and output.needs_heights,
        has_trusted_ground=output is not None and output.constraints.has_trusted_ground,
    )


def _measure_file(
    job: PredictionJob, source: CloudSource, *, needs_heights: bool, has_trusted_ground: bool
) -> FileSummary:
    rng = np.random.default_rng(0)
    grid = create_tile_grid(job.scene_settings)
    tile_keys = TileKeys()
    height_keys = TileKeys()
    corners = []
    xy_samples = []
    intensity_samples = [np.empty(0, np.float32)]
    for chunk in iterate_usable_chunks(source, job.scene_settings, intensity_samples):
        tile_keys = grid.extend_keys(tile_keys, chunk.xyz)
        if needs_heights:
            height_keys = HEIGHT_GRID.extend_keys(height_keys, chunk.xyz)
        xy = chunk.xyz[:, :2]
        corners += [xy.min(axis=0), xy.max(axis=0)]
        xy_samples.append(xy[rng.integers(len(xy), size=1 + footprints.SAMPLE_SIZE * len(xy) // source.count)])
    if not corners:
        return FileSummary(source.name, source.compute_digest())
    intensities = np.concatenate(intensity_samples)
    return FileSummary(
        name=source.name,
        digest=source.compute_digest(),
        footprint=footprints.create_footprint(source, np.unique(np.concatenate(xy_samples), axis=0)),
        point_count=source.count,
        bounds=np.array([np.min(corners, axis=0), np.max(corners, axis=0)]),
        tile_keys=tile_keys,
        height_keys=height_keys,
        intensities=rng.permutation(intensities)[:INTENSITY_SAMPLE_SIZE].copy(),
        has_trusted_ground=has_trusted_ground,
    )
