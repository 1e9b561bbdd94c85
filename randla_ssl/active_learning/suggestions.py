"""From a model's predictions to suggestions: points of the input files, each with its predicted class."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from randla_ssl.active_learning.candidates import ScenePrediction
from randla_ssl.active_learning.selection import select_candidates
from randla_ssl.config.schema import DataConfig
from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource, describe_sources
from randla_ssl.inference.predictor import Predictor
from randla_ssl.preprocessing.cache import prepare_scenes
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.runs.manifest import Manifest


@dataclass(frozen=True)
class Suggestions:
    """The n points to label next, the most informative first.

    Attributes:
        xyz: (n, 3) coordinates, exactly as the files store them.
        predicted: Each point's predicted class: its name if it was labeled by name, or else its code.
        file: (n,) index of each point's file among the inputs.
        row: (n,) index of each point in its file.
        path: The CSV file, if one was written.
    """

    xyz: np.ndarray
    predicted: list[str]
    file: np.ndarray
    row: np.ndarray
    path: Path | None = None


def suggest_for_run(
    directory: RunDirectory, predictor: Predictor, sources: Sequence[CloudSource], count: int, seed: int
) -> Suggestions:
    """Predict some files with a stored run, and suggest points that complement its training labels.

    Args:
        directory: The run.
        predictor: The run's model.
        sources: The files. Their own labels are not read.
        count: Number of points to suggest.
        seed: The random seed.

    Returns:
        The suggestions. There are fewer than `count` if no other points are left.

    Raises:
        InputError: `sources` have no usable point.
    """
    manifest = predictor.manifest
    settings = manifest.config.data
    if settings.superpoints == "none":
        settings = settings.model_copy(update={"superpoints": DataConfig().superpoints})
    scenes_by_source = [prepare_scenes(source, settings) for source in sources]
    if not any(scenes_by_source):
        raise InputError(f"{describe_sources(sources)}: holds no usable point")
    annotations = [directory.read_annotations(source.compute_digest()) for source in sources]

    def iterate_predictions() -> Iterator[ScenePrediction]:
        for source_index, scenes in enumerate(scenes_by_source):
            for scene in scenes:
                _, scene_indices = annotations[source_index].match_point_indices(scene.point_indices)
                queried_indices = scene.point_to_fine_voxel[scene_indices]
                yield ScenePrediction(source_index, scene, predictor.predict_probabilities(scene), queried_indices)

    # The label count reseeds each round, so that a point which the user skipped is unlikely to be suggested again.
    rng = np.random.default_rng([seed, sum(map(len, annotations))])
    code = manifest.unclassified_code
    unclassified_index = None if code is None else manifest.classes.index(code)
    return suggest_points(iterate_predictions(), sources, list_class_labels(manifest), count, rng, unclassified_index)


def suggest_points(
    predictions: Iterable[ScenePrediction],
    sources: Sequence[CloudSource],
    class_labels: Sequence[str],
    count: int,
    rng: np.random.Generator,
    unclassified_index: int | None = None,
) -> Suggestions:
    """Select points from existing predictions, and read their coordinates.

    Args:
        predictions: The prediction for each scene of `sources`.
        sources: The files.
        class_labels: The label of each column of the probabilities.
        count: Number of points to suggest.
        rng: The random generator.
        unclassified_index: The column that stands for "none of the others", if there is one.

    Returns:
        The suggestions. There are fewer than `count` if no other points are left.
    """
    selected = select_candidates(predictions, sum(source.count for source in sources), count, rng, unclassified_index)
    xyz = np.empty((len(selected), 3))
    for source_index in np.unique(selected.source_indices):
        source_mask = selected.source_indices == source_index
        xyz[source_mask] = _read_coordinates(sources[source_index], selected.point_indices[source_mask])
    predicted_labels = [class_labels[class_index] for class_index in selected.probabilities.argmax(axis=1)]
    return Suggestions(xyz, predicted_labels, file=selected.source_indices, row=selected.point_indices)


def list_class_labels(manifest: Manifest) -> list[str]:
    """List a run's classes as the labels of a clicks file.

    Args:
        manifest: The run's manifest.

    Returns:
        For each network output, the class's name if it has one, or else its code.
    """
    return [manifest.class_names.get(code, str(code)) for code in manifest.classes]


def _read_coordinates(source: CloudSource, point_indices: np.ndarray) -> np.ndarray:
    """Return (n, 3) the coordinates of the points at `point_indices` (n,), in the file's own units."""
    xyz = np.empty((len(point_indices), 3))
    for offset, cloud in source.iterate_indexed_chunks():
        chunk_mask = (point_indices >= offset) & (point_indices < offset + len(cloud))
        xyz[chunk_mask] = cloud.xyz[point_indices[chunk_mask] - offset]
    return xyz
