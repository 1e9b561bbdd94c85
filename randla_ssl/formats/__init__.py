"""Read and write point clouds. No module imports TensorFlow, and each format's library is imported on first use."""

from randla_ssl.formats.clicks import Clicks, read_clicks, write_clicks
from randla_ssl.formats.cloud import Cloud
from randla_ssl.formats.options import ReadOptions
from randla_ssl.formats.reading import find_clouds, open_cloud
from randla_ssl.formats.source import CloudSource, describe_sources
from randla_ssl.formats.writing import get_output_name, validate_output, write_cloud

__all__ = [
    "Clicks",
    "Cloud",
    "CloudSource",
    "ReadOptions",
    "describe_sources",
    "find_clouds",
    "get_output_name",
    "open_cloud",
    "read_clicks",
    "validate_output",
    "write_clicks",
    "write_cloud",
]
