"""One user's ratings or clicks, as another site exports them, matched to a data set's items."""

import re
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Floats
from tastemap._utils.option_names import format_option
from tastemap.errors import format_names
from tastemap.ratings.io.formats.opening import Source, open_source
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.parsing.feedback import drop_unrated, parse_events, validate_scale
from tastemap.ratings.io.parsing.rows import Rows
from tastemap.ratings.io.schema.inference import infer_history_schema
from tastemap.ratings.io.values.cells import quote_value, strip_formula
from tastemap.ratings.io.values.names import normalize_name
from tastemap.ratings.io.values.numbers import parse_number
from tastemap.ratings.table import Ratings
from tastemap.ratings.titles import TitleIndex


class History(NamedTuple):
    rows: pd.DataFrame
    """item_id, rated_at and rating: on the data set's scale or, for clicks, their weight."""
    seen: list[str]
    """Further items to exclude from a list, though nothing can be learned from them."""
    note: str
    """How many items matched."""


def read_history(source: Source, options: ReadOptions, dataset: Ratings) -> History:
    """`options.scale` is the history's own scale, which is mapped to that of `dataset`."""
    with ExitStack() as stack:
        table, _ = open_source(source, options.without_items(), stack)
        rows = Rows(table, infer_history_schema(table, options, dataset), options)
        rows.drop(without_id=rows.columns["item"].mask_blank())
        if "user" in rows.columns and len(users := rows.parse_ids("user")[0]) > 1:
            raise table.build_error(
                f"a history is one user's, but {rows.schema.names['user']!r} holds {len(users):,} "
                f"users. If they are not users, give {format_option('user_column', 'none')}."
            )
        values = _parse_values(rows, dataset)
        times = pd.to_datetime(rows.parse_times(), unit="s")
    matches = _match_items(rows, dataset)

    # Items that share their whole title are one item listed twice.
    is_matched = np.array([len(set(map(dataset.catalogue.get_title, ids))) == 1 for ids in matches])
    note = f"{is_matched.sum():,} of the history's {len(matches):,} items match the data set's."
    if unmatched := [quote_value(rows.columns["item"][row]) for row in np.flatnonzero(~is_matched)]:
        note += f" Unknown or ambiguous: {format_names(unmatched, 5)}"
    if is_matched.sum() < min(len(matches) / 10, 20):
        example = dataset.items.ids[dataset.item_counts.argmax()]
        raise table.build_error(
            f"only {note} The data set writes ids like {quote_value(example)} and titles like "
            f"{quote_value(dataset.catalogue.get_title(example))}. If they are in another column, "
            f"give {format_option('item_column')}."
        )
    frame = pd.DataFrame({"item_id": matches, "rating": values, "rated_at": times})
    frame = frame[is_matched].explode("item_id", ignore_index=True).dropna(subset="rating")
    seen = {item_id for ids in matches for item_id in ids} - set(frame["item_id"])
    return History(frame, sorted(seen), note)


def _parse_values(rows: Rows, dataset: Ratings) -> Floats:
    """Return each row's value, with NaN for an item that is only to be excluded."""
    if "rating" not in rows.columns:
        weight = parse_events(rows)["weight"]
        weight = weight[rows.drop(returns=weight < 0)]
        return np.asarray(weight) if dataset.rated is None else np.full(len(rows), dataset.scale[1])
    own_scale = rows.options.scale
    scale = own_scale or (dataset.scale if dataset.rated else None)
    low, high = scale or (1, 5)
    if low > 0 and 0 not in rows.options.real_rating:  # sites write 0 for "not rated"
        rows.drop(not_rated=rows.mask("rating", lambda text: parse_number(text) == 0))
    ratings = drop_unrated(rows, scale)
    if scale:
        advice = (
            f"If the history has its own scale, state it, as in {format_option('scale', '1,10')}."
        )
        validate_scale(
            rows, ratings, scale, bool(own_scale) or "scale" in dataset.explicit_fields, advice
        )
    if not dataset.rated:  # the data set has only clicks, so a dislike must not count as one
        return np.where(ratings >= np.mean(own_scale or (0, ratings.max())), 1, np.nan)
    if own_scale:
        return np.asarray(np.interp(ratings, own_scale, dataset.scale))
    if len(ratings) >= 10 and low >= 0 and ratings.max() <= high / 2:
        raise rows.table.build_error(
            f"its ratings reach only {ratings.max():g}, and the data set's scale is {low:g} to "
            f"{high:g}. State its scale, as in {format_option('scale', f'1,{ratings.max():g}')}."
        )
    return ratings


def _match_items(rows: Rows, dataset: Ratings) -> list[list[str]]:
    """Return, for each row, the ids that it may refer to."""

    def get_cells(role: str) -> list[str]:
        ids = rows.columns[role].to_ids(dataset.items)
        return [strip_formula(ids[code]) for code in rows.columns[role].codes]

    index, texts = TitleIndex(dataset.catalogue, dataset.items), get_cells("item")
    year_cells = get_cells("year") if "year" in rows.columns else [""] * len(rows)
    years = [int(cell) if re.fullmatch(r"\d{4}", cell, re.ASCII) else None for cell in year_cells]
    name = normalize_name(rows.schema.names["item"])
    if re.search("(title|titel|titre|titulo|name)$", name):
        return list(map(index.match, texts, years, strict=True))
    if "title" not in rows.columns or "item" in rows.schema.explicit_roles:
        return index.resolve(texts, years)
    # Another site's ids may be valid here by chance, so the titles beside them must agree.
    pairs = list(zip(texts, map(index.match, get_cells("title"), years, strict=True), strict=True))
    titles = dataset.catalogue.titles
    agreements = [text in ids for text, ids in pairs if text in titles and text in dataset.items]
    is_trusted = name in ("item", "itemid") or 2 * sum(agreements) >= len(agreements)
    return [[text] if is_trusted and text in dataset.items else ids for text, ids in pairs]
