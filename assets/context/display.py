"""An asset's metadata: plain values, tables and pictures."""

from base64 import b64encode
from typing import Any

import pandas as pd

from tastemap._utils.formatting import escape_markdown, format_markdown_table
from tastemap.assets.context.study import Study
from tastemap.warehouse.store.artifacts import Artifact


class Markdown(str):
    """Text that Dagster's UI renders. Any other metadata string is shown as it is."""


def format_summaries(study: Study, artifacts: list[Artifact]) -> dict[str, Any]:
    """Format one summary, with its lists of rows as tables, or one table row for each method."""
    if len(artifacts) > 1 or artifacts[0].slot.method:
        rows = [
            {"method": artifact.slot.method} | get_summary(artifact)
            for artifact in artifacts
            if artifact.summary
        ]
        return {"by method": format_table(rows)}
    values = get_summary(artifacts[0]).items()
    return {name: format_table(value) if _is_row_list(value) else value for name, value in values}


def get_summary(artifact: Artifact) -> dict[str, Any]:
    """An outdated artifact's text is dropped, because earlier releases put user ids in it."""
    values = artifact.summary
    if artifact.is_outdated:
        return {name: value for name, value in values.items() if isinstance(value, int | float)}
    return values


def format_table(rows: pd.DataFrame | list[dict[str, Any]]) -> Markdown:
    """Format `rows` as a Markdown table, with every cell escaped."""
    records: list[dict[Any, Any]] = rows if isinstance(rows, list) else rows.to_dict("records")
    names = list(dict.fromkeys(name for record in records for name in record))
    values = (map(record.get, names) for record in records)
    return Markdown("\n".join(format_markdown_table(names, values)) if names else "")


def format_link(text: str, url: str) -> Markdown:
    return Markdown(f"[{escape_markdown(text)}](<{url}>)")


def format_image(png: bytes) -> Markdown:
    if not png:
        return Markdown("Not drawn under `ulimit -v`. The report has this plot.")
    return Markdown(f"![plot](data:image/png;base64,{b64encode(png).decode()})")


def _is_row_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(row, dict) for row in value)
