"""A small airborne scan whose parts are known, and helpers that read a session's results."""

from typing import NamedTuple

import laspy
import numpy as np

from randla_ssl.app.index.blocks import NO_CLASS

ORIGIN = np.array([600_000.0, 6_400_000.0, 100.0])
GROUND = 2
TREE = 5
BUILDING = 6
WATER = 9
# Positions on top of the parts of the scan, relative to `ORIGIN`.
HOUSE_TOP = (10.0, 10.0, 8.0)
MISSED_ROOF_TOP = (30.0, 10.0, 7.0)
TREE_TOPS = [(30.0, 21.0, 11.0), (10.0, 30.0, 11.0)]
OPEN_GROUND = (20.0, 18.0, 0.0)


class Village(NamedTuple):
    """The scan's coordinates (N, 3) relative to `ORIGIN`, and a mask (N,) for each of its parts."""

    xyz: np.ndarray
    house: np.ndarray
    missed_roof: np.ndarray
    trees: np.ndarray
    pond: np.ndarray

    @property
    def true_codes(self):
        return np.select([self.house | self.missed_roof, self.trees, self.pond], [BUILDING, TREE, WATER], GROUND)

    @property
    def file_codes(self):
        """Unclassified, but for the pond, and for a roof that an earlier classification took for a tree."""
        return np.select([self.missed_roof, self.pond], [TREE, WATER], 1)


def make_village(count=12_000):
    """Return a flat 40 m square with two gabled roofs, two trees and a pond."""
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 40, (count, 2))
    z = rng.normal(0, 0.02, count)
    roof_masks = []
    for x, y, top in (HOUSE_TOP, MISSED_ROOF_TOP):
        roof_masks.append((np.abs(xy - (x, y)) < (5, 4)).all(axis=1))
        z += roof_masks[-1] * (top - 0.5 * np.abs(xy[:, 1] - y))
    distances = np.min([np.hypot(*(xy - top[:2]).T) for top in TREE_TOPS], axis=0)
    tree_mask = (distances < 4) & (rng.random(count) < 0.8)
    z += tree_mask * (11 - 0.2 * distances**2 - rng.exponential(1.5, count).clip(max=5))
    pond_mask = (np.abs(xy - (32, 34)) < 3).all(axis=1)
    return Village(np.column_stack([xy, z]).round(3), *roof_masks, tree_mask, pond_mask)


VILLAGE = make_village()


def write_village(path, codes=VILLAGE.file_codes, mask=slice(None), point_format=6):
    header = laspy.LasHeader(version="1.4", point_format=point_format)
    header.scales = [0.001] * 3
    header.offsets = ORIGIN
    las = laspy.LasData(header)
    las.xyz = ORIGIN + VILLAGE.xyz
    las.classification = codes
    las.return_number[:] = 1
    las.number_of_returns = np.where(VILLAGE.trees, 2, 1)
    las.intensity = np.random.default_rng(0).normal(np.where(VILLAGE.trees, 300, 900), 40).astype(np.uint16)
    las[mask].write(path)
    return path


def read_las_codes(path):
    return np.array(laspy.read(path).classification)


def read_session_codes(page, file_index=0):
    """Return the class (N,) that the server gives each point of a file, with -1 for none."""
    session = page.session
    session.wait_for_learner()
    file = session.index.files[file_index]
    codes = np.full(file.source.count, -1)
    nodes = [node for node in session.index.find_nodes() if node.block.file is file]
    session.wait_for_nodes(session.state, nodes)
    for node in nodes:
        codes[node.read_identities()["point_index"]] = session.classification.classify_node(session.state, node)["code"]
    return np.where(codes == NO_CLASS, -1, codes)
