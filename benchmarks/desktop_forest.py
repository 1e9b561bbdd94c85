"""The method of desktop tools: a random forest on multi-scale shape features, height features and sensor channels.

It is a baseline, so it uses none of this project's features or kernels.
"""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from randla_ssl.formats import Cloud

TREE_COUNT = 200
NEIGHBOR_COUNT = 16
# The voxel sizes of the shape features, and the pixel size of the height rasters, as multiples of the point spacing.
SHAPE_SCALES = (0.5, 2, 4, 8)
PIXEL_SCALE = 2
# The window widths, in pixels, for the height above the lowest point and for the depth below the highest point.
MIN_HEIGHT_WINDOWS = (1, 3, 9, 27, 61)
MAX_HEIGHT_WINDOWS = (1, 3, 9)
SENSOR_CHANNELS = ("red", "green", "blue", "intensity", "return_number", "number_of_returns")


def classify_with_desktop_forest(cloud: Cloud, clicks: np.ndarray) -> np.ndarray:
    """Train the forest on the points nearest to some clicks, and classify every point.

    Args:
        cloud: N points with finite coordinates. Their labels are not read.
        clicks: (n, 4) rows of x, y, z and class code.

    Returns:
        (N,) predicted class codes.
    """
    features = _compute_features(cloud)
    _, clicked_indices = KDTree(cloud.xyz).query(clicks[:, :3])
    return predict_with_forest(features[clicked_indices], clicks[:, 3].astype(int), features)


def predict_with_forest(train_features: np.ndarray, train_codes: np.ndarray, test_features: np.ndarray) -> np.ndarray:
    """Fit a class-balanced random forest, and apply it.

    Args:
        train_features: (n, F) features of the labeled points.
        train_codes: (n,) their class codes.
        test_features: (N, F) features of the points to classify.

    Returns:
        (N,) predicted class codes.
    """
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(TREE_COUNT, class_weight="balanced", n_jobs=-1, random_state=0)
    return forest.fit(train_features, train_codes).predict(test_features)


def _compute_features(cloud: Cloud) -> np.ndarray:
    """Return (N, F) float32 features, at scales that are proportional to the cloud's point spacing."""
    xyz = cloud.xyz - cloud.xyz.min(axis=0)
    # The spacing is estimated from the distance of every 50th point to its fourth neighbor.
    neighbor_distances, _ = KDTree(xyz).query(xyz[::50], k=5)
    spacing = 0.7 * float(np.median(neighbor_distances[:, -1]))
    columns = [_compute_shape_features(xyz, scale * spacing) for scale in SHAPE_SCALES]
    columns.append(_compute_height_features(xyz, PIXEL_SCALE * spacing))
    columns += [cloud.channels[name] for name in SENSOR_CHANNELS if name in cloud.channels]
    return np.column_stack(columns).astype(np.float32)


def _compute_shape_features(xyz: np.ndarray, voxel_size: float) -> np.ndarray:
    """Return (N, 7) features from a local PCA of the cloud, after subsampling it to one point per voxel."""
    voxel_coordinates = np.floor(xyz / voxel_size).astype(np.int64)
    voxel_keys = np.ravel_multi_index(tuple(voxel_coordinates.T), voxel_coordinates.max(axis=0) + 1)
    _, sampled_indices = np.unique(voxel_keys, return_index=True)
    sampled_xyz = xyz[sampled_indices]  # (M, 3)
    tree = KDTree(sampled_xyz)
    _, neighbor_indices = tree.query(sampled_xyz, NEIGHBOR_COUNT, workers=-1)
    neighbor_xyz = sampled_xyz[neighbor_indices]  # (M, K, 3)
    centroids = neighbor_xyz.mean(axis=1)
    centered_xyz = neighbor_xyz - centroids[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(centered_xyz.mT @ centered_xyz / NEIGHBOR_COUNT)
    min_std, middle_std, max_std = np.sqrt(np.maximum(eigenvalues, 1e-12)).T
    normals = eigenvectors[:, :, 0]
    normals[normals[:, 2] < 0] *= -1
    linearity = (max_std - middle_std) / max_std
    planarity = (middle_std - min_std) / max_std
    sphericity = min_std / max_std
    sample_features = np.column_stack([linearity, planarity, sphericity, normals[:, 2], max_std / voxel_size])

    _, nearest_indices = tree.query(xyz, workers=-1)
    centroid_offsets = (xyz - centroids[nearest_indices]) / voxel_size
    plane_distances = np.vecdot(centroid_offsets, normals[nearest_indices])
    return np.column_stack([sample_features[nearest_indices], plane_distances, centroid_offsets[:, 2]])


def _compute_height_features(xyz: np.ndarray, pixel_size: float) -> np.ndarray:
    """Return (N, 8): each point's height above the lowest point, and its depth below the highest, in each window."""
    pixel_coordinates = np.floor(xyz[:, :2] / pixel_size).astype(np.int64)
    pixel_indices = tuple(pixel_coordinates.T)
    raster_shape = pixel_coordinates.max(axis=0) + 1
    z = xyz[:, 2]
    min_raster = np.full(raster_shape, np.inf)
    max_raster = np.full(raster_shape, -np.inf)
    np.minimum.at(min_raster, pixel_indices, z)
    np.maximum.at(max_raster, pixel_indices, z)
    heights = [z - ndimage.minimum_filter(min_raster, width)[pixel_indices] for width in MIN_HEIGHT_WINDOWS]
    depths = [ndimage.maximum_filter(max_raster, width)[pixel_indices] - z for width in MAX_HEIGHT_WINDOWS]
    return np.column_stack(heights + depths)
