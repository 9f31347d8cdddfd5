"""Reads a matplotlib figure back into data, in the SDKs' chart types."""

import math
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.patches import Wedge

from ..protocol import Json
from .boxes import find_boxes
from .scales import Scale

MAX_POINTS = 100_000


def chart_of(figure: Figure) -> Json:
    plots = [
        axes
        for axes in figure.axes
        if axes.get_visible() and axes.has_data() and not hasattr(axes, "_colorbar")
    ]
    charts, title = [_chart_of(axes) for axes in plots], figure.get_suptitle()
    if len(charts) == 1:
        return charts[0] | {"title": charts[0]["title"] or title}
    return {"type": "superchart" if charts else "unknown", "title": title, "elements": charts}


def _chart_of(axes: Axes) -> Json:
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right")
    found = axes.name == "rectilinear" and (_pie(axes) or _bars(axes) or _boxes(axes) or _points(axes))
    return {"title": title, **(found or {"type": "unknown", "elements": []})}


def _label_of(artist: Artist | BarContainer) -> str | None:
    """matplotlib makes up a label that starts with an underscore for whatever has none."""
    label = str(artist.get_label() or "")
    return None if label.startswith("_") else label


def _scales(axes: Axes, *, is_upright: bool) -> tuple[Scale, Json]:
    """The scale of the categories, and the labels. In the data, x is always the categories' axis."""
    categories, values = map(Scale, (axes.xaxis, axes.yaxis) if is_upright else (axes.yaxis, axes.xaxis))
    return categories, categories.describe_label("x") | values.describe_label("y")


def _pie(axes: Axes) -> Json | None:
    elements = [
        {
            "label": _label_of(patch) or "",
            "angle": float(patch.theta2 - patch.theta1),
            "radius": float(patch.r),
        }
        for patch in axes.patches
        if isinstance(patch, Wedge)
    ]
    return {"type": "pie", "elements": elements} if elements else None


def _bars(axes: Axes) -> Json | None:
    groups = [
        container
        for container in axes.containers
        if isinstance(container, BarContainer) and container.patches
    ]
    if not groups:
        return None
    is_upright = groups[0].orientation != "horizontal"
    categories, labels = _scales(axes, is_upright=is_upright)

    def names_in(group: BarContainer) -> list[str]:
        return categories.names_at([float(bar.get_center()[0 if is_upright else 1]) for bar in group.patches])

    elements = [
        {
            "label": name,
            "value": float(value),
            # A histogram puts its label on its first bar.
            "group": _label_of(group) or _label_of(group.patches[0]) or f"Group {number}",
        }
        for number, group in enumerate(groups)
        for bar, name in zip(group.patches, names_in(group), strict=True)
        if math.isfinite(value := bar.get_height() if is_upright else bar.get_width())
    ]
    return {"type": "bar", **labels, "elements": elements}


def _boxes(axes: Axes) -> Json | None:
    for is_upright in (True, False):
        if boxes := list(find_boxes(axes, is_upright=is_upright)):
            categories, labels = _scales(axes, is_upright=is_upright)
            elements = [{"label": categories.names_at([at])[0], **numbers} for at, numbers in boxes]
            return {"type": "box_and_whisker", **labels, "elements": elements}
    return None


def _points(axes: Axes) -> Json | None:
    # The others are rules across the plot, and the caps of error bars.
    lines = [
        line
        for line in axes.lines
        if line.get_transform() == axes.transData
        and not (line.get_label() == "_nolegend_" and line.get_marker() in ("_", "|"))
    ]
    clouds = [each for each in axes.collections if isinstance(each, PathCollection)]
    series: list[tuple[Artist, Any]] = [
        (cloud, np.ma.filled(cloud.get_offsets(), np.nan)) for cloud in clouds
    ]
    series += [(line, line.get_xydata()) for line in lines]
    series = [(artist, points) for artist, points in series if len(points)]
    if not series or sum(len(points) for _, points in series) > MAX_POINTS:
        return None
    x, y = Scale(axes.xaxis), Scale(axes.yaxis)
    is_line = not clouds and any(line.get_linestyle() != "None" for line in lines)
    elements = [
        {
            "label": _label_of(artist) or f"Series {number}",
            "points": [[x.read(a), y.read(b)] for a, b in points[np.isfinite(points).all(axis=1)].tolist()],
        }
        for number, (artist, points) in enumerate(series)
    ]
    described = x.describe_label("x") | y.describe_label("y") | x.describe_ticks("x") | y.describe_ticks("y")
    return {"type": "line" if is_line else "scatter", **described, "elements": elements}
