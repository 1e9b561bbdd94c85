"""A model in memory: `load`, `create_model`, and the methods of `Model`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

import randla_ssl
from randla_ssl.errors import InputError
from randla_ssl.runs.directory import RunDirectory
from tests.inference.samples import CLICK_INDICES, CLOUD, TRUE_CODES, add_outliers
from tests.samples import TINY_SETTINGS, get_xyz, have_equal_weights, make_outdoor_scene, replace_labels

OUTLIER_INDICES = [3, 500]


@pytest.fixture(scope="module")
def model(accurate_run):
    return randla_ssl.load(accurate_run)


def test_codes_probabilities_and_embeddings_agree_with_predict(model, accurate_run):
    cloud = add_outliers(CLOUD, OUTLIER_INDICES)
    codes = model.predict(cloud)
    np.testing.assert_array_equal(codes, randla_ssl.predict(accurate_run, cloud, reclassify="all")[0])
    assert np.flatnonzero(codes == -1).tolist() == OUTLIER_INDICES
    probabilities = model.predict_proba(cloud)
    np.testing.assert_array_equal(np.isnan(probabilities).any(axis=1), codes == -1)
    np.testing.assert_array_equal(np.take(model.classes, probabilities.argmax(axis=1))[codes >= 0], codes[codes >= 0])
    kernel, bias = model.network.last.get_weights()
    np.testing.assert_allclose(softmax(model.embed(cloud) @ kernel + bias, axis=1), probabilities, atol=1e-4)
    assert model.evaluate(CLOUD) == randla_ssl.evaluate(accurate_run, CLOUD)


def test_features_are_in_the_order_of_the_points(model):
    features = model.compute_features(CLOUD)
    assert features.shape == (len(CLOUD), len(model.feature_names))
    assert np.corrcoef(features[:, model.feature_names.index("green")], CLOUD["green"])[0, 1] > 0.9


def test_export_crops_cover_every_point_with_its_own_features(model):
    expected_features = model.compute_features(CLOUD)
    weight_sums = np.zeros(len(CLOUD))
    for crop in model.iterate_crops(CLOUD):
        np.testing.assert_array_equal(crop.inputs["detail"][crop.row_indices], expected_features[crop.point_indices])
        weight_sums[crop.point_indices] += crop.weights
    assert (weight_sums > 0).all()


def test_saved_model_is_a_run_with_the_changed_weights(accurate_run, tmp_path):
    model = randla_ssl.load(accurate_run)
    model.network.last.bias.assign([0, 1000, 0])
    run = model.save(tmp_path / "run")
    assert set(randla_ssl.predict(run, CLOUD)[0]) == {model.classes[1]}
    assert not have_equal_weights(run, accurate_run)
    assert RunDirectory(run).read_manifest().identity != RunDirectory(accurate_run).read_manifest().identity
    with pytest.raises(InputError, match="already exists"):
        model.save(accurate_run)


def test_close_range_model_takes_its_grid_from_the_cloud(tmp_path):
    xyz = get_xyz(make_outdoor_scene(count=1500)) / 10
    model = randla_ssl.load("Close-Range")
    assert (model.predict(xyz) == randla_ssl.predict("close-range", xyz)[0]).mean() > 0.995
    with pytest.raises(InputError, match="pass `grid` to `load`"):
        model.save(tmp_path / "run")


def test_dataset_weights_only_the_labels_and_advances_only_in_training(model):
    sparse_labels = np.full(len(CLOUD), 99)
    sparse_labels[CLICK_INDICES] = np.where(TRUE_CODES[CLICK_INDICES] == 6, 6, 99)
    cloud = replace_labels(CLOUD, sparse_labels)
    for training in (True, False):
        dataset = model.create_dataset(cloud, steps=2, training=training)
        first_epoch, second_epoch = (list(dataset.as_numpy_iterator()) for _ in range(2))
        assert len(dataset) == len(first_epoch) == 2
        assert np.array_equal(first_epoch[0][0]["xyz_0"], second_epoch[0][0]["xyz_0"]) != training
        _, class_indices, weights = first_epoch[0]
        assert set(weights.sum(axis=1)) <= {1, 2, 3, 4, 5}
        assert set(np.take(model.classes, class_indices[weights > 0])) == {6}


def test_replaced_network_predicts_whole_clouds():
    model = randla_ssl.create_model(CLOUD, set=TINY_SETTINGS | {"data.derived": False, "data.grid": 0.2})
    columns = [model.feature_names.index(name) for name in ("red", "green")]

    class ColorRule(keras.Model):
        def call(self, inputs):
            red, green = tf.unstack(tf.gather(inputs["detail"], columns, axis=-1), axis=-1)
            return tf.stack([tf.ones_like(red), -red, -green], axis=-1)

    model.network = ColorRule()
    assert (model.predict(CLOUD) == TRUE_CODES).mean() > 0.8
    with pytest.raises(InputError, match="replaced by another ColorRule"):
        model.embed(CLOUD)
    with pytest.raises(InputError, match=r"logits have shape \(1, 2\); expected"):
        model.predict_exported(CLOUD, lambda inputs: np.zeros((1, 2)))


def test_invalid_arguments_are_rejected(model, tmp_path):
    with pytest.raises(InputError, match="not a run"):
        randla_ssl.load(tmp_path)
    with pytest.raises(InputError, match="votes must be"):
        randla_ssl.load("airborne", votes=0)
    with pytest.raises(InputError, match="grid must be"):
        randla_ssl.load("airborne", grid=0)
    with pytest.raises(InputError, match="expected one cloud, but received 2"):
        model.predict([CLOUD, CLOUD])
    with pytest.raises(InputError, match="steps must be"):
        model.create_dataset(CLOUD, steps=0)
