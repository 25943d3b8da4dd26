"""report.html: one file, with its style, script and data inside."""

import hashlib
import re
from functools import cache
from shlex import quote
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from tastemap._utils.formatting import format_count
from tastemap.methods.registry import METHODS
from tastemap.report import answers, rendering, style
from tastemap.report.experiments import summarize_experiments
from tastemap.report.figures import SEGMENT_FIGURES, compute_genre_cells, create_figures
from tastemap.report.item_map import MIN_USERS
from tastemap.report.messages import (
    describe_skipped_methods,
    format_instructions,
    format_rerun_command,
)
from tastemap.report.results import Results, filter_rows, to_records

GEOMETRY_METRICS = ["trustworthiness", "continuity", "residual_variance", "collapse"]


def render_page(results: Results, home_name: str = "") -> str:
    """The page holds only a hash of `home_name`, since reports are shared with others."""
    measures = results.diagnostics.pivot(index="method", columns="metric", values="value")
    geometry = measures.reindex(columns=GEOMETRY_METRICS).dropna(how="all")
    return _load_template().render(
        results=results,
        about=results.about,
        home=hashlib.sha256(home_name.encode(errors="replace")).hexdigest()[:8],
        answers=answers,
        experiments=summarize_experiments(results.experiments),
        figures=create_figures(results),
        segment_figures=list(SEGMENT_FIGURES.values()),
        genres={
            style.TASK_LABELS[metric]: _pivot_cells(cells)
            for metric, cells in compute_genre_cells(results).items()
        },
        methods=_group_by_method(results.leaderboard),
        skipped=list(
            describe_skipped_methods(list(results.skipped.itertuples(index=False, name=None)))
        ),
        geometry=to_records(geometry.sort_values("trustworthiness", ascending=False).reset_index()),
        rerun_command=lambda *flags: format_rerun_command(results.dataset, *flags),
        instructions=format_instructions(results.dataset, results.origin.settings),
        script=Markup(rendering.load_vega_bundle()),
    )


@cache
def _load_template() -> Template:
    jinja = Environment(
        loader=PackageLoader("tastemap.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    jinja.filters |= {
        "code": _render_inline_code,
        "command": _render_command,
        "number": _format_number,
        "quote": quote,
    }
    jinja.filters |= {
        "counted": format_count,
        "records": to_records,
        "filter_rows": filter_rows,
        "summary": _get_method_summary,
    }
    jinja.filters["zip"] = lambda columns: zip(*columns, strict=True)
    jinja.globals |= {"style": style, "min_users": MIN_USERS}
    return jinja.get_template("page.html")


def _group_by_method(leaderboard: pd.DataFrame) -> list[dict[str, Any]]:
    """Return one row per method, by list score, with its comparison under each metric's name."""
    methods: dict[str, dict[str, Any]] = {}
    for row in to_records(leaderboard):
        methods.setdefault(row["method"], row | dict.fromkeys(style.TASK_LABELS))[row["metric"]] = (
            row
        )
    return list(methods.values())


def _pivot_cells(cells: pd.DataFrame) -> dict[str, Any]:
    genres = list(cells["genre"].unique())
    rows = {method: dict.fromkeys(genres) for method in cells["method"]}
    for cell in to_records(cells):
        rows[cell["method"]][cell["genre"]] = cell
    return {"genres": genres, "rows": rows}


def _get_method_summary(method: str | None) -> str:
    return METHODS[method].summary if method in METHODS else ""


def _render_inline_code(text: str) -> Markup:
    """Render the parts in backticks as code."""
    parts = re.split(r"`([^`]+)`", text)
    parts[1::2] = map(_render_command, parts[1::2])
    return Markup().join(parts)


def _render_command(text: str) -> Markup:
    """Lines break only between words. The page's script fills in the home's path."""
    if not text.startswith("tastemap "):
        return Markup("<code>{}</code>").format(text)
    words = Markup(" ").join(Markup("<span>{}</span>").format(word) for word in text.split(" "))
    return Markup("<kbd>{} <span>--home <var>FOLDER</var></span></kbd>").format(words)


def _format_number(value: float | None, number_format: str = ".3f") -> str:
    return "" if value is None else format(value, number_format).replace("-", "\N{MINUS SIGN}")
