"""Test `compare` against scikit-learn, on files that differ in order, precision and name."""

import json
import tracemalloc

import numpy as np
import pytest
from sklearn import metrics

from randla_ssl import InputError, compare, convert
from randla_ssl.formats import labeled_chunks
from randla_ssl.postprocessing import point_matching
from tests.cli.helpers import run_command, run_failing_command
from tests.postprocessing.samples import ORIGIN, write_points

CLASS_CODES = [2, 5, 6]
POINT_COUNT = 3000


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(labeled_chunks, "CHUNK_SIZE", 700)
    monkeypatch.setattr(point_matching, "PARTITION_POINT_COUNT", 800)


def make_points(seed=0, extent=20.0, count=POINT_COUNT):
    """Return coordinates, of which a tenth are duplicates, their true codes, and codes with 20% drawn anew."""
    rng = np.random.default_rng(seed)
    xyz = rng.uniform(0, extent, (count, 3)).round(3) + ORIGIN
    xyz[: count // 10] = xyz[-(count // 10) :]
    true_codes = rng.choice([1, *CLASS_CODES], count)
    predicted_codes = np.where(rng.random(count) < 0.2, rng.choice([1, 9, *CLASS_CODES], count), true_codes)
    return xyz, true_codes, predicted_codes


def assert_scores_match_scikit_learn(scores, true_codes, predicted_codes, class_codes=CLASS_CODES):
    scored_mask = np.isin(true_codes, class_codes)
    arguments = (true_codes[scored_mask], predicted_codes[scored_mask])
    assert scores["confusion"] == metrics.confusion_matrix(*arguments, labels=class_codes).tolist()
    precision, recall, f1, support = metrics.precision_recall_fscore_support(
        *arguments, labels=class_codes, average=None
    )
    iou = metrics.jaccard_score(*arguments, labels=class_codes, average=None)
    for key, expected in {"precision": precision, "recall": recall, "f1": f1, "iou": iou}.items():
        assert list(scores[key].values()) == pytest.approx(100 * expected)
    assert list(scores["points"].values()) == support.tolist()
    assert scores["miou"] == pytest.approx(100 * iou.mean())
    assert scores["oa"] == pytest.approx(100 * metrics.accuracy_score(*arguments))


@pytest.mark.parametrize("ordered_count", [0, 1500, POINT_COUNT])
@pytest.mark.parametrize(
    ("predicted_scale", "reference_scale", "offset_shift"),
    [(0.001, 0.001, 0), (0.01, 0.001, 7), (0.001, 0.01, 0.0005), (0.01, 0.01, 0.004)],
)
def test_scores_ignore_order_scale_and_offset(tmp_path, ordered_count, predicted_scale, reference_scale, offset_shift):
    xyz, true_codes, predicted_codes = make_points(ordered_count)
    times = np.arange(POINT_COUNT) / 8
    order = np.arange(POINT_COUNT)
    np.random.default_rng(0).shuffle(order[ordered_count:])
    reference = write_points(tmp_path / "a.las", xyz, true_codes, scale=reference_scale, gps_time=times)
    options = {"scale": predicted_scale, "offset": ORIGIN + offset_shift, "gps_time": times[order]}
    predicted = write_points(tmp_path / "b.las", xyz[order], predicted_codes[order], **options)
    assert_scores_match_scikit_learn(compare(predicted, reference), true_codes, predicted_codes)


def test_indistinguishable_duplicates_in_another_order_are_all_correct(tmp_path):
    xyz, true_codes, _ = make_points()
    reference = write_points(tmp_path / "a.las", xyz, true_codes)
    assert compare(write_points(tmp_path / "b.las", xyz[::-1], true_codes[::-1]), reference)["oa"] == 100


def test_points_denser_than_the_coarser_scale_are_matched(tmp_path):
    xyz, true_codes, _ = make_points(extent=0.1)
    times = np.arange(POINT_COUNT)
    reference = write_points(tmp_path / "a.las", xyz, true_codes, gps_time=times)
    predicted = write_points(tmp_path / "b.las", xyz[::-1], true_codes[::-1], scale=0.01, gps_time=times[::-1])
    assert compare(predicted, reference)["oa"] == 100


def test_classes_option_selects_unclassified_and_noise(tmp_path):
    xyz, true_codes, predicted_codes = make_points()
    true_codes[:50] = 7
    predicted_codes[:30] = 7
    paths = write_points(tmp_path / "b.las", xyz, predicted_codes), write_points(tmp_path / "a.las", xyz, true_codes)
    assert compare(*paths)["unlabeled_points"] == np.isin(true_codes, [1, 7]).sum()
    scores = compare(*paths, classes=[7, 1, 2])
    assert_scores_match_scikit_learn(scores, true_codes, predicted_codes, [1, 2, 7])
    assert scores["unknown_classes"] == {code: (true_codes == code).sum() for code in (5, 6)}


def test_arrays_and_other_formats_are_compared(tmp_path):
    xyz, true_codes, predicted_codes = make_points()
    reference = write_points(tmp_path / "a.las", xyz, true_codes)
    convert(write_points(tmp_path / "b.las", xyz, predicted_codes), tmp_path / "b.csv")
    predicted_array = np.rec.fromarrays([*xyz.T, predicted_codes], names="x,y,z,label")
    for predicted in (tmp_path / "b.csv", predicted_array):
        assert_scores_match_scikit_learn(compare(predicted, reference), true_codes, predicted_codes)


@pytest.fixture
def project(tmp_path):
    """The delivered and the reference directory. The second tile has errors, and the first has none."""
    xyz, true_codes, predicted_codes = make_points()
    write_points(tmp_path / "delivery" / "A.1.copc.laz", xyz, true_codes)
    write_points(tmp_path / "delivery" / "b.LAS", xyz + 20, predicted_codes)
    write_points(tmp_path / "reference" / "a.1.las", xyz, true_codes)
    write_points(tmp_path / "reference" / "B.laz", xyz + 20, true_codes)
    return tmp_path / "delivery", tmp_path / "reference"


def test_command_pairs_tiles_by_name_and_ranks_them(project, capsys):
    run_command("compare", *project, "--json")
    scores = json.loads(capsys.readouterr().out)
    assert [file["file"] for file in scores["files"]] == [str(project[0] / name) for name in ("b.LAS", "A.1.copc.laz")]
    assert scores["files"][1]["flagged"] == 0
    run_command("compare", *project)
    building_row = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("6 building"))
    assert building_row.split()[3:] == [f"{scores[key]['6']:.1f}" for key in ("precision", "recall", "f1", "iou")]


def test_reference_may_cover_a_sample_of_the_tiles(project, caplog):
    delivery, reference = project
    assert compare(delivery / "A.1.copc.laz", reference)["oa"] == 100
    assert compare(delivery, reference / "a.1.las")["oa"] == 100
    assert "Not scored, because no reference has the same name" in caplog.text


def test_missing_and_ambiguous_tiles_are_refused(project, capsys):
    delivery, reference = project
    (delivery / "b.LAS").rename(delivery / "a.1.las")
    assert "both are the tile 'a.1'" in run_failing_command(capsys, "compare", delivery, reference)
    (delivery / "a.1.las").unlink()
    assert "B.laz: missing from the delivery" in run_failing_command(capsys, "compare", delivery, reference)


def test_every_mismatched_tile_is_named_and_no_report_is_written(project, tmp_path):
    delivery, reference = project
    xyz, true_codes, _ = make_points()
    write_points(delivery / "A.1.copc.laz", xyz[1:], true_codes[1:])
    xyz[1000:1003, 2] += 0.05
    write_points(delivery / "b.LAS", xyz + 20, true_codes)
    with pytest.raises(InputError, match=r"(?s)2 of 2 files.*has 2,999 points.*b\.LAS: lacks 3 of the 3,000 points"):
        compare(delivery, reference, report=tmp_path / "report.html")
    assert not (tmp_path / "report.html").exists()


def test_tolerance_is_in_meters_for_geographic_coordinates(tmp_path):
    xyz = np.array([[7.0, 48.0, 1.0], [7.001, 48.0, 2.0]])
    options = {"scale": 1e-7, "offset": xyz[0], "crs": "EPSG:4326"}
    predicted = write_points(tmp_path / "b.las", xyz + np.array([1e-5, 0, 0]), 2, **options)
    with pytest.raises(InputError, match="lacks 2 of the 2 points"):
        compare(predicted, write_points(tmp_path / "a.las", xyz, 2, **options))


def test_files_without_classes_are_refused(tmp_path):
    xyz, true_codes, _ = make_points()
    predicted = write_points(tmp_path / "b.las", xyz, true_codes)
    with pytest.raises(InputError, match=r"a\.las: the reference has no classes"):
        compare(predicted, write_points(tmp_path / "a.las", xyz, 1))
    with pytest.raises(InputError, match=r"none of the classes \[9\]"):
        compare(predicted, predicted, classes=[9])
    with pytest.raises(InputError, match="has no classes"):
        compare(predicted, xyz)


def test_memory_does_not_grow_with_reordered_files(tmp_path, monkeypatch):
    monkeypatch.setattr(labeled_chunks, "CHUNK_SIZE", 10_000)
    monkeypatch.setattr(point_matching, "PARTITION_POINT_COUNT", 10_000)
    peak_bytes = []
    for count in (40_000, 160_000):
        xyz, codes, _ = make_points(extent=200, count=count)
        paths = write_points(tmp_path / "a.las", xyz, codes), write_points(tmp_path / "b.las", xyz[::-1], codes[::-1])
        tracemalloc.start()
        compare(*paths)
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[1] < 1.3 * peak_bytes[0]
