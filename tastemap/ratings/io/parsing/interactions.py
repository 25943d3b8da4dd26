"""Rows become ratings or clicks. Each row is kept, dropped and counted, or raises an error."""

import numpy as np

from tastemap._utils.arrays import Bools, Ints
from tastemap._utils.option_names import format_option
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.events import EventTable
from tastemap.ratings.ids import Vocabulary, match_respelled_ids
from tastemap.ratings.io.parsing.descriptions import collect_genres, collect_titles
from tastemap.ratings.io.parsing.feedback import (
    drop_unrated,
    parse_events,
    parse_ratings,
    validate_scale,
)
from tastemap.ratings.io.parsing.rows import Rows
from tastemap.ratings.io.values.cells import Column, is_missing, quote_value
from tastemap.ratings.io.values.names import find_year_columns, normalize_name
from tastemap.ratings.table import Ratings


def parse_interactions(rows: Rows, dataset: Ratings | None) -> Ratings:
    """`dataset` are the ratings of the data set that a test or inbox file belongs to."""
    options = rows.options
    is_log = rows.schema.feedback == "clicks"
    scale = options.scale or (None if dataset is None else dataset.scale)
    if is_log:
        _drop_unidentified_events(rows)
        events = parse_events(rows)
        rating = parse_ratings(rows, scale) if "rating" in rows.columns else None
    else:
        _reject_orphan_ratings(rows)
        rows.drop(without_id=rows.mask_anonymous() | rows.columns["item"].mask_blank())
        rating = drop_unrated(rows, scale)
    users, user = rows.parse_ids("user", dataset.users if dataset else (), rows.mask_anonymous())
    items, item = rows.parse_ids("item", dataset.items if dataset else ())
    time = rows.parse_times()
    catalogue = _build_catalogue(rows, items, item)
    if is_log or rating is None:
        if "session" in rows.columns:
            null_mask = rows.mask("session", is_missing)
            events["sessions"], events["session"] = rows.parse_ids("session", (), null_mask)
        events |= {"users": users, "items": items, "user": user, "item": item}
        ratings = Ratings.from_events(EventTable(time=time, rating=rating, **events), catalogue)
    else:
        ratings = Ratings.from_rows(users, items, user, item, rating, time, catalogue)
        rows.dropped["duplicates"] = len(rating) - len(ratings)
        _reject_shared_titles(rows, item)
        has_explicit_ids = {"user", "item"} <= set(rows.schema.explicit_roles)
        if dataset is None and not has_explicit_ids and len(rating) > 2 * len(ratings) + 10:
            _reject_conflicts(rows, ratings.value[ratings.get_pair_indices(user, item)] != rating)
    if options.scale or options.liked_from is not None:
        ratings = ratings.resolve_scale(options.scale, options.liked_from)
    if rating is not None:
        reference = ratings if dataset is None else dataset
        names = ", ".join(map(format_option, ("not_rated", "real_rating", "scale")))
        advice = f"Correct it, or give one of {names}; for counts, {format_option('count_column')}."
        validate_scale(rows, rating, reference.scale, "scale" in reference.explicit_fields, advice)
    if dataset is not None and len(users):
        _reject_respelled_ids(rows, users, items, dataset)
    return ratings


def _drop_unidentified_events(rows: Rows) -> None:
    """An event needs an item, and a user or a session."""
    item, title = rows.columns["item"], rows.columns.get("title")
    if title and "session" in rows.columns and (is_blank := item.mask_blank()).any():
        # A shop's product need not have a SKU. Its order lines are then identified by their title.
        codes = np.where(is_blank, title.codes + len(item.values), item.codes)
        item = rows.columns["item"] = Column(item.values + title.values, codes).take(slice(None))
    has_session = rows.mask("session", lambda text: not is_missing(text))
    rows.drop(without_id=item.mask_blank() | (rows.mask_anonymous() & ~has_session))


def _build_catalogue(rows: Rows, items: Vocabulary, item: Ints) -> Catalogue:
    ids, title, genre = items.ids.tolist(), rows.columns.get("title"), rows.columns.get("genre")
    titles = collect_titles(ids, item, title) if title else {}
    return Catalogue(titles, collect_genres(ids, item, [genre] if genre else []))


def _reject_orphan_ratings(rows: Rows) -> None:
    is_blank = {role: rows.columns[role].mask_blank() for role in ("user", "item", "rating")}
    for role, other_role in ("user", "item"), ("item", "user"):
        is_orphan = is_blank[role] & ~is_blank[other_role] & ~is_blank["rating"]
        if 2 * np.count_nonzero(is_orphan) > np.count_nonzero(~is_blank["rating"]):
            problem = f"this rating has no {role}, and nor have most. Fill in the {role} for each."
            raise rows.build_error(problem, is_orphan.argmax())


def _reject_conflicts(rows: Rows, is_overridden: Bools) -> None:
    if is_overridden.mean() > 0.25:
        raise rows.table.build_error(
            "most rows rate a pair that another row rates too, so the ids may be in other columns. "
            f"Give {format_option('user_column')} and {format_option('item_column')}."
        )


def _reject_shared_titles(rows: Rows, item: Ints) -> None:
    """Refuse titles as ids if a column of years shows that two items share one."""
    table, schema = rows.table, rows.schema
    name = normalize_name(schema.names["item"])
    is_title = name.endswith(("title", "titel", "name", "movie", "film", "book"))
    year_columns = find_year_columns(table.header)
    if "item" in schema.explicit_roles or not (is_title and year_columns):
        return
    titles = rows.columns["item"]
    years = Column.from_arrow(table.load(year_columns[:1])[0]).take(rows.keep_mask)
    dated = np.flatnonzero(years.mask(str.isdigit) & ~titles.mask(str.isdigit))
    last_rows = np.zeros(item.max() + 1, dtype=np.int64)
    last_rows[item[dated]] = dated
    for row in dated[years.codes[dated] != years.codes[last_rows[item[dated]]]][:1]:
        raise rows.build_error(
            f"{quote_value(titles[row])} has the years {years[row]} and "
            f"{years[last_rows[item[row]]]}. If those are two items, add the year to each title. "
            f"If not, give {table.format_option('item_column', schema.indices['item'])}.",
            row,
        )


def _reject_respelled_ids(
    rows: Rows, users: Vocabulary, items: Vocabulary, dataset: Ratings
) -> None:
    """Ids that were retyped or swapped would all count as new."""
    new_fractions = []
    for role, ids, known_ids in ("user", users, dataset.users), ("item", items, dataset.items):
        is_new = known_ids.get_rows(ids) < 0
        new_fractions.append(is_new.mean())
        if 2 * len(matches := match_respelled_ids(ids, known_ids.ids)) > is_new.sum():
            new_id, known_id = map(quote_value, next(iter(matches.items())))
            raise rows.table.build_error(
                f"it has the {role} {new_id} where the data set has {known_id}, and "
                f"{len(matches):,} such id(s) in all. Ids are text: write them with the same "
                "zeros and letter case."
            )
    is_swapped = (dataset.items.get_rows(users) >= 0).mean() > 0.8 and min(new_fractions) > 0.5
    if is_swapped and not rows.schema.has_header:
        raise rows.table.build_error(
            f"its users, such as {quote_value(users.ids[0])}, are the data set's items. Without a "
            "header the order is user, item, rating: give the columns names."
        )
