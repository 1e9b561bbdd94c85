"""Properties of generated landscapes, measured on the points alone."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from randla_ssl.simulation.outdoor import generate_landscape
from randla_ssl.simulation.outdoor.materials import MASONRY
from randla_ssl.simulation.outdoor.mesh import Mesh, Rectangle
from randla_ssl.simulation.outdoor.ray_casting import RayCaster

LIDAR_OPTIONS = {"relief": "flat", "density": 10, "extent": 70, "sensor": "lidar", "returns": "all"}


def get_xyz(cloud):
    return np.column_stack([cloud["x"], cloud["y"], cloud["z"]])


def compute_heights(cloud, class_code):
    """Return the height of each point of `class_code` above the nearest ground point."""
    ground = get_xyz(cloud[cloud["label"] == 2])
    xyz = get_xyz(cloud[cloud["label"] == class_code])
    return xyz[:, 2] - ground[KDTree(ground[:, :2]).query(xyz[:, :2])[1], 2]


def compute_neighborhood_axes(xyz):
    """Return the eigenvalues (N, 3) and eigenvectors (N, 3, 3) of each point's 10 nearest neighbors."""
    patches = xyz[KDTree(xyz).query(xyz, 10)[1]]
    patches -= patches.mean(axis=1, keepdims=True)
    return np.linalg.eigh(patches.transpose(0, 2, 1) @ patches / 10)


@pytest.fixture(scope="module")
def village():
    return generate_landscape(0, theme="village", **LIDAR_OPTIONS)


def test_seed_determines_the_points(village):
    np.testing.assert_array_equal(generate_landscape(0, theme="village", **LIDAR_OPTIONS), village)
    assert not np.array_equal(generate_landscape(1, theme="village", **LIDAR_OPTIONS)["z"][:100], village["z"][:100])


def test_themes_cover_every_class():
    class_codes = set()
    for seed in range(3):
        for theme in ("village", "waterfront", "power_line"):
            cloud = generate_landscape(seed, theme=theme, **LIDAR_OPTIONS | {"density": 3})
            assert np.isfinite(get_xyz(cloud)).all()
            class_codes |= set(cloud["label"].tolist())
    assert class_codes == {1, 2, 3, 4, 5, 6, 9, 14, 15, 17}


@pytest.mark.parametrize(("class_code", "low", "high"), [(3, 0, 0.5), (4, 0.5, 1.5), (5, 1.5, 40)])
def test_vegetation_classes_are_height_bands(village, class_code, low, high):
    heights = compute_heights(village, class_code)
    assert len(heights) > 100
    assert np.mean((heights > low - 0.15) & (heights < high + 0.15)) > 0.9


def test_foliage_has_more_intermediate_returns_than_roofs(village):
    intermediate_mask = village["return_number"] < village["number_of_returns"]
    assert (village["return_number"] >= 1).all()
    assert (village["return_number"] <= village["number_of_returns"]).all()
    assert 0 < intermediate_mask[village["label"] == 6].mean() < intermediate_mask[village["label"] == 5].mean()
    assert intermediate_mask[village["label"] == 2].mean() < 0.01


def test_crowns_range_from_opaque_to_open():
    options = LIDAR_OPTIONS | {"extent": 40}
    forests = [generate_landscape(seed, theme="forest", **options) for seed in range(8)]
    fractions = [np.mean(forest["number_of_returns"][forest["label"] == 5] > 1) for forest in forests]
    assert min(fractions) < 0.25 < 0.5 < max(fractions)


def test_oblique_pulses_hit_walls():
    cloud = generate_landscape(0, theme="town", **LIDAR_OPTIONS)
    _, eigenvectors = compute_neighborhood_axes(get_xyz(cloud[cloud["label"] == 6]))
    assert 0.02 < np.mean(np.abs(eigenvectors[:, 2, 0]) < 0.3) < 0.6


def test_wires_are_parallel_and_above_the_ground():
    cloud = generate_landscape(0, theme="power_line", **LIDAR_OPTIONS)
    xyz = get_xyz(cloud[cloud["label"] == 14])
    # The nearest point may be on another conductor of the same bundle, and the eighth is further along the line.
    offsets = xyz[KDTree(xyz).query(xyz, [8])[1][:, 0]] - xyz
    # The mean of the doubled headings has length 1 for parallel lines, and 0 for scattered points.
    assert np.abs(np.exp(2j * np.arctan2(offsets[:, 1], offsets[:, 0])).mean()) > 0.5
    assert np.percentile(compute_heights(cloud, 14), 1) > 3


def test_steep_relief_spans_more_elevation_than_flat():
    spans = {}
    for relief in ("flat", "steep"):
        cloud = generate_landscape(0, theme="countryside", relief=relief, density=1, extent=100)
        spans[relief] = np.ptp(cloud["z"][cloud["label"] == 2])
    assert spans["steep"] > 2 * spans["flat"]


@pytest.mark.parametrize(("density", "extent"), [(0.2, 100), (5, 50), (100, 25)])
def test_density_sets_the_pulse_count(density, extent):
    cloud = generate_landscape(2, theme="countryside", **LIDAR_OPTIONS | {"density": density, "extent": extent})
    assert 0.6 < np.sum(cloud["return_number"] == 1) / (density * extent**2) < 1.1


@pytest.mark.parametrize(("returns", "expected_value"), [("last", 1), ("unnumbered", 1), ("absent", 0)])
def test_return_modes(village, returns, expected_value):
    cloud = generate_landscape(0, theme="village", **LIDAR_OPTIONS | {"returns": returns})
    last_count = np.sum(village["return_number"] == village["number_of_returns"])
    assert len(cloud) == (last_count if returns == "last" else len(village))
    assert (cloud["return_number"] == expected_value).all()
    assert (cloud["number_of_returns"] == expected_value).all()


def test_photogrammetry_has_single_returns_and_a_smoother_canopy():
    lidar = generate_landscape(0, theme="forest", **LIDAR_OPTIONS)
    photogrammetry = generate_landscape(0, theme="forest", **LIDAR_OPTIONS | {"sensor": "photogrammetry"})
    assert (photogrammetry["number_of_returns"] == 1).all()
    photogrammetry_roughness, lidar_roughness = (
        np.median(compute_neighborhood_axes(get_xyz(cloud[cloud["label"] == 5])).eigenvalues[:, 0])
        for cloud in (photogrammetry, lidar)
    )
    assert photogrammetry_roughness < 0.8 * lidar_roughness


def test_rays_hit_a_gable_roof_at_its_analytic_height():
    mesh = Mesh()
    mesh.add_frustum(Rectangle(0, 0, 10, 8, np.pi / 2), 3, 5, MASONRY, top_scale=(1, 0))
    origins = np.array([(1.0, 4, 10), (-3, 0, 10), (4.5, 0, 10)])
    distances, triangle_indices = RayCaster(mesh).cast(origins, np.tile([0.0, 0, -1], (3, 1)))
    np.testing.assert_allclose(distances[:2], [5.5, 6.5], atol=1e-4)
    assert triangle_indices[2] == -1


@pytest.mark.parametrize(
    ("name", "value"),
    [("theme", "moon"), ("relief", "wavy"), ("sensor", "radar"), ("returns", "first"), ("density", 0), ("extent", 5)],
)
def test_invalid_option_is_named_in_the_error(name, value):
    with pytest.raises(ValueError, match=f"Received: {name}="):
        generate_landscape(0, **{name: value})
