"""Greedy placement of labels beside the points of a scatter plot, without overlaps."""

from typing import NamedTuple

import pandas as pd

from tastemap.report.style import Spec

# All lengths are in pixels.
CHARACTER_WIDTH = 5.8
LINE_HEIGHT = 12
GAP = 8
"""The distance from a point to its label."""
POINT_RADIUS = 4
CANDIDATE_OFFSETS = [
    ("right", -GAP, 0),
    ("center", 0, -LINE_HEIGHT),
    ("left", GAP, 0),
    ("center", 0, LINE_HEIGHT),
    ("left", GAP / 2, -LINE_HEIGHT),
    ("left", GAP / 2, LINE_HEIGHT),
    ("right", -GAP / 2, -LINE_HEIGHT),
    ("right", -GAP / 2, LINE_HEIGHT),
]
LABEL_MARK: Spec = {"type": "text", "baseline": "middle", "fontSize": 11} | {
    name: {"expr": f"datum.{name}"} for name in ("align", "dx", "dy")
}


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def overlaps(self, other: Box) -> bool:
        overlaps_in_x = self.left < other.right and other.left < self.right
        return overlaps_in_x and self.top < other.bottom and other.top < self.bottom


def place_labels(
    labels: pd.Series, xs: pd.Series, ys: pd.Series, width: float, height: float
) -> pd.DataFrame:
    """Return the `align`, `dx` and `dy` of each label that fits. Earlier labels have priority."""
    occupied: list[Box] = []
    offsets = {}
    for row, label, x, y in zip(labels.index, labels, xs, ys, strict=True):
        length = CHARACTER_WIDTH * len(label)
        for align, dx, dy in CANDIDATE_OFFSETS:
            left = x + dx - length * {"left": 0, "center": 0.5, "right": 1}[align]
            box = Box(left, y + dy - LINE_HEIGHT / 2, left + length, y + dy + LINE_HEIGHT / 2)
            inside = left >= 0 and box.top >= 0 and box.right <= width and box.bottom <= height
            if inside and not any(map(box.overlaps, occupied)):
                point = Box(x - POINT_RADIUS, y - POINT_RADIUS, x + POINT_RADIUS, y + POINT_RADIUS)
                occupied += [box, point]
                offsets[row] = align, dx, dy
                break
    return pd.DataFrame(list(offsets.values()), list(offsets), ["align", "dx", "dy"])
