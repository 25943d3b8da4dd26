"""What the page and its charts share: colours, fonts, and builders of Vega-Lite specs."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from tastemap.evaluation.studies.update_strategies import UPDATE_STRATEGIES
from tastemap.methods.registry import METHODS

Spec = dict[str, Any]

PALETTE = {
    "paper": ("#ffffff", "#14181d"),
    "wash": ("#f5f6f8", "#1c2128"),
    "line": ("#dfe3e8", "#333b45"),
    "muted": ("#b4bcc6", "#59636f"),
    "grey": ("#5d6773", "#9da7b3"),
    "ink": ("#1b232c", "#e6eaef"),
    "tie": ("#e3eefa", "#1d3048"),
    # Okabe and Ito's colours, which stay apart under each kind of colour blindness.
    "blue": ("#0072b2", "#4da3e8"),
    "red": ("#d55e00", "#f0843c"),
    "green": ("#009e73", "#2fbf95"),
    "amber": ("#e69f00", "#e8c547"),
    "pink": ("#cc79a7", "#dc93bb"),
    "sky": ("#56b4e9", "#a5dcf7"),
    "violet": ("#6f4bb8", "#9d82e6"),
}
"""Each colour in the light and the dark theme. Charts are drawn light, and the page swaps them."""
LIGHT = {name: light for name, (light, _) in PALETTE.items()}
GENRE_COLORS = "blue", "amber", "red", "pink", "green", "sky", "violet"
PLUGIN_FAMILY = "your own"
FAMILIES = {
    "atlas": ("green", "diamond"),
    "nonlinear": ("red", "triangle-up"),
    "linear": ("blue", "circle"),
    "baseline": ("grey", "square"),
    "control": ("pink", "cross"),
    PLUGIN_FAMILY: ("violet", "triangle-down"),
}
"""In every chart of methods, colour and shape give the family and nothing else."""

LIST_METRIC = "ndcg@10"
RATING_METRIC = "rmse"
AXIS_TITLES = {
    LIST_METRIC: "List score: nDCG@10, higher is better",
    RATING_METRIC: "Error: RMSE, lower is better",
}
TASK_LABELS = {LIST_METRIC: "Lists", RATING_METRIC: "Ratings"}
CHART_WIDTH = 560
PROTOTYPE_PROPERTY = re.compile(
    r"__\w+__|constructor|\w+Of|to\w*String|hasOwnProperty|propertyIsEnumerable"
)
LABEL_FONTS = {
    "labelFontSize": 12,
    "labelColor": LIGHT["ink"],
    "labelLimit": 0,
    "titleFontSize": 12,
    "titleFontWeight": "normal",
    "titleColor": LIGHT["grey"],
}
CONFIG = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "view": {"stroke": None},
    "title": {"anchor": "start", "color": LIGHT["ink"], "fontSize": 14, "offset": 10},
    "axis": LABEL_FONTS | {"gridColor": LIGHT["line"], "domain": False, "ticks": False},
    "axisQuantitative": {"tickCount": 4, "labelColor": LIGHT["grey"], "labelPadding": 6},
    "axisBand": {"labelPadding": 8},
    "header": LABEL_FONTS | {"labelAnchor": "start", "labelPadding": 4},
    "legend": LABEL_FONTS | {"orient": "bottom", "symbolOpacity": 1, "symbolSize": 80},
    "text": {"fontSize": 12, "color": LIGHT["ink"]},
}


def create_chart(rows: pd.DataFrame, **properties: Any) -> Spec:
    return {"data": {"values": to_json_rows(rows)}, "config": CONFIG, **properties}


def to_json_rows(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """Return JSON values, with null for missing and infinite ones."""
    json_rows = json.loads(rows.to_json(orient="records", double_precision=6))
    return [{name: _sanitize_text(value) for name, value in row.items()} for row in json_rows]


def _sanitize_text(value: Any) -> Any:
    """SVG forbids control characters, and Vega fails on property names of Object.prototype."""
    if not isinstance(value, str):
        return value
    text = re.sub(r"[\x00-\x1f\ufffe\uffff]", " ", value)
    return f"{text} " if PROTOTYPE_PROPERTY.fullmatch(value) else text


def encode_number(field: str, title: str | None = None, **properties: Any) -> Spec:
    return {
        "field": field,
        "type": "quantitative",
        "title": title,
        "scale": {"zero": False},
    } | properties


def encode_category(field: str, order: Iterable[str], **properties: Any) -> Spec:
    scale = {"domain": [_sanitize_text(name) for name in dict.fromkeys(order)]}
    return {"field": field, "type": "nominal", "title": None, "scale": scale} | properties


def encode_mapping(field: str, mapping: Mapping[str, str], **properties: Any) -> Spec:
    """Encode `field` with an explicit colour or shape for each of its values."""
    channel = encode_category(field, mapping, **properties)
    return channel | {"scale": channel["scale"] | {"range": list(mapping.values())}}


def get_family(method: str) -> str:
    name = UPDATE_STRATEGIES[method].method if method in UPDATE_STRATEGIES else method
    return METHODS[name].family if name in METHODS else PLUGIN_FAMILY


def format_method_label(method: str) -> str:
    """Add a footnote mark if the method is given the times of held-out ratings."""
    uses_test_times = method in METHODS and "uses_test_times" in METHODS[method].tags
    return f"{method} ‡" if uses_test_times else method
