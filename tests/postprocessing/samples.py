"""Small classified LAS files with a chosen scale and offset."""

import laspy
import numpy as np
import pyproj

ORIGIN = np.array([770_000.0, 6_277_000.0, 100.0])


def write_points(path, xyz, codes, *, scale=0.001, offset=ORIGIN, crs="EPSG:2154", **fields):
    """Write LAS 1.4 and return `path`. Each of `fields` that is not a standard dimension becomes a float32 one."""
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales = [scale] * 3
    header.offsets = offset
    if crs:
        header.add_crs(pyproj.CRS(crs))
    for name in fields.keys() - set(header.point_format.dimension_names):
        header.add_extra_dim(laspy.ExtraBytesParams(name, "f4"))
    las = laspy.LasData(header)
    las.xyz = xyz
    las.classification = np.broadcast_to(codes, len(xyz))
    for name, values in fields.items():
        las[name] = values
    path.parent.mkdir(exist_ok=True)
    las.write(path)
    return path
