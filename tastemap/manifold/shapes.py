"""Synthetic surfaces with known two-dimensional coordinates, for testing embeddings."""

from typing import NamedTuple

import numpy as np

from tastemap._utils.arrays import Floats


class Shape(NamedTuple):
    points: Floats
    """Rows of three coordinates."""
    flat: Floats
    """True coordinates on the unrolled surface. Planted points come last and have none."""


def swiss_roll(size: int = 1000, short_circuits: int = 0, seed: int = 0) -> Shape:
    """Sample a Swiss roll uniformly.

    Args:
        size: The number of points on the surface.
        short_circuits: The number of extra points, planted midway between two layers.
        seed: The random seed.

    Returns:
        The points in three dimensions, and their true coordinates in two.

    Examples:
        >>> from tastemap.manifold.shapes import swiss_roll
        >>> points, flat = swiss_roll(100)
        >>> points.shape, flat.shape
        ((100, 3), (100, 2))
    """
    rng = np.random.default_rng(seed)
    # Arc length grows about as the square of the angle.
    roll = _build_roll(np.pi * np.sqrt(rng.uniform(1.5**2, 4.5**2, size)), rng.uniform(0, 21, size))
    angles = np.pi * rng.uniform(1.7, 2.3, short_circuits)
    planted = _build_spiral(angles, angles + np.pi, rng.uniform(3, 18, short_circuits))
    return Shape(np.vstack([roll.points, planted]), roll.flat)


def uneven_roll(size: int = 1000, seed: int = 0) -> Shape:
    """Sample a Swiss roll densely at its core and sparsely at its rim, so no single k suits it.

    Args:
        size: The number of points on the surface.
        seed: The random seed.

    Returns:
        The points in three dimensions, and their true coordinates in two.

    Examples:
        >>> points, flat = uneven_roll(100)
        >>> points.shape, flat.shape
        ((100, 3), (100, 2))
    """
    rng = np.random.default_rng(seed)
    return _build_roll(np.pi * (1.5 + 3 * rng.random(size) ** 2), rng.uniform(0, 21, size))


def cylinder(size: int = 1000, seed: int = 0) -> Shape:
    """Sample a cylinder of radius 1 and height 2, cut at an arbitrary angle when unrolled.

    Args:
        size: The number of points on the surface.
        seed: The random seed.

    Returns:
        The points in three dimensions, and their true coordinates in two.

    Examples:
        >>> points, flat = cylinder(100)
        >>> points.shape, flat.shape
        ((100, 3), (100, 2))
    """
    flat = np.random.default_rng(seed).random((size, 2)) * [2 * np.pi, 2]
    return Shape(np.column_stack([np.cos(flat[:, 0]), flat[:, 1], np.sin(flat[:, 0])]), flat)


def sheet(size: int = 1000, seed: int = 0) -> Shape:
    """Sample a flat 2-by-1 rectangle, tilted in space.

    Args:
        size: The number of points on the surface.
        seed: The random seed.

    Returns:
        The points in three dimensions, and their true coordinates in two.

    Examples:
        >>> points, flat = sheet(100)
        >>> points.shape, flat.shape
        ((100, 3), (100, 2))
    """
    flat = np.random.default_rng(seed).random((size, 2)) * [2, 1]
    return Shape(flat @ np.array([[2, 2, 1], [-2, 1, 2]]) / 3, flat)


def _build_roll(angles: Floats, heights: Floats) -> Shape:
    arcs = (angles * np.hypot(1, angles) + np.arcsinh(angles)) / 2
    return Shape(_build_spiral(angles, angles, heights), np.column_stack([arcs, heights]))


def _build_spiral(angles: Floats, radii: Floats, heights: Floats) -> Floats:
    return np.column_stack([radii * np.cos(angles), heights, radii * np.sin(angles)])
