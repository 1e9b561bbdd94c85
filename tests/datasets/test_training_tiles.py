"""Choosing the tiles of a project to train on."""

import numpy as np

from randla_ssl.datasets import training_tiles
from randla_ssl.datasets.training_tiles import select_training_tiles
from randla_ssl.formats import ReadOptions
from tests.samples import GROUND, get_xyz, make_outdoor_scene, replace_labels

TILES = [make_outdoor_scene(seed, 200, (20 * seed, 0, 0)) for seed in range(12)]


def test_clicked_tiles_come_with_a_bounded_number_of_others(tmp_path, caplog):
    tiles = [replace_labels(TILES[0], 64), *TILES[1:], tmp_path / "missing.laz"]
    clicks = np.column_stack([[get_xyz(TILES[index])[0] for index in (7, 3)], [2, 6]])
    selection = select_training_tiles(tiles, ReadOptions(), None, clicks)
    assert list(selection.sources) == [3, 7, 1, 6, 10]
    assert selection.reserved_codes == [64]
    assert "missing.laz: no such file. Training goes on without it" in caplog.text


def test_tiles_with_only_ground_count_as_unlabeled(monkeypatch):
    monkeypatch.setattr(training_tiles, "MAX_TOTAL_POINT_COUNT", 400)
    tiles = [tile if index == 2 else replace_labels(tile, GROUND) for index, tile in enumerate(TILES)]
    selection = select_training_tiles(tiles, ReadOptions(), None)
    assert list(selection.sources) == [2, 6]
    assert selection.label_codes == {2, 5, 6}
