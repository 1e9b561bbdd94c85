"""The `label-village` and `label-project` benchmarks: how quickly the labeling page's server answers.

They send the requests that the page sends for a view from above, and leave out the browser's drawing. An edit's
latency runs from sending it until the classes of every point in view have arrived.
"""

import contextlib
import functools
import os
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import CLI_COMMAND, ROOT, BenchmarkOptions, BenchmarkResult, get_peak_memory_gb
from benchmarks.labeling_client import ApiClient
from benchmarks.large import run_on_tiled_scan

VILLAGE_POINT_COUNT = 530_000
PROJECT_POINT_COUNT = 50_000_000
TIMEOUT_SECONDS = 3600
# The client's defaults, in a window of 1280 × 800 pixels.
VIEW_WIDTH_PIXELS = 1000
TARGET_SPACING_PIXELS = 1.6
POINT_BUDGET = 2_000_000
POINTS_PER_REQUEST = 120_000
REQUEST_COUNT = 2
CLOSE_VIEW_METERS = 200
BUILDING = 6
HIGH_VEGETATION = 5
# The radius in meters of each action's stroke. The smallest is a click.
STROKE_RADII = {"fix": 6.0, "teach_nearby": 0.001, "teach_everywhere": 1.0}


class View:
    """The nodes that the page draws for a square of `width` meters around `center` (3,), with their classes."""

    def __init__(self, client: ApiClient, center: np.ndarray, width: float):
        self._client = client
        self._center = center
        nodes = client.send_request("api/nodes", {})
        gaps = {
            node["id"]: np.inf if node["parent_id"] is None else nodes[node["parent_id"]]["spacing"] for node in nodes
        }
        visible_nodes = [
            node
            for node in sorted(nodes, key=lambda node: -gaps[node["id"]])
            if node["count"]
            and not node["is_preview"]
            and gaps[node["id"]] >= TARGET_SPACING_PIXELS * width / VIEW_WIDTH_PIXELS
            and np.abs(center - center.clip(*node["bounds"]))[:2].max() <= width / 2
        ]
        totals = np.cumsum([node["count"] for node in visible_nodes])
        self._nodes = {
            node["id"]: node for node, total in zip(visible_nodes, totals, strict=True) if total <= POINT_BUDGET
        }
        self._keys: dict[int, int] = {}
        self._results: dict[int, np.ndarray] = {}
        self.point_count = sum(node["count"] for node in self._nodes.values())

    def refresh_classes(self) -> int:
        """Fetch the classes that have changed, and return the number of points with another class."""
        batches: list[list[int]] = [[]]
        for node_id, node in self._nodes.items():
            if sum(self._nodes[other]["count"] for other in batches[-1]) + node["count"] > POINTS_PER_REQUEST:
                batches.append([])
            batches[-1].append(node_id)
        with ThreadPoolExecutor(REQUEST_COUNT) as pool:
            return sum(pool.map(self._refresh_batch, batches))

    @property
    def is_classified(self) -> bool:
        """Whether every node of more than a few points has a predicted one."""
        return all(results["flags"].any() for results in self._results.values() if len(results) > 100)

    def sample_position(self, code: int, rng: np.random.Generator) -> np.ndarray:
        """Return the coordinates (3,) of a random point in view with the class `code`."""
        node_ids = [node_id for node_id, results in self._results.items() if (results["code"] == code).any()]
        node = self._nodes[rng.choice(node_ids)]
        content = self._client.send_request("api/points", {"node_ids": [node["id"]]})
        offsets = np.frombuffer(content, "<f4", 3 * node["count"]).reshape(-1, 3)
        return node["bounds"][0] + rng.choice(offsets[self._results[node["id"]]["code"] == code])

    def _refresh_batch(self, node_ids: list[int]) -> int:
        from randla_ssl.app.classification import RESULT_DTYPE

        request = {
            "nodes": [(node_id, self._keys.get(node_id)) for node_id in node_ids],
            "focus": self._center.tolist(),
        }
        content = self._client.send_request("api/classes", request)
        changed_count = 0
        offset = 0
        while offset < len(content):
            node_id, key = np.frombuffer(content, "<u4", 2, offset).tolist()
            results = np.frombuffer(content, RESULT_DTYPE, self._nodes[node_id]["count"], offset + 8)
            changed_count += int(np.count_nonzero(results["code"] != self._results.get(node_id, results)["code"]))
            self._keys[node_id] = key
            self._results[node_id] = results
            offset += 8 + results.nbytes
        return changed_count


def benchmark_page(name: str, options: BenchmarkOptions, scan_path: Path) -> BenchmarkResult:
    """Start `label` with an empty cache, and time its first points and three kinds of edit.

    A large project is edited twice: in a close view while the model is still working on the rest, and then as a whole.

    Args:
        name: The benchmark's name.
        options: Benchmark options. Each kind of edit is made `repeats` times, and the median latency counts.
        scan_path: The scan, in a temporary directory.

    Returns:
        The measurement, whose time is the greatest of those medians.
    """
    start_time = time.perf_counter()
    notes: dict[str, Any] = {}
    with _start_server(scan_path) as (client, process_id):
        client.wait_until(lambda status: status["node_count"])
        client.send_request("api/points", {"node_ids": [0]})
        client.send_request("api/classes", {"nodes": [(0, None)], "focus": (0, 0, 0)})
        notes["first_points_s"] = time.perf_counter() - start_time
        client.wait_until(lambda status: status["is_indexed"])
        notes["indexed_s"] = time.perf_counter() - start_time

        corners = np.concatenate([node["bounds"] for node in client.send_request("api/nodes", {})])
        center = (corners.min(axis=0) + corners.max(axis=0)) / 2
        view = View(client, center, CLOSE_VIEW_METERS)
        view.refresh_classes()
        while not view.is_classified:
            time.sleep(0.2)
            view.refresh_classes()
        notes["view_classified_s"] = time.perf_counter() - start_time
        latencies = _measure_edits(client, view, options.repeats)
        client.wait_for_status()
        notes["all_classified_s"] = time.perf_counter() - start_time
        width = np.ptp(corners, axis=0).max()
        if width > CLOSE_VIEW_METERS:
            view = View(client, center, width)
            view.refresh_classes()
            latencies |= {
                f"overview_{key}": value for key, value in _measure_edits(client, view, options.repeats).items()
            }
        notes |= latencies | {"points_in_view": view.point_count}
        peak_gb = get_peak_memory_gb(process_id)
    return BenchmarkResult(name, max(latencies.values()), "none", None, peak_gb, notes=notes)


def _measure_edits(client: ApiClient, view: View, repeats: int) -> dict[str, float]:
    """Return each action's median latency in seconds. The edits are undone afterwards."""
    rng = np.random.default_rng(0)
    latencies = {}
    for action, radius in STROKE_RADII.items():
        durations = []
        for _ in range(repeats):
            position = view.sample_position(HIGH_VEGETATION, rng)
            start_time = time.perf_counter()
            client.draw_sphere(action, BUILDING, position, radius)
            changed_count = view.refresh_classes()
            durations.append(time.perf_counter() - start_time)
            assert changed_count, f"the {action} stroke at {position} changed no point in view"
        latencies[f"{action}_s"] = float(np.median(durations))
    while client.run_command("undo")["undo"]:
        pass
    return latencies


@contextlib.contextmanager
def _start_server(scan_path: Path) -> Iterator[tuple[ApiClient, int]]:
    """Run `label` for the duration of a `with` block, and yield a client and the process id."""
    command = [*CLI_COMMAND, "label", str(scan_path), "--reclassify", "all", "--port", "0"]
    environment = os.environ | {"RANDLA_SSL_CACHE": str(scan_path.with_name("cache"))}
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        try:
            yield ApiClient(process.stdout.readline().strip(), TIMEOUT_SECONDS), process.pid
        finally:
            process.terminate()


BENCHMARKS = {
    name: functools.partial(run_on_tiled_scan, name, functools.partial(benchmark_page, name), point_count)
    for name, point_count in {"label-village": VILLAGE_POINT_COUNT, "label-project": PROJECT_POINT_COUNT}.items()
}
