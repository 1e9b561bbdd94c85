import pytest

from tests.formats.cloud_samples import write_sample_files


@pytest.fixture(scope="session")
def sample_paths(tmp_path_factory):
    return write_sample_files(tmp_path_factory.mktemp("samples"))
