"""Header comments that preserve the units and the ASPRS class codes of a source in a PLY or PCD file."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from randla_ssl.errors import InputError
from randla_ssl.formats.crs import Georeference
from randla_ssl.formats.fields import index_by_normalized_name, normalize_field_name

COMMENT_MARKER = "randla-ssl:"


@dataclass(frozen=True)
class HeaderComments:
    """The properties of a `CloudSource` that PLY and PCD have no standard entry for.

    Attributes:
        meters_per_unit: As in `CloudSource`, or None if the unit is not known.
        asprs_field: As in `CloudSource`.
    """

    meters_per_unit: tuple[float, float, float] | None = None
    asprs_field: str | None = None

    @classmethod
    def parse_lines(cls, lines: Iterable[bytes], path: Path, field_names: Iterable[str]) -> HeaderComments:
        """Parse the output of `format_lines`.

        Args:
            lines: Header lines. Those without `COMMENT_MARKER` are ignored.
            path: The file, for messages.
            field_names: Its field names. Another program may have renamed or removed the ASPRS field.

        Returns:
            The properties that the comments declare.

        Raises:
            InputError: If the unit comment is malformed.
        """
        meters_per_unit = None
        asprs_field = None
        original_names = index_by_normalized_name(field_names)
        for line in lines:
            match line.decode(errors="replace").split()[1:]:
                case [marker, "meters_per_unit", *values] if marker == COMMENT_MARKER:
                    meters_per_unit = _parse_factors(values, path)
                case [marker, "asprs_field", name] if marker == COMMENT_MARKER:
                    asprs_field = original_names.get(normalize_field_name(name))
        return cls(meters_per_unit, asprs_field)

    def format_lines(self, prefix: str) -> list[bytes]:
        """Return the comments without line terminators, each starting with the format's comment `prefix`."""
        entries = []
        if self.meters_per_unit is not None:
            entries.append(f"meters_per_unit {' '.join(map(str, self.meters_per_unit))}")
        if self.asprs_field is not None:
            entries.append(f"asprs_field {self.asprs_field}")
        return [f"{prefix} {COMMENT_MARKER} {entry}".encode() for entry in entries]

    def make_georeference(self) -> Georeference:
        """Return a georeference that declares only the units."""
        if self.meters_per_unit is None:
            return Georeference()
        x_factor, _, z_factor = self.meters_per_unit
        return Georeference(horizontal_unit=x_factor, vertical_unit=abs(z_factor), is_z_down=z_factor < 0)


def _parse_factors(values: list[str], path: Path) -> tuple[float, float, float]:
    error = InputError(f"{path}: its meters_per_unit comment is not three valid factors: '{' '.join(values)[:80]}'")
    try:
        x_factor, y_factor, z_factor = map(float, values)
    except ValueError:
        raise error from None
    if not (0 < x_factor == y_factor < math.inf and 0 < abs(z_factor) < math.inf):
        raise error
    return x_factor, y_factor, z_factor
