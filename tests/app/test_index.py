import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from randla_ssl import InputError
from randla_ssl.app.editing.point_sets import PointSet
from randla_ssl.app.index import octree, point_index
from randla_ssl.app.index.blocks import NO_CLASS, IndexedFile
from randla_ssl.app.selection import LassoShape
from randla_ssl.formats import open_cloud
from tests.samples import get_xyz, make_outdoor_scene


def build_index(cloud, directory):
    file = IndexedFile(1, "cloud", open_cloud(cloud))
    index = point_index.PointIndex([file], directory, lambda fraction: None)
    index.add_file(file)
    return index


@pytest.fixture
def small_nodes(monkeypatch):
    monkeypatch.setattr(octree, "MAX_LEAF_POINTS", 50)
    monkeypatch.setattr(octree, "ROOT_GRID_BITS", 1)
    monkeypatch.setattr(octree, "GRID_BITS", 3)
    monkeypatch.setattr(point_index, "MAX_BLOCK_POINTS", 1000)
    monkeypatch.setattr(point_index, "PREVIEW_POINT_COUNT", 500)


@pytest.mark.parametrize("layout", ["surface", "coincident", "far outlier", "one point"])
def test_octree_holds_each_point_once_inside_nested_bounds(layout, small_nodes):
    xyz = get_xyz(make_outdoor_scene(count=3000, origin=(6e5, 6e6, 0)))
    xyz = {
        "surface": xyz,
        "coincident": np.repeat(xyz[:3], 200, axis=0),
        "far outlier": np.vstack([xyz, [0, 0, 1e7]]),
        "one point": xyz[:1],
    }[layout]
    nodes = octree.build_octree(xyz).nodes
    assert sorted(np.concatenate([node.indices for node in nodes])) == list(range(len(xyz)))
    for node in nodes:
        parent_low, parent_high = nodes[node.parent_index or 0].bounds
        assert (parent_low <= node.bounds[0]).all() and (node.bounds[1] <= parent_high).all()
        assert ((node.bounds[0] <= xyz[node.indices]) & (xyz[node.indices] <= node.bounds[1])).all()
        assert (np.diff(node.indices) > 0).all()


def test_octree_measures_the_spacing_of_a_plane():
    xyz = np.random.default_rng(0).uniform(0, (30, 30, 0), (90_000, 3))
    assert octree.build_octree(xyz).point_spacing == pytest.approx(0.1, rel=0.1)


def test_large_file_is_previewed_and_split_into_bounded_blocks(small_nodes, tmp_path):
    cloud = make_outdoor_scene(count=4500)
    cloud["x"][7] = np.nan
    index = build_index(cloud, tmp_path)
    assert any(node.block.is_preview for node in index.nodes)
    assert len(index.blocks) == 5
    assert max(map(len, index.blocks)) < 1300
    identities = np.concatenate([node.read_identities() for node in index.find_nodes()])
    xyz = np.concatenate([node.read_points()["xyz"] for node in index.find_nodes()])
    assert sorted(identities["point_index"]) == [number for number in range(4500) if number != 7]
    np.testing.assert_array_equal(xyz, get_xyz(cloud)[identities["point_index"]])
    np.testing.assert_array_equal(identities["code"], cloud["label"][identities["point_index"]])


def test_class_code_that_the_page_cannot_hold_is_rejected(tmp_path):
    cloud = {"x": [0.0, 1], "y": [0.0, 1], "z": [1.0, 1], "label": np.array([1, NO_CLASS])}
    with pytest.raises(InputError, match="--label-field"):
        build_index(cloud, tmp_path)


def test_lasso_selects_nothing_behind_a_perspective_camera(small_nodes, tmp_path):
    cloud = make_outdoor_scene()
    index = build_index(cloud, tmp_path)
    # The camera is at (10, 10, 2) and faces +y, with a field of view of 90° and its near plane at 0.1.
    matrix = np.array([[1, 0, 0, -10], [0, 0, 1, -2], [0, 1, 0, -10.2], [0, 1, 0, -10]])
    lasso = LassoShape(type="lasso", matrix=matrix.T.ravel().tolist(), polygon=[(-1, -1), (1, -1), (1, 1)])
    indices = [node.read_identities()["point_index"][offsets] for node, offsets in lasso.find_points(index)]
    x, y, z = (get_xyz(cloud) - (10, 10, 2)).T
    expected_mask = (y > 0.1) & (x < y) & (z > -y) & (z < x)
    assert sorted(np.concatenate(indices)) == np.flatnonzero(expected_mask).tolist()


@given(*[st.sets(st.integers(0, 40) | st.just(2**32 - 1), min_size=1)] * 2)
def test_point_set_finds_its_members_after_a_round_trip(members, queried):
    point_set = PointSet.create([(3, np.array(list(members)), np.zeros((len(members), 3)))])
    point_set = PointSet.model_validate_json(point_set.model_dump_json())
    point_indices = np.array(sorted(queried), np.uint32)
    assert set(point_indices[point_set.find_members(3, point_indices)].tolist()) == members & queried
    assert len(point_set.find_members(4, point_indices)) == 0
