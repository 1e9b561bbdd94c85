import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from randla_ssl import InputError, suggest
from randla_ssl.cli import main
from randla_ssl.formats import read_clicks
from tests.samples import get_xyz, make_outdoor_scene, replace_labels

pytestmark = pytest.mark.slow


def test_suggest_writes_input_points_that_are_far_from_the_clicks(trained, tmp_path):
    cloud, click_indices, run_directory = trained
    output_path = tmp_path / "suggestions.csv"
    suggestions = suggest(run_directory, cloud, count=8, out=output_path)
    table = read_clicks(output_path, column="predicted")
    assert output_path.read_text().startswith("x,y,z,predicted\n")
    assert np.array_equal(table.xyz, get_xyz(cloud)[suggestions.row])
    assert len(table) == 8
    assert set(table.labels) <= {"2", "5", "6"}
    assert cdist(table.xyz, get_xyz(cloud)[click_indices]).min() > 1
    assert pdist(table.xyz).min() > 0.3


def test_suggest_ignores_the_labels_in_the_input_files(trained):
    _, _, run_directory = trained
    first_cloud = make_outdoor_scene(seed=2)
    second_cloud = make_outdoor_scene(seed=1)
    suggestions = suggest(run_directory, [first_cloud, second_cloud], count=10)
    relabeled_suggestions = suggest(run_directory, [first_cloud, replace_labels(second_cloud, 0)], count=10)
    assert np.array_equal(suggestions.xyz, relabeled_suggestions.xyz)
    assert set(suggestions.file) == {0, 1}
    second_mask = suggestions.file == 1
    assert np.array_equal(suggestions.xyz[second_mask], get_xyz(second_cloud)[suggestions.row[second_mask]])


@pytest.mark.parametrize(
    ("count", "output_name", "expected_message"),
    [(0, "a.csv", "--count 0"), (1001, "a.csv", "between"), (5, "a.laz", "CSV"), (5, "existing.csv", "already exists")],
)
def test_suggest_rejects_invalid_arguments(trained, tmp_path, count, output_name, expected_message):
    cloud, _, run_directory = trained
    existing_path = tmp_path / "existing.csv"
    existing_path.write_text("original content")
    with pytest.raises(InputError, match=expected_message):
        suggest(run_directory, cloud, count, tmp_path / output_name)
    assert existing_path.read_text() == "original content"


def test_command_line_prints_the_suggestion_count(trained, tmp_path, capsys):
    cloud, _, run_directory = trained
    scan_path = tmp_path / "scan.npy"
    np.save(scan_path, cloud)
    main(["suggest", str(run_directory), str(scan_path), "--count", "3", "--out", str(tmp_path / "suggestions.csv")])
    assert "Wrote 3 suggestions" in capsys.readouterr().out
