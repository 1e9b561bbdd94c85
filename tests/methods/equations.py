"""The equations of both papers in float64 NumPy, point by point. This module imports nothing from the package.

Arrays have one row for each point. A label of -1 stands for an unlabeled point.
"""

import numpy as np
from scipy.special import expit, log_softmax, softmax


def convert_to_lab(rgb):
    """CIE Lab of sRGB colors in 0..1, under D65."""
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    matrix = [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
    ratios = linear @ np.transpose(matrix) / [0.95047, 1.0, 1.08883]
    x, y, z = np.where(ratios > 0.008856, np.cbrt(ratios), 7.787 * ratios + 16 / 116).T
    return np.column_stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def compute_colorization_terms(outputs, ab, neighbor_indices):
    """L_ab and L_local: mean absolute errors of (a, b), and of their local means and standard deviations."""
    neighbors = ab[neighbor_indices]
    local_statistics = np.hstack([neighbors.mean(axis=1), np.sqrt(neighbors.var(axis=1) + 1e-6)])
    return {"color": np.abs(outputs[:, :2] - ab).mean(), "local": np.abs(outputs[:, 2:] - local_statistics).mean()}


def compute_class_weights(labels):
    """1 / (class share + 0.02)."""
    return 1 / (np.bincount(labels) / len(labels) + 0.02)


def compute_cross_entropy(logits, labels, class_weights=None):
    """L_seg: the mean over the labeled points."""
    indices = np.flatnonzero(labels >= 0)
    weights = 1 if class_weights is None else class_weights[labels[indices]]
    return -np.mean(weights * log_softmax(logits[indices], axis=1)[np.arange(len(indices)), labels[indices]])


def compute_prototypes(embedding, labels):
    """ρ_c by class: the mean embedding of the points that are labeled c."""
    return {label: embedding[labels == label].mean(axis=0) for label in np.unique(labels[labels >= 0])}


def compute_soft_labels(embedding, prototypes, class_count, sigma=1):
    """S = softmax of W = exp(−‖z − ρ_c‖² / σ), zeroed except for the most similar class."""
    classes = list(prototypes)
    soft_labels = np.zeros((len(embedding), class_count))
    for index, z in enumerate(embedding):
        similarities = np.array([np.exp(-np.sum((z - prototypes[label]) ** 2) / sigma) for label in classes])
        soft_labels[index, classes[similarities.argmax()]] = softmax(similarities).max()
    return soft_labels


def select_top_points(soft_labels, unlabeled_mask, top_count):
    """The mask M, as indices: each class's top K unlabeled points by S, each once."""
    selected_indices = set()
    for column in soft_labels.T:
        candidates = np.flatnonzero(unlabeled_mask & (column > 0))
        selected_indices.update(candidates[np.argsort(-column[candidates])[:top_count]])
    return sorted(selected_indices)


def compute_propagation_loss(logits, soft_labels, selected_indices):
    """L_sp: the mean cross-entropy between S and the prediction over the selected points."""
    return -np.mean(np.sum(soft_labels * log_softmax(logits, axis=1), axis=1)[selected_indices])


def compute_propagation_weight(epoch):
    """λ in a run of 80 epochs."""
    return 0 if epoch < 30 else np.exp(epoch / 80 - 1)


def optimize_pseudo_labels(predictions, superpoint_ids, threshold=0.8):
    """A superpoint takes the class with strictly more than t_plo of its predictions. All other labels are deleted."""
    labels = np.full(len(predictions), -1)
    for superpoint_id in set(superpoint_ids) - {-1}:
        member_mask = superpoint_ids == superpoint_id
        counts = np.bincount(predictions[member_mask])
        if counts.max() / member_mask.sum() > threshold:
            labels[member_mask] = counts.argmax()
    return labels


def aggregate_features(features, sample_indices, clustered_mask):
    """g = (f + mean of f over the K sampled points) / 2. An unclustered point keeps f."""
    return np.where(clustered_mask[:, None], (features + features[sample_indices].mean(axis=1)) / 2, features)


def compute_consistency_loss(features, sample_indices, clustered_mask):
    """The squared difference from the mean of the K sampled points, averaged over channels and clustered points."""
    return np.mean((features - features[sample_indices].mean(axis=1))[clustered_mask] ** 2)


def compute_edge_loss(logits, edge_labels, hidden_kernel, hidden_bias, output_kernel, output_bias):
    """The binary cross-entropy of sigmoid(dense 2(leaky ReLU(dense 6(X))))."""
    hidden = logits @ hidden_kernel + hidden_bias
    edges = expit(np.where(hidden > 0, hidden, 0.2 * hidden) @ output_kernel + output_bias)
    return -np.mean(np.log(np.where(edge_labels, edges, 1 - edges)))


def compute_agreement_loss(logits, other_logits):
    """The Π-model's and the mean teacher's loss: the squared difference of the probabilities."""
    return np.mean(np.sum((softmax(logits, axis=1) - softmax(other_logits, axis=1)) ** 2, axis=1))
