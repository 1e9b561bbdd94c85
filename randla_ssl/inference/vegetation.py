"""Low, medium and high vegetation are bands of height, so a known ground separates them better than a network."""

import logging
from collections.abc import Sequence

import numpy as np

from randla_ssl.formats import CloudSource
from randla_ssl.inference.existing_classes import read_existing_classes
from randla_ssl.inference.heights import compute_cloud_heights
from randla_ssl.labels.annotations import Annotations
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.runs.manifest import Manifest
from randla_ssl.runs.registry import AIRBORNE_MODEL, get_built_in_model

logger = logging.getLogger(__name__)

VEGETATION_CODES = (3, 4, 5)
# The heights in meters at which the classes 4 and 5 begin in IGN's LiDAR HD, and so in the airborne model's data.
DEFAULT_BANDS = (0.5, 1.5)
# The default bands apply if they hold at least this fraction of the labels of each vegetation class.
MIN_BAND_AGREEMENT = 0.75


def classify_vegetation(heights: np.ndarray, bands: tuple[float, float]) -> np.ndarray:
    """Return the vegetation code (n,) for `heights` (n,), given the heights at which the classes 4 and 5 begin."""
    return np.take(VEGETATION_CODES, np.digitize(heights, bands))


def add_built_in_bands(run: RunDirectory, manifest: Manifest) -> Manifest:
    """Return the `manifest` of `run`, with the bands of its training data if it is the airborne model."""
    return _set_default_bands(manifest) if run.path == get_built_in_model(AIRBORNE_MODEL).path else manifest


def add_bands_from_labels(manifest: Manifest, labeled_clouds: Sequence[tuple[CloudSource, Annotations]]) -> Manifest:
    """Give a new run the default bands, unless its labels define the vegetation classes differently.

    Args:
        manifest: The run's manifest.
        labeled_clouds: Each training cloud whose class 2 is trusted, with its labels.

    Returns:
        The manifest, which is unchanged if it has bands, or if the labels do not confirm the default ones.
    """
    if manifest.config.predict.vegetation_bands or not set(VEGETATION_CODES) <= set(manifest.classes):
        return manifest
    label_chunks = []
    band_chunks = []
    for source, annotations in labeled_clouds:
        labels = annotations[np.isin(annotations.class_codes, VEGETATION_CODES)]
        if len(labels):
            heights = compute_cloud_heights(source, read_existing_classes(source, manifest.classes).codes)
            label_chunks.append(labels.class_codes)
            band_chunks.append(classify_vegetation(heights[labels.point_indices], DEFAULT_BANDS))
    if not label_chunks:
        # Vegetation classes without labels are those of the base model.
        return _set_default_bands(manifest) if labeled_clouds and manifest.base_model == AIRBORNE_MODEL else manifest
    label_codes = np.concatenate(label_chunks)
    band_codes = np.concatenate(band_chunks)
    if any(np.mean(band_codes[label_codes == code] == code) < MIN_BAND_AGREEMENT for code in np.unique(label_codes)):
        logger.info("The labels do not follow the default predict.vegetation_bands, so the run learns its own classes.")
        return manifest
    return _set_default_bands(manifest)


def _set_default_bands(manifest: Manifest) -> Manifest:
    config = manifest.config.replace_settings({"predict.vegetation_bands": DEFAULT_BANDS})
    return manifest.model_copy(update={"config": config})
