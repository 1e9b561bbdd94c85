"""Turn a user's clouds into the scenes and labels that a model in memory reads."""

import dataclasses
from collections.abc import Iterator, Sequence

from randla_ssl.config.schema import DataConfig
from randla_ssl.datasets.dataset import Clouds, list_clouds
from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource, ReadOptions
from randla_ssl.formats.text.reader import merge_class_names
from randla_ssl.inference.distribution_shift import ShiftMonitor
from randla_ssl.preprocessing.cache import prepare_scenes
from randla_ssl.preprocessing.scene import Scene
from randla_ssl.preprocessing.scene_building import build_scenes
from randla_ssl.preprocessing.statistics import choose_grid, get_statistics
from randla_ssl.runs.manifest import Manifest

# The attributes of a scene that are in meters. Its features are measured in voxels.
LENGTH_ATTRIBUTES = ("origin", "xyz", "fine_xyz", "bounding_boxes")


@dataclasses.dataclass(frozen=True)
class SceneReader:
    """Opens clouds, and builds their scenes with a model's settings.

    Attributes:
        manifest: The model's manifest.
        read_options: How to read the clouds.
        is_scale_free: Whether each cloud gets a grid of its own. Its scenes are then scaled to the model's grid.
    """

    manifest: Manifest
    read_options: ReadOptions
    is_scale_free: bool = False

    @property
    def class_filter(self) -> list[int] | None:
        """The `class_filter` with which the model's labels are read."""
        return self.manifest.classes if self.manifest.has_class_filter else None

    def open_clouds(self, clouds: Clouds, split: str | None = None, default_split: str = "all") -> list[CloudSource]:
        """Open the clouds that `list_clouds` lists, and map class names in their labels to the model's codes."""
        sources = [self.read_options.open(cloud) for cloud in list_clouds(clouds, split, default_split)]
        for source in sources:
            source.validate_projected()
        merge_class_names(
            sources, {code: self.manifest.class_names.get(code, str(code)) for code in self.manifest.classes}
        )
        return sources

    def open_cloud(self, cloud: Clouds) -> CloudSource:
        """Open `cloud`, or raise `InputError` if it stands for several."""
        sources = self.open_clouds(cloud)
        if len(sources) > 1:
            raise InputError(f"expected one cloud, but received {len(sources)}; call the method for each of them")
        return sources[0]

    def iterate_scenes(self, source: CloudSource) -> Iterator[Scene]:
        """Build the scenes of `source` for prediction, and warn if they differ from the training data."""
        settings = self._choose_settings(source)
        if not self.manifest.uses_aggregation:
            settings = settings.model_copy(update={"superpoints": "none"})
        monitor = ShiftMonitor(source, self.manifest)
        for scene in build_scenes(source, settings):
            monitor.add_scene(scene)
            yield self._scale_scene(scene, settings)
            # Release this tile before the next one is built.
            del scene
        monitor.report_missing_color()

    def prepare_scenes(self, source: CloudSource) -> Sequence[Scene]:
        """Return the scenes of `source` for training, which are cached and memory-mapped."""
        settings = self._choose_settings(source)
        return [self._scale_scene(scene, settings) for scene in prepare_scenes(source, settings)]

    def _choose_settings(self, source: CloudSource) -> DataConfig:
        settings = self.manifest.config.data
        if not self.is_scale_free:
            return settings
        return settings.model_copy(update={"grid": choose_grid([get_statistics(source)])})

    def _scale_scene(self, scene: Scene, settings: DataConfig) -> Scene:
        """Scale a scene that was built with `settings` to the model's grid."""
        if not self.is_scale_free:
            return scene
        assert settings.grid
        factor = self.manifest.config.data.grid / settings.grid
        return dataclasses.replace(scene, **{name: factor * getattr(scene, name) for name in LENGTH_ATTRIBUTES})
