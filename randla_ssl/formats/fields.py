"""Per-point fields under the names that a file gives them, and the roles that those names imply."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.cloud import AXES, COLORS

# One (N,) array for each field name.
type Fields = Mapping[str, np.ndarray]
type Dtypes = dict[str, np.dtype]

MAX_FIELDS = 4096
# If the values of a field do not fit the standard LAS dimension, they are stored in an extra field with this prefix.
DISPLACED_FIELD_PREFIX = "source_"

# The normalized field names that imply each role, in order of priority. The order of the roles affects digests.
ALIASES = {
    "x": ("x", "easting", "east", "positionx", "posx", "xcoord", "coordx", "longitude", "lon"),
    "y": ("y", "northing", "north", "positiony", "posy", "ycoord", "coordy", "latitude", "lat"),
    "z": ("z", "elevation", "elev", "positionz", "posz", "zcoord", "coordz", "altitude", "alt", "height"),
    "red": ("red", "r", "diffusered", "colorred", "rf"),
    "green": ("green", "g", "diffusegreen", "colorgreen", "gf"),
    "blue": ("blue", "b", "diffuseblue", "colorblue", "bf"),
    "nir": ("sourcenir", "nir", "infrared", "nearinfrared"),
    "intensity": ("sourceintensity", "intensity", "reflectance", "remission", "i"),
    "return_number": ("sourcereturnnumber", "returnnumber", "returnnum"),
    "number_of_returns": ("sourcenumberofreturns", "numberofreturns", "numreturns", "returncount"),
    "withheld": ("withheld", "withheldflag"),
    "label": (
        *("classification", "label", "labels", "class", "classes", "classid", "classcode"),
        *("semantic", "semanticlabel", "semanticclass", "semclass", "semanticseg", "category"),
    ),
}


def normalize_field_name(name: str) -> str:
    """Return `name` in lowercase, without punctuation, CloudCompare's prefix `scalar_`, or a unit in brackets."""
    return re.sub(r"^scalar_|[(\[].*[)\]]|[\W_]", "", name.strip().lower())


def index_by_normalized_name(names: Iterable[str]) -> dict[str, str]:
    """Map each normalized name to the first of `names` that has it."""
    return {normalize_field_name(name): name for name in reversed(list(names))}


def find_field(names: Collection[str], name: str) -> str | None:
    """Return `name` if it is one of `names`, or else the first with the same normalized name, or None."""
    return name if name in names else index_by_normalized_name(names).get(normalize_field_name(name))


def find_roles(names: Iterable[str]) -> dict[str, str]:
    """Match field names against `ALIASES`.

    Args:
        names: The field names of a file.

    Returns:
        The field name for each role that is present. The color roles are present only if all three are.
    """
    original_names = index_by_normalized_name(names)
    roles = {}
    for role, aliases in ALIASES.items():
        matching_names = [original_names[alias] for alias in aliases if alias in original_names]
        if matching_names:
            roles[role] = matching_names[0]
    if not all(color in roles for color in COLORS):
        roles = {role: name for role, name in roles.items() if role not in COLORS}
    return roles


def validate_field_count(source_name: str | Path, field_count: int) -> None:
    """Raise an `InputError` about `source_name` if `field_count` exceeds `MAX_FIELDS`."""
    if field_count > MAX_FIELDS:
        raise InputError(f"{source_name}: has {field_count:,} fields per point; the limit is {MAX_FIELDS:,}")


def assign_roles(source_name: str, names: list[str], label_field: str | None) -> dict[str, str]:
    """Find the roles of the fields of a cloud, and validate them.

    Args:
        source_name: The name of the cloud, for messages.
        names: Its field names.
        label_field: The name of the label field, or None to match it against `ALIASES`.

    Returns:
        The field name for each role that is present.

    Raises:
        InputError: If a coordinate or `label_field` is missing, or `label_field` is a coordinate.
    """
    validate_field_count(source_name, len(names))
    roles = find_roles(names)
    missing_axes = [axis for axis in AXES if axis not in roles]
    if missing_axes:
        raise InputError(f"{source_name}: has no {', '.join(missing_axes)} among its fields ({', '.join(names)})")
    if label_field is None:
        return roles

    label_name = find_field(names, label_field)
    if label_name is None:
        raise InputError(f"{source_name}: has no field '{label_field}'; its fields are {', '.join(names)}")
    # The label field has no other role, so that it never reaches the network as an input channel.
    roles = find_roles(name for name in names if name != label_name) | {"label": label_name}
    if not all(axis in roles for axis in AXES):
        raise InputError(f"{source_name}: '{label_name}' is a coordinate, so it cannot be the label field")
    return roles


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Return `names` with a number appended to each duplicate, so that `a, a` becomes `a, a_2`."""
    unique_names: dict[str, None] = {}
    for name in names:
        candidate = name
        number = 1
        while candidate in unique_names:
            number += 1
            candidate = f"{name}_{number}"
        unique_names[candidate] = None
    return list(unique_names)


def flatten_records(records: np.ndarray) -> dict[str, np.ndarray]:
    """Return (N,) views of the fields of the structured array `records` (N,), with vectors split into components."""
    return split_vectors({name: records[name] for name in records.dtype.names or ()})


def split_vectors(arrays: Fields) -> dict[str, np.ndarray]:
    """Return (N,) views of `arrays` (N, ...), in which a vector `v` becomes `v_0`, `v_1` and so on."""
    names = []
    columns = []
    for name, values in arrays.items():
        component_indices = list(np.ndindex(values.shape[1:]))
        names += list_component_names(name, len(component_indices))
        columns += [values[:, *index] for index in component_indices]
    return dict(zip(deduplicate_names(names), columns, strict=True))


def list_component_names(name: str, component_count: int) -> list[str]:
    """Return `[name]` for a scalar field, or one numbered name for each component of a vector field."""
    return [name] if component_count == 1 else [f"{name}_{index}" for index in range(component_count)]


def pack_records(fields: Fields, dtype: np.dtype) -> np.ndarray:
    """Copy the `fields` that `dtype` names into one structured array (N,)."""
    records = np.empty(count_points(fields), dtype)
    for name in dtype.names or ():
        records[name] = fields[name]
    return records


def get_dtypes(fields: Fields) -> Dtypes:
    """Return the dtype of each of `fields`, in native byte order."""
    return {name: values.dtype.newbyteorder("=") for name, values in fields.items()}


def count_points(fields: Fields) -> int:
    """Return the length of the arrays in `fields`, or 0 if there are no arrays."""
    if not fields:
        return 0
    # LAS fields are decoded on access, and the first ones are the most expensive.
    last_name = list(fields)[-1]
    return len(fields[last_name])


def rename_label_field[Value](fields: Mapping[str, Value], new_name: str | None) -> dict[str, Value]:
    """Rename the field `label` without changing the order.

    Args:
        fields: Values or dtypes, by field name.
        new_name: The new name, or None to change nothing.

    Returns:
        A copy of `fields`.
    """
    return {(new_name if new_name and name == "label" else name): value for name, value in fields.items()}


def split_fields(fields: Fields, size: int) -> Iterator[Fields]:
    """Yield consecutive views of `fields` with at most `size` points each."""
    for start in range(0, count_points(fields), size):
        yield {name: values[start : start + size] for name, values in fields.items()}


def is_integer_in_range(values: np.ndarray, low: float, high: float) -> bool:
    """Return whether each of `values` is an integer from `low` to `high`, inclusive."""
    if not values.size:
        return True
    is_in_range = low <= values.min().item() and values.max().item() <= high
    return is_in_range and (values.dtype.kind != "f" or bool((values == np.rint(values)).all()))


def widen_coordinate_dtypes(dtypes: Dtypes) -> Dtypes:
    """Promote floating-point coordinates to float64.

    A text file may declare `float` and write ten digits, three of which float32 would lose.

    Args:
        dtypes: The dtypes that the header declares.

    Returns:
        A copy of `dtypes`.
    """
    roles = find_roles(dtypes)
    coordinate_names = [roles[axis] for axis in AXES if axis in roles]
    return dtypes | {name: np.dtype("f8") for name in coordinate_names if dtypes[name].kind == "f"}
