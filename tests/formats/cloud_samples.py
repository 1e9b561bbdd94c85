"""Small sample files of every format, written by other libraries or byte by byte."""

import struct

import laspy
import numpy as np
import pye57
import pypcd4
import pyproj
from laspy.vlrs.vlrlist import VLRList

from randla_ssl.formats import open_cloud

COLORS = ("red", "green", "blue")
XYZ = np.array([[770615.15, 6277504.92, 20.43], [770614.04, 6277517.25, -1.17], [770627.46, 6277545.64, 21.75]])
RGB = np.array([[10, 20, 30], [200, 0, 31], [12, 22, 255]], np.uint8)
LABELS = np.array([2, 3, 6])
US_FOOT = 1200 / 3937
PCD_ENCODINGS = ["ascii", "binary", "binary_compressed"]
PLY_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
PLY_TYPES = {"i1": "char", "u1": "uchar", "i2": "int16", "u2": "ushort", "i4": "int", "u4": "uint32"}
PLY_TYPES |= {"f4": "float", "f8": "double"}
IDENTITY_POSE = "1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1"


def get_rgb(cloud):
    return np.rint(np.column_stack([cloud.channels[color] for color in COLORS]) * 255)


def make_structured_array(**columns):
    return np.rec.fromarrays(list(columns.values()), names=list(columns)).view(np.ndarray)


def make_sample_points():
    coordinates = dict(zip("xyz", XYZ.T, strict=True))
    colors = dict(zip(COLORS, RGB.T, strict=True))
    return make_structured_array(**coordinates, **colors, label=LABELS.astype("u1"))


def make_las_data(point_format=7, version="1.4", point_count=3, crs=None):
    """Return records whose bits are random, except for the coordinates, color, time, class and withheld flag."""
    header = laspy.LasHeader(point_format=point_format, version=version)
    header.scales = np.full(3, 0.01)
    header.offsets = np.array([770_000.0, 6_277_000.0, 0.0])
    header.add_extra_dim(laspy.ExtraBytesParams("depth", "i2", scales=np.array([0.5]), offsets=np.array([1.0])))
    header.vlrs.append(laspy.VLR("someone", 7, "a note", b"keep me"))
    if crs:
        header.add_crs(pyproj.CRS(crs))
    random_bytes = bytearray(np.random.default_rng(0).bytes(point_count * header.point_format.size))
    las = laspy.LasData(header, laspy.PackedPointRecord.from_buffer(random_bytes, header.point_format))
    sample_indices = np.arange(point_count) % 3
    las.xyz = XYZ[sample_indices]
    las.classification = LABELS[sample_indices]
    las.withheld = np.zeros(point_count, "u1")
    if "gps_time" in header.point_format.dimension_names:
        las.gps_time = np.arange(point_count) / 7
    if "red" in header.point_format.dimension_names:
        las.red, las.green, las.blue = RGB[sample_indices].T.astype("u2") * 257
    if version == "1.4":
        las.evlrs = VLRList([laspy.VLR("someone", 8, "at the end", b"me too")])
    return las


def write_and_open_las(las, path):
    las.write(path)
    return open_cloud(path)


def make_ply_bytes(vertices, encoding="binary_little_endian", faces=(), *, faces_first=False):
    byte_order = PLY_BYTE_ORDERS[encoding]
    vertex_header = [f"element vertex {len(vertices)}"]
    vertex_header += [f"property {PLY_TYPES[vertices.dtype[name].str[1:]]} {name}" for name in vertices.dtype.names]
    face_header = [f"element face {len(faces)}", "property list uchar int vertex_indices"]
    if encoding == "ascii":
        vertex_data = format_ascii_rows(vertices)
        face_data = format_ascii_rows([len(face), *face] for face in faces)
    else:
        vertex_data = vertices.astype(vertices.dtype.newbyteorder(byte_order)).tobytes()
        face_data = b"".join(struct.pack(f"{byte_order}B{len(face)}i", len(face), *face) for face in faces)
    element_lines = face_header + vertex_header if faces_first else vertex_header + face_header
    header = "\n".join(["ply", f"format {encoding} 1.0", "comment made for a test", *element_lines, "end_header\n"])
    return header.encode() + (face_data + vertex_data if faces_first else vertex_data + face_data)


def make_ply_bytes_with_lists(view_lists, encoding):
    """Return the sample points with a list property between the coordinates and the color, as OpenMVS writes."""
    vertices = make_sample_points()
    header = make_ply_bytes(vertices, encoding).split(b"end_header\n")[0]
    header = header.replace(b"double z\n", b"double z\nproperty list uchar ushort views\n") + b"end_header\n"
    rows = [(*row[:3], len(views), *views, *row[3:]) for row, views in zip(vertices.tolist(), view_lists, strict=True)]
    if encoding == "ascii":
        return header + format_ascii_rows(rows)
    return header + b"".join(struct.pack(f"{PLY_BYTE_ORDERS[encoding]}3dB{row[3]}H4B", *row) for row in rows)


def format_ascii_rows(rows):
    return "".join(" ".join(map(str, row)) + "\n" for row in rows).encode()


def write_pcd(path, encoding, repeat_count=1):
    packed_rgb = pypcd4.PointCloud.encode_rgb(RGB).view(np.uint32)
    columns = [np.tile(column, repeat_count) for column in (*XYZ.T, packed_rgb, LABELS)]
    dtypes = (np.float64, np.float64, np.float64, np.uint32, np.uint8)
    cloud = pypcd4.PointCloud.from_points(columns, ("x", "y", "z", "rgb", "label"), dtypes)
    cloud.save(path, pypcd4.Encoding(encoding))


def format_ptx_scan(rows, pose=IDENTITY_POSE):
    return f"1\n{len(rows)}\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n{pose}\n" + "".join(f"{row}\n" for row in rows)


def make_e57_coordinates(xyz):
    return {f"cartesian{axis}": column.copy() for axis, column in zip("XYZ", xyz.T, strict=True)}


def write_sample_files(directory):
    """Write one file of each format and encoding, and return their sorted paths."""
    make_las_data(crs=2154).write(directory / "new.las")
    make_las_data(crs=2154).write(directory / "new.laz")
    make_las_data(3, "1.2", crs=2154).write(directory / "old.laz")
    for encoding in PLY_BYTE_ORDERS:
        mesh_bytes = make_ply_bytes(make_sample_points(), encoding, faces=[(0, 1, 2), (0, 1, 2, 0)])
        (directory / f"{encoding}.ply").write_bytes(mesh_bytes)
        (directory / f"lists-{encoding}.ply").write_bytes(make_ply_bytes_with_lists([(1, 2), (), (3,)], encoding))
    for encoding in PCD_ENCODINGS:
        write_pcd(directory / f"{encoding}.pcd", encoding, repeat_count=8)

    table = np.column_stack([XYZ, RGB, LABELS])
    np.save(directory / "plain.npy", table)
    np.save(directory / "named.npy", make_sample_points())
    np.savetxt(directory / "named.csv", table, "%.2f", ",", header="x,y,z,r,g,b,class", comments="")
    np.savetxt(directory / "bare.xyz", table, "%.2f")
    np.savetxt(directory / "other.pts", table[:, :6], "%.2f", header="3", comments="")
    decimal_comma_rows = [";".join(f"{value:.2f}".replace(".", ",") for value in row) for row in table]
    excel_body = "".join(f'"a;b";{row}\n' for row in decimal_comma_rows)
    (directory / "excel.csv").write_text("Site 4\nNote;X;Y;Z;R;G;B;Class\n" + excel_body)

    scan_rows = [
        f"{x} {y} {z} 0.5 {red} {green} {blue}" for (x, y, z), (red, green, blue) in zip(XYZ, RGB, strict=True)
    ]
    (directory / "scan.pts").write_text("\n".join(["3", *scan_rows, ""]))
    (directory / "scan.ptx").write_text(format_ptx_scan(scan_rows))
    with pye57.E57(str(directory / "scan.e57"), "w") as file:
        colors = {f"color{name.title()}": column.copy() for name, column in zip(COLORS, RGB.T, strict=True)}
        file.write_scan_raw(make_e57_coordinates(XYZ - XYZ[0]) | colors, translation=XYZ[0])
    return sorted(directory.iterdir())
