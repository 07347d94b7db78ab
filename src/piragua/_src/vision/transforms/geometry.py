"""Matrices that move the points (x, y, 1) of an image."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np

from piragua._src.dispatch import Array

Point: TypeAlias = "Sequence[float]"


def check_interpolation(interpolation: str, known: Collection[str], kind: str) -> None:
    """Refuse a way of interpolating that a kind of image does not have."""
    if interpolation not in known:
        raise ValueError(f"interpolation of {kind} must be in {list(known)}, not {interpolation!r}")


def shift(x: float, y: float) -> Array:
    """Return the matrix that moves right and down."""
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])


def about(matrix: Array, center: Point) -> Array:
    """Return the matrix that does around `center` what `matrix` does around the origin."""
    return shift(*center) @ matrix @ shift(-center[0], -center[1])


def turn(degrees: float, scale: float = 1.0) -> Array:
    """Return the matrix that turns anticlockwise. Right angles are exact."""
    cos, sin = (round(f(math.radians(degrees)), 15) * scale for f in (math.cos, math.sin))
    return np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def affine_source(
    angle: float, translate: Point, scale: float, shear: Point, center: Point
) -> Array:
    """Return the matrix that tells where a point was before it was sheared, turned and moved."""
    x, y = np.tan(np.radians(shear))
    sheared = np.array([[1, -x, 0], [-y, 1 + x * y, 0], [0, 0, 1]])
    return np.linalg.inv(shift(*translate) @ about(turn(-angle, scale) @ sheared, center))


def homography(sources: Any, targets: Any) -> Array:
    """Return the matrix that takes four points, or more, to as many others."""
    sources, targets = np.asarray(sources, float), np.asarray(targets, float)
    if sources.shape != targets.shape or sources.shape[1:] != (2,) or len(sources) < 4:
        raise ValueError("startpoints and endpoints must each be four points (x, y)")
    rows = []
    for (x, y), (u, v) in zip(sources, targets, strict=True):
        rows += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    return np.append(np.linalg.lstsq(np.array(rows), targets.ravel(), None)[0], 1).reshape(3, 3)


def extent(matrix: Array, width: int, height: int) -> tuple[int, int]:
    """Return the whole width and height that hold a rectangle at the origin once it is moved."""
    corners = (matrix @ [[0, width, width, 0], [0, 0, height, height], [1] * 4])[:2].round(9)
    across, down = np.ceil(corners.max(1)) - np.floor(corners.min(1))
    return int(across), int(down)


def sources(matrix: Array, width: int, height: int, offset: float) -> tuple[Array, Array]:
    """Return the x and y to which `matrix` takes each pixel, which lies `offset` into its cell."""
    columns, rows = np.arange(width) + offset, np.arange(height)[:, None] + offset
    x, y, depth = (a * columns + (b * rows + c) for a, b, c in matrix)
    depth[depth == 0] = 1e-12  # the horizon, which is outside any image
    return x / depth, y / depth
