"""Procedural models of furniture and clutter.

Each model is a list of solids that is centered on the z axis, has its base at z = 0 and faces +y. Width is the extent
along x and depth is the extent along y. All lengths are in meters.
"""

from itertools import product

import numpy as np

from randla_ssl.simulation.rooms.materials import Label, Material, sample_material
from randla_ssl.simulation.rooms.solids import IDENTITY_POSE, Shape, Solid, make_solid


def sample_clutter(rng: np.random.Generator, width: float, height: float) -> list[Solid]:
    """Sample a potted plant, a monitor, or a single primitive that represents a carton, a bin or a bag.

    Args:
        rng: Random number generator.
        width: Nominal width.
        height: Nominal height. The height of a monitor depends on `width` instead.

    Returns:
        The solids of the object.
    """
    material = sample_material(rng, Label.CLUTTER, {"print": 4, "white": 1, "wood": 1, "gray": 1, "dark": 1})
    depth = width * rng.uniform(0.6, 1)
    variant = rng.integers(6)
    if variant == 0:
        return _sample_plant(rng, material, width, depth, height)
    if variant == 1:
        return _sample_monitor(rng, width)
    shape = (Shape.BOX, Shape.BOX, Shape.CYLINDER, Shape.ELLIPSOID)[variant - 2]
    return [make_solid(material, (0, 0, 0), (width, depth, height), shape)]


def sample_table(
    rng: np.random.Generator, width: float, depth: float, height: float, *, is_oval: bool = False
) -> list[Solid]:
    """Sample a table with up to four clutter objects on it.

    Args:
        rng: Random number generator.
        width: Width of the tabletop.
        depth: Depth of the tabletop.
        height: Height of the tabletop's upper surface.
        is_oval: Whether the tabletop is an ellipse on a pedestal, instead of a rectangle on legs or side panels.

    Returns:
        The solids of the table and of its clutter.
    """
    top_material = sample_material(rng, Label.TABLE, {"wood": 3, "white": 1, "gray": 1, "dark": 1})
    frame_material = top_material
    if rng.random() >= 0.5:
        frame_material = sample_material(rng, Label.TABLE, {"gray": 1, "dark": 1, "white": 1})
    frame_height = height - rng.uniform(0.025, 0.06)
    top_shape = Shape.CYLINDER if is_oval else Shape.BOX
    solids = [make_solid(top_material, (0, 0, frame_height), (width, depth, height - frame_height), top_shape)]
    if is_oval:
        solids += _make_pedestal(frame_material, depth * 0.7, frame_height)
    elif rng.random() < 0.6:
        leg_thickness = rng.uniform(0.035, 0.07)
        solids += _make_legs(frame_material, width - 0.12, depth - 0.12, frame_height, leg_thickness)
    else:
        solids += _make_side_panels(frame_material, width, depth - 0.05, 0, frame_height, thickness=0.03)
        drawer_size = (0.36, depth - 0.08, frame_height * 0.75)
        solids.append(make_solid(frame_material, (width / 2 - 0.2, 0, frame_height / 4), drawer_size))
    clutter_count = rng.integers(5)
    for relative_x, relative_y in rng.uniform(-0.33, 0.33, (clutter_count, 2)):
        clutter = sample_clutter(rng, width=rng.uniform(0.12, 0.4), height=rng.uniform(0.03, 0.3))
        pose = IDENTITY_POSE.apply_offset(relative_x * width, relative_y * depth, height, yaw=rng.normal(0, 0.5))
        solids += pose.transform_solids(clutter)
    return solids


def sample_chair(rng: np.random.Generator) -> list[Solid]:
    """Sample a four-legged chair or a swivel chair, with or without armrests.

    Args:
        rng: Random number generator.

    Returns:
        The solids of the chair.
    """
    upholstery = sample_material(rng, Label.CHAIR, {"fabric": 1, "dark": 3, "wood": 1, "gray": 1})
    frame_material = sample_material(rng, Label.CHAIR, {"dark": 1, "gray": 1, "wood": 1})
    width, depth, frame_height, thickness = rng.uniform((0.42, 0.42, 0.38, 0.03), (0.56, 0.5, 0.46, 0.09))
    backrest_offset, backrest_height, shear = rng.uniform((0, 0.34, 0.03), (0.2, 0.62, 0.25))
    seat_height = frame_height + thickness
    rear_y = -depth / 2

    seat_shape = Shape.CYLINDER if rng.random() < 0.3 else Shape.BOX
    seat = make_solid(upholstery, (0, 0, frame_height), (width, depth, thickness), seat_shape)
    support_size = (0.08, 0.03, thickness + backrest_offset + 0.1)
    backrest_support = make_solid(frame_material, (0, rear_y - 0.02, frame_height), support_size)
    if rng.random() < 0.3:
        backrest_size = (width, 0.12, backrest_height)
        backrest = make_solid(upholstery, (0, rear_y, seat_height), backrest_size, Shape.ELLIPSOID, shear)
    else:
        backrest_size = (width, thickness, backrest_height - backrest_offset)
        backrest = make_solid(upholstery, (0, rear_y, seat_height + backrest_offset), backrest_size, shear=shear)
    solids = [seat, backrest_support, backrest]

    if rng.random() < 0.5:
        solids += _make_pedestal(frame_material, 0.58, frame_height)
    else:
        solids += _make_legs(frame_material, width * 0.85, depth * 0.85, frame_height, thickness=0.035)
    has_armrests = rng.random() < 0.4
    if has_armrests:
        armrest_z = seat_height + 0.16
        solids += _make_side_panels(frame_material, width + 0.1, depth * 0.8, armrest_z, seat_height + 0.2, 0.05)
        solids += _make_side_panels(frame_material, width + 0.06, 0.05, frame_height, armrest_z, 0.03)
    return solids


def sample_sofa(rng: np.random.Generator, width: float, depth: float) -> list[Solid]:
    """Sample a sofa with cushions, optional armrests and optional pillows, which are labeled as clutter.

    Args:
        rng: Random number generator.
        width: Total width. There is one seat per 0.7 m, so a small value gives an armchair.
        depth: Total depth.

    Returns:
        The solids of the sofa and of its pillows.
    """
    upholstery = sample_material(rng, Label.SOFA, {"fabric": 4, "dark": 1, "gray": 1})
    seat_height, height, armrest_width, shear = rng.uniform((0.34, 0.68, 0.1, 0), (0.44, 0.95, 0.22, 0.2))
    backrest_height = height - seat_height
    solids = [
        make_solid(upholstery, (0, 0, 0.05), (width - 0.02, depth - 0.04, seat_height - 0.05)),
        make_solid(upholstery, (0, 0.2 - depth / 2, seat_height), (width - 0.02, 0.2, backrest_height), shear=shear),
    ]
    seat_count = max(1, round(width / 0.7))
    seat_width = (width - armrest_width) / seat_count
    seat_cushion_size = (seat_width * 1.1, depth - 0.1, 0.18)
    back_cushion_size = (seat_width, 0.22, backrest_height)
    for x in compute_centered_offsets(seat_count, seat_width):
        solids += [
            make_solid(upholstery, (x, 0.08, seat_height - 0.09), seat_cushion_size, Shape.ELLIPSOID),
            make_solid(upholstery, (x, 0.33 - depth / 2, seat_height), back_cushion_size, Shape.ELLIPSOID, shear),
        ]
        if rng.random() < 0.2:
            pillow_material = sample_material(rng, Label.CLUTTER, {"fabric": 1, "print": 1, "white": 1})
            pillow_base = (x, 0.12, seat_height + 0.03)
            solids.append(make_solid(pillow_material, pillow_base, (0.42, 0.2, 0.36), Shape.ELLIPSOID, shear=0.5))
    if rng.random() < 0.8:
        armrest_top = seat_height + rng.uniform(0.12, 0.28)
        solids += _make_side_panels(upholstery, width, depth, 0.05, armrest_top, armrest_width)
    return solids


def sample_bookcase(rng: np.random.Generator, width: float, depth: float) -> list[Solid]:
    """Sample a bookcase with books, which are labeled as bookcase as in S3DIS.

    Args:
        rng: Random number generator.
        width: Total width.
        depth: Total depth.

    Returns:
        The solids of the bookcase, of its books and of an optional clutter object on top of it.
    """
    material = sample_material(rng, Label.BOOKCASE, {"wood": 2, "white": 1, "gray": 1, "dark": 1})
    row_count = int(rng.integers(2, 7))
    row_height = rng.uniform(0.3, 0.37)
    height = row_count * row_height + 0.05
    solids = [make_solid(material, (0, 0.01 - depth / 2, 0), (width, 0.02, height))]
    solids += _make_side_panels(material, width, depth, 0, height, thickness=0.03)
    for row in range(row_count + 1):
        solids.append(make_solid(material, (0, 0, row * row_height + 0.03), (width, depth, 0.03)))

    # A door covers the lowest `closed_row_count` rows.
    closed_row_count = int(rng.integers(3)) if rng.random() < 0.25 else 0
    if closed_row_count:
        solids.append(make_solid(material, (0, depth / 2, 0.03), (width, 0.02, closed_row_count * row_height)))

    # Each open row has three slots, and one box represents the books in a slot.
    slot_width = (width - 0.06) / 3
    for row, x in product(range(closed_row_count, row_count), (-slot_width, 0, slot_width)):
        if rng.random() < 0.6:
            size = rng.uniform((0.5, 0.55, 0.4), (1, 0.9, 0.85)) * (slot_width, depth, row_height)
            book_material = sample_material(rng, Label.BOOKCASE, {"print": 2, "white": 1, "dark": 1})
            book_material = book_material._replace(texture_frequency=np.array([30, 30, 2]))
            solids.append(make_solid(book_material, (x, 0, row * row_height + 0.06), tuple(size)))
    if rng.random() < 0.4:
        pose = IDENTITY_POSE.apply_offset(x=rng.uniform(-slot_width, slot_width), z=height)
        solids += pose.transform_solids(sample_clutter(rng, width=depth, height=rng.uniform(0.1, 0.3)))
    return solids


def sample_cabinet(rng: np.random.Generator, width: float, depth: float) -> list[Solid]:
    """Sample a cabinet. It is labeled as clutter, and is a hard negative for the table and door classes.

    Args:
        rng: Random number generator.
        width: Total width.
        depth: Total depth.

    Returns:
        A list with one box.
    """
    material = sample_material(rng, Label.CLUTTER, {"wood": 1, "white": 1, "gray": 2})
    height = rng.uniform(0.55, 1.2)
    return [make_solid(material, (0, 0, 0), (width, depth, height))]


def make_framed_panel(
    frame_material: Material, panel_material: Material, width: float, bottom: float, top: float, protrusion: float
) -> list[Solid]:
    """Create the framed panel of a door, window, board or picture. The front face of the panel is at y = 0.

    Args:
        frame_material: Material of the frame.
        panel_material: Material of the panel.
        width: Total width.
        bottom: Height of the panel's lower edge.
        top: Height of the panel's upper edge.
        protrusion: Distance from the front face of the panel to the front face of the frame.

    Returns:
        The panel, followed by the two horizontal and the two vertical parts of the frame.
    """
    solids = [make_solid(panel_material, (0, -0.02, bottom), (width, 0.04, top - bottom))]
    for z in (bottom - 0.05, top - 0.05):
        solids.append(make_solid(frame_material, (0, 0, z), (width, 2 * protrusion, 0.05)))
    solids += _make_side_panels(frame_material, width, 2 * protrusion, bottom, top, thickness=0.05)
    return solids


def compute_centered_offsets(count: int, spacing: float) -> np.ndarray:
    """Compute evenly spaced offsets that are symmetric about zero.

    Args:
        count: Number of offsets.
        spacing: Distance between consecutive offsets.

    Returns:
        The offsets in ascending order, shape (count,).
    """
    return (np.arange(count) - (count - 1) / 2) * spacing


def _sample_plant(
    rng: np.random.Generator, pot_material: Material, width: float, depth: float, height: float
) -> list[Solid]:
    """Return a cylindrical pot with three ellipsoids of foliage."""
    solids = [make_solid(pot_material, (0, 0, 0), (width / 2, width / 2, height / 2), Shape.CYLINDER)]
    foliage_color = rng.uniform((0.15, 0.3, 0.1), (0.3, 0.45, 0.25))
    foliage_material = pot_material._replace(color=foliage_color, texture_contrast=0.3, return_probability=0.7)
    foliage_size = (depth * 0.7, depth * 0.7, height / 2)
    for base_center in rng.uniform((-width / 4, -width / 4, height * 0.4), (width / 4, width / 4, height), (3, 3)):
        solids.append(make_solid(foliage_material, tuple(base_center), foliage_size, Shape.ELLIPSOID))
    return solids


def _sample_monitor(rng: np.random.Generator, width: float) -> list[Solid]:
    """Return a tilted screen on a pedestal."""
    material = sample_material(rng, Label.CLUTTER, {"dark": 2, "gray": 1})
    screen = make_solid(material, (0, 0, 0.1), (width * 1.3, 0.04, width * 0.8), shear=0.1)
    return [*_make_pedestal(material, width / 2, 0.12), screen]


def _make_legs(material: Material, width: float, depth: float, height: float, thickness: float) -> list[Solid]:
    """Return four square legs, centered on the corners of a `width` by `depth` rectangle."""
    corners = product((-width / 2, width / 2), (-depth / 2, depth / 2))
    return [make_solid(material, (x, y, 0), (thickness, thickness, height)) for x, y in corners]


def _make_pedestal(material: Material, base_width: float, height: float) -> list[Solid]:
    """Return a cylindrical post on a cross-shaped base."""
    return [
        make_solid(material, (0, 0, 0), (0.07, 0.07, height), Shape.CYLINDER),
        make_solid(material, (0, 0, 0.02), (base_width, 0.06, 0.05)),
        make_solid(material, (0, 0, 0.02), (0.06, base_width, 0.05)),
    ]


def _make_side_panels(
    material: Material, width: float, depth: float, bottom: float, top: float, thickness: float
) -> list[Solid]:
    """Return a left and a right panel whose outer faces are `width` apart."""
    offset_x = (width - thickness) / 2
    return [make_solid(material, (x, 0, bottom), (thickness, depth, top - bottom)) for x in (-offset_x, offset_x)]
