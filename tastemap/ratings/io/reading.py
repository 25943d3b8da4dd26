"""Ratings or clicks from any source."""

import os
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tastemap._utils.arrays import Texts
from tastemap._utils.option_names import format_option
from tastemap.errors import TastemapError
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.fees import remove_bulk_guests, remove_ignored_items
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.io.formats.opening import Source, open_items, open_source
from tastemap.ratings.io.formats.table import RawTable
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.parsing.interactions import parse_interactions
from tastemap.ratings.io.parsing.items import parse_items
from tastemap.ratings.io.parsing.rows import Rows, build_empty_error, find_order_rows
from tastemap.ratings.io.partitioning import Partitioner
from tastemap.ratings.io.schema.inference import assign_roles, infer_schema
from tastemap.ratings.io.schema.joins import suggest_join
from tastemap.ratings.io.schema.long import MissingIdColumn
from tastemap.ratings.io.schema.model import Schema
from tastemap.ratings.io.sources.discovery import AmbiguousTable
from tastemap.ratings.io.sources.locations import (
    Location,
    compute_fingerprint,
    find_items_file,
    is_demo,
    parse_demo_name,
    require_unchanged,
)
from tastemap.ratings.io.summary import Reading
from tastemap.ratings.io.values.cells import Column
from tastemap.ratings.partitioning import Partitioning
from tastemap.ratings.submatrix import take_k_core
from tastemap.ratings.synthetic import generate_demo
from tastemap.ratings.synthetic_clicks import generate_demo_clicks
from tastemap.ratings.table import Ratings


def read_ratings(
    source: Source | Ratings = "demo", items: Source | None = None, **options: object
) -> Ratings:
    """Read ratings or clicks.

    Args:
        source: A file, directory, glob pattern or database URL; a DataFrame or Arrow table; or the
            name of a public or synthetic data set, such as "demo".
        items: A table of titles, genres and other attributes, in any of the same forms.
        **options: How to read the source, such as `user_column="account"` or `query="select ..."`.
            Whatever is not given is inferred.

    Returns:
        The ratings, with users and items sorted by id.

    Raises:
        TastemapError: If the source cannot be read or is ambiguous. The message names the location
            and the argument that resolves it.

    Examples:
        >>> import pandas as pd
        >>> import tastemap
        >>> frame = pd.DataFrame({"user": ["ann", "bo"], "item": "mug", "stars": [5, 3]})
        >>> tastemap.read_ratings(frame).value.tolist()
        [5.0, 3.0]
    """
    return read(source, items, ReadOptions.parse(options, "read_ratings")).ratings


def read(
    source: Source | Ratings,
    items: Source | None = None,
    options: ReadOptions | None = None,
    dataset: Ratings | None = None,
    schema: Schema | None = None,
    partitioner: Partitioner | None = None,
) -> Reading:
    """Return the ratings, with their schema and the counts of dropped rows.

    For a test or inbox file, `dataset` and `schema` are those of the source. The file must then fit
    their scale and ids, and only the options that carry over apply. If `partitioner` splits the
    source, the returned ratings are its sample.
    """
    options = options or ReadOptions()
    if dataset is not None:
        options = options.for_companion()
    if options.query and (is_demo(source) or not isinstance(source, str | os.PathLike)):
        raise TastemapError(f"{format_option('query')} needs files or a database URL.")
    try:
        with ExitStack() as stack:
            items_table = None if items is None else open_items(items, options, stack)
            adjacent_table = None
            partitioning = Partitioning()
            other_tables: list[RawTable | None] = []
            if isinstance(source, Ratings) or is_demo(source):
                reading = _read_prepared(source, options)
            else:
                needs_items = items_table is None and dataset is None
                source_options = options if needs_items else options.without_items()
                table, adjacent_table = open_source(source, source_options, stack)
                catalogue_table = items_table or adjacent_table
                if partitioner:
                    partitioning, table, other_tables = partitioner.split_table(
                        table, catalogue_table, options, stack
                    )
                reading = _read_table(table, catalogue_table, options, dataset, schema)
            if items_table:
                reading = _add_items(reading, items_table, options)
            elif adjacent_table:
                reading = _add_adjacent_items(reading, adjacent_table, options)
            if dataset is None:
                _validate_item_options(reading, options)
            reading = replace(_clean_reading(reading, options, dataset), partitioning=partitioning)
            for index, other_table in enumerate(other_tables, 1):
                assert partitioner
                partition = _read_partition(other_table, reading, options)
                catalogue = Catalogue(ignored=partition.ratings.catalogue.ignored)
                partitioner.store_partition(index, partition.ratings.with_catalogue(catalogue))
                reading = reading.add_partition(partition)
            return reading
    except (AmbiguousTable, MissingIdColumn) as error:
        is_path = isinstance(source, str | Path) and Path(source).exists()
        if not is_path or dataset is not None or options.query:
            raise
        raise TastemapError(f"{error}{suggest_join(Path(str(source)), options)}") from None
    except MemoryError:
        raise TastemapError("There is not enough memory to read these ratings.") from None


def _clean_reading(reading: Reading, options: ReadOptions, dataset: Ratings | None) -> Reading:
    """Remove the rows that the options or the defaults exclude, and count them."""
    dropped = Counter(reading.dropped)
    ratings, dropped["bulk_guests"] = remove_bulk_guests(reading.ratings)
    ratings, ignored_counts = remove_ignored_items(
        ratings, options.ignore_items, options.detect_fees, dataset
    )
    if options.k_core and len(ratings):
        core = take_k_core(ratings, options.k_core)
        dropped["k_core"] = ratings.row_count - core.row_count
        ratings = core
    dropped += Counter(ignored_counts) + Counter(ratings.count_returns())
    if dataset is None and not len(ratings):
        raise build_empty_error(reading.details.get("files", ["The source"])[0], dropped)
    ratings = replace(ratings, repeats=True) if options.repeats else ratings
    return replace(reading, ratings=ratings, dropped=dropped)


def _read_partition(table: RawTable | None, sample: Reading, options: ReadOptions) -> Reading:
    """Parse a partition with the sample's columns, formats and scale."""
    sample_ratings = sample.ratings
    if table is None:
        return Reading(
            sample_ratings.take_users(np.empty(0, np.int32)).compact(), details={"rows_read": 0}
        )
    table, schema = infer_schema(table, options, None, sample_ratings, sample.schema)
    rows = Rows(table, schema, options)
    ratings = parse_interactions(rows, None)
    sample_ratings.check_compatible(ratings)
    ratings = replace(ratings, scale=sample_ratings.scale, liked_from=sample_ratings.liked_from)
    reading = Reading(ratings, schema, {"rows_read": len(rows.keep_mask)}, rows.dropped)
    return _clean_reading(reading, options, sample_ratings)


def read_hashed(
    source: Location,
    items: Location | None,
    options: ReadOptions,
    dataset: Ratings | None = None,
    schema: Schema | None = None,
    partitioner: Partitioner | None = None,
) -> Reading:
    """`read`, with the fingerprint of exactly the content that was read."""
    source_options = options if dataset is None else options.for_companion()
    with require_unchanged(source, items, source_options):
        content_hash = compute_fingerprint(source, items, source_options)
        reading = read(source, items, options, dataset, schema, partitioner)
        return replace(reading, fingerprint=content_hash)


def read_more(source: Source | Ratings, dataset: Ratings) -> Ratings:
    """Read ratings to add to `dataset`, which they must fit."""
    if not isinstance(source, Ratings):
        source = read(source, dataset=dataset).ratings
    dataset.check_compatible(source)
    return source


def read_user_cells(
    source: Source,
    options: ReadOptions,
    dataset: Ratings | None = None,
    schema: Schema | None = None,
) -> Texts:
    """Return the user id of every row, including the rows that `read` would drop or refuse."""
    if dataset is not None:
        options = options.for_companion()
    with ExitStack() as stack:
        table, _ = open_source(source, options.without_items(), stack)
        if table.is_empty:
            return np.empty(0, object)
        roles = assign_roles(table, options, None, dataset, schema)
        (array,) = roles.table.load([roles.indices["user"]])
        if roles.table.metadata.get("layout") == "wide":  # it has no row for a user without ratings
            array = array.dictionary
        user = Column.from_arrow(array)
        if "session" in roles.indices:
            session = Column.from_arrow(roles.table.load([roles.indices["session"]])[0])
            order_rows = find_order_rows(user.mask_blank(), session)
            user = user if order_rows is None else user.take(order_rows)
    return np.array(user.to_ids(dataset.users if dataset else ()), object)[user.codes]


def read_catalogue(
    source: Location, items: Location | None, options: ReadOptions, rated: Vocabulary
) -> Catalogue | None:
    """Read the items file alone. Return None if the source has no such file."""
    if (path := find_items_file(source, items, options)) is None:
        return None
    with ExitStack() as stack:
        items_options = options if items else options.model_copy(update={"items_table": None})
        return parse_items(open_items(items or path, items_options, stack), rated, options)[0]


def _read_prepared(source: object, options: ReadOptions) -> Reading:
    if isinstance(source, Ratings):
        ratings = source.sort_ids()
    else:
        is_clicks, size = parse_demo_name(str(source))
        ratings = generate_demo_clicks(size) if is_clicks else generate_demo(size)
    if options.feedback not in (None, ratings.feedback):
        option = format_option("feedback", options.feedback)
        raise TastemapError(f"These are {ratings.feedback}, so {option} does not apply.")
    if options.scale or options.liked_from is not None:
        ratings = ratings.resolve_scale(options.scale, options.liked_from)
        ratings.check_compatible(ratings)
    return Reading(ratings, synthetic=not isinstance(source, Ratings))


def _read_table(
    table: RawTable,
    items_table: RawTable | None,
    options: ReadOptions,
    dataset: Ratings | None,
    base: Schema | None,
) -> Reading:
    table, schema = infer_schema(table, options, items_table, dataset, base)
    rows = Rows(table, schema, options)
    ratings = parse_interactions(rows, dataset)
    used_indices = set(schema.indices.values())
    details: dict[str, Any] = {
        "files": [table.label],
        "layout": "long",
        "unused_columns": [table.get_name(i) for i in range(table.width) if i not in used_indices],
        "rows_above_table": 0,
        "rows_read": len(rows.keep_mask),
    }
    return Reading(ratings, schema, details | table.metadata, rows.dropped)


def _add_items(reading: Reading, table: RawTable, options: ReadOptions) -> Reading:
    ratings = reading.ratings
    catalogue, items_details = parse_items(table, ratings.all_item_ids, options)
    files = [*reading.details.get("files", []), table.label]
    return replace(
        reading,
        ratings=ratings.with_catalogue(ratings.catalogue.merge(catalogue)),
        details=reading.details | {"files": files, "items_table": items_details},
    )


def _add_adjacent_items(reading: Reading, table: RawTable, options: ReadOptions) -> Reading:
    try:
        return _add_items(reading, table, options)
    except TastemapError as error:
        if options.items_table or not (options.table or options.query):
            advice = f"To ignore it, give {format_option('items_table', 'none')}."
            raise TastemapError(f"{error} {advice}") from None
        # It is only named like items, as a second ratings file may be.
        return replace(reading, details=reading.details | {"note": f"Not used for items: {error}"})


def _validate_item_options(reading: Reading, options: ReadOptions) -> None:
    """A title or genre column that an option names may be in either table, but must be in one."""
    roles = {*reading.columns, *reading.details.get("items_table", {}).get("columns", ())}
    for role, name in ("title", options.title_column), ("genre", options.genre_column):
        if name and name.lower() != "none" and role not in roles:
            option = format_option(f"{role}_column")
            raise TastemapError(f"{option}: no table has a column {name!r}.")
    for option, names in (
        ("text_columns", options.text_columns),
        ("embedding_column", [options.embedding_column or "none"]),
    ):
        if "items_table" not in reading.details and {*map(str.lower, names)} - {"none"}:
            raise TastemapError(
                f"{format_option(option)} needs an items table. Give {format_option('items')}."
            )
