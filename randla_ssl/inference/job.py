"""Apply a stored run to one cloud, in this process or on a worker."""

import dataclasses
import functools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from randla_ssl.config.schema import DataConfig
from randla_ssl.datasets.submission import is_submission, validate_prediction_path
from randla_ssl.errors import InputError
from randla_ssl.filesystem import compute_fingerprint
from randla_ssl.formats import CloudSource, ReadOptions
from randla_ssl.formats.text.reader import merge_class_names
from randla_ssl.inference.constraints import OutputOptions, resolve_constraints
from randla_ssl.inference.distribution_shift import ShiftMonitor
from randla_ssl.inference.output import CloudOutput, PointClasses
from randla_ssl.inference.predictor import MAX_VOTES, Predictor
from randla_ssl.inference.vegetation import add_built_in_bands
from randla_ssl.inference.viewer import show_prediction
from randla_ssl.labels.annotations import Annotations, Origin
from randla_ssl.ops import device
from randla_ssl.preprocessing.scene import Scene
from randla_ssl.preprocessing.scene_building import build_scenes
from randla_ssl.preprocessing.statistics import choose_grid, get_statistics
from randla_ssl.preprocessing.tiling import validate_channels
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.runs.network import load_network
from randla_ssl.runs.registry import is_scale_free

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class PredictionJob:
    """A stored run and the options to apply it with. It can be pickled for a worker.

    Construction validates the run and the options, without building the network.

    Attributes:
        run: The run's directory.
        votes: Number of passes over each crop, or None for the run's `predict.votes`.
        read_options: How to read the input files.
        device_choice: The device to predict on.
        output_options: How to write the predictions.
        view: Whether to show each result in a window.
        grid: The `data.grid` that `adapt_grid` chose, or None for the run's own.
    """

    run: RunDirectory
    votes: int | None = None
    read_options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    device_choice: device.Choice = "auto"
    output_options: OutputOptions = dataclasses.field(default_factory=OutputOptions)
    view: bool = False
    grid: float | None = None

    def __post_init__(self) -> None:
        if self.votes is not None and not 1 <= self.votes <= MAX_VOTES:
            raise InputError(f"--votes {self.votes}: must be between 1 and {MAX_VOTES}")
        self.run.read_classifier_manifest()

    def adapt_grid(self, cloud: object) -> Self:
        """Return this job, with a grid that suits `cloud` if the run is a model for any scale."""
        if not is_scale_free(self.run):
            return self
        return dataclasses.replace(self, grid=choose_grid([get_statistics(self.read_options.open(cloud))]))

    @functools.cached_property
    def model_digest(self) -> str:
        """A hash of the run's manifest and weights."""
        return self.run.compute_model_digest()

    @property
    def identity(self) -> str:
        """A hash of everything that determines an output, apart from its input."""
        read_options = dataclasses.astuple(self.read_options)
        output_options = dataclasses.asdict(self.output_options) | {"overwrite": None}
        # Stored completion markers stay valid, although they hash a removed option and may lack a later one.
        output_options["keep_ground"] = False
        if not self.output_options.height:
            del output_options["height"]
        grids = [self.grid] if self.grid else []
        return compute_fingerprint([self.model_digest, self.votes, read_options, output_options, *grids])

    @property
    def predictor(self) -> Predictor:
        """The run's predictor, which is loaded once in each process."""
        return _load_predictor(self.run.path, self.model_digest, self.votes, self.device_choice, self.grid)

    @functools.cached_property
    def scene_settings(self) -> DataConfig:
        """The run's data settings, without the superpoints unless prediction reads them."""
        manifest = self.run.read_classifier_manifest()
        settings = manifest.config.data.model_copy(update={"grid": self.grid or manifest.config.data.grid})
        return settings if manifest.uses_aggregation else settings.model_copy(update={"superpoints": "none"})

    def open_cloud(self, cloud: object) -> CloudSource:
        """Open a cloud, and check that the run can be applied to it.

        Args:
            cloud: A path, a cloud in memory, or an open source.

        Returns:
            The source. Class names in its label column are mapped to the run's class codes.
        """
        source = self.read_options.open(cloud)
        manifest = self.predictor.manifest
        validate_channels(source, manifest.config.data.required_channels)
        source.validate_projected()
        merge_class_names([source], {code: manifest.class_names.get(code, str(code)) for code in manifest.classes})
        return source

    def iterate_scenes(self, source: CloudSource, *, use_ground: bool = False) -> Iterator[Scene]:
        """Build a cloud's scenes without caching them, and warn if they differ from the training data.

        Args:
            source: The result of `open_cloud`.
            use_ground: Whether the height features are measured from the cloud's class 2.

        Yields:
            The scene of each tile.
        """
        logger.info("Predicting %s (%s points).", source.name, f"{source.count:,}")
        monitor = ShiftMonitor(source, self.predictor.manifest)
        for scene in build_scenes(source, self.scene_settings, use_ground=use_ground):
            monitor.add_scene(scene)
            yield scene
            # Release this tile before the next one is built.
            del scene
        monitor.report_missing_color()

    def plan_output(
        self, cloud: object, output_path: Path | None, annotations: Annotations | None = None
    ) -> CloudOutput:
        """Open a cloud, check its output path, and read its existing classes.

        Args:
            cloud: A path, a cloud in memory, or an open source.
            output_path: Where to write the classified copy or the submission. With None, nothing is written.
            annotations: Labels in the cloud that override the predictions.

        Returns:
            The object that turns the cloud's predictions into its result.
        """
        source = self.open_cloud(cloud)
        manifest = self.predictor.manifest
        options = self.output_options
        if output_path is not None:
            validate_prediction_path(source, output_path, manifest.classes, overwrite=options.overwrite)
            if is_submission(source, output_path):
                options = _resolve_submission_options(options, output_path)
        constraints = resolve_constraints(source, manifest, options, annotations or self._read_format_1_clicks(source))
        return CloudOutput(source, manifest, options, constraints, output_path, annotations)

    def predict_cloud(
        self, cloud: object, output_path: Path | None, annotations: Annotations | None = None
    ) -> PointClasses:
        """Classify every point of a cloud that has no neighbors.

        Args:
            cloud: As for `plan_output`.
            output_path: As for `plan_output`.
            annotations: As for `plan_output`.

        Returns:
            The class and confidence of every point.
        """
        source = self.read_options.open(cloud)
        with source.cache_records(), device.explain_out_of_memory():
            output = self.plan_output(source, output_path, annotations)
            scenes = self.iterate_scenes(source, use_ground=output.constraints.has_trusted_ground)
            result = output.classify_scenes(self.predictor, scenes)
        self.show_result(source, result)
        return result

    def show_result(self, source: CloudSource, result: PointClasses) -> None:
        """Show the classes of `source` in a window, if the user asked for that."""
        if self.view:
            show_prediction(source, result.codes, self.predictor.manifest.classes)

    def _read_format_1_clicks(self, source: CloudSource) -> Annotations | None:
        """Return the run's clicks in `source`, if its manifest does not record the existing classes under them."""
        manifest = self.predictor.manifest
        if "clicks" not in manifest.arguments or "relabeled_codes" in manifest.model_fields_set:
            return None
        annotations = self.run.read_annotations(source.compute_digest())
        return annotations[annotations.origins != Origin.FILE]


def _resolve_submission_options(options: OutputOptions, output_path: Path) -> OutputOptions:
    """Return the options for a submission, in which preserved classes would be a copy of the ground truth."""
    if options.confidence or options.height:
        flag = "--confidence" if options.confidence else "--height"
        raise InputError(f"{output_path}: a submission has no field for {flag}; name a point cloud as --out")
    if options.reclassify is None:
        return dataclasses.replace(options, reclassify="all")
    return options


@functools.lru_cache(maxsize=1)
def _load_predictor(
    run_path: Path, model_digest: str, votes: int | None, device_choice: device.Choice, grid: float | None
) -> Predictor:
    """Load a run once for all files. `model_digest` invalidates the cache when the run at `run_path` is replaced."""
    device.select_device(device_choice)
    logger.info("%s", device.describe_device())
    manifest, network = load_network(RunDirectory(run_path), grid)
    manifest = add_built_in_bands(RunDirectory(run_path), manifest)
    device.set_precision(manifest.config.network.precision)
    if votes is not None:
        manifest = manifest.model_copy(update={"config": manifest.config.replace_settings({"predict.votes": votes})})
    return Predictor(manifest, network)
