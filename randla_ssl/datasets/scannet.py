"""Read ScanNet v2, which stores each scene as `scans/sceneNNNN_NN/*_vh_clean_2.ply` with labels in a second mesh."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, override

import numpy as np

from randla_ssl.datasets.benchmark import Benchmark
from randla_ssl.datasets.source import RGB_DTYPES, XYZ_DTYPES, BenchmarkScene
from randla_ssl.errors import InputError
from randla_ssl.formats import open_cloud
from randla_ssl.formats.fields import Dtypes, Fields

SCENE_ID_PATTERN = re.compile(r"scene\d{4}_\d\d")
SPLITS = ("train", "val", "test")
MESH_GLOB_PREFIXES = ("scans/*/", "scans_test/*/", "scene*/", "")
# The split lists are distributed separately from the scans, so they have no standard location.
SPLIT_LIST_GLOB_PREFIXES = ("", "*/", "Tasks/Benchmark/")
POINT_DTYPES = dict.fromkeys(XYZ_DTYPES, np.dtype("f4")) | RGB_DTYPES
LABEL_DTYPES = {"label": np.dtype("u2")}
# The NYU40 class codes that the benchmark evaluates.
CLASS_NAMES = {
    1: "wall",
    2: "floor",
    3: "cabinet",
    4: "bed",
    5: "chair",
    6: "sofa",
    7: "table",
    8: "door",
    9: "window",
    10: "bookshelf",
    11: "picture",
    12: "counter",
    14: "desk",
    16: "curtain",
    24: "refrigerator",
    28: "shower curtain",
    33: "toilet",
    34: "sink",
    36: "bathtub",
    39: "other furniture",
}


class ScanNetScene(BenchmarkScene):
    """The mesh vertices of one ScanNet scene.

    Only the labels are read from the label mesh. Its colors encode the classes, so they would leak the ground truth.

    Args:
        mesh_path: The scene's `_vh_clean_2.ply` file. Labels are read from the `.labels.ply` file next to it, if any.
        scene_id: Identifier of the form `sceneNNNN_NN`.
    """

    class_names: ClassVar[dict[int, str]] = CLASS_NAMES
    submission_suffix = ".txt"
    unlabeled_codes = (0,)

    def __init__(self, mesh_path: Path, scene_id: str) -> None:
        files = [mesh_path]
        dtypes = POINT_DTYPES
        labels_path = mesh_path.with_suffix(".labels.ply")
        if labels_path.is_file():
            files.append(labels_path)
            dtypes = POINT_DTYPES | LABEL_DTYPES
        super().__init__(mesh_path.parent, files, dtypes, output_name=f"{scene_id}.txt")

    @override
    def _read_records(self, size: int) -> Iterator[Fields]:
        point_chunks = _read_vertices(self.files[0], POINT_DTYPES, size)
        if not self.has_labels:
            return point_chunks
        return self._join_labels(point_chunks, _read_vertices(self.files[1], LABEL_DTYPES, size))


def find_benchmark(path: Path) -> Benchmark | None:
    """Detect ScanNet at a path.

    Args:
        path: Root directory of the data set, its `scans` or `scans_test` directory, or the directory of one scene.

    Returns:
        The benchmark with the subsets `train`, `val` and `test`, or None if `path` contains no ScanNet mesh.

    Raises:
        InputError: If there is a training split list and no scene is in any split.
    """
    mesh_paths = {
        mesh_path.name.partition("_vh")[0]: mesh_path
        for prefix in MESH_GLOB_PREFIXES
        for mesh_path in sorted(path.glob(f"{prefix}scene*_vh_clean_2.ply"))
    }
    if not mesh_paths:
        return None
    split_lists = _read_split_lists(path)
    if not split_lists and path.resolve().name == "scans":
        split_lists = _read_split_lists(path.resolve().parent)
    subsets: dict[str, list[BenchmarkScene]] = {split: [] for split in SPLITS}
    for scene_id, mesh_path in mesh_paths.items():
        split = _find_scene_split(scene_id, mesh_path, split_lists)
        if split:
            subsets[split].append(ScanNetScene(mesh_path, scene_id))
    if not any(subsets.values()):
        raise InputError(f"{path}: none of its {len(mesh_paths)} ScanNet scenes is in a split list")
    message = _describe_missing_data(set(mesh_paths), split_lists, subsets)
    return Benchmark(
        "ScanNet", path, subsets, validation_subset="val", test_subsets=("test",), missing_data_message=message
    )


def _read_vertices(path: Path, dtypes: Dtypes, chunk_size: int) -> Iterator[Fields]:
    """Yield the vertex fields in `dtypes`, in chunks of at most `chunk_size` vertices."""
    mesh = open_cloud(path)
    missing_roles = [role for role in dtypes if role not in mesh.roles]
    if missing_roles:
        raise InputError(f"{path}: has no {', '.join(missing_roles)} among its fields ({', '.join(mesh.dtypes)})")
    for fields in mesh.iterate_records(chunk_size):
        yield {role: fields[mesh.roles[role]].astype(dtype, copy=False) for role, dtype in dtypes.items()}


def _read_split_lists(root: Path) -> dict[str, set[str]]:
    """Return the scene IDs of each split that has a list file under `root`."""
    split_lists = {}
    for split in SPLITS:
        list_path = _find_split_list(root, split)
        if list_path:
            split_lists[split] = set(SCENE_ID_PATTERN.findall(list_path.read_text(errors="replace")))
    return split_lists


def _find_split_list(root: Path, split: str) -> Path | None:
    """Return the first list file of `split` under `root`, such as `scannetv2_val.txt` or `val.txt`."""
    for prefix in SPLIT_LIST_GLOB_PREFIXES:
        for path in sorted(root.glob(f"{prefix}*{split}.txt")):
            if re.fullmatch(rf"(scannet_?(v2_)?)?{split}\.txt", path.name):
                return path
    return None


def _find_scene_split(scene_id: str, mesh_path: Path, split_lists: dict[str, set[str]]) -> str | None:
    """Return the split of a scene, or None if it must be excluded because the split lists omit it."""
    # The reverse order keeps a scene that is in two lists out of the training split.
    for split in reversed(SPLITS):
        if scene_id in split_lists.get(split, ()):
            return split
    if mesh_path.absolute().parent.parent.name == "scans_test":
        return "test"
    return None if "train" in split_lists else "train"


def _describe_missing_data(
    scene_ids: set[str], split_lists: dict[str, set[str]], subsets: dict[str, list[BenchmarkScene]]
) -> str:
    """Return a description of the missing scenes, labels and split lists. `scene_ids` are the scenes on disk."""
    listed_scene_ids = set[str]().union(*split_lists.values())
    scene_counts = {
        "Listed but missing": len(listed_scene_ids - scene_ids),
        "Excluded because in no split list": len(scene_ids) - sum(map(len, subsets.values())),
        "Without labels": sum(not scene.has_labels for scene in subsets["train"] + subsets["val"]),
    }
    sentences = [f"{description}: {count}" for description, count in scene_counts.items() if count]
    if subsets["train"] and "val" not in split_lists:
        sentences.append("There is no scannetv2_val.txt")
    return ". ".join(sentences)
