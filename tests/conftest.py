import logging
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import randla_ssl
from tests.samples import TINY_SETTINGS, get_xyz, make_outdoor_scene, sample_click_indices

# As the command sets it, so that a run in this process and one in another round alike.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
# The tests compile a graph to run it a few times, so optimizing its machine code does not pay.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# With this many trees, a label is out of bag for at least one tree with probability 0.99998.
FAST_TREE_COUNT = 24


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["RANDLA_SSL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    if "RANDLA_SSL_DATA" not in os.environ:
        pytest.skip("RANDLA_SSL_DATA is not set")
    return Path(os.environ["RANDLA_SSL_DATA"]).resolve()


@pytest.fixture(autouse=True)
def propagate_logs():
    """The command line takes the package's logger over."""
    logging.getLogger("randla_ssl").propagate = True


@pytest.fixture(scope="module")
def fast_training():
    """Training without Grappler, and with at most `FAST_TREE_COUNT` trees in a forest, for a module with many runs.

    The weights then differ from those of a run in a subprocess or in another module.
    """
    # These modules import TensorFlow, which the format tests do not need.
    import tensorflow as tf

    from randla_ssl.methods.teacher.forests import Teacher

    create_forest = Teacher._create_forest

    def create_small_forest(teacher, tree_count, **options):
        return create_forest(teacher, min(tree_count, FAST_TREE_COUNT), **options)

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Teacher, "_create_forest", create_small_forest)
        yield
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """An outdoor scene, the indices of its clicked points, and the run that the clicks trained."""
    cloud = make_outdoor_scene()
    run_directory = tmp_path_factory.mktemp("trained") / "run"
    click_indices = sample_click_indices(cloud)
    clicks = np.column_stack([get_xyz(cloud), cloud["label"]])[click_indices]
    randla_ssl.classify(cloud, clicks, save=run_directory, set=TINY_SETTINGS)
    return cloud, click_indices, run_directory
