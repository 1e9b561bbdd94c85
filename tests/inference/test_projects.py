"""Predicting and classifying the tiles of a survey."""

import json
import logging
from collections import Counter

import laspy
import numpy as np
import pytest
import shapely

import randla_ssl
from randla_ssl.datasets import training_tiles
from randla_ssl.formats import ReadOptions, open_cloud
from randla_ssl.formats.las.reader import LasSource
from randla_ssl.inference import heights
from randla_ssl.labels.polygons import read_polygons
from randla_ssl.preprocessing import tiling
from randla_ssl.preprocessing.tile_files import TileGrid
from randla_ssl.runs.directory import RunDirectory
from tests.inference.samples import UNCLASSIFIED, WATER, read_codes
from tests.samples import (
    BUILDING,
    GROUND,
    TINY_SETTINGS,
    TREE,
    get_xyz,
    make_outdoor_scene,
    replace_labels,
    sample_click_indices,
    write_las,
)

pytestmark = pytest.mark.slow

# Four scenes in a row. The files are cut through their buildings and trees.
CLOUD = np.concatenate([make_outdoor_scene(seed, 2000, (1000 + 20 * seed, 1000, 0)) for seed in range(4)])
TILE_INDICES = np.digitize(CLOUD["x"], [1015, 1026, 1055])
CLOUD = CLOUD[np.argsort(TILE_INDICES, kind="stable")]
TILES = np.split(CLOUD, np.cumsum(np.bincount(TILE_INDICES))[:-1])


@pytest.fixture
def run_directory(trained):
    return trained[2]


@pytest.fixture
def tile_directory(tmp_path):
    directory = tmp_path / "tiles"
    directory.mkdir()
    for index, tile in enumerate(TILES):
        write_las(directory / f"{index}.laz", replace_labels(tile, UNCLASSIFIED))
    return directory


@pytest.fixture
def small_tiles(monkeypatch):
    """Tiles of about 25 m for both predictions and heights, so that `CLOUD` spans several."""
    monkeypatch.setattr(tiling, "BLOCK_SIZE_VOXELS", 16)
    monkeypatch.setattr(tiling, "MARGIN_VOXELS", 12)
    for module_name in ("heights", "file_summary", "survey_steps"):
        monkeypatch.setattr(f"randla_ssl.inference.{module_name}.HEIGHT_GRID", TileGrid(25, 10))


def read_field(paths, name):
    return np.concatenate([laspy.read(path)[name] for path in paths])


def test_tiles_get_the_classes_of_the_merged_file_and_separate_files_do_not(run_directory, tile_directory, tmp_path):
    merged_path = write_las(tmp_path / "merged.laz", replace_labels(CLOUD, UNCLASSIFIED))
    ((expected_codes, expected_confidence),) = randla_ssl.predict(run_directory, merged_path, confidence=True)
    codes, confidence = np.hstack(randla_ssl.predict(run_directory, tile_directory, confidence=True))
    assert (codes == expected_codes).mean() > 0.999
    assert np.isclose(confidence, expected_confidence, atol=1e-3).mean() > 0.99
    ((_, lone_confidence),) = randla_ssl.predict(run_directory, tile_directory / "0.laz", confidence=True)
    assert np.isclose(lone_confidence, expected_confidence[: len(TILES[0])], atol=1e-3).mean() < 0.9


@pytest.mark.parametrize("uses_cluster", [False, True])
def test_classes_and_heights_are_seamless_across_several_tiles(run_directory, small_tiles, tmp_path, uses_cluster):
    distributed = pytest.importorskip("distributed")
    clouds = [replace_labels(tile, np.where(tile["label"] == GROUND, GROUND, UNCLASSIFIED)) for tile in TILES]
    paths = [write_las(tmp_path / f"{index}.laz", cloud) for index, cloud in enumerate(clouds)]
    options = {"height": True, "keep_classes": [GROUND]}
    merged_path = write_las(tmp_path / "merged.laz", np.concatenate(clouds))
    expected_paths = randla_ssl.predict(run_directory, merged_path, tmp_path / "expected.laz", **options)
    if uses_cluster:
        addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
        with distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **addresses) as cluster:
            options["scheduler"] = cluster.scheduler_address
            output_paths = randla_ssl.predict(run_directory, paths, tmp_path / "out", **options)
        assert not (tmp_path / "out" / ".randla-ssl" / "workspace").exists()
    else:
        output_paths = randla_ssl.predict(run_directory, paths, tmp_path / "out", **options)
    assert (read_field(output_paths, "classification") == read_field(expected_paths, "classification")).mean() > 0.999
    expected_heights = read_field(expected_paths, heights.HEIGHT_FIELD)
    np.testing.assert_allclose(read_field(output_paths, heights.HEIGHT_FIELD), expected_heights, atol=1e-3)


def test_each_file_is_decoded_a_fixed_number_of_times(run_directory, tile_directory, small_tiles, monkeypatch):
    read_counts = Counter()
    read_records = LasSource._read_records
    monkeypatch.setattr(
        LasSource, "_read_records", lambda source, size: read_counts.update([source.name]) or read_records(source, size)
    )
    randla_ssl.predict(run_directory, tile_directory, tile_directory.parent / "out")
    assert list(read_counts.values()) == [4] * len(TILES)


def test_overlapping_files_do_not_affect_each_other(run_directory, tmp_path):
    paths = [write_las(tmp_path / f"{seed}.laz", make_outdoor_scene(seed, 2000)) for seed in range(2)]
    (expected,) = randla_ssl.predict(run_directory, paths[0], confidence=True)
    np.testing.assert_array_equal(randla_ssl.predict(run_directory, paths, confidence=True)[0], expected)


def test_outputs_follow_a_neighbor_that_is_damaged_repaired_and_removed(run_directory, tile_directory, caplog):
    caplog.set_level(logging.INFO, "randla_ssl")
    output_directory = tile_directory.parent / "out"
    expected_codes = np.concatenate(randla_ssl.predict(run_directory, tile_directory))
    damaged_path = tile_directory / "1.laz"
    intact_bytes = damaged_path.read_bytes()
    damaged_path.write_bytes(intact_bytes[:-3000])
    with pytest.raises(randla_ssl.InputError, match=r"1 of 4 files failed; 3 are in .*\n.*1\.laz"):
        randla_ssl.predict(run_directory, tile_directory, output_directory)
    assert "Its neighbors get no buffer from it" in caplog.text

    damaged_path.write_bytes(intact_bytes)
    output_paths = randla_ssl.predict(run_directory, tile_directory, output_directory)
    assert caplog.text.count("its neighbors have changed") == 3
    np.testing.assert_array_equal(
        read_field(output_paths, "classification")[expected_codes >= 0], expected_codes[expected_codes >= 0]
    )
    randla_ssl.predict(run_directory, tile_directory, output_directory)
    assert caplog.text.count("it is finished") == 4

    damaged_path.unlink()
    modification_times = [path.stat().st_mtime_ns for path in output_paths]
    randla_ssl.predict(run_directory, tile_directory, output_directory)
    assert caplog.text.count("its neighbor 1.laz is now missing") == 3
    assert [path.stat().st_mtime_ns for path in output_paths] == modification_times


def test_edited_output_is_not_replaced_when_its_neighbor_changes(run_directory, tile_directory):
    output_directory = tile_directory.parent / "out"
    edited_path, *_ = randla_ssl.predict(run_directory, tile_directory, output_directory)
    edited_bytes = write_las(edited_path, TILES[0]).read_bytes()
    write_las(tile_directory / "3.laz", TILES[3][::2])
    with pytest.raises(randla_ssl.InputError, match=r"0\.laz: already exists"):
        randla_ssl.predict(run_directory, tile_directory, output_directory)
    assert edited_path.read_bytes() == edited_bytes


def test_classify_trains_once_on_clicks_and_polygons_and_clicks_override(tile_directory, tmp_path):
    geometry = shapely.box(1070, 1000, 1080, 1005).__geo_interface__
    features = [{"type": "Feature", "geometry": geometry, "properties": {"kind": "water"}}]
    crs = {"type": "name", "properties": {"name": "EPSG:2154"}}
    polygon_path = tmp_path / "areas.geojson"
    polygon_path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))
    options = {"polygons": polygon_path, "polygon_field": "kind", "save": tmp_path / "run", "set": TINY_SETTINGS}
    click_indices = sample_click_indices(CLOUD[: len(TILES[0]) + len(TILES[1])])
    clicks = np.column_stack([get_xyz(CLOUD), CLOUD["label"]])[click_indices]
    output_paths = randla_ssl.classify(tile_directory, clicks, tmp_path / "out", **options)
    assert WATER in RunDirectory(tmp_path / "run").read_manifest().classes
    assert output_paths == [tmp_path / "out" / f"{index}.laz" for index in range(len(TILES))]
    np.testing.assert_array_equal(read_field(output_paths, "classification")[click_indices], clicks[:, 3])
    assert set(read_codes(output_paths[-1])) & {GROUND, TREE, BUILDING, WATER}


def write_boxes(path, boxes_by_class):
    features = [
        {"type": "Feature", "geometry": shapely.box(*bounds).__geo_interface__, "properties": {"class": name}}
        for name, bounds in boxes_by_class.items()
    ]
    crs = {"type": "name", "properties": {"name": "EPSG:2154"}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))
    return path


def test_every_polygon_class_gets_a_training_tile(tile_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(training_tiles, "MAX_POLYGON_TILE_COUNT", 1)
    monkeypatch.setattr(training_tiles, "_sample_unlabeled_tiles", lambda *_: [])
    paths = sorted(tile_directory.glob("*.laz"))
    centers = [open_cloud(path).bounds.mean(axis=0)[:2] for path in (paths[0], paths[-1])]
    boxes = {name: [*center - 1, *center + 1] for name, center in zip(["water", "building"], centers, strict=True)}
    polygons = read_polygons(write_boxes(tmp_path / "areas.geojson", boxes))
    tiles = training_tiles.select_training_tiles(paths, ReadOptions(), None, None, polygons)
    assert list(tiles.sources) == [0, len(paths) - 1]


def test_a_kept_class_does_not_count_as_a_second_class(tmp_path):
    polygon_path = write_boxes(tmp_path / "areas.geojson", {"building": [1070, 1000, 1080, 1005]})
    with pytest.raises(randla_ssl.InputError, match="every label is class 6"):
        randla_ssl.classify(CLOUD, polygons=polygon_path, keep_classes=[GROUND], pretrained="none")


def test_classify_checks_the_output_directory_before_training(tile_directory):
    with pytest.raises(randla_ssl.InputError, match="needs a directory as --out"):
        randla_ssl.classify(tile_directory)
    with pytest.raises(randla_ssl.InputError, match="already exists"):
        randla_ssl.classify(tile_directory, out=tile_directory)
