"""Test the HTML report of `compare`."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

from randla_ssl import InputError, compare
from tests.postprocessing.samples import ORIGIN, write_points

XYZ = np.random.default_rng(0).uniform(0, 40, (5000, 3)) + ORIGIN
NORTHWEST_MASK = (XYZ[:, 0] < ORIGIN[0] + 10) & (XYZ[:, 1] > ORIGIN[1] + 30)


def assert_only_northwest_is_flagged(html, title):
    content = re.search(rf'base64,([^"]+)" alt="{title}"', html)[1]
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(content))).convert("RGB"), int)
    rows, columns = np.nonzero(pixels[..., 0] > pixels[..., 1] + 80)
    assert 0.03 < len(rows) / pixels[..., 0].size < 0.08
    assert rows.max() < 0.35 * pixels.shape[0]
    assert columns.max() < 0.35 * pixels.shape[1]


def test_report_maps_the_errors_and_escapes_names(tmp_path):
    for name, labels in {"<i>a": np.where(NORTHWEST_MASK, "ground", "<script>"), "b": ["<script>"] * len(XYZ)}.items():
        rows = (f"{x},{y},{z},{label}" for (x, y, z), label in zip(XYZ, labels, strict=True))
        (tmp_path / f"{name}.csv").write_text("\n".join(["x,y,z,label", *rows]))
    scores = compare(tmp_path / "<i>a.csv", tmp_path / "b.csv", report=tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text("utf-8")
    assert f"mIoU {scores['miou']:.1f}" in html
    assert "64 &lt;script&gt;" in html
    assert "&lt;i&gt;a.csv" in html
    assert not re.search("<script|<i>|https?:", html)
    assert_only_northwest_is_flagged(html, "Wrong points")


def test_report_without_reference_maps_low_confidence_and_ranks_tiles(tmp_path):
    confidence = np.where(NORTHWEST_MASK, 0.4, 0.95)
    west_mask = XYZ[:, 0] < ORIGIN[0] + 20
    for name, mask in {"east": ~west_mask, "west": west_mask}.items():
        write_points(tmp_path / f"{name}.las", XYZ[mask], 6, confidence=confidence[mask])
    compare(tmp_path, report=tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text("utf-8")
    assert re.findall(r"<td>(\d)\. .*?(\w+)\.las", html) == [("1", "west"), ("2", "east")]
    assert_only_northwest_is_flagged(html, "Low confidence")


def test_report_replaces_no_file_unasked(tmp_path):
    scan_path = write_points(tmp_path / "scan.las", XYZ, 2)
    (tmp_path / "report.html").touch()
    with pytest.raises(InputError, match="already exists"):
        compare(scan_path, scan_path, report=tmp_path / "report.html")
    with pytest.raises(InputError, match=r"must end in \.html"):
        compare(scan_path, report=scan_path, overwrite=True)
