"""Build the network that a run's manifest describes."""

from randla_ssl.models.network import RandLANet
from randla_ssl.models.weights import assign_variables, get_named_weights
from randla_ssl.pipeline.transforms import count_backbone_features
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.runs.manifest import Manifest


def create_network(manifest: Manifest, regression_width: int | None = None) -> RandLANet:
    """Create a network with random weights.

    Args:
        manifest: The run's manifest.
        regression_width: Number of values to predict for each voxel, for pretraining. By default, the network
            predicts the manifest's classes for each fine voxel.

    Returns:
        The built network.
    """
    settings = manifest.config.network
    has_point_features = regression_width is None and manifest.config.data.detail > 1
    point_feature_count = len(manifest.features.names) if has_point_features else 0
    return RandLANet(
        channels=count_backbone_features(manifest.features, settings),
        outputs=regression_width or len(manifest.classes),
        widths=settings.widths,
        stem=settings.stem,
        head=settings.head,
        dropout=settings.dropout,
        momentum=settings.momentum,
        absolute=settings.use_crop_coordinates,
        detail=point_feature_count,
        ramps=manifest.features.compute_ramp_ranges() if point_feature_count and settings.ramps else (),
    )


def load_network(directory: RunDirectory, grid: float | None = None) -> tuple[Manifest, RandLANet]:
    """Load a finished run that classifies points.

    Args:
        directory: The run.
        grid: Another `data.grid` to apply the run at, as if the scan were scaled to the run's own.

    Returns:
        Its manifest, and its network with the final weights.
    """
    manifest = directory.read_classifier_manifest()
    network = create_network(manifest)
    assign_variables(get_named_weights(network), directory.read_weights(), str(directory))
    if grid is None:
        return manifest, network
    scale_position_weights(network, manifest.config.data.grid / grid)
    return manifest.model_copy(update={"config": manifest.config.replace_settings({"data.grid": grid})}), network


def scale_position_weights(network: RandLANet, factor: float) -> None:
    """Make `network` compute, in place, what it did for coordinates that were `factor` times as large.

    Every feature is measured in voxels. Only the position code is in meters, and its first layer is linear.
    """
    for block in network.backbone.blocks:
        kernel = block.positions[0].kernel
        kernel.assign(factor * kernel.numpy())
