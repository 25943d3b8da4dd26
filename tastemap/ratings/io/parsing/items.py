"""An items table becomes a catalogue: titles, genres and typed attributes."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.ids import Vocabulary, match_respelled_ids
from tastemap.ratings.io.formats.table import RawTable
from tastemap.ratings.io.options import DateOrder, DecimalMark, ReadOptions
from tastemap.ratings.io.parsing import content
from tastemap.ratings.io.parsing.descriptions import collect_genres, collect_titles
from tastemap.ratings.io.schema.items import infer_items_schema, parse_flag
from tastemap.ratings.io.values.cells import Column, InvalidValue, is_missing
from tastemap.ratings.io.values.names import TOTAL_LABEL
from tastemap.ratings.io.values.numbers import parse_numbers
from tastemap.ratings.io.values.times import is_date, parse_times

_BOOLEANS = {"true": True, "yes": True, "t": True, "false": False, "no": False, "f": False}
_AMOUNT = re.compile(r"[$€£]? ?-?(0|[1-9]\d{0,14})([., ]\d+)*(E[-+]0\d)? ?[$€£]?")
"""A value with leading zeros or many digits is a code, and stays text."""


def parse_items(
    table: RawTable, rated: Vocabulary, options: ReadOptions
) -> tuple[Catalogue, dict[str, Any]]:
    """Return the catalogue, and the table's part of the summary."""
    schema = infer_items_schema(table, rated, options)
    key, title, genres, flags, attributes = schema
    embedding = None
    if options.embedding_column and options.embedding_column.lower() != "none":
        embedding = table.find_column(options.embedding_column, "embedding_column")
    others = [index for index in attributes if index not in (title, embedding, *genres, *flags)]
    texts = content.find_text_columns(table, options, others)
    attributes = sorted({*attributes, *texts} - {embedding})
    id_column = table.cache[key]
    ids, match_count = _match_ids(table, key, rated, options)
    indices = sorted({*genres, *flags, *attributes, key if title is None else title})
    arrays = dict(zip(indices, table.load(indices), strict=True))
    columns = {index: Column.from_arrow(array) for index, array in arrays.items()}

    genre_lists = [columns[index] for index in genres]
    for index, genre in flags.items():
        lists = [repr([genre]) if parse_flag(text) == 1 else "" for text in columns[index].values]
        genre_lists.append(Column(lists, columns[index].codes))
    separator = " " if any(table.get_name(i).endswith(":token_seq") for i in genres) else None
    catalogue = Catalogue(
        {} if title is None else collect_titles(ids, id_column.codes, columns[title]),
        collect_genres(ids, id_column.codes, genre_lists, separator),
    )
    has_id = ~Column(ids, id_column.codes).mask_blank()
    row_ids = [ids[code] for code in id_column.codes[has_id].tolist()]
    attribute_names = []
    for index in attributes:
        column = columns[index].take(has_id)  # a row of units or totals must not decide the type
        is_typed = pa.types.is_floating(arrays[index].type) or pa.types.is_decimal(
            arrays[index].type
        )
        decimal = "point" if is_typed else options.decimal
        values = _parse_attribute(column.values, decimal, options.date_order)
        cells = zip(row_ids, column.codes.tolist(), strict=True)
        catalogue.columns[table.get_name(index)] = {
            item_id: values[code] for item_id, code in cells if values[code] != ""
        }
        is_candidate = index in others and index not in texts
        if is_candidate and content.is_content_attribute(table.get_normalized_name(index), values):
            attribute_names.append(table.get_name(index))
    catalogue = replace(
        catalogue,
        text_columns=tuple(map(table.get_name, texts)),
        attribute_columns=tuple(attribute_names[: content.MAX_CONTENT_ATTRIBUTES]),
    )
    if embedding is not None:
        column = Column.from_arrow(table.load([embedding])[0]).take(has_id)
        catalogue.embeddings.update(content.parse_embeddings(table, embedding, column, row_ids))

    names = {"item": table.get_name(key)} | (
        {} if title is None else {"title": table.get_name(title)}
    )
    if genres or flags:
        names["genre"] = ", ".join(map(table.get_name, genres)) or f"{len(flags)} flag columns"
    if texts:
        names["text"] = ", ".join(catalogue.text_columns)
    if embedding is not None:
        names["embedding"] = table.get_name(embedding)
    return catalogue, {
        "columns": names,
        "other_columns": [table.get_name(index) for index in others if index not in texts],
        "rows_read": len(id_column.codes),
        "rows_without_id": len(has_id) - len(row_ids),
        "rated_items_not_listed": len(rated) - match_count,
    }


def _match_ids(
    table: RawTable, key: int, rated: Vocabulary, options: ReadOptions
) -> tuple[list[str], int]:
    """Return the ids as the ratings spell them, with totals blanked, and the match count."""
    rated_ids, name = set(rated), table.get_name(key)
    ids = [
        "" if text not in rated_ids and (TOTAL_LABEL.fullmatch(text) or text == name) else text
        for text in table.cache[key].to_ids(rated)
    ]
    spellings = match_respelled_ids(
        filter(None, ids), rated_ids
    )  # a spreadsheet drops leading zeros
    ids = [spellings.get(text, text) for text in ids]
    id_count, match_count = len(set(ids)), len(rated_ids.intersection(ids))
    if 2 * match_count < min(len(rated), id_count - 2) and not options.items_id_column:
        raise table.build_error(
            f"only {match_count:,} of its {id_count:,} ids are among the {len(rated):,} rated "
            "items, so they may be ids of another kind. If they are right, give "
            f"{table.format_option('items_id_column', key)}."
        )
    return ids, match_count


def _parse_attribute(
    values: list[str], decimal: DecimalMark | None, date_order: DateOrder | None
) -> list[Any]:
    """Convert a column that is wholly booleans, numbers or dates. Dates become ISO 8601 text."""
    texts = ["" if is_missing(text) else unicodedata.normalize("NFKC", text) for text in values]
    filled = list(filter(None, texts))
    # PostgreSQL writes t and f. A capital T or F is more likely a code, such as a gender.
    if all(text.lower() in _BOOLEANS and text not in "TF" for text in filled):
        return [_BOOLEANS.get(text.lower(), "") for text in texts]
    with suppress(InvalidValue):
        if all(text[:4].isdigit() and text[4:5] == "-" for text in filled):  # already ISO 8601
            return values
        if all(map(is_date, filled[:50])) and all(re.search(r"\d{4}", text) for text in filled):
            times = parse_times(pa.array(texts, pa.string()), date_order).astype("datetime64[s]")
            unit: Any = "D" if ":" not in "".join(filled) else "s"
            return [text.replace("NaT", "") for text in np.datetime_as_string(times, unit).tolist()]
    with suppress(InvalidValue):
        if all(map(_AMOUNT.fullmatch, filled)) and len(set("$€£") & set("".join(filled))) <= 1:
            amounts = [text.strip("$€£ ") for text in texts]
            numbers = parse_numbers(amounts, decimal, is_count=True).tolist()
            return ["" if np.isnan(n) else int(n) if n % 1 == 0 else n for n in numbers]
    return values
