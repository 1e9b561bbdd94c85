import math
from xml.etree import ElementTree

import pytest

from randla_ssl.reporting.charts import extract_curves, render_charts


def test_extract_curves_accumulates_steps_and_skips_missing_values():
    history = [
        {"steps": 3, "seconds": 1.0, "learning_rate": 0.01, "edge_term": 2.0},
        {"steps": 4, "seconds": 2.0, "learning_rate": 0.01, "edge_term": 1.0, "val_miou": 50.0},
    ]
    assert extract_curves(history, "Loss") == {"Loss: edge term": [(3, 2.0), (7, 1.0)], "Validation mIoU": [(7, 50.0)]}


@pytest.mark.parametrize("value", [0.0, 80.0, math.nan])
def test_chart_is_independent_of_previous_curve(value):
    curve = [(3, value)]
    (expected,) = render_charts({"second": curve}).values()
    assert ElementTree.fromstring(expected).tag.endswith("svg")
    assert render_charts({"first": [(1, 5.0), (9000, 0.1)], "second": curve})["second"] == expected
