import numpy as np

from randla_ssl.formats import open_cloud
from randla_ssl.labels.reading import read_annotations
from tests.samples import make_outdoor_scene, replace_labels, write_las


def test_las_codes_0_and_1_are_unlabeled_unless_listed(tmp_path):
    cloud = make_outdoor_scene()
    source = open_cloud(write_las(tmp_path / "scan.las", replace_labels(cloud, np.arange(len(cloud)) % 4)))
    assert set(read_annotations(source, None).class_codes) == {2, 3}
    assert set(read_annotations(source, [1, 3]).class_codes) == {1, 3}
