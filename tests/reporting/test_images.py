import numpy as np

from randla_ssl.reporting.images import VIEW_ROTATION, render_views


def test_nearer_surface_occludes_farther_one():
    far_xyz = np.column_stack([np.random.default_rng(0).uniform(0, 100, (20_000, 2)), np.zeros(20_000)])
    near_xyz = far_xyz + 20 * VIEW_ROTATION[2]
    blue_then_red = np.repeat([[0.0, 0, 1], [1, 0, 0]], 20_000, axis=0)
    (image,) = render_views(np.vstack([near_xyz, far_xyz]), {"title": blue_then_red}).values()
    red, _, blue = np.asarray(image).T
    assert (blue > red).sum() > 100 * (red > blue).sum()
