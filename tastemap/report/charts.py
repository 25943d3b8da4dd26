"""Chart types. Each function turns rows into a self-contained Vega-Lite spec."""

import json
from typing import Any

import numpy as np
import pandas as pd

from tastemap.report.label_placement import LABEL_MARK, place_labels
from tastemap.report.style import (
    CHART_WIDTH,
    FAMILIES,
    GENRE_COLORS,
    LIGHT,
    Spec,
    create_chart,
    encode_category,
    encode_mapping,
    encode_number,
    format_method_label,
    get_family,
    to_json_rows,
)

ROW_HEIGHT = 22
MARK_SHAPES = "circle", "square", "triangle-up", "diamond"
FIT_TO_WIDTH = {"width": CHART_WIDTH, "autosize": {"type": "fit-x", "contains": "padding"}}
TOOLTIP = {"tooltip": {"field": "tooltip"}}


def plot_ranking(
    rows: pd.DataFrame,
    title: str,
    number_format: str = ".3f",
    served: str | None = None,
    chance: float | None = None,
    log_scale: bool = False,
) -> Spec:
    """Plot each `method`'s `value` and interval, in row order. Ties with the best are shaded."""
    rows = rows.reindex(columns=["method", "value", "ci_low", "ci_high", "tied_with_best"])
    rows = _add_labels(rows.dropna(subset="value"))
    rows["text"] = [format(value, number_format) for value in rows["value"]]
    intervals = [
        f"\n95% interval: {low:{number_format}} to {high:{number_format}}" if pd.notna(low) else ""
        for low, high in zip(rows["ci_low"], rows["ci_high"], strict=True)
    ]
    rows["tooltip"] = rows["label"] + ": " + rows["text"] + intervals
    bounds = np.append(rows[["value", "ci_low", "ci_high"]].to_numpy(float), chance or np.nan)
    low = float(np.nanmin(bounds))
    high = float(np.nanmax(bounds))
    if log_scale:
        low = 10 ** np.floor(np.log10(low))
        high = 1.1 * high
    elif "%" in number_format or low == high:
        low = min(low, 0)
    x = encode_number("value", title, axis={"format": "~%" if "%" in number_format else "~g"})
    x["scale"] = {"domain": [low, high], "padding": 10, "nice": False}
    x["scale"] |= {"type": "log"} if log_scale else {"zero": False}
    if log_scale:
        x["axis"]["values"] = [10.0**power for power in range(-4, 7)]
    bold = f"datum.value == {json.dumps(served)} ? 'bold' : 'normal'"
    y = encode_category("label", rows["label"], axis={"labelFontWeight": {"expr": bold}})
    family_encoding = _encode_family(rows)
    layers: list[Spec] = [
        {
            "transform": [{"filter": "datum.tied_with_best"}],
            "mark": {"type": "rect", "color": LIGHT["tie"]},
            "encoding": {"y": y},
        },
        {
            "transform": [{"filter": "isValid(datum.ci_low)"}],
            "mark": {"type": "rule", "strokeWidth": 2},
            "encoding": {"y": y, "x": x | {"field": "ci_low"}, "x2": {"field": "ci_high"}}
            | {"color": family_encoding["color"]},
        },
        {
            "mark": {"type": "point", "filled": True, "size": 70, "opacity": 1},
            "encoding": {"y": y, "x": x} | family_encoding,
        },
        {
            "mark": {"type": "text", "align": "left", "dx": 8, "x": "width"},
            "encoding": {"y": y, "text": {"field": "text"}},
        },
        # A transparent bar makes the whole row a touch target for the tooltip.
        {"mark": {"type": "rect", "color": "transparent"}, "encoding": {"y": y} | TOOLTIP},
    ]
    if chance is not None:
        mark = {"type": "rule", "strokeDash": [4, 3], "color": LIGHT["ink"]}
        layers.insert(
            1, {"data": {"values": [{"value": chance}]}, "mark": mark, "encoding": {"x": x}}
        )
    return create_chart(rows, height=ROW_HEIGHT * len(rows), layer=layers, **FIT_TO_WIDTH)


def plot_waves(rows: pd.DataFrame, title: str, log_scale: bool = False) -> Spec:
    """Plot each `method`'s `value` by `wave` in one panel, with the legend in the final order."""
    rows = rows[["method", "wave", "value"]]
    methods = rows.sort_values(["wave", "value"], ascending=False)["method"].unique()
    # Styles go by name, so that a method looks the same in every chart.
    indices = {method: sorted(methods).index(method) for method in methods}
    colors = {
        name: LIGHT[GENRE_COLORS[index % len(GENRE_COLORS)]] for name, index in indices.items()
    }
    shapes = {name: MARK_SHAPES[index % len(MARK_SHAPES)] for name, index in indices.items()}
    legend = {"orient": "right"}
    y_scale = {"type": "log"} if log_scale else {"zero": False}
    return create_chart(
        rows,
        title=title,
        width=CHART_WIDTH,
        height=320,
        encoding={
            "x": {"field": "wave", "type": "ordinal", "title": "Wave", "axis": {"labelAngle": 0}},
            "y": encode_number("value", scale=y_scale),
            "color": encode_mapping("method", colors, legend=legend),
        },
        layer=[
            {"mark": {"type": "line", "strokeWidth": 1.5}},
            {
                "mark": {"type": "point", "filled": True, "size": 60, "opacity": 1},
                "encoding": {"shape": encode_mapping("method", shapes, legend=legend)},
            },
        ],
    )


def plot_curves(rows: pd.DataFrame, x_title: str, title: str) -> Spec:
    """Plot one panel per `method`: its `value` at each `level`, and any `refit` as a dashed line.

    The other methods are drawn faintly behind it, so that colour need not distinguish methods.
    """
    rows = _add_labels(rows.reindex(columns=["method", "level", "value", "refit"]))
    rows["level"] = rows["level"].astype(str)
    rows["tooltip"] = [
        f"{label}: {value:.4g}\n{x_title}: {level}"
        + (f"\nRefitted: {refit:.4g}" if pd.notna(refit) else "")
        for label, level, value, refit in rows[["label", "level", "value", "refit"]].to_numpy()
    ]
    levels = rows["level"].sort_values(key=lambda text: pd.to_numeric(text, errors="coerce"))
    x = encode_category(
        "level", levels, title=x_title, axis={"labelAngle": 0, "labelOverlap": True}
    )
    x["axis"] |= {"labelColor": LIGHT["grey"], "labelFontSize": 11, "labelSeparation": 4}
    x["scale"] |= {"type": "point", "padding": 0.3}
    color = _encode_family(rows)["color"]
    layers = [
        {
            "data": {"values": to_json_rows(rows[["method", "level", "value"]])},
            "mark": {"type": "line", "color": LIGHT["line"], "strokeWidth": 1},
            "encoding": {"detail": {"field": "method"}},
        },
        {"mark": {"type": "line", "strokeWidth": 2}, "encoding": {"color": color}},
        {"mark": {"type": "circle", "size": 22, "opacity": 1}, "encoding": {"color": color}},
        {
            "mark": {"type": "circle", "size": 700, "color": "transparent", "clip": True},
            "encoding": TOOLTIP,
        },
    ]
    if rows["refit"].notna().any():
        dashed = {"type": "line", "strokeDash": [3, 3], "strokeWidth": 1, "color": LIGHT["ink"]}
        layers.insert(2, {"mark": dashed, "encoding": {"y": encode_number("refit")}})
    y = encode_number(
        "value", scale={"zero": False, "padding": 6}, axis={"grid": False, "tickCount": 3}
    )
    return create_chart(
        rows,
        description=title,
        facet={"field": "label", "title": None, "sort": list(dict.fromkeys(rows["label"]))},
        columns=4,
        spacing=16,
        spec={"width": 150, "height": 100, "encoding": {"x": x, "y": y}, "layer": layers},
    )


def plot_history(rows: pd.DataFrame, title: str, number_format: str, zero: bool = False) -> Spec:
    """Plot the `value` of each row of `model_versions`, and any `popular` as a dashed line."""
    rows = _add_labels(rows.dropna(subset="value"))
    rows["popular"] = rows.get("popular", np.nan)
    rows["tooltip"] = [
        f"Version {row['model_version']}: {row['value']:{number_format}}"
        + (f"\npopular: {row['popular']:{number_format}}" if pd.notna(row["popular"]) else "")
        + f"\nServed by {row['method']}"
        + f"\nFrom the {row['published_by']}, {row['published_at']:%Y-%m-%d %H:%M} UTC"
        for row in rows.to_dict("records")
    ]
    x = encode_number(
        "model_version",
        "Version",
        scale={"zero": False, "nice": False, "padding": 12},
        axis={"format": "d", "labelExpr": "datum.value % 1 ? '' : datum.label", "grid": False},
    )
    y = encode_number("value", scale={"zero": zero, "padding": 0 if zero else 8})
    y["axis"] = {"format": "~%" if "%" in number_format else ",~r"}
    point = {"type": "point", "filled": True, "size": 60 if len(rows) < 40 else 16, "opacity": 1}
    layers: list[Spec] = [
        {"mark": {"type": "line", "color": LIGHT["muted"]}},
        {"mark": point, "encoding": _encode_family(rows)},
        {
            "transform": [{"filter": "datum.status == 'published'"}],
            "mark": {"type": "point", "size": 260, "strokeWidth": 1, "color": LIGHT["ink"]},
        },
        {"mark": {"type": "circle", "size": 500, "color": "transparent"}, "encoding": TOOLTIP},
    ]
    if rows["popular"].notna().any():
        dashed = {"type": "line", "strokeDash": [3, 3], "strokeWidth": 1, "color": LIGHT["ink"]}
        layers.insert(0, {"mark": dashed, "encoding": {"y": y | {"field": "popular"}}})
    return create_chart(
        rows[["model_version", "status", "value", "popular", "family", "tooltip"]],
        description=title,
        height=160,
        encoding={"x": x, "y": y},
        layer=layers,
        **FIT_TO_WIDTH,
    )


def plot_heat_map(cells: pd.DataFrame) -> Spec:
    """Plot each `method`'s `value` in each `genre`, in row order, with `shade` as opacity."""
    rows = _add_labels(cells)
    genres = rows["genre"].unique()
    methods = rows["label"].unique()
    slanted_axis = {"orient": "top", "labelAngle": -45, "labelAlign": "left"}
    shade = encode_number("shade", scale={"domain": [0, 1], "range": [0, 0.45]}, legend=None)
    text = {"field": "value", "type": "quantitative", "format": ".3f"}
    bold = {"expr": "datum.best ? 'bold' : 'normal'"}
    return create_chart(
        rows,
        width=52 * len(genres),
        height=ROW_HEIGHT * len(methods),
        encoding={
            "x": encode_category("genre", genres, axis=slanted_axis),
            "y": encode_category("label", methods),
        },
        layer=[
            {"mark": {"type": "rect", "color": LIGHT["blue"]}, "encoding": {"opacity": shade}},
            {"mark": {"type": "text", "fontWeight": bold}, "encoding": {"text": text}},
        ],
    )


def plot_item_map(item_map: dict[str, Any], width: int = 900) -> Spec:
    """Plot a static item map, with labels on the most popular items."""
    items = pd.DataFrame(item for item in item_map["items"] if "x" in item)
    x_extent, y_extent = (1.05 * float(items[axis].abs().max()) for axis in "xy")
    pixels_per_unit = width / (2 * x_extent)
    height = round(2 * y_extent * pixels_per_unit)
    popular_items = items.head(70)
    pixel_x = pixels_per_unit * (popular_items["x"] + x_extent)
    pixel_y = pixels_per_unit * (popular_items["y"] + y_extent)
    offsets = place_labels(popular_items["label"], pixel_x, pixel_y, width, height)
    labels = popular_items[["x", "y", "label"]].join(offsets, how="inner")
    colors = dict(zip(item_map["genres"], (LIGHT[name] for name in GENRE_COLORS), strict=False))
    size = encode_number("users", scale={"type": "sqrt", "range": [10, 160]}, legend=None)
    points: Spec = {"mark": {"type": "circle", "opacity": 0.7}, "encoding": {"size": size}}
    genre = [[*item_map["genres"], "(other)"][index] for index in items["genre"]]
    if colors:
        other_color = {"(other)": LIGHT["muted"]} if "(other)" in genre else {}
        points["encoding"]["color"] = encode_mapping("genre", colors | other_color)
    x_scale = {"domain": [-x_extent, x_extent], "nice": False}
    y_scale = {"domain": [y_extent, -y_extent], "nice": False}
    return create_chart(
        items[["x", "y", "users"]].assign(genre=genre),
        width=width,
        height=height,
        encoding={
            "x": encode_number("x", axis=None, scale=x_scale),
            "y": encode_number("y", axis=None, scale=y_scale),
        },
        layer=[
            points,
            {
                "data": {"values": to_json_rows(labels)},
                "mark": LABEL_MARK,
                "encoding": {"text": {"field": "label"}},
            },
        ],
    )


def _add_labels(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(
        label=rows["method"].map(format_method_label), family=rows["method"].map(get_family)
    )


def _encode_family(rows: pd.DataFrame) -> Spec:
    families = [name for name in FAMILIES if name in set(rows["family"])]
    colors = {name: LIGHT[FAMILIES[name][0]] for name in families}
    shapes = {name: FAMILIES[name][1] for name in families}
    return {"color": encode_mapping("family", colors), "shape": encode_mapping("family", shapes)}
