"""The colors of classes, confidence and sensor channels."""

import numpy as np

from randla_ssl.inference.palette import choose_class_palette, compute_confidence_colors, compute_input_colorings


def test_standard_classes_keep_their_color_at_any_index():
    palette = choose_class_palette(["Ground", "oak", "car", "ground"])
    np.testing.assert_array_equal(palette[0], palette[3])
    assert len(np.unique(palette, axis=0)) == 3


def test_low_confidence_is_red():
    uncertain_color, confident_color = compute_confidence_colors(np.array([0.2, 1.0]))
    assert uncertain_color[0] > 2 * uncertain_color[1:].max()
    assert confident_color.argmax() != 0


def test_constant_channels_give_no_coloring():
    values = np.linspace(0, 1, 5)
    constant = np.zeros(5)
    colorings = compute_input_colorings(
        constant, {"red": constant, "green": constant, "blue": constant, "intensity": values}
    )
    assert list(colorings) == ["Height", "Intensity"]
    assert all(colors.shape == (5, 3) and np.isfinite(colors).all() for colors in colorings.values())
