import base64
import io
import re

import pytest
from PIL import Image

from randla_ssl import pretrain, train_weak
from tests.samples import BUILDING, TINY_SETTINGS, get_xyz, make_outdoor_scene, sample_click_indices, write_clicks_table

pytestmark = pytest.mark.slow


def read_report(run_directory):
    return (run_directory / "report.html").read_text("utf-8")


def decode_images(html):
    """Return the report's raster images, by the first word of their titles."""
    matches = re.findall(r'<img src="data:image/(?:png|jpeg);base64,([^"]+)" alt="(\w+)', html)
    return {title: Image.open(io.BytesIO(base64.b64decode(content))) for content, title in matches}


def test_validated_report_has_scores_and_escapes_names(tmp_path):
    cloud = make_outdoor_scene()
    validation_cloud = make_outdoor_scene(1)
    click_indices = sample_click_indices(cloud)
    labels = ["<script>x</script>" if code == BUILDING else code for code in cloud["label"][click_indices]]
    clicks_path = write_clicks_table(tmp_path / "clicks.csv", get_xyz(cloud)[click_indices], labels)
    result = train_weak(cloud, tmp_path / "<i>run", clicks=clicks_path, val=validation_cloud, set=TINY_SETTINGS)

    html = read_report(result.path)
    assert f"mIoU {result.scores['miou']:.1f}" in html
    assert all(f">{count:,}</td>" in html for row in result.scores["confusion"] for count in row)
    assert all(text in html for text in ("Validation mIoU", "Loss: segmentation", "Pretraining loss", "learning_rate"))
    assert f"Not scored: class 6 ({(validation_cloud['label'] == BUILDING).sum():,} points)" in html
    assert list(decode_images(html)) == ["Input", "Prediction", "Errors"]
    assert "&lt;script&gt;x" in html
    assert not re.search("<script|<i>|https?:", html)


def test_report_without_validation_has_estimates_and_no_recall_from_five_clicks(trained):
    _, _, run_directory = trained
    html = read_report(run_directory)
    assert "out-of-bag accuracy" in html
    assert re.search(r"is \d+ to \d+% \(\d+ of 15\), as a 95% interval", html)
    assert len(re.findall(r"<td>\d+%</td>", html)) == 3
    assert not re.search(r"mIoU \d|<th>(held-out recall|IoU)|Confusion", html)
    assert list(decode_images(html)) == ["Input", "Prediction", "Confidence"]


def test_pretraining_report_has_colorization_and_is_written_once(tmp_path):
    html = read_report(pretrain(make_outdoor_scene(), tmp_path, set=TINY_SETTINGS).path)
    assert list(decode_images(html)) == ["Colorization"]
    assert "Loss: color" in html

    (tmp_path / "report.html").write_text("existing report")
    assert read_report(pretrain(make_outdoor_scene(), tmp_path, set=TINY_SETTINGS).path) == "existing report"
