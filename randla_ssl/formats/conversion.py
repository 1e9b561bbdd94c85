"""The edited fields of a source, with the names and dtypes that other formats and their viewers expect."""

import re
from collections.abc import Iterator

import numpy as np

from randla_ssl.formats.cloud import AXES, COLORS
from randla_ssl.formats.crs import get_unit_name
from randla_ssl.formats.edits import CloudEdits, get_storable_dtype
from randla_ssl.formats.fields import Dtypes, Fields, deduplicate_names
from randla_ssl.formats.header_comments import HeaderComments
from randla_ssl.formats.source import HIGH_NOISE, LOW_NOISE, SMALL_CHUNK_SIZE


def sanitize_field_name(name: str) -> str:
    """Return `name` without the white space, delimiters and non-ASCII characters that a header cannot contain."""
    return re.sub(r"[^A-Za-z0-9_.\-]+", "_", name.strip()) or "unnamed"


class Conversion:
    """An iterable over the chunks of `edits.source`, for the writer of another format.

    It appends to `edits.warnings` whatever the output format cannot preserve.

    Args:
        edits: The source and its new fields.
        is_las: Whether the output is LAS, which stores a coordinate system and ASPRS class codes.
        keeps_comments: Whether the writer puts `comments` in its header.

    Attributes:
        dtypes: The dtype of each output field, coordinates first. Coordinates and colors have their canonical names.
        roles: The output field for each role, as in `CloudSource`.
        color_scale: The value of full brightness in the output color fields.
        comments: The units and the ASPRS field of the source.
    """

    def __init__(self, edits: CloudEdits, *, is_las: bool = False, keeps_comments: bool = False) -> None:
        self._edits = edits
        source = edits.source
        source_roles = source.roles | ({"label": edits.label_field} if edits.label_field else {})
        source_dtypes = source.dtypes | edits.dtypes

        canonical_names = {source_roles[role]: role for role in (*AXES, *COLORS) if role in source_roles}
        other_names = [
            name for name, dtype in source_dtypes.items() if name not in canonical_names and dtype.kind in "biuf"
        ]
        output_names = deduplicate_names([*canonical_names.values(), *map(sanitize_field_name, other_names)])
        self._output_names = dict(zip([*canonical_names, *other_names], output_names, strict=True))
        self.roles = {
            role: self._output_names[name] for role, name in source_roles.items() if name in self._output_names
        }
        self.dtypes: Dtypes = {
            output_name: get_storable_dtype(source_dtypes[name]) for name, output_name in self._output_names.items()
        }

        self.color_scale = source.color_scale
        self._narrows_color = "red" in source_roles and self._can_narrow_color()
        if self._narrows_color:
            self.dtypes |= dict.fromkeys(COLORS, np.dtype(np.uint8))
            self.color_scale = 255

        is_in_meters = source.meters_per_unit == (1, 1, 1)
        self.comments = HeaderComments(
            meters_per_unit=source.meters_per_unit if source.has_units or not is_in_meters else None,
            asprs_field=self._output_names.get(source.asprs_field or ""),
        )
        self._special_codes = self._find_special_codes(is_las=is_las, keeps_comments=keeps_comments)

        losses = [f"the text column '{name}'" for name in source_dtypes if name not in self._output_names]
        losses += source.list_conversion_losses()
        keeps_crs = is_las and source.georeference.wkt is not None
        if source.crs and not keeps_crs:
            losses.append(f"the coordinate system, {source.crs}")
        if not keeps_crs and not keeps_comments and not is_in_meters:
            losses.append(_describe_lost_units(source.meters_per_unit))
        edits.warnings += [f"not kept: {loss}" for loss in losses]
        for name in other_names:
            if self._output_names[name] != name:
                edits.warnings.append(f"'{name}' is now '{self._output_names[name]}'")

    def __iter__(self) -> Iterator[Fields]:
        present_codes: dict[str, set[int]] = {name: set() for name in self._special_codes}
        for fields in self._edits.apply_to_chunks(self._edits.source.iterate_records(SMALL_CHUNK_SIZE)):
            for name, class_codes in self._special_codes.items():
                values = np.ascontiguousarray(fields[name])
                present_codes[name].update(code for code in class_codes if (values == code).any())
            output_fields = {output_name: fields[name] for name, output_name in self._output_names.items()}
            if self._narrows_color:
                output_fields |= {color: np.rint(self._scale_color_to_255(output_fields[color])) for color in COLORS}
            yield {name: values.astype(self.dtypes[name], copy=False) for name, values in output_fields.items()}
        self._edits.warnings += [
            f"not kept: the meaning of the codes {', '.join(map(str, sorted(codes)))} in '{name}' (unlabeled or "
            "noise). In the new file they are ordinary classes; leave them out of --classes"
            for name, codes in present_codes.items()
            if codes
        ]

    def _find_special_codes(self, *, is_las: bool, keeps_comments: bool) -> dict[str, tuple[int, ...]]:
        """Return, for each source field, the unlabeled and noise codes whose meaning the output cannot record."""
        source = self._edits.source
        special_codes: dict[str, tuple[int, ...]] = {}
        if source.asprs_field is not None:
            if is_las or keeps_comments:
                return {}
            special_codes[source.asprs_field] = (LOW_NOISE, HIGH_NOISE)
        label_field = self._edits.label_field
        if source.unlabeled_codes and label_field is not None and not is_las:
            special_codes[label_field] = (*source.unlabeled_codes, *special_codes.get(label_field, ()))
        return special_codes

    def _can_narrow_color(self) -> bool:
        """Return whether the color can be converted without loss to the 8 bits that viewers expect."""
        source = self._edits.source
        dtype = source.dtypes[source.roles["red"]]
        if dtype == np.uint8 or (dtype == np.uint16 and source.color_scale == 255):
            return False
        for fields in source.iterate_records(SMALL_CHUNK_SIZE):
            for color in COLORS:
                levels = self._scale_color_to_255(fields[source.roles[color]])
                rounding_errors = np.abs(levels - np.clip(np.rint(levels), 0, 255))
                if not (rounding_errors < 1e-3).all():
                    return False
        return True

    def _scale_color_to_255(self, values: np.ndarray) -> np.ndarray:
        unsigned_values = values.astype(np.uint8) if values.dtype.itemsize == 1 else values
        return unsigned_values * (255 / self._edits.source.color_scale)


def _describe_lost_units(meters_per_unit: tuple[float, float, float]) -> str:
    horizontal_unit, _, vertical_unit = meters_per_unit
    unit_name = get_unit_name(horizontal_unit)
    if unit_name is not None and horizontal_unit == vertical_unit:
        return f"the unit, {unit_name}. Pass --units {unit_name} when reading the new file"
    return (
        f"the units ({horizontal_unit:g} m for x and y, {vertical_unit:g} m for z), which --units cannot express. "
        "Write a .ply or .pcd to keep them"
    )
