"""Measure what one "teach nearby" click on the labeling page fixes and breaks: `python -m benchmarks.corrections`.

Each click is on a random point that the built-in model gets wrong, or on a building of which a disc is made to look
missed.
"""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import laspy
import numpy as np

from benchmarks.harness import EVALUATED_CLASS_CODES
from benchmarks.validation_scans import get_scan_path

if TYPE_CHECKING:
    from randla_ssl.app.learning.spreading import Correction

BUILDING = 6
CLICKS_PER_KIND = 20
MISSED_RADIUS_METERS = 8
# A missed building has these classes in turn, and the model is this confident of them.
MISSED_CODES = (5, 5, 2)
MISSED_CONFIDENCE = 0.7


class Click(NamedTuple):
    """A simulated click of the kind `kind` with the class `code`, and the true class of each point by node id."""

    kind: str
    code: int
    correction: Correction
    true_codes: dict[int, np.ndarray]


def simulate_clicks(scan_path: Path) -> Iterator[Click]:
    """Wipe the classes of a scan, open it on the page, and yield each click as if it were the only one."""
    from randla_ssl.app.learning.spreading import Correction, list_context_nodes
    from randla_ssl.app.opening import open_page
    from randla_ssl.app.selection import NodePoints
    from randla_ssl.app.strokes import DEFAULT_RADIUS_VOXELS

    las = laspy.read(scan_path)
    xyz = las.xyz
    ground_truth = np.array(las.classification)
    las.classification[:] = 1
    with tempfile.TemporaryDirectory() as directory:
        las.write(Path(directory) / "scan.las")
        with open_page(Path(directory) / "scan.las", port=0) as page:
            session = page.session
            learner = session.wait_for_learner()
            nodes = session.index.find_nodes()
            session.wait_for_nodes(session.state, nodes)
            point_indices = {node: node.read_identities()["point_index"] for node in nodes}
            results = np.concatenate([session.classification.classify_node(session.state, node) for node in nodes])
            results = results[np.argsort(np.concatenate(list(point_indices.values())))]
            true_codes = {node.id: ground_truth[indices] for node, indices in point_indices.items()}
            wrong_mask = np.isin(ground_truth, EVALUATED_CLASS_CODES) & (results["code"] != ground_truth)
            building_mask = ground_truth == BUILDING
            masks = {
                "error on a building": wrong_mask & building_mask,
                "other error": wrong_mask & ~building_mask,
                "missed building": building_mask,
            }
            rng = np.random.default_rng(0)
            radius = DEFAULT_RADIUS_VOXELS * learner.model.grid
            for kind, mask in masks.items():
                for click_index, index in enumerate(rng.permutation(np.flatnonzero(mask))[:CLICKS_PER_KIND]):
                    shown = results.copy()
                    if kind == "missed building":
                        disc_mask = np.linalg.norm(xyz[:, :2] - xyz[index, :2], axis=1) < MISSED_RADIUS_METERS
                        shown["code"][building_mask & disc_mask] = MISSED_CODES[click_index % len(MISSED_CODES)]
                    location = session.index.locate_point(session.index.files[0].id, index, xyz[index], 1e-6)
                    assert location is not None
                    seeds = [NodePoints(location[0], np.array([location[1]]))]
                    correction = Correction(
                        learner,
                        list_context_nodes(session.index, seeds, radius),
                        seeds,
                        int(ground_truth[index]),
                        radius,
                        lambda node, shown=shown: shown[point_indices[node]],  # type: ignore[misc]
                        lambda xyz, results: np.ones(len(xyz), bool),
                    )
                    if kind == "missed building":
                        _hide_class(correction, learner.model.manifest.classes, int(shown["code"][index]))
                    yield Click(kind, int(ground_truth[index]), correction, true_codes)


def _hide_class(correction: Correction, model_codes: list[int], wrong_code: int) -> None:
    """Move most of the model's probability of a building to `wrong_code`, as if the model had made the mistake."""
    for points in (correction.candidates, correction.seeds):
        probabilities = points.records["probabilities"]
        moved = (MISSED_CONFIDENCE * probabilities[:, model_codes.index(BUILDING)]).astype(np.uint8)
        probabilities[:, model_codes.index(BUILDING)] -= moved
        probabilities[:, model_codes.index(wrong_code)] += np.minimum(
            moved, ~probabilities[:, model_codes.index(wrong_code)]
        )


def _read_true_codes(click: Click) -> np.ndarray:
    """Return the true class (n,) of each candidate."""
    candidates = click.correction.candidates
    codes = np.empty(len(candidates.offsets), int)
    for node_id in np.unique(candidates.node_ids):
        node_mask = candidates.node_ids == node_id
        codes[node_mask] = click.true_codes[node_id][candidates.offsets[node_mask]]
    return codes


def measure_corrections(scan_path: Path) -> dict[str, dict[str, int]]:
    """Return for each kind of click the points that had its mistake within the radius, were fixed, and were broken."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for click in simulate_clicks(scan_path):
        parts = click.correction.find_corrected_points()
        codes = np.concatenate([[], *(click.true_codes[node.id][offsets] for node, offsets in parts)])
        totals[click.kind].update(
            mistaken=int(np.count_nonzero(_read_true_codes(click) == click.code)),
            fixed=int(np.count_nonzero(codes == click.code)),
            broken=int(np.isin(codes, click.correction.seeds.results["code"]).sum()),
        )
    return {kind: dict(counts) for kind, counts in totals.items()}


def main() -> None:
    """Print the measurements for the village and the town."""
    for name in ("village", "town"):
        print(f"{name}: {measure_corrections(get_scan_path(name))}")


if __name__ == "__main__":
    main()
