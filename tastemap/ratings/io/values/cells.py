"""Cells as text, and dictionary-encoded columns, so that each distinct value is converted once."""

import json
import re
import unicodedata
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, SupportsInt

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tastemap._utils.arrays import Bools, Floats, Ints
from tastemap.ratings.ids import Vocabulary, to_id

Arrow = Any
"""A `pyarrow.Array`, `ChunkedArray` or `Table`."""

_MISSING = re.compile(
    r"#?n/?a|n\.a\.|<na>|na[nt]|null|none|nil|\\n|--|[-\u2013\u2014.?]?|unrated|no rating|missing"
    r"|(not|never|(have|did)( not|n.t)) (rated|seen?|watch(ed)?|read|heard|played|tried)( it)?",
    re.IGNORECASE,
)
_INVISIBLE = re.compile("[\0\ufeff\u200b\ud800-\udfff]")


class InvalidValue(Exception):
    """The value at `index` cannot be parsed."""

    def __init__(self, index: SupportsInt, problem: str) -> None:
        self.index = int(index)
        self.problem = problem


def raise_if_any(invalid_mask: Any, problem: str) -> None:
    if invalid_mask.any():
        raise InvalidValue(invalid_mask.argmax(), problem)


def is_missing(text: str) -> bool:
    """Whether a rating, time or genre is absent. This does not apply to ids."""
    return bool(_MISSING.fullmatch(text))


def quote_value(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def strip_formula(text: str) -> str:
    """Return 0123 for ="0123", which exports use to keep leading zeros in a spreadsheet."""
    return re.sub(r'^="(.*)"$', r"\1", text)


def to_text(value: object) -> str:
    """Return the cell stripped and NFC-normalized. Nested values become JSON."""
    if isinstance(value, str):
        if not (value.isascii() and value.isprintable()):
            value = unicodedata.normalize("NFC", _INVISIBLE.sub("", value).replace("\xa0", " "))
        return value.strip()
    if isinstance(value, bytes):
        return to_text(value.decode(errors="backslashreplace"))
    if isinstance(value, list | tuple | set | dict | np.ndarray):
        return json.dumps(value if isinstance(value, dict) else list(value), default=str)
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, Decimal) and value.is_finite():  # without the column's scale, as in 1.00
        value = int(value) if value == int(value) else float(value)
    return "" if pd.isna(value) else to_id(value)


def to_texts(array: Arrow) -> list[str]:
    # Arrow prints float32 3.7 as 3.7, and formats times beyond Python's year 9999.
    if array.type == pa.float32():
        array = array.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_integer(array.type):
        return list(array.cast(pa.string()).fill_null("").to_pylist())
    elif pa.types.is_temporal(array.type) and not pa.types.is_interval(array.type):
        array = array.cast(pa.string())
    cells = array.to_pylist()
    return [cell if type(cell) is str and cell.isdigit() else to_text(cell) for cell in cells]


def to_array(cells: Sequence[object]) -> Arrow:
    """Return a float array if all cells are floats, and otherwise a string array."""
    if set(map(type, cells)) <= {float, type(None)}:
        return pa.array(cells, pa.float64())
    return pa.array(list(map(to_text, cells)), pa.string())


def concatenate_arrays(arrays: list[Arrow]) -> Arrow:
    """Concatenate the arrays, as text if their types differ."""
    if dtype := next((array.type for array in arrays if array.null_count < len(array)), None):
        arrays = [array.cast(dtype) if pa.types.is_null(array.type) else array for array in arrays]
    if len({array.type for array in arrays}) > 1:
        arrays = [Column.from_arrow(array).to_arrow() for array in arrays]
    chunks = [chunk for array in arrays for chunk in getattr(array, "chunks", [array])]
    return pa.chunked_array(chunks, arrays[0].type)


@dataclass(frozen=True, eq=False)
class Column:
    """A dictionary-encoded text column: row `i` holds `values[codes[i]]`."""

    values: list[str]
    codes: Ints

    @classmethod
    def from_arrow(cls, array: Arrow) -> Column:
        if pa.types.is_nested(array.type) or isinstance(array.type, pa.BaseExtensionType):
            array = to_array(array.to_pylist())
        if pa.types.is_null(array.type):
            array = array.cast(pa.string())
        array = pc.dictionary_encode(array)
        if isinstance(array, pa.ChunkedArray):
            array = array.combine_chunks()
        values = [*to_texts(array.dictionary), ""]
        codes = array.indices.cast(pa.int32()).fill_null(len(values) - 1).to_numpy()
        return cls(values, codes).take(slice(None))

    def __getitem__(self, row: SupportsInt) -> str:
        return self.values[int(self.codes[int(row)])]

    def to_arrow(self) -> Arrow:
        return pa.DictionaryArray.from_arrays(self.codes, pa.array(self.values, pa.string()))

    def to_ids(self, known_ids: Container[str] = ()) -> list[str]:
        """Return `values` unchanged, unless every one is written as 12.0 or 12.00 for 12."""
        if all(re.fullmatch(r"(\d+\.0+)?", text) and text not in known_ids for text in self.values):
            return [text.partition(".")[0] for text in self.values]
        return self.values

    def to_vocabulary(self, known_ids: Container[str] = ()) -> tuple[Vocabulary, Ints]:
        """Return the sorted ids, and each row's index into them."""
        ids = self.to_ids(known_ids)
        vocabulary = Vocabulary.from_ids(sorted(set(ids)))
        return vocabulary, vocabulary.get_rows(ids)[self.codes]

    def mask(self, predicate: Callable[[str], object]) -> Bools:
        matches = np.array([bool(predicate(text)) for text in self.values], dtype=bool)
        return matches[self.codes] if matches.any() else np.zeros(len(self.codes), dtype=bool)

    def mask_blank(self) -> Bools:
        return self.mask("".__eq__)

    def take(self, rows: Bools | Ints | slice) -> Column:
        """Select `rows`, and drop the values that no longer occur."""
        codes = self.codes[rows]
        is_used = np.zeros(len(self.values), dtype=bool)
        is_used[codes] = True
        if not is_used[: np.count_nonzero(is_used)].all():
            codes = (np.cumsum(is_used, dtype=np.int32) - 1)[codes]
        return Column([self.values[index] for index in np.flatnonzero(is_used).tolist()], codes)

    def parse(self, parse_values: Callable[[list[str]], Floats]) -> Floats:
        """Parse the distinct values. The index of an `InvalidValue` is translated to a row."""
        try:
            return parse_values(self.values)[self.codes]
        except InvalidValue as error:
            problem = f"{quote_value(self.values[error.index])} {error.problem}"
            raise InvalidValue(np.argmax(self.codes == error.index), problem) from None
