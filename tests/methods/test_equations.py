"""The compiled training steps under `--recipe paper`, against the float64 equations of `equations.py`.

A step must return the equations' values, and must descend their total. The expected gradient comes from central
differences of the NumPy loss, so TensorFlow differentiates only the layers below the embedding.
"""

from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

import randla_ssl
from randla_ssl.config.loading import build_config
from randla_ssl.labels.annotations import Annotations
from randla_ssl.labels.targets import Targets
from randla_ssl.methods.colorization.pretext import PretextTask
from randla_ssl.methods.colorization.training import create_colorization_step
from randla_ssl.methods.semi.baselines import AgreementBaseline, rotate_batch, sample_rotation
from randla_ssl.methods.semi.guidance import sample_superpoint_members
from randla_ssl.methods.semi.planning import list_method_settings
from randla_ssl.methods.semi.pseudo_labels import PseudoLabeler
from randla_ssl.methods.semi.training import create_semi_step
from randla_ssl.methods.weak import training as weak_training
from randla_ssl.methods.weak.propagation import Prototypes
from randla_ssl.models.heads import create_edge_head
from randla_ssl.models.network import RandLANet
from randla_ssl.models.weights import get_named_weights
from randla_ssl.ops.pyramid import build_pyramid
from randla_ssl.preprocessing.features.standardization import FeatureStatistics
from randla_ssl.training.optimizer import Adam
from tests.methods import equations
from tests.samples import COLOR_NAMES, TINY_SETTINGS, make_outdoor_scene, prepare_test_scenes

CROP_COUNT = 2
CROP_SIZE = 32
POINT_COUNT = CROP_COUNT * CROP_SIZE
CLASS_COUNT = 4
EMBEDDING_WIDTH = 4
WEAK_CONFIG = build_config(["paper"], {"weak.top": 5})
SEMI_CONFIG = build_config(["paper", "paper-semi"])


def make_batch(seed, labeled_classes=range(CLASS_COUNT)):
    """Return a batch, and its values for `equations` with the crops concatenated. Each crop ends in two repetitions."""
    rng = np.random.default_rng(seed)
    shape = (CROP_COUNT, CROP_SIZE)
    xyz = rng.random((*shape, 3), np.float32)
    valid_mask = np.broadcast_to(np.arange(CROP_SIZE) < CROP_SIZE - 2, shape)
    labels = np.where(valid_mask & (rng.random(shape) < 0.3), rng.choice(labeled_classes, shape), -1)
    superpoint_ids = np.where(valid_mask, rng.integers(-1, 4, shape), -1)
    sample_count = SEMI_CONFIG.semi.samples
    members = [sample_superpoint_members(ids, valid_mask[0], sample_count, rng) for ids in superpoint_ids]
    arrays = {name: np.stack([crop[name] for crop in members]) for name in members[0]} | {
        "features": xyz,
        "valid_mask": valid_mask,
        "labeled_mask": labels >= 0,
        "weighted_targets": np.eye(CLASS_COUNT + 1, CLASS_COUNT, dtype=np.float32)[labels],
        "edge_labels": rng.random((*shape, 2)) < 0.3,
        "rotation": np.stack([sample_rotation(rng) for _ in xyz]),
        "seed": rng.integers(0, 1000, (CROP_COUNT, 2), np.int32),
    }
    batch = build_pyramid(xyz, rng.integers(0, 1000, shape, np.int32), [4])
    batch |= {name: tf.constant(array) for name, array in arrays.items()}

    draw_counts = np.rint(arrays["sample_weights"].ravel() * sample_count).astype(int)
    sample_indices = np.zeros((POINT_COUNT, sample_count), int)
    for crop_index, position in zip(*np.nonzero(superpoint_ids >= 0), strict=True):
        same_superpoint = superpoint_ids[crop_index] == superpoint_ids[crop_index, position]
        indices = crop_index * CROP_SIZE + np.flatnonzero(same_superpoint)
        sample_indices[crop_index * CROP_SIZE + position] = np.repeat(indices, draw_counts[indices])
    return batch, SimpleNamespace(
        labels=labels.ravel(),
        valid_mask=valid_mask.ravel(),
        clustered_mask=superpoint_ids.ravel() >= 0,
        sample_indices=sample_indices,
        edge_labels=arrays["edge_labels"].reshape(-1, 2),
        dropout_factors=get_dropout_factors(batch),
    )


def get_dropout_factors(batch):
    ones = tf.ones([CROP_COUNT, CROP_SIZE, EMBEDDING_WIDTH])
    return merge_crops(tf.nn.experimental.stateless_dropout(ones, 0.5, batch["seed"][0]))


def merge_crops(tensor):
    return np.asarray(tensor, np.float64).reshape(POINT_COUNT, -1)


def create_network(output_width=CLASS_COUNT, seed=0):
    keras.utils.set_random_seed(seed)
    return RandLANet(3, output_width, [8], head=[EMBEDDING_WIDTH], dropout=WEAK_CONFIG.network.dropout)


def compute_central_differences(compute_loss, array):
    """Differentiate `compute_loss()` with respect to `array`, which it reads."""
    gradient = np.zeros_like(array)
    for index, value in np.ndenumerate(array):
        array[index] = value + 1e-6
        upper_loss = compute_loss()
        array[index] = value - 1e-6
        gradient[index] = (upper_loss - compute_loss()) / 2e-6
        array[index] = value
    return gradient


def assert_step_matches(network, batches, optimizer, compute_terms, term_weights, run_step, edge_head=None):
    """Check a step against `compute_terms(embeddings, head_weights)`. A term that `term_weights` lacks weighs 1."""
    head_variables = [weight.value for weight in [*network.last.weights, *(edge_head.weights if edge_head else [])]]
    with tf.GradientTape() as tape:
        tensors = [network.compute_embedding(batch, training=True) for batch in batches]
        tensors = [tf.reshape(tensor, [POINT_COUNT, -1]) for tensor in tensors]
        tensors += [tf.identity(variable) for variable in head_variables]
    arrays = [np.array(tensor, np.float64) for tensor in tensors]

    def evaluate_terms():
        return compute_terms(arrays[: len(batches)], arrays[len(batches) :])

    def compute_total():
        return sum(term_weights.get(name, 1) * term for name, term in evaluate_terms().items())

    expected_terms = evaluate_terms()
    output_gradients = [tf.constant(compute_central_differences(compute_total, array), tf.float32) for array in arrays]
    gradients = tape.gradient(tensors, optimizer.weights, output_gradients, unconnected_gradients="zero")
    expected_gradient = np.concatenate([np.ravel(gradient) for gradient in gradients])

    terms = run_step()
    assert min(expected_terms.values()) > 1e-3
    assert {name: float(term) for name, term in terms.items()} == pytest.approx(expected_terms, rel=1e-4)
    # After one step, Adam's first moment is a tenth of the gradient that the step used.
    gradient = 10 * np.concatenate([np.ravel(first_moment) for first_moment, _ in optimizer.moments])
    assert np.linalg.norm(gradient - expected_gradient) < 1e-3 * np.linalg.norm(expected_gradient)


def test_colorization_step_matches_the_equations():
    batch, values = make_batch(0)
    rgb = np.random.default_rng(0).random((POINT_COUNT, 3))
    lab = equations.convert_to_lab(rgb)
    pretext = PretextTask(FeatureStatistics(names=list(COLOR_NAMES), mean=[0] * 3, deviation=[1] * 3))
    masked_features, target = pretext.split_features(rgb.astype(np.float32))
    np.testing.assert_allclose(masked_features, np.tile(lab[:, :1] / 100, 3), atol=1e-4)
    np.testing.assert_allclose(target, lab[:, 1:], atol=0.02)
    batch |= {
        "target": tf.constant(target.reshape(CROP_COUNT, CROP_SIZE, 2)),
        "valid_mask": tf.ones_like(batch["valid_mask"]),
    }
    neighbor_indices = np.concatenate(batch["neighbors_0"] + CROP_SIZE * np.arange(CROP_COUNT)[:, None, None])
    network = create_network(output_width=6)
    optimizer = Adam(get_named_weights(network))

    def compute_terms(embeddings, head_weights):
        outputs = (embeddings[0] * values.dropout_factors) @ head_weights[0] + head_weights[1]
        return equations.compute_colorization_terms(outputs, target.astype(np.float64), neighbor_indices)

    run_step = create_colorization_step(network, optimizer, local_weight=0.1)
    assert_step_matches(network, [batch], optimizer, compute_terms, {"local": 0.1}, lambda: run_step(batch))


def test_weak_step_matches_the_equations():
    """Class 3 has no label, so it takes no part."""
    batch, values = make_batch(0, labeled_classes=[0, 1, 2])
    settings = WEAK_CONFIG.weak
    network = create_network()
    optimizer = Adam(get_named_weights(network))
    # No gradient flows through S, so it is computed once.
    embedding = merge_crops(network.compute_embedding(batch, training=True))
    prototypes = equations.compute_prototypes(embedding, values.labels)
    soft_labels = equations.compute_soft_labels(embedding, prototypes, CLASS_COUNT)
    selected_indices = equations.select_top_points(soft_labels, values.valid_mask & (values.labels < 0), settings.top)

    def compute_terms(embeddings, head_weights):
        logits = (embeddings[0] * values.dropout_factors) @ head_weights[0] + head_weights[1]
        return {
            "segmentation": equations.compute_cross_entropy(logits, values.labels),
            "propagation": equations.compute_propagation_loss(logits, soft_labels, selected_indices),
        }

    step_prototypes = Prototypes(EMBEDDING_WIDTH, CLASS_COUNT, settings.prototype_decay)
    run_step = weak_training.create_weak_step(network, optimizer, 1.0, settings, step_prototypes)
    assert_step_matches(
        network, [batch], optimizer, compute_terms, {"propagation": 0.5}, lambda: run_step(batch, tf.constant(0.5))
    )


@pytest.mark.slow
def test_weak_loop_applies_the_published_schedules(tmp_path, monkeypatch):
    propagation_weights = []
    learning_rates = []

    def create_recording_step(network, optimizer, class_weights, *_):
        assert class_weights.tolist() == pytest.approx([1, 1, 1])

        def record_step(batch, propagation_weight, freeze_batch_norm):
            propagation_weights.append(float(propagation_weight))
            learning_rates.append(float(optimizer.learning_rate))
            return {"segmentation": tf.constant(0.0)}

        return record_step

    monkeypatch.setattr(weak_training, "create_weak_step", create_recording_step)
    settings = TINY_SETTINGS | {"network.ratios": [4], "teacher.trees": 0, "train.epochs": 8, "train.steps": 1}
    randla_ssl.train_weak(make_outdoor_scene(), tmp_path, "1%", pretrained="none", recipe="paper", set=settings)
    assert propagation_weights == pytest.approx([equations.compute_propagation_weight(10 * i) for i in range(8)])
    assert learning_rates == pytest.approx(0.01 * 0.95 ** np.arange(8))


def test_semi_step_matches_the_equations():
    batches, batch_values = zip(make_batch(0), make_batch(1), strict=True)
    class_weights = np.array([0.5, 1, 2, 4], np.float32)
    network = create_network()
    edge_head = create_edge_head(CLASS_COUNT)
    optimizer = Adam(get_named_weights(network) | get_named_weights(edge_head))

    def compute_terms(embeddings, head_weights):
        kernel, bias, *edge_weights = head_weights
        terms = {}
        for prefix, embedding, values in zip(["", "unlabeled_"], embeddings, batch_values, strict=True):
            samples = (values.sample_indices, values.clustered_mask)
            features = equations.aggregate_features(embedding, *samples)
            terms[f"{prefix}segmentation"] = equations.compute_cross_entropy(
                (features * values.dropout_factors) @ kernel + bias, values.labels, None if prefix else class_weights
            )
            terms[f"{prefix}edge"] = equations.compute_edge_loss(
                (features @ kernel + bias)[values.valid_mask], values.edge_labels[values.valid_mask], *edge_weights
            )
            terms[f"{prefix}consistency"] = equations.compute_consistency_loss(features, *samples)
        return terms

    step = create_semi_step(network, edge_head, optimizer, class_weights, SEMI_CONFIG.semi)

    def run_step():
        return step(batches, tf.constant(1.0), freeze_batch_norm=False)

    assert_step_matches(network, batches, optimizer, compute_terms, {}, run_step, edge_head)


@pytest.mark.parametrize("method", ["pi-model", "mean-teacher"])
def test_baseline_step_matches_the_equations(method):
    (labeled_batch, labeled_values), (unlabeled_batch, unlabeled_values) = make_batch(0), make_batch(1)
    rotated_batch = rotate_batch(unlabeled_batch, has_coordinate_features=True)
    rotated_factors = get_dropout_factors(rotated_batch)
    valid_mask = unlabeled_values.valid_mask
    network = create_network()
    optimizer = Adam(get_named_weights(network))
    ema_network = create_network(seed=1) if method == "mean-teacher" else None
    ema_logits = ema_network and merge_crops(ema_network(rotated_batch, training=True))

    def compute_terms(embeddings, head_weights):
        factors = (labeled_values.dropout_factors, unlabeled_values.dropout_factors, rotated_factors)
        labeled_logits, logits, rotated_logits = (np.array(embeddings) * factors) @ head_weights[0] + head_weights[1]
        target_logits = rotated_logits if ema_network is None else ema_logits
        return {
            "segmentation": equations.compute_cross_entropy(labeled_logits, labeled_values.labels),
            "agreement": 0.5 * equations.compute_agreement_loss(logits[valid_mask], target_logits[valid_mask]),
        }

    settings = SEMI_CONFIG.replace_settings(list_method_settings(method)).semi
    baseline = AgreementBaseline(network, ema_network, settings.ema_decay, has_coordinate_features=True)
    step = create_semi_step(network, None, optimizer, 1.0, settings, baseline)

    def run_step():
        return step((labeled_batch, unlabeled_batch), tf.constant(0.5), freeze_batch_norm=False)

    batches = [labeled_batch, unlabeled_batch, rotated_batch]
    assert_step_matches(network, batches, optimizer, compute_terms, {}, run_step)


def test_semi_class_weights_are_proportional_to_randla_nets():
    cloud = make_outdoor_scene()
    targets = Targets(prepare_test_scenes(cloud, detail=1, superpoints="paper"), [2, 5, 6])
    targets.assign_labels(0, Annotations.create(np.arange(len(cloud)), cloud["label"]), majority=True)
    labels = targets.weighted_targets[0].argmax(axis=1)
    expected = equations.compute_class_weights(labels)
    class_weights = targets.compute_class_weights(SEMI_CONFIG.train.balance)
    np.testing.assert_allclose(class_weights, expected / expected[labels].mean(), rtol=1e-5)


def test_refreshed_pseudo_labels_match_the_equations():
    (scene,) = prepare_test_scenes(make_outdoor_scene(), detail=1)
    rng = np.random.default_rng(0)
    voxel_count = len(scene.fine_xyz)
    predictions = np.where(rng.random(voxel_count) < 0.68, scene.superpoint_ids % 3, rng.integers(0, 3, voxel_count))
    predictor = SimpleNamespace(predict_probabilities=lambda scene: np.eye(3, dtype=np.float32)[predictions])
    targets = Targets([scene], [2, 5, 6])
    PseudoLabeler(targets, predictor, SEMI_CONFIG.semi, teacher=None).refresh_targets([])
    expected = equations.optimize_pseudo_labels(predictions, scene.superpoint_ids)
    assert 0.05 < np.mean(expected >= 0) < 0.95
    np.testing.assert_array_equal(targets.weighted_targets[0], np.eye(4, 3)[expected])
