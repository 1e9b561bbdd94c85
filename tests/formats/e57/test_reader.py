"""Read E57 files."""

import numpy as np
import pye57
from pye57 import libe57

from randla_ssl import convert
from randla_ssl.formats import open_cloud
from tests.formats.cloud_samples import XYZ, get_rgb, make_e57_coordinates


def add_scan(file, columns):
    """Write a scan through libe57, because pye57 supports neither spherical coordinates nor 16-bit color."""
    image = file.image_file
    prototype = libe57.StructureNode(image)
    buffers = libe57.VectorSourceDestBuffer()
    arrays = {name: np.float64(values) for name, values in columns.items()}
    for name, values in arrays.items():
        is_integer = isinstance(columns[name][0], int)
        prototype.set(name, libe57.IntegerNode(image, 0, 0, 65535) if is_integer else libe57.FloatNode(image, 0.0))
        buffers.append(libe57.SourceDestBuffer(image, name, values, len(values), doConversion=True, doScaling=True))
    scan = libe57.StructureNode(image)
    codecs = libe57.VectorNode(image, allowHeteroChildren=True)
    points = libe57.CompressedVectorNode(image, prototype, codecs)
    scan.set("points", points)
    file.data3d.append(scan)
    writer = points.writer(buffers)
    writer.write(len(values))
    writer.close()


def test_posed_and_spherical_scans_are_concatenated(tmp_path):
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        cartesian_scan = {"cartesianX": np.array([1.0]), "cartesianY": np.array([2.0]), "cartesianZ": np.array([3.0])}
        cartesian_scan |= {f"color{name}": np.uint8([51]) for name in ("Red", "Green", "Blue")}
        file.write_scan_raw(cartesian_scan, rotation=np.sqrt([0.5, 0, 0, 0.5]), translation=np.array([10.0, 20, 30]))
        spherical_scan = {
            "sphericalRange": [2.0, 2.0, 1.0],
            "sphericalInvalidState": [0, 0, 2],
            "intensity": [0.25, 0.5, 1.0],
        }
        spherical_scan |= {"sphericalAzimuth": [np.pi / 2, 0.0, 0.0], "sphericalElevation": [0.0, np.pi / 6, 0.0]}
        add_scan(file, spherical_scan | {f"color{name}": [65535, 0, 0] for name in ("Red", "Green", "Blue")})
    source = open_cloud(tmp_path / "a.e57")
    cloud = source.read()
    np.testing.assert_allclose(cloud.xyz, [[8, 21, 33], [0, 2, 0], [3**0.5, 0, 1], [np.nan] * 3], atol=1e-12)
    assert get_rgb(cloud)[:, 0].tolist() == [51, 255, 0, 0]
    assert [fields["intensity"].tolist() for fields in list(source.iterate_records(2))] == [[0], [0.25, 0.5], [1]]


def test_placeholders_are_found_at_the_scanner_position(tmp_path):
    local_xyz = np.concatenate([np.zeros((20, 3)), XYZ - XYZ[0] + 1])
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        columns = make_e57_coordinates(local_xyz)
        file.write_scan_raw(columns, translation=XYZ[0])
    assert open_cloud(tmp_path / "a.e57").read().usable.tolist() == [False] * 20 + [True] * 3


def test_intensities_are_rescaled_to_common_limits(tmp_path):
    fractions = np.array([0, 0.25, 1])
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        for intensity in (fractions, fractions * 4096 - 2048):
            columns = make_e57_coordinates(XYZ)
            file.write_scan_raw(columns | {"intensity": intensity})
    assert open_cloud(tmp_path / "a.e57").read().channels["intensity"].tolist() == [-2048, -1024, 2048] * 2
    assert "intensityLimits" in "".join(convert(tmp_path / "a.e57", tmp_path / "a.npy"))
    assert np.load(tmp_path / "a.npy")["intensity"].tolist() == [0, 0.25, 1, -2048, -1024, 2048]
