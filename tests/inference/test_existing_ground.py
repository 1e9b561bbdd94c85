"""Heights above the ground, and the use of a file's own class 2."""

import laspy
import numpy as np
import pytest

import randla_ssl
from randla_ssl.config.schema import DataConfig
from randla_ssl.formats import open_cloud
from randla_ssl.inference.constraints import OutputOptions, resolve_constraints
from randla_ssl.inference.heights import HEIGHT_FIELD, compute_cloud_heights
from randla_ssl.inference.vegetation import DEFAULT_BANDS, add_bands_from_labels, classify_vegetation
from randla_ssl.labels.annotations import Annotations
from randla_ssl.preprocessing.cache import prepare_scenes, use_existing_ground
from randla_ssl.preprocessing.features.schema import list_features
from randla_ssl.preprocessing.ground_surface import compute_heights_above_ground
from randla_ssl.simulation.outdoor import generate_landscape
from randla_ssl.simulation.outdoor.materials import VEGETATION_BAND_EDGES
from tests.inference.samples import CLOUD, TRUE_CODES, UNCLASSIFIED, create_manifest, write_scan
from tests.samples import BUILDING, GROUND, TREE, get_xyz, replace_labels, write_las

TRUE_HEIGHTS = CLOUD["z"] - 0.05 * CLOUD["x"]
GROUND_CODES = np.where(TRUE_CODES == GROUND, GROUND, UNCLASSIFIED)
US_SURVEY_FOOT = 1200 / 3937


def replace_classes(class_codes):
    return create_manifest(["intensity"], {"channels": ["intensity"]}).model_copy(update={"classes": class_codes})


def test_classes_affect_only_the_surface_features_and_only_on_request():
    settings = DataConfig(grid=0.5, channels=[], superpoints="none")
    # The roof is declared to be the ground.
    source = open_cloud(replace_labels(CLOUD, np.where(TRUE_CODES == BUILDING, GROUND, UNCLASSIFIED)))
    (expected_scene,) = prepare_scenes(open_cloud(replace_labels(CLOUD, 0)), settings)
    with use_existing_ground([source]):
        (ground_scene,) = prepare_scenes(source, settings)
    (scene,) = prepare_scenes(source, settings)
    np.testing.assert_array_equal(scene.fine_features, expected_scene.fine_features)
    names = np.array([feature.name for feature in list_features([], derived=True)])
    changed_mask = (ground_scene.fine_features != scene.fine_features).any(axis=0)
    assert list(names[changed_mask]) == ["above_surface_9", "above_surface_27", "above_surface_61"]
    roof_indices = ground_scene.point_to_fine_voxel[TRUE_CODES[ground_scene.point_indices] == BUILDING]
    assert np.abs(ground_scene.fine_features[roof_indices, -1]).mean() < 0.5


def test_heights_are_nan_for_invalid_points_and_without_ground():
    cloud = CLOUD.copy()
    cloud["x"][0] = np.nan
    heights = compute_cloud_heights(open_cloud(cloud), TRUE_CODES)
    assert np.isnan(heights[0])
    np.testing.assert_allclose(heights[1:], TRUE_HEIGHTS[1:], atol=0.15)
    assert np.isnan(compute_cloud_heights(open_cloud(cloud), np.ones(len(cloud)))).all()


@pytest.mark.parametrize(("codes", "cause"), [(UNCLASSIFIED, "the file has none"), (GROUND_CODES, "is not kept")])
def test_height_needs_class_2_in_the_output(tmp_path, codes, cause):
    source = open_cloud(write_scan(tmp_path / "scan.las", codes))
    manifest = replace_classes([TREE, BUILDING])
    with pytest.raises(randla_ssl.InputError, match=f"scan.las: --height needs ground.*{cause}"):
        resolve_constraints(source, manifest, OutputOptions(height=True, reclassify="all"))


def test_ground_is_trusted_only_if_it_is_kept_dense_and_has_its_las_meaning(tmp_path):
    def is_trusted(cloud, keep_classes):
        constraints = resolve_constraints(open_cloud(cloud), replace_classes([2, 6]), OutputOptions(keep_classes))
        return constraints.has_trusted_ground

    scan_path = write_scan(tmp_path / "scan.las", GROUND_CODES)
    assert is_trusted(scan_path, [GROUND])
    assert not is_trusted(scan_path, [])
    assert not is_trusted(write_scan(tmp_path / "sparse.las", 1 + (np.arange(len(CLOUD)) < 10)), [GROUND])
    assert not is_trusted(CLOUD, [GROUND])


@pytest.mark.parametrize(("bands", "expected_bands"), [(VEGETATION_BAND_EDGES, DEFAULT_BANDS), ((2, 5), None)])
def test_run_gets_the_default_bands_only_if_its_labels_follow_them(bands, expected_bands):
    indices = np.flatnonzero(TRUE_CODES == TREE)
    labels = Annotations.create(indices, classify_vegetation(TRUE_HEIGHTS[indices], bands))
    manifest = add_bands_from_labels(replace_classes([2, 3, 4, 5]), [(open_cloud(CLOUD), labels)])
    assert manifest.config.predict.vegetation_bands == expected_bands
    assert DEFAULT_BANDS == VEGETATION_BAND_EDGES


@pytest.mark.slow
def test_height_field_is_in_the_vertical_unit(trained, tmp_path):
    cloud = replace_labels(CLOUD, GROUND_CODES)
    for axis in "xyz":
        cloud[axis] /= US_SURVEY_FOOT
    scan_path = write_las(tmp_path / "feet.las", cloud, "EPSG:2263")
    (path,) = randla_ssl.predict(trained[2], scan_path, tmp_path / "out.las", keep_classes=[GROUND], height=True)
    np.testing.assert_allclose(laspy.read(path)[HEIGHT_FIELD] * US_SURVEY_FOOT, TRUE_HEIGHTS, atol=0.15)


@pytest.mark.slow
def test_built_in_model_and_its_saved_copy_split_vegetation_by_the_kept_ground(tmp_path):
    landscape = generate_landscape(1, density=4, extent=60, theme="village", relief="rolling", sensor="lidar")
    ground_mask = landscape["label"] == GROUND
    cloud = replace_labels(landscape, np.where(ground_mask, GROUND, 0))
    result = randla_ssl.classify(cloud, keep_classes=[GROUND], height=True, save=tmp_path / "run")
    vegetation_mask = np.isin(result.codes, [3, 4, 5])
    heights = compute_heights_above_ground(get_xyz(cloud), get_xyz(cloud)[ground_mask])
    assert np.median(np.abs(result.heights - heights)) < 0.01
    assert vegetation_mask.any()
    expected_codes = classify_vegetation(result.heights[vegetation_mask], DEFAULT_BANDS)
    np.testing.assert_array_equal(result.codes[vegetation_mask], expected_codes)
    np.testing.assert_array_equal(randla_ssl.predict(result.run, cloud, keep_classes=[GROUND])[0], result.codes)
    with pytest.raises(randla_ssl.InputError, match="holds another run or other files"):
        randla_ssl.classify(cloud, keep_classes=[GROUND], save=tmp_path)
