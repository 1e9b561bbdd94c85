"""What each built-in model is trained on, and with which settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from randla_ssl.formats import open_cloud
from randla_ssl.preprocessing.statistics import choose_grid, get_statistics
from randla_ssl.reproduction.base_model.scans import REAL_DATA_CREDITS, TRAINING_SCANS, TrainingScan
from randla_ssl.runs.registry import AIRBORNE_MODEL, CLOSE_RANGE_MODEL, ModelCard
from randla_ssl.simulation import close_range, outdoor

# Scenes with a lower seed never train a model, so tests can use them.
FIRST_SEED = 1_000_000
# A close-range scene's voxels are up to this factor larger or smaller than `choose_grid` would make them.
GRID_JITTER = 1.3
CLOSE_RANGE_GENERATORS = (
    close_range.generate_interior,
    close_range.generate_plant,
    close_range.generate_interior,
    close_range.generate_street,
    close_range.generate_interior,
    close_range.generate_plant,
)
SHARED_SETTINGS: Mapping[str, Any] = {
    "data.grid": 1.0,
    "data.points": 4096,
    "data.batch": 4,
    "data.require_returns": False,
    "data.superpoints": "none",
    "network.widths": [16, 32, 64, 128],
    "teacher.trees": 0,
    "train.orthogonalize": True,
    "train.weight_decay": 0.02,
    "train.frozen_batch_norm_fraction": 0.25,
}


@dataclass(frozen=True)
class Stage:
    """One training run of a built-in model. It has scenes of its own, and continues from the previous stage's weights.

    Attributes:
        generate_scene: Returns the labeled points for a seed.
        scene_count: Number of scenes to generate.
        step_count: Number of training steps.
        learning_rate: The peak learning rate.
    """

    generate_scene: Callable[[int], np.ndarray]
    scene_count: int
    step_count: int
    learning_rate: float


@dataclass(frozen=True)
class ModelRecipe:
    """The definition of a built-in model.

    Attributes:
        name: The model's name.
        description: The scans that it is for, and the fields that it reads.
        class_names: The name of each class code.
        scene_description: What the simulated scenes are, as a plural noun.
        stages: The training runs, in order.
        settings: The training settings, under dotted keys.
        scans: The real scans to train on as well.
        credits: Their sources and terms.
        prior_factors: By class code, what the trained model's odds are multiplied by, for classes that are rarer or
            more frequent in the simulation than in real scans.
    """

    name: str
    description: str
    class_names: Mapping[int, str]
    scene_description: str
    stages: Sequence[Stage]
    settings: Mapping[str, Any]
    scans: Sequence[TrainingScan] = ()
    credits: Sequence[str] = ()
    prior_factors: Mapping[int, float] = field(default_factory=dict)

    def create_card(self, scores: Mapping[str, float]) -> ModelCard:
        """Return the card of a model that was trained with this recipe, with its `scores` in percent."""
        scene_count = sum(stage.scene_count for stage in self.stages)
        return ModelCard(
            name=self.name,
            description=self.description,
            classes=dict(self.class_names),
            training_data=[f"{scene_count} simulated {self.scene_description}", *self.credits],
            license="Apache-2.0",
            scores={name: round(score, 1) for name, score in scores.items()},
        )


def generate_close_range_scene(seed: int) -> np.ndarray:
    """Generate an interior, a plant or a street, with its voxel size as the unit of length.

    One network can then serve scans whose voxels differ a hundredfold in size.

    Args:
        seed: Non-negative.

    Returns:
        (N,) points with the fields `x`, `y`, `z` and `label`.
    """
    points = CLOSE_RANGE_GENERATORS[seed % len(CLOSE_RANGE_GENERATORS)](seed)
    grid = choose_grid([get_statistics(open_cloud(points))]) * GRID_JITTER ** np.random.default_rng(seed).uniform(-1, 1)
    for axis in "xyz":
        points[axis] /= grid
    return points


def generate_landscape_with_pitches(seed: int) -> np.ndarray:
    """Generate a landscape. One in five has sports fields, which a model would otherwise take for water."""
    if seed % 5:
        return outdoor.generate_landscape(seed)
    return outdoor.generate_landscape(seed, theme="sports", density=2.0 ** np.random.default_rng(seed).uniform(-2.3, 3))


AIRBORNE_RECIPE = ModelRecipe(
    name=AIRBORNE_MODEL,
    description="Airborne scans. It reads coordinates and, where a file has them, the return fields.",
    class_names={
        1: "other",
        2: "ground",
        3: "low vegetation",
        4: "medium vegetation",
        5: "high vegetation",
        6: "building",
        9: "water",
        14: "wire",
        15: "transmission tower",
        17: "bridge",
    },
    scene_description="landscapes",
    stages=[
        Stage(outdoor.generate_landscape, scene_count=400, step_count=10_000, learning_rate=0.008),
        Stage(outdoor.generate_landscape, scene_count=400, step_count=10_000, learning_rate=0.004),
        Stage(generate_landscape_with_pitches, scene_count=200, step_count=2000, learning_rate=0.001),
    ],
    settings={
        **SHARED_SETTINGS,
        "data.detail": 8,
        "data.channels": ["return_number", "number_of_returns"],
        "train.balance": 0.1,
    },
    scans=TRAINING_SCANS,
    credits=REAL_DATA_CREDITS,
    prior_factors={2: 2.0, 9: 0.4, 17: 0.15},
)
CLOSE_RANGE_RECIPE = ModelRecipe(
    name=CLOSE_RANGE_MODEL,
    description="Rooms, streets and plants, at any scale. It reads coordinates only, and needs clicks to adapt.",
    class_names=close_range.CLASS_NAMES,
    scene_description="interiors, plants and streets",
    stages=[Stage(generate_close_range_scene, scene_count=210, step_count=4000, learning_rate=0.008)],
    settings={**SHARED_SETTINGS, "data.detail": 4, "data.channels": [], "train.balance": 0.5},
)
RECIPES = {recipe.name: recipe for recipe in (AIRBORNE_RECIPE, CLOSE_RANGE_RECIPE)}
