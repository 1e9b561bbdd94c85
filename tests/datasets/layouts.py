"""Write small data sets in the benchmarks' directory layouts, and define settings that train on them in seconds."""

import numpy as np

TINY_SETTINGS = {
    "data.grid": 0.2,
    "data.points": 256,
    "data.batch": 2,
    "network.widths": [8],
    "network.ratios": [4],
    "network.head": [8],
    "train.epochs": 2,
    "train.steps": 2,
    "pretrain.epochs": 1,
    "pretrain.steps": 2,
}
POINTS_PER_PLANE = 200  # The number of points on each of a scene's three planes.
PLY_TYPE_NAMES = {"<f4": "float", "u1": "uchar", "<u2": "ushort"}


def sample_corner_scene(seed):
    """Sample a floor and two walls, and return coordinates (N, 3), colors (N, 3) and plane indices (N,)."""
    rng = np.random.default_rng(seed)
    plane_indices = np.repeat([0, 1, 2], POINTS_PER_PLANE)
    point_count = len(plane_indices)
    xyz = rng.uniform(0, 3, (point_count, 3)).round(3)
    xyz[np.arange(point_count), 2 - plane_indices] = 0
    rgb = 60 * plane_indices[:, None] + rng.integers(0, 30, (point_count, 3))
    return xyz, rgb.astype(np.uint8), plane_indices


def write_s3dis(root, areas=(1, 5), rooms=("office_1", "office_2")):
    """Write each of the `rooms` in each of the `areas`, with the extra files that the reader must ignore."""
    row_format = "%.3f %.3f %.3f %d %d %d"
    for area in areas:
        area_directory = root / f"Area_{area}"
        for room_index, room_name in enumerate(rooms):
            annotations_directory = area_directory / room_name / "Annotations"
            annotations_directory.mkdir(parents=True)
            xyz, rgb, plane_indices = sample_corner_scene(10 * area + room_index)
            rows = np.column_stack([xyz, rgb])
            for plane_index, object_name in enumerate(["floor_1", "stairs_1", "wall_12"]):
                np.savetxt(annotations_directory / f"{object_name}.txt", rows[plane_indices == plane_index], row_format)
            np.savetxt(area_directory / room_name / f"{room_name}.txt", rows, row_format)
            (annotations_directory / "._wall_12.txt").write_bytes(b"\0\5\26\7")
        (area_directory / f"Area_{area}_alignmentAngle.txt").write_text("## Global alignment angle\n")
    return root


def write_mesh(path, xyz, rgb, labels=None):
    """Write a binary PLY mesh that has ScanNet's vertex properties and one face."""
    fields = [(axis, "<f4") for axis in "xyz"] + [(name, "u1") for name in ("red", "green", "blue", "alpha")]
    columns = [*xyz.T, *rgb.T, np.full(len(xyz), 255)]
    if labels is not None:
        fields.append(("label", "<u2"))
        columns.append(labels)
    header_lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(xyz)}"]
    header_lines += [f"property {PLY_TYPE_NAMES[dtype]} {name}" for name, dtype in fields]
    header_lines += ["element face 1", "property list uchar int vertex_indices", "end_header", ""]
    vertex_bytes = np.rec.fromarrays(columns, dtype=fields).tobytes()
    face_bytes = b"\3" + np.arange(3, dtype="<i4").tobytes()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("\n".join(header_lines).encode() + vertex_bytes + face_bytes)


def write_scannet(root):
    """Write three training scenes, one validation scene and one test scene."""
    for scene_index in range(5):
        scene_id = f"scene{scene_index:04}_00"
        has_labels = scene_index < 4
        xyz, rgb, plane_indices = sample_corner_scene(scene_index)
        scans_directory = root / ("scans" if has_labels else "scans_test")
        mesh_path = scans_directory / scene_id / f"{scene_id}_vh_clean_2.ply"
        write_mesh(mesh_path, xyz, rgb)
        if has_labels:
            labels = np.array([2, 1, 39])[plane_indices]
            # The benchmark does not evaluate the class codes 0 and 40.
            labels[:10] = 0
            labels[10:20] = 40
            label_colors = np.tile(labels[:, None], 3)
            write_mesh(mesh_path.with_suffix(".labels.ply"), xyz, label_colors, labels)
    (root / "scannetv2_train.txt").write_text("scene0000_00\nscene0001_00\nscene0002_00\nscene0700_00\n")
    (root / "scannetv2_val.txt").write_text("scene0003_00\n")
    return root


def write_semantic3d(root):
    """Write one station for each of the subsets train, val, reduced-8 and semantic-8."""
    root.mkdir(parents=True, exist_ok=True)
    labeled_names = ["bildstein_station1_xyz_intensity_rgb", "sg27_station2_intensity_rgb"]
    test_names = ["MarketplaceFeldkirch_Station4_rgb_intensity-reduced", "sg27_station10_intensity_rgb"]
    for station_index, station_name in enumerate(labeled_names + test_names):
        xyz, rgb, plane_indices = sample_corner_scene(station_index)
        intensity = 500 * plane_indices - 1200
        np.savetxt(root / f"{station_name}.txt", np.column_stack([xyz, intensity, rgb]), "%.3f %.3f %.3f %d %d %d %d")
        if station_name in labeled_names:
            labels = np.take([1, 5, 8], plane_indices)
            labels[:20] = 0
            np.savetxt(root / f"{station_name}.labels", labels, "%d")
    return root


def write_semantic_kitti(root):
    """Write two sweeps of a training, the validation and a test sequence."""
    for sequence in (0, 8, 11):
        sequence_directory = root / "dataset" / "sequences" / f"{sequence:02}"
        (sequence_directory / "velodyne").mkdir(parents=True)
        (sequence_directory / "poses.txt").write_text("1 0 0 0 0 1 0 0 0 0 1 0\n")
        for sweep_index in range(2):
            xyz, _, plane_indices = sample_corner_scene(sequence + sweep_index)
            points_path = sequence_directory / "velodyne" / f"{sweep_index:06}.bin"
            np.column_stack([xyz, plane_indices / 4]).astype("<f4").tofile(points_path)
            if sequence < 11:
                # Lane marking, building, and a moving car with the instance ID 7. 52 is not evaluated.
                labels = np.take([60, 50, 252 + (7 << 16)], plane_indices)
                labels[:20] = 52
                (sequence_directory / "labels").mkdir(exist_ok=True)
                labels.astype("<u4").tofile(sequence_directory / "labels" / f"{sweep_index:06}.label")
    return root
