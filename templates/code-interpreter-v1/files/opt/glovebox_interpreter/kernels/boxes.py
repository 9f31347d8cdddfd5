"""Finds the boxes of a box plot. matplotlib keeps only their lines, so they are known by their shapes."""

from collections.abc import Iterator
from itertools import pairwise
from math import isclose
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch

from ..protocol import Json

# Rows of (position, value).
type Points = Any

OUTLINE_POINTS = range(5, 14)


def find_boxes(axes: Axes, *, is_upright: bool) -> Iterator[tuple[float, Json]]:
    """Each box's position, and its statistics."""

    def turned(points: object) -> Points:
        return np.asarray(points).reshape(-1, 2)[:, :: 1 if is_upright else -1]

    strokes = [turned(line.get_xydata()) for line in axes.lines if line.get_linestyle() != "None"]
    marks = [
        turned(line.get_xydata())
        for line in axes.lines
        if line.get_linestyle() == "None" and line.get_marker() != rcParams["boxplot.meanprops.marker"]
    ]
    shapes = strokes + [
        turned(patch.get_path().vertices) for patch in axes.patches if isinstance(patch, PathPatch)
    ]
    outlines = [shape for shape in shapes if len(shape) in OUTLINE_POINTS and (shape[0] == shape[-1]).all()]
    segments = [stroke for stroke in strokes if len(stroke) == 2]

    # The whiskers are drawn one after the other, each from its quartile outwards.
    for lower, upper in pairwise(segments if outlines else []):
        position = float(lower[0, 0])
        if not (lower[:, 0] == position).all() or not (upper[:, 0] == position).all():
            continue
        crossings = [
            each[0, 1] for each in segments if each[0, 0] != each[1, 0] and _is_centred(each, position)
        ]
        if not crossings or not any(_is_centred(outline, position) for outline in outlines):
            continue
        (first_quartile, least), (third_quartile, most) = lower[:, 1].tolist(), upper[:, 1].tolist()
        marked = [value for mark in marks for at, value in mark.tolist() if at == position]
        yield (
            position,
            {
                "min": least,
                "first_quartile": first_quartile,
                # The two caps come before the median, if they are drawn.
                "median": float(crossings[2 if len(crossings) > 2 else 0]),
                "third_quartile": third_quartile,
                "max": most,
                "outliers": [value for value in marked if not least <= value <= most],
            },
        )


def _is_centred(points: Points, position: float) -> bool:
    return isclose((points[:, 0].min() + points[:, 0].max()) / 2, position, abs_tol=1e-9)
