"""The `create_model` function: an untrained model that suits some clouds."""

from typing import Unpack

from randla_ssl.datasets.dataset import Clouds
from randla_ssl.inference.model import FIT_COMMAND, Model
from randla_ssl.inference.model_inputs import SceneReader
from randla_ssl.labels.reading import read_ground_truth
from randla_ssl.preprocessing.cache import use_cache
from randla_ssl.training.classes import choose_class_codes
from randla_ssl.training.plan import TrainingTask, create_plan
from randla_ssl.training.request import TrainingOptions, create_request, get_read_options


@use_cache()
def create_model(data: Clouds, **options: Unpack[TrainingOptions]) -> Model:
    """Create a model with random weights, to train with Keras or in a custom loop. It writes only to the cache.

    The grid, channels, crop size, widths and feature statistics are chosen from `data`, as in a training command.

    Args:
        data: The training clouds.
        **options: The keywords of `TrainingOptions`. With `classes`, `data` need not have labels.

    Returns:
        The model.
    """
    request = create_request(FIT_COMMAND, data, options)
    sources = request.dataset.train
    class_names = request.dataset.label_names | request.dataset.class_names
    class_codes = request.class_filter or choose_class_codes(
        read_ground_truth(sources, None), sources, None, class_names
    )
    plan = create_plan(request, TrainingTask(FIT_COMMAND, sources, class_codes, class_names), output_path=None)
    return Model(SceneReader(plan.manifest, get_read_options(options)), plan.create_network())
