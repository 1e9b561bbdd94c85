"""User options for reading point cloud files."""

from collections.abc import Sequence
from dataclasses import dataclass

from randla_ssl.formats.reading import open_cloud
from randla_ssl.formats.source import CloudSource


@dataclass(frozen=True)
class ReadOptions:
    """Metadata that the user supplies because a file does not declare it.

    Attributes:
        label_field: Name of the field that holds the class codes, if it is not a standard one.
        units: Length unit of a file that declares none: `m`, `ft`, `us-ft`, `cm` or `mm`.
        columns: Names of the columns of a table or array that has no header.
    """

    label_field: str | None = None
    units: str | None = None
    columns: Sequence[str] | None = None

    def open(self, cloud: object) -> CloudSource:
        """Open `cloud`, a path or an in-memory point cloud, with these options."""
        return open_cloud(cloud, self.label_field, units=self.units, columns=self.columns)
