"""Reading a file's classes, and counting the changes to them."""

import numpy as np
import pytest

from randla_ssl.formats import open_cloud
from randla_ssl.inference.existing_classes import NO_LABEL, count_changes, read_existing_classes
from tests.inference.samples import CLOUD
from tests.samples import get_xyz


def test_changes_are_counted_by_class():
    changes = count_changes(np.array([-1, 1, 1, 2, 2, 7, 9]), np.array([2, 2, 6, 2, 6, -1, 9]), [9])
    assert str(changes).startswith(
        "4 of 7 points changed class: unlabeled -1; class 1 -2; class 2 +2 -1; class 6 +2. Existing classes kept: 9 "
    )


@pytest.mark.parametrize(("label_field", "expected_codes"), [(None, {NO_LABEL}), ("column_4", {10, 11, 12})])
def test_values_of_a_guessed_label_column_are_not_existing_classes(label_field, expected_codes):
    table = np.column_stack([get_xyz(CLOUD), 10 + np.arange(len(CLOUD)) % 3])
    source = open_cloud(table, label_field)
    assert "label" in source.roles
    assert set(read_existing_classes(source, [2, 6]).point_counts) == expected_codes
