"""The typed, immutable settings. Each docstring is that setting's row in docs/config.md.

A setting left at None is chosen from the data. A `ResolvedConfig` has every choice made, and is what a run stores.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from randla_ssl.errors import InputError


def _parse_integer(value: object) -> object:
    """Convert decimal text to an integer, which pydantic does not do for a `Literal`."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


Fraction = Annotated[float, Field(ge=0, le=1)]
FractionBelowOne = Annotated[float, Field(ge=0, lt=1)]
Width = Annotated[int, Field(ge=1, le=4096)]
BlockWidths = Annotated[list[Annotated[Width, Field(multiple_of=2)]], Field(min_length=1, max_length=12)]
CropSize = Annotated[int, Field(ge=16, le=2**20)]
BatchSize = Annotated[int, Field(ge=1, le=1024)]
EpochCount = Annotated[int, Field(ge=1, le=100_000)]
Channel = Annotated[str, Field(min_length=1)]
Precision = Literal["float32", "bfloat16"]
Recipe = Literal["default", "paper"]


def validate_recipe(recipe: str) -> None:
    """Check the value of `--recipe`.

    Args:
        recipe: The value received.

    Raises:
        InputError: It is neither `default` nor `paper`.
    """
    if recipe not in get_args(Recipe):
        raise InputError(f"--recipe {recipe}: expected default or paper")


class Section(pydantic.BaseModel):
    """An immutable group of settings that rejects unknown keys and non-finite numbers."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class DataConfig(Section):
    """The `data` section: how files become scenes, and scenes become crops."""

    grid: PositiveFloat | None = None
    """Side of the voxels that the backbone reads, in meters."""
    detail: Annotated[Literal[1, 2, 4, 8], pydantic.BeforeValidator(_parse_integer)] = 4
    """Number of fine voxels along a voxel's side: 1, 2, 4 or 8. Labels and predictions belong to fine voxels."""
    points: CropSize | None = None
    """Number of voxels in a crop (N in the paper)."""
    batch: BatchSize | None = None
    """Number of crops in a training step: on each device or, with `split_batch`, on all together."""
    channels: list[Channel] | None = None
    """Fields to use as features: `red`, `green`, `blue`, `nir`, `intensity`, `return_number`, `number_of_returns`, or
    the name of any other numeric field. By default, those of the seven that every file has and that vary."""
    derived: bool = True
    """Whether to add shape and height features at several scales."""
    superpoints: Literal["default", "paper", "none"] = "default"
    """Thresholds of the superpoints: `default` derives them from the scan's noise, and `paper` uses the published
    ones. `none` skips superpoints, and requires `teacher.regions=false` or `teacher.trees=0`."""
    standardize: bool = True
    """Whether color is scaled to zero mean and unit variance, as the other features are. Otherwise it is in 0..1."""
    jitter: NonNegativeFloat | None = None
    """Standard deviation of the noise on crop centers, in meters. By default, a sixth of the crop's radius."""
    majority: bool = False
    """Whether a fine voxel's target is its most frequent label, instead of the distribution of its labels."""
    feature_version: Annotated[Literal[1, 2], pydantic.BeforeValidator(_parse_integer)] = 2
    """Version of the feature definitions. Version 2 removes outliers and rescales intensity; version 1 does neither."""
    intensity_range: tuple[float, float] | None = None
    """Lower bound and 95th percentile of the training intensities. A file on another scale is mapped to this range."""
    color_dropout: Fraction = 0.3
    """Fraction of training crops in which one half is blackened, so that the network works where color is missing."""
    require_returns: bool = True
    """Whether a file is refused if its return fields are missing or all zero. Otherwise they are read as zero."""
    tile: bool | None = True
    """Whether a large file is split into tiles, which bounds the memory. With `null`, a benchmark's scenes are not."""
    center_z: bool | None = True
    """Whether a crop's z is relative to its center, as x and y are. With `null`, it is, except on Semantic3D."""

    @property
    def required_channels(self) -> list[str]:
        """The channels that a file must have. A network trained with `color_dropout` needs no imagery."""
        optional_channels = ["red", "green", "blue", "nir"] if self.color_dropout else []
        if not self.require_returns:
            optional_channels += ["return_number", "number_of_returns"]
        return [name for name in self.channels or () if name not in optional_channels]

    @pydantic.model_validator(mode="after")
    def _validate_intensity_range(self) -> Self:
        if self.intensity_range and self.intensity_range[0] >= self.intensity_range[1]:
            raise ValueError(f"`intensity_range` must be ascending, and is {list(self.intensity_range)}")
        return self


class AugmentConfig(Section):
    """The `augment` section: random changes to each training crop."""

    turn: bool = True
    """Whether to rotate each crop about the vertical axis by a random angle."""
    mirror: bool = True
    """Whether to mirror half of the crops in x."""
    scale: FractionBelowOne = 0.1
    """Largest fraction by which each axis is scaled up or down."""
    noise: NonNegativeFloat = 0.0
    """Standard deviation of the noise on coordinates, in meters."""
    sensor: NonNegativeFloat = 0.0
    """Size of a random offset on each crop's color and intensity, in standard deviations of those features."""


class NetworkConfig(Section):
    """The `network` section: the architecture."""

    widths: BlockWidths | None = None
    """Width of each level's residual block (d in the paper)."""
    ratios: list[PositiveInt] | None = None
    """Downsampling ratio of each level. By default, 4 at every level."""
    neighbors: Annotated[int, Field(ge=1, le=64)] = 16
    """Number of nearest neighbors that each point aggregates (K in the paper)."""
    stem: Width = 32
    """Width of the input layer."""
    head: Annotated[list[Width], Field(min_length=1, max_length=12)] = [64, 32]
    """Widths of the head's hidden layers."""
    ramps: bool = True
    """Whether the head also reads the height above the terrain in a piecewise linear encoding, which lets it learn
    sharp height thresholds."""
    dropout: FractionBelowOne = 0.0
    """Dropout rate before the last layer."""
    momentum: FractionBelowOne = 0.99
    """Momentum of the batch-norm statistics."""
    use_crop_coordinates: bool = False
    """Whether the network reads coordinates relative to the crop's center, besides the offsets between neighbors."""
    precision: Precision = "float32"
    """Precision of the matrix products on a GPU: `float32` or `bfloat16`. Weights and statistics stay float32."""

    @pydantic.model_validator(mode="after")
    def _validate_ratio_count(self) -> Self:
        if self.ratios is not None and len(self.ratios) != len(self.widths or []):
            raise ValueError(f"`ratios` needs one value for each of `widths` ({self.widths}), and is {self.ratios}")
        return self


class ScheduleConfig(Section):
    """The settings that the `pretrain` and `train` sections share."""

    epochs: EpochCount = 20
    """Number of epochs. Each ends with a checkpoint."""
    steps: PositiveInt | list[PositiveInt] | None = None
    """Number of steps in each epoch: one number, or a list with one for each epoch, as a timed run records them."""
    learning_rate: PositiveFloat = 0.01
    """Adam's initial learning rate."""
    decay: Literal["cosine"] | Annotated[float, Field(gt=0, le=1)] = "cosine"
    """Learning-rate decay: `cosine`, or the factor that is applied after each epoch."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled weight decay on the weight matrices."""
    orthogonalize: bool = False
    """Whether the hidden layers' matrices get orthogonalized momentum updates (Muon), instead of Adam's."""

    @pydantic.model_validator(mode="after")
    def _validate_step_counts(self) -> Self:
        if isinstance(self.steps, list) and len(self.steps) != self.epochs:
            raise ValueError(f"a list of `steps` needs one value for each of {self.epochs} epochs, not {self.steps}")
        return self


class TrainConfig(ScheduleConfig):
    """The `train` section: the schedule and loss of segmentation training."""

    balance: Fraction = 0.0
    """Exponent of the class weights in the loss, which are 1 / (class frequency + 0.02)."""
    frozen_batch_norm_fraction: Fraction = 0.5
    """Fraction of the epochs, at the end of the run, that train with frozen batch-norm statistics."""


class PretrainConfig(ScheduleConfig):
    """The `pretrain` section: the schedule and loss of colorization pretraining."""

    epochs: EpochCount = 10
    """Number of epochs. Each ends with a checkpoint."""
    local_weight: NonNegativeFloat = 1.0
    """Weight of the loss on the neighborhood's mean and standard deviation."""
    share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """Fraction of `--minutes` that `train-weak` spends on pretraining."""


class WeakConfig(Section):
    """The `weak` section: label sampling and label propagation."""

    patch: PositiveInt = 50
    """Number of voxels in each patch of the `spt` setting. Each gets one label."""
    count_cells: bool = False
    """Whether `1pt` and `N%` draw uniformly from the voxels, as the published figures do, instead of the points."""
    propagation: NonNegativeFloat = 0.0
    """Weight of the label propagation loss. 0 disables it."""
    start: Fraction = 0.375
    """Fraction of the epochs that pass before label propagation begins."""
    top: PositiveInt = 100
    """Number of unlabeled points that each class selects (K in the paper)."""
    sigma: PositiveFloat | None = None
    """Bandwidth of the similarity. By default, twice the mean squared distance to the nearest prototype."""
    temperature: PositiveFloat = 0.05
    """Temperature of the softmax over the similarities."""
    prototype_decay: FractionBelowOne = 0.9
    """Decay of the moving average of each class's prototype. With 0, it is the mean of the last batch that holds it."""
    logit_scale: PositiveFloat = 1.0
    """Factor on the last layer after training. It changes no class, and below 1 it lowers the confidence."""
    freeze_backbone: bool = False
    """Whether only the head is trained. It requires a built-in model or `--continue-from`."""


class TeacherConfig(Section):
    """The `teacher` section: the forests that assign soft labels."""

    trees: NonNegativeInt = 100
    """Number of trees in each of the two forests. 0 disables the teacher."""
    soft_labels: PositiveInt = 3_000_000
    """Greatest number of fine voxels that get a soft label. They are spread evenly over the scenes."""
    regions: bool = True
    """Whether to also classify superpoints, and to propagate probabilities and labels between adjacent ones."""
    label_noise_threshold: Fraction = 0.2
    """A label loses weight if its out-of-bag probability is below this fraction of the runner-up class's."""
    prior: Fraction = 0.7
    """Exponent of the estimated class frequencies, by which the class probabilities are multiplied."""
    label_count_exponent: Fraction = 0.9
    """Exponent of each class's number of labels, by which its probability is divided."""
    sharpen: PositiveFloat = 3.0
    """Exponent that sharpens the soft labels."""
    label_weight: Annotated[float, Field(gt=0, le=1000)] = 10.0
    """Weight of a user's label, relative to a soft label."""


class SemiConfig(Section):
    """The `semi` section: superpoint-guided semi-supervision and its baselines."""

    start: Fraction = 0.5
    """Fraction of the epochs that train on the labeled scenes alone."""
    pseudo_labels: bool = True
    """Whether to train on pseudo-labels of the unlabeled scenes, which are predicted again each epoch."""
    optimize: bool = True
    """Whether each superpoint takes the majority of its pseudo-labels."""
    threshold: Fraction = 0.8
    """Fraction of a superpoint's votes that the majority class must exceed (t_plo in the paper)."""
    confidence_threshold: Fraction = 1.0
    """A point whose confidence exceeds this keeps its own prediction, regardless of its superpoint's vote."""
    smooth: Fraction = 0.0
    """Weight of the predictions smoothed over the superpoint graph, against the raw ones, in the pseudo-labels."""
    forest_exponent: NonNegativeFloat = 0.0
    """Exponent of the teacher forests' probabilities, by which the predictions are multiplied. 0 disables them."""
    aggregate: bool = True
    """Whether each point's features are averaged with its superpoint's, in training and in prediction."""
    samples: Annotated[int, Field(ge=1, le=1024)] = 20
    """Number of points that are sampled from each superpoint (K in the paper)."""
    edges: NonNegativeFloat = 1.0
    """Weight of the edge loss. 0 disables it."""
    consistency: NonNegativeFloat = 1.0
    """Weight of the superpoint consistency loss. 0 disables it."""
    agreement: NonNegativeFloat = 1.0
    """Final weight of the Π-model's and the mean teacher's loss."""
    ema_decay: FractionBelowOne = 0.99
    """Decay of the mean teacher's exponential moving average of the weights."""


class PredictConfig(Section):
    """The `predict` section."""

    votes: Annotated[int, Field(ge=1, le=64)] = 1
    """Number of passes over a scene that are averaged, each with its own random sampling."""
    vegetation_bands: tuple[PositiveFloat, PositiveFloat] | None = None
    """Heights in meters at which the classes 4 and 5 begin. With `--keep-classes 2`, they split the points of the
    classes 3, 4 and 5. By default, 0.5 and 1.5 for the airborne model and where the labels of `classify` agree."""

    @pydantic.model_validator(mode="after")
    def _validate_vegetation_bands(self) -> Self:
        if self.vegetation_bands and self.vegetation_bands[0] >= self.vegetation_bands[1]:
            raise ValueError(f"`vegetation_bands` must be ascending, and is {list(self.vegetation_bands)}")
        return self


class Config(Section):
    """All settings. A key such as `train.epochs` names a section and a setting in it."""

    seed: Annotated[NonNegativeInt, Field(lt=2**31)] = 0
    """Seed of the label sampling, the initial weights and the crops."""
    minutes: PositiveFloat | None = None
    """Time budget of the whole command, which then determines the number of steps in each epoch."""
    split_batch: bool = False
    """Whether several devices share the `data.batch` crops of a step. Otherwise each device reads that many."""
    data: DataConfig = DataConfig()
    augment: AugmentConfig = AugmentConfig()
    network: NetworkConfig = NetworkConfig()
    pretrain: PretrainConfig = PretrainConfig()
    train: TrainConfig = TrainConfig()
    weak: WeakConfig = WeakConfig()
    teacher: TeacherConfig = TeacherConfig()
    semi: SemiConfig = SemiConfig()
    predict: PredictConfig = PredictConfig()

    def flatten(self, *, exclude_unset: bool = False) -> dict[str, Any]:
        """List the settings under dotted keys.

        Args:
            exclude_unset: Whether to omit the settings that no preset, file or flag gave.

        Returns:
            The value of each key, such as `train.epochs`.
        """
        return flatten_sections(self.model_dump(exclude_unset=exclude_unset))

    def replace_settings(self, settings: Mapping[str, Any]) -> Self:
        """Copy this config with some settings changed.

        Args:
            settings: New values under dotted keys.

        Returns:
            A validated config of the same type.
        """
        return self.model_validate(nest_sections(self.flatten(exclude_unset=True) | dict(settings)))

    @pydantic.model_validator(mode="after")
    def _validate_teacher_has_superpoints(self) -> Self:
        if self.teacher.trees and self.teacher.regions and self.data.superpoints == "none":
            raise ValueError("the teacher needs superpoints, but data.superpoints=none; set teacher.regions=false")
        return self


class ResolvedDataConfig(DataConfig):
    """The `data` section with every choice made."""

    grid: PositiveFloat
    points: CropSize
    batch: BatchSize
    channels: list[Channel]
    tile: bool = True
    center_z: bool = True


class ResolvedNetworkConfig(NetworkConfig):
    """The `network` section with every choice made."""

    widths: BlockWidths
    ratios: list[PositiveInt]


class ResolvedConfig(Config):
    """All settings with every choice made. Only a timed run leaves the step counts open."""

    data: ResolvedDataConfig
    network: ResolvedNetworkConfig


def flatten_sections(sections: Mapping[str, Any]) -> dict[str, Any]:
    """Convert nested settings to dotted keys.

    Args:
        sections: Top-level settings, and a dict for each section.

    Returns:
        The value of each key, such as `train.epochs`.
    """
    settings: dict[str, Any] = {}
    for name, content in sections.items():
        if isinstance(content, dict):
            settings |= {f"{name}.{key}": value for key, value in content.items()}
        else:
            settings[name] = content
    return settings


def nest_sections(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Invert `flatten_sections`.

    Args:
        settings: Values under dotted keys.

    Returns:
        Top-level settings, and a dict for each section.
    """
    sections: dict[str, Any] = {}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        target = sections.setdefault(section, {}) if section else sections
        target[name] = value
    return sections
