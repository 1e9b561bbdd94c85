import pytest

import randla_ssl
from tests.inference.samples import CLICKS, CLOUD, TRUE_CODES
from tests.samples import TINY_SETTINGS, replace_labels


@pytest.fixture(scope="session")
def accurate_run(tmp_path_factory):
    """A run that was trained on `CLICKS` for long enough to classify `CLOUD` accurately."""
    run_directory = tmp_path_factory.mktemp("accurate") / "run"
    return randla_ssl.classify(CLOUD, CLICKS, save=run_directory, set=TINY_SETTINGS | {"train.steps": 30}).run


@pytest.fixture(scope="session")
def unconstrained_codes(accurate_run):
    """That run's predictions for `CLOUD` without existing classes."""
    (codes,) = randla_ssl.predict(accurate_run, replace_labels(CLOUD, 0))
    assert (codes == TRUE_CODES).mean() > 0.9
    return codes
