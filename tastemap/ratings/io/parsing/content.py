"""Which columns of an items table describe its items, and the parsing of their vectors."""

import re

import numpy as np

from tastemap.ratings.catalogue import encode_embedding
from tastemap.ratings.io.formats.table import RawTable
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.values.cells import Column, is_missing, quote_value

MAX_CONTENT_ATTRIBUTES = 20
MAX_EMBEDDING_LENGTH = 8_192
_TEXT_NAME = re.compile(
    r".*(descri|beschreib|beschrijv|keyword|synops|overview|abstract|summary|opis|説明|描述|설명"
    r"|описание).*|(item|product)?(tags?|desc|text|plot|about|details|features|body(html)?|content)"
)
_NUMERIC_NAME = re.compile(r".*(price|prix|preis|precio|preco|prezzo|year|weight|size|duration)")
"""Other numbers may be counts of sales or reviews, which would leak events into a backtest."""
_VOLATILE_NAME = re.compile(
    r".*(stock|avail|inventory|status|badge|seller|popular|rank|rating|review|sales|sold|trend).*"
)
_DATE = re.compile(r"\d{4}-\d\d")


def find_text_columns(table: RawTable, options: ReadOptions, candidates: list[int]) -> list[int]:
    """Return the columns that `text_columns` names or, by default, those named like text."""
    if not options.text_columns:
        return [i for i in candidates if _TEXT_NAME.fullmatch(table.get_normalized_name(i))]
    names: list[str] = []
    for text in options.text_columns:
        names += [text] if text in table.header else map(str.strip, text.split(","))
    indices = (table.find_column(name, "text_columns") for name in names if name.lower() != "none")
    return list(dict.fromkeys(indices))


def is_content_attribute(normalized_name: str, values: list[bool | float | str]) -> bool:
    """Return whether a column's parsed values are a stable property, such as a brand or a price."""
    sample = next((value for value in values if value != ""), "")
    if isinstance(sample, bool) or _VOLATILE_NAME.fullmatch(normalized_name):
        return False
    if isinstance(sample, str):
        return bool(sample) and not _DATE.match(sample)
    return bool(_NUMERIC_NAME.match(normalized_name))


def parse_embeddings(table: RawTable, index: int, column: Column, ids: list[str]) -> dict[str, str]:
    """Parse cells such as `[0.1, -2]` or `0.1 -2`. `ids` has the id of each row of `column`."""
    embeddings = {}
    expected_length = None
    for id_, code in zip(ids, column.codes.tolist(), strict=True):
        text = column.values[code].strip("[](){} ")
        if is_missing(text):
            continue
        try:
            vector = np.array(text.replace(",", " ").replace(";", " ").split(), float)
        except ValueError:
            vector = np.empty(0)
        expected_length = expected_length or len(vector)
        if not len(vector) or not np.isfinite(vector).all():
            problem = f"{quote_value(column.values[code])}, which is not a list of finite numbers"
        elif not 2 <= len(vector) <= MAX_EMBEDDING_LENGTH:
            problem = f"{len(vector):,} numbers; expected 2 to {MAX_EMBEDDING_LENGTH:,}"
        elif len(vector) != expected_length:
            problem = f"{len(vector):,} numbers, and earlier items have {expected_length:,}"
        else:
            embeddings[id_] = encode_embedding(vector)
            continue
        option = table.format_option("embedding_column", index)
        raise table.build_error(f"{option}: item {id_!r} has {problem}.")
    return embeddings
