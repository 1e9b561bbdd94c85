"""The metadata of one E57 scan, and the decoding of its stored fields."""

from pathlib import Path
from typing import Any

import numpy as np
from pye57 import libe57
from scipy.spatial.transform import Rotation

from randla_ssl.errors import InputError
from randla_ssl.formats.cloud import AXES, COLORS
from randla_ssl.formats.fields import Dtypes, Fields

CARTESIAN_FIELDS = ("cartesianX", "cartesianY", "cartesianZ")
SPHERICAL_FIELDS = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
INVALID_STATE_FIELDS = {CARTESIAN_FIELDS: "cartesianInvalidState", SPHERICAL_FIELDS: "sphericalInvalidState"}
COLOR_FIELDS = dict(zip(COLORS, ("colorRed", "colorGreen", "colorBlue"), strict=True))
FIELD_RENAMES = {
    "nor:normalX": "nx",
    "nor:normalY": "ny",
    "nor:normalZ": "nz",
    "returnIndex": "return_number",
    "returnCount": "number_of_returns",
    "las:classification": "classification",
}
NUMERIC_NODE_TYPES = (libe57.IntegerNode, libe57.ScaledIntegerNode, libe57.FloatNode)

# The minimum and maximum of a field.
type Limits = tuple[float, float]


class Scan:
    """One scan of an E57 file. Its nodes are valid only while the file is open.

    Attributes:
        point_count: The number of points.
        field_nodes: The prototype node of each numeric field, by its E57 name.
        translation: (3,) position of the scanner in the frame of the file.
        color_limits: The limits of each color channel that is present.
        intensity_limits: The limits of the intensity, if it is present and bounded.
        attribute_names: The E57 name of each field other than coordinates and colors, by its decoded name.
    """

    def __init__(self, node: Any, path: Path) -> None:
        self.point_count = node["points"].childCount()
        prototype = libe57.StructureNode(node["points"].prototype())
        children = [prototype[index] for index in range(prototype.childCount())]
        self.field_nodes = {child.elementName(): child for child in children if isinstance(child, NUMERIC_NODE_TYPES)}
        is_cartesian = self.field_nodes.keys() >= set(CARTESIAN_FIELDS)
        self._coordinate_names = CARTESIAN_FIELDS if is_cartesian else SPHERICAL_FIELDS
        if not self.field_nodes.keys() >= set(self._coordinate_names):
            raise InputError(f"{path}: has a scan with neither Cartesian nor spherical coordinates")

        self.translation = np.array([_read_number(node, f"pose/translation/{axis}", default=0) for axis in AXES])
        quaternion = [_read_number(node, f"pose/rotation/{component}", default=0) for component in "xyzw"]
        self._rotation = Rotation.from_quat(quaternion).as_matrix() if any(quaternion) else np.eye(3)
        self.color_limits = {
            color: self._read_color_limits(node, name)
            for color, name in COLOR_FIELDS.items()
            if name in self.field_nodes
        }
        self.intensity_limits = self._read_limits(node, "intensityLimits", "intensity")
        consumed_names = {*CARTESIAN_FIELDS, *SPHERICAL_FIELDS, *INVALID_STATE_FIELDS.values(), *COLOR_FIELDS.values()}
        self.attribute_names = {
            FIELD_RENAMES.get(name, name): name for name in self.field_nodes if name not in consumed_names
        }

    def get_attribute_dtypes(self) -> Dtypes:
        """Return a lossless dtype for each field of `attribute_names`."""
        return {name: _choose_dtype(self.field_nodes[e57_name]) for name, e57_name in self.attribute_names.items()}

    def decode_fields(self, stored_fields: Fields, dtypes: Dtypes) -> Fields:
        """Decode one chunk.

        Args:
            stored_fields: (N,) float64 values for each field of `field_nodes`.
            dtypes: The fields of the file. Those that this scan lacks are filled with zeros.

        Returns:
            (N,) values for each field of `dtypes`. The attributes may be views of `stored_fields`.
        """
        fields = dict(zip(AXES, self._decode_coordinates(stored_fields), strict=True))
        fields |= {name: stored_fields[e57_name] for name, e57_name in self.attribute_names.items()}
        for color, (min_value, max_value) in self.color_limits.items():
            color_scale = np.iinfo(dtypes[color]).max
            values = stored_fields[COLOR_FIELDS[color]]
            if (min_value, max_value) != (0, color_scale):
                values = np.rint(((values - min_value) / (max_value - min_value)).clip(0, 1) * color_scale)
            fields[color] = values
        if "returnIndex" in stored_fields:
            fields["return_number"] = stored_fields["returnIndex"] + 1  # E57 counts returns from 0.
        zeros = np.zeros(len(fields["x"]))
        return {name: fields.get(name, zeros).astype(dtype, copy=False) for name, dtype in dtypes.items()}

    def _decode_coordinates(self, stored_fields: Fields) -> np.ndarray:
        """Return Cartesian coordinates (3, N) in the frame of the file, with NaN for invalid points."""
        coordinates = [stored_fields[name] for name in self._coordinate_names]
        if self._coordinate_names == SPHERICAL_FIELDS:
            distance, azimuth, elevation = coordinates
            horizontal_distance = distance * np.cos(elevation)
            coordinates = [
                horizontal_distance * np.cos(azimuth),
                horizontal_distance * np.sin(azimuth),
                distance * np.sin(elevation),
            ]
        xyz = self._rotation @ np.stack(coordinates) + self.translation[:, None]
        invalid_state_name = INVALID_STATE_FIELDS[self._coordinate_names]
        if invalid_state_name in stored_fields:
            xyz[:, stored_fields[invalid_state_name] != 0] = np.nan
        return xyz

    def _read_color_limits(self, node: Any, name: str) -> Limits:
        default_max = 1 if isinstance(self.field_nodes[name], libe57.FloatNode) else 255
        return self._read_limits(node, "colorLimits", name) or (0, default_max)

    def _read_limits(self, node: Any, group: str, name: str) -> Limits | None:
        """Return the limits of the field `name` from `group` or its prototype, or None if it is absent or unbounded."""
        if name not in self.field_nodes:
            return None
        field_node = self.field_nodes[name]
        is_scaled = isinstance(field_node, libe57.ScaledIntegerNode)
        type_min = field_node.scaledMinimum() if is_scaled else field_node.minimum()
        type_max = field_node.scaledMaximum() if is_scaled else field_node.maximum()
        min_value = _read_number(node, f"{group}/{name}Minimum", default=type_min)
        max_value = _read_number(node, f"{group}/{name}Maximum", default=type_max)
        return (min_value, max_value) if 0 < max_value - min_value < 2**32 else None


def _read_number(node: Any, node_path: str, default: float) -> float:
    if not node.isDefined(node_path):
        return default
    child = node[node_path]
    return child.scaledValue() if isinstance(child, libe57.ScaledIntegerNode) else child.value()


def _choose_dtype(field_node: Any) -> np.dtype:
    if isinstance(field_node, libe57.IntegerNode) and max(-field_node.minimum(), field_node.maximum()) < 2**31:
        return np.dtype(np.int32)
    is_single_precision = isinstance(field_node, libe57.FloatNode) and field_node.precision() == libe57.E57_SINGLE
    return np.dtype(np.float32 if is_single_precision else np.float64)
