"""Rotated boxes, as (N, 4, 2) corners that run clockwise on the screen from the box's own top left."""

import math

import numpy as np

Point = tuple[float, float]

_HALVES = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


def corners_around(centres: np.ndarray, sizes: np.ndarray, radians: np.ndarray) -> np.ndarray:
    cosine, sine = np.cos(radians), np.sin(radians)
    axes = np.stack([np.stack([cosine, -sine], -1), np.stack([sine, cosine], -1)], -2)
    return centres[:, None] + _HALVES * sizes[:, None] @ axes


def side_and_angle(side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.hypot(side[:, 0], side[:, 1]), np.arctan2(0.0 - side[:, 1], side[:, 0])


def squared_up(corners: np.ndarray) -> np.ndarray:
    """Parallelograms as rectangles about the same centres, along their longer sides, by torchvision's rule."""
    (width, across), (height, down) = (side_and_angle(corners[:, k] - corners[:, 0]) for k in (1, 3))
    opening = across - down
    lean, sine = np.cos(opening) * np.where(opening > np.pi / 2, -1, 1), np.sin(opening)
    new_width = np.where(width < height, width * sine, width + height * lean)
    new_height = np.where(height < width, height * sine, height + width * lean)
    centres, radians = (corners[:, 0] + corners[:, 2]) / 2, np.where(height > width, down + np.pi / 2, across)
    return corners_around(centres, np.stack([new_width, new_height], -1), radians)


def clamp_corners(corners: np.ndarray, height: int, width: int, hard: bool) -> np.ndarray:
    """Each side of the canvas cuts in turn. A box with nothing left becomes the point (0, height)."""
    clamped = corners.copy()
    for k in np.flatnonzero(~((corners >= 0) & (corners <= (width, height))).all((1, 2))):
        points: list[Point] | None = [(x, y) for x, y in corners[k].tolist()]
        assert points is not None
        (x0, y0), (x1, y1), (x2, y2), _ = points
        order = 1 if (x1 - x0) * (y2 - y1) >= (y1 - y0) * (x2 - x1) else -1
        points = first = points[::order]
        for tall, wide in ((height, width), (width, height)) * 2:
            points = points and _cut_at_left(points, first, tall, wide, hard)
            points, first = points and [(y, wide - x) for x, y in points], [(y, wide - x) for x, y in first]
        clamped[k] = (0, height) if points is None else points[::order]
    return clamped


def _between(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def _cut_at_left(points: list[Point], first: list[Point], height: int, width: int, hard: bool) -> list[Point] | None:
    """The box cut by x = 0, and kept within `first`. It is two strips, each held as where its edges cross that line."""
    start = min(range(4), key=lambda k: points[k][0])
    (x, y), (next_x, next_y), _, (last_x, last_y) = turned = points[start:] + points[:start]
    if max(px for px, _ in points) <= 0:
        return None
    if x >= 0:
        return points
    tolerance = 1e-6 * max(abs(value) for point in points for value in point)
    if min(next_x - x, last_x - x) <= tolerance:  # It is upright.
        return [(max(px, 0.0), py) for px, py in points]
    rise, fall = (next_y - y) / (next_x - x), (last_y - y) / (last_x - x)
    if fall - rise <= 0:
        return None

    def strips(corners: list[Point]) -> tuple[float, float, float, float]:
        (near_x, near_y), _, (far_x, far_y), _ = corners
        return near_y - rise * near_x, far_y - rise * far_x, far_y - fall * far_x, near_y - fall * near_x

    rising_top, rising_bottom, falling_top, falling_bottom = strips(turned)
    upper = _between(_between(falling_top, rising_top, rising_bottom), 0, height)
    lower = _between(_between(rising_bottom, falling_top, falling_bottom), 0, height)
    if hard:  # The left corner goes to the middle of the cut, and the far edges give way until theirs are inside too.
        upper = lower = (upper + lower) / 2
        ratio, span = fall / rise, (fall - rise) * width
        falling_top = min(falling_top, max(max(upper * ratio, rising_bottom * ratio), max(upper, rising_bottom) - span))
        at_bottom = (
            height + (min(lower, falling_top) - height) / ratio,
            height + (max(lower, falling_top) - height) / ratio,
        )
        rising_bottom = max(rising_bottom, min(*at_bottom, min(lower, falling_top) + span))
    limits = strips(first[start:] + first[:start])
    rising = [_between(edge, *limits[:2]) for edge in (upper, rising_bottom)]
    falling = [_between(edge, *limits[2:]) for edge in (falling_top, lower)]
    crossings = [(rising[0], falling[1]), (rising[0], falling[0]), (rising[1], falling[0]), (rising[1], falling[1])]
    cut = [((r - f) / (fall - rise), r + rise * (r - f) / (fall - rise)) for r, f in crossings]
    return cut[-start:] + cut[:-start] if all(map(math.isfinite, sum(cut, ()))) else points
