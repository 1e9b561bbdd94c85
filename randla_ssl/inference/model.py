"""A model in memory: a Keras network together with the settings that turn clouds into its inputs."""

import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from scipy.special import softmax

from randla_ssl.config.schema import ResolvedConfig
from randla_ssl.datasets.benchmark import get_held_out_split
from randla_ssl.datasets.dataset import Clouds
from randla_ssl.errors import InputError
from randla_ssl.formats import describe_sources
from randla_ssl.inference.crop_predictor import CropPredictor, wrap_network
from randla_ssl.inference.evaluation import score_files, validate_shared_class
from randla_ssl.inference.export_crops import ExportCrop, build_export_inputs, iterate_export_crops
from randla_ssl.inference.metrics import Scores
from randla_ssl.inference.model_inputs import SceneReader
from randla_ssl.inference.output import NO_PREDICTION
from randla_ssl.inference.predictor import Predictor
from randla_ssl.labels.reading import read_annotations, read_ground_truth
from randla_ssl.models.network import RandLANet
from randla_ssl.models.weights import get_named_weights, read_variables
from randla_ssl.pipeline.keras_dataset import create_crop_dataset
from randla_ssl.pipeline.transforms import Arrays
from randla_ssl.preprocessing.cache import use_cache
from randla_ssl.preprocessing.scene import Scene
from randla_ssl.runs.directory import RunDirectory

# The command that a run records if its network was trained outside this package's loops.
FIT_COMMAND = "fit"


class Model:
    """The result of `load` or `create_model`. Every method reads the network's current weights.

    Per-point results are in the order of the cloud's N points, and ignore its existing classes. A point that is not
    finite, withheld, noise or an outlier has the code -1, or a row of NaN.

    Args:
        reader: The model's manifest, and how to read clouds.
        network: The network that the manifest describes.

    Attributes:
        classes: (C,) the class code of each network output, ascending.
        class_names: The name of each class code that has one.
        feature_names: (F,) the names of the input features.
        config: The settings, with every choice made.

    Example:
        >>> model = randla_ssl.load("airborne")
        >>> codes = model.predict("scan.laz")
    """

    def __init__(self, reader: SceneReader, network: RandLANet):
        self._reader = reader
        self._manifest = reader.manifest
        self._base_predictor = Predictor(self._manifest, network)
        self.classes = list(self._manifest.classes)
        self.class_names = dict(self._manifest.class_names)
        self.feature_names = list(self._manifest.features.names)
        self.config: ResolvedConfig = self._manifest.config
        self.network = network

    @property
    def network(self) -> keras.Model:
        """The Keras network. It may be replaced by any model from the inputs of `create_dataset` to class logits."""
        return self._network

    @network.setter
    def network(self, network: keras.Model) -> None:
        self._network = network
        if self._has_run_architecture:
            self._predictor = Predictor(self._manifest, network)
        else:
            self._predictor = CropPredictor(self._base_predictor, wrap_network(network, self._manifest))

    def predict(self, cloud: Clouds) -> np.ndarray:
        """Return the most probable class code (N,) int32 of each point of `cloud`, a path or a cloud in memory."""
        return self._predict_codes(cloud, self._predictor)

    def predict_proba(self, cloud: Clouds) -> np.ndarray:
        """Return the probabilities (N, C) float32 of each point of `cloud`, in the order of `classes`."""
        return self._gather_points(
            cloud, lambda scene: softmax(self._predictor.predict_outputs(scene), axis=1), len(self.classes)
        )

    def embed(self, cloud: Clouds) -> np.ndarray:
        """Compute the input of the network's last layer.

        Args:
            cloud: A path or a cloud in memory.

        Returns:
            (N, D) float32, where D is the last of `network.head` in the settings.

        Raises:
            InputError: `network` has been replaced by one of another architecture.
        """
        self._validate_run_architecture("embed")
        width = self.config.network.head[-1]
        kernel = np.eye(width, dtype=np.float32)
        bias = np.zeros(width, np.float32)
        return self._gather_points(cloud, lambda scene: self._predictor.project_embeddings(scene, kernel, bias), width)

    def compute_features(self, cloud: Clouds) -> np.ndarray:
        """Return the features (N, F) float32 of each point's fine voxel, before they are standardized."""
        return self._gather_points(cloud, lambda scene: scene.fine_features, len(self.feature_names))

    @use_cache()
    def evaluate(self, clouds: Clouds, *, split: str | None = None) -> Scores:
        """Score the network as `randla_ssl.evaluate` scores a run.

        Args:
            clouds: Labeled files, directories or clouds in memory, or a benchmark's directory.
            split: The benchmark's split to score. By default, it is the held-out one.

        Returns:
            The scores over the original points of all clouds.
        """
        sources = self._reader.open_clouds(clouds, split, get_held_out_split(self._manifest.split))
        ground_truths = read_ground_truth(sources, self._reader.class_filter, self._manifest.labeled_classes)
        validate_shared_class(self._manifest.labeled_classes, ground_truths, sources)
        return score_files(self._predictor, zip(map(self._reader.iterate_scenes, sources), ground_truths, strict=True))

    @use_cache()
    def create_dataset(
        self, clouds: Clouds, *, steps: int | None = None, training: bool = True, split: str | None = None
    ) -> tf.data.Dataset:
        """Create a dataset of crops for `network.fit`, or for a custom loop.

        Args:
            clouds: Files, directories or clouds in memory, or a benchmark's directory. Labels that are not among
                `classes` count as unlabeled. If there is any label, every crop holds one.
            steps: Number of batches in an epoch. By default, they hold as many voxels as the clouds.
            training: Whether the crops are augmented, and differ in each epoch.
            split: The benchmark's split to read. By default, it is `train`, or `val` if `training` is False.

        Returns:
            Tuples of the network's inputs, the indices (B, N) into `classes`, and the sample weights (B, N), which
            are 0 for an unlabeled voxel and otherwise 1.

        Raises:
            InputError: `steps` is less than 1, or the clouds have no usable point.
        """
        if steps is not None and steps < 1:
            raise InputError(f"steps must be at least 1, and is {steps}")
        sources = self._reader.open_clouds(clouds, split, "train" if training else "val")
        labeled_codes = self._manifest.labeled_classes
        labeled_scenes = []
        for source in sources:
            annotations = read_annotations(source, labeled_codes)
            labeled_scenes += [(scene, annotations) for scene in self._reader.prepare_scenes(source)]
        if not labeled_scenes:
            raise InputError(f"{describe_sources(sources)}: holds no usable point")
        features = self._manifest.features
        return create_crop_dataset(labeled_scenes, self.classes, features, self.config, steps, training=training)

    def iterate_crops(self, cloud: Clouds) -> Iterator[ExportCrop]:
        """Yield the inputs of an exported model's `from_crop` for each of the crops that cover `cloud`."""
        with use_cache():
            for scene in self._reader.iterate_scenes(self._reader.open_cloud(cloud)):
                yield from iterate_export_crops(self._base_predictor, scene)

    def predict_exported(self, cloud: Clouds, compute_logits: Callable[[Arrays], np.ndarray]) -> np.ndarray:
        """Classify a cloud as `predict` does, with an exported model in place of `network`.

        Args:
            cloud: A path or a cloud in memory.
            compute_logits: Takes a dict of the arguments of `from_crop`, and returns its output `logits`.

        Returns:
            (N,) int32 class codes.
        """
        predictor = CropPredictor(
            self._base_predictor, lambda crop: compute_logits(build_export_inputs(crop, self._manifest))
        )
        return self._predict_codes(cloud, predictor)

    def save(self, out: str | os.PathLike) -> Path:
        """Write the model as a finished run, which `load` and every command accept.

        Args:
            out: The directory to write, which must be missing or empty.

        Returns:
            The path of `out`.

        Raises:
            InputError: `out` is not empty, `network` has another architecture, or the model has no fixed grid.
        """
        self._validate_run_architecture("save")
        if self._reader.is_scale_free:
            raise InputError("a run has one voxel size, and this model takes it from each cloud; pass `grid` to `load`")
        directory = RunDirectory(out)
        if not directory.is_empty:
            raise InputError(f"{directory}: already exists; choose a new or empty directory")
        weights = read_variables(get_named_weights(self.network))
        # With its own identity, the run cannot be resumed or reused as the one that it was loaded from.
        digest = hashlib.sha256(b"".join(map(np.ndarray.tobytes, map(np.asarray, weights.values())))).hexdigest()
        changes = {"command": FIT_COMMAND, "identity": digest, "encoder_identity": digest, "arguments": {}}
        with directory.lock():
            directory.write_manifest(self._manifest.model_copy(update=changes))
            directory.write_config(self.config)
            directory.write_weights(weights)
        return directory.path

    @property
    def _has_run_architecture(self) -> bool:
        """Whether `network` is a plain `RandLANet` with the arguments that the settings give."""
        if type(self.network) is not RandLANet:
            return False
        return self.network.get_config() | {"name": ""} == self._base_predictor.network.get_config() | {"name": ""}

    def _validate_run_architecture(self, method_name: str) -> None:
        if not self._has_run_architecture:
            raise InputError(
                f"`{method_name}` needs the RandLANet that the model's settings describe, and `network` has been "
                f"replaced by another {type(self.network).__name__}"
            )

    def _predict_codes(self, cloud: Clouds, predictor: Predictor) -> np.ndarray:
        codes = np.array(self.classes, np.int32)
        return self._gather_points(cloud, lambda scene: codes[predictor.predict_outputs(scene).argmax(axis=1)])

    @use_cache()
    def _gather_points(
        self, cloud: Clouds, compute_values: Callable[[Scene], np.ndarray], width: int | None = None
    ) -> np.ndarray:
        """Give each point its fine voxel's result from `compute_values`: (P, width) floats, or else (P,) codes."""
        source = self._reader.open_cloud(cloud)
        if width is None:
            values = np.full(source.count, NO_PREDICTION, np.int32)
        else:
            values = np.full((source.count, width), np.nan, np.float32)
        for scene in self._reader.iterate_scenes(source):
            values[scene.point_indices] = compute_values(scene)[scene.nearest_fine_voxel]
            del scene
        return values
