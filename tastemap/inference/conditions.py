"""Conditions on the columns of the items table, such as `in_stock=true` or `price<20`."""

import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Bools
from tastemap.errors import TastemapError, resolve_name
from tastemap.inference.item_lookup import to_list
from tastemap.ratings.ids import to_id

Value = bool | int | float | str | None
Where = Mapping[str, Any] | str | Iterable[str] | None
"""Texts such as `price<20`, or a mapping of column to value, list or {operator: value}."""

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
OPERATORS = "=", "!=", *ORDERINGS
TEXT_FORM = re.compile(r"([^=!<>]+)(?:(!=|<=|>=|<|>)|==?)(.*)", re.S)
DATE = r"\d{4}-\d\d(?:-\d\d|$)"
FLAGS = {"true": True, "yes": True, "false": False, "no": False}


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str
    values: tuple[Value, ...]
    """`=` holds for any of them, and `!=` for none. None stands for an empty cell."""

    def match_cells(self, cells: pd.Series[Any]) -> Bools:
        """Test the cells of an `ItemLookup` column. An empty cell fails every ordering."""
        is_text = cells.dtype.kind not in "biuf"
        if self.operator in ORDERINGS:
            if is_text:
                self._check_dates(cells)
            matches = ORDERINGS[self.operator](cells, self._convert_value(self.values[0], cells))
            return np.asarray(matches.to_numpy(bool, na_value=False))
        values = [self._convert_value(value, cells) for value in self.values if value is not None]
        booleans = {FLAGS[value] for value in values if value in FLAGS}
        if is_text and booleans:
            if cells.notna().any() and not cells.isin(FLAGS).any():
                raise self._make_text_error(cells, "true or false")
            values += [word for word, boolean in FLAGS.items() if boolean in booleans]
        matches_null = cells.isna().to_numpy() & (None in self.values)
        equal = cells.isin(values).to_numpy(bool) | matches_null
        if cells.dtype.kind in "iuf" and any(value is True for value in values):
            equal |= (cells > 0).to_numpy(bool, na_value=False)  # `stock=true` on a count
        return np.asarray(equal if self.operator == "=" else ~equal)

    def _check_dates(self, cells: pd.Series[Any]) -> None:
        """Reject text other than ISO dates, whose lexical order would put 100 below 20."""
        if not cells.dropna().str.match(DATE).all():
            raise self._make_text_error(cells, "numbers, or dates such as 2026-03-01")
        if cells.notna().any() and not re.match(rf"\d{{4}}$|{DATE}", to_id(self.values[0])):
            raise TastemapError(
                f"The column {self.column!r} holds dates. Compare it with one like 2026-03-01."
            )

    def _make_text_error(self, cells: pd.Series[Any], expected: str) -> TastemapError:
        """Name the cell that most likely caused the column to be read as text."""
        texts = cells.dropna()
        non_numeric = texts[~texts.str.match(DATE) & ~texts.str.fullmatch(r"[-$€£\d., ]+")]
        ambiguous = texts[texts.str.fullmatch(r"\D*\d{1,3}[.,]\d{3}\D*")]
        example = [*non_numeric, *texts][0]
        hint = "Correct the items table."
        if non_numeric.empty and not ambiguous.empty:
            example = ambiguous.iloc[0]
            hint = "Give --decimal comma or --decimal point."
        return TastemapError(
            f"This condition needs {expected}, but the column {self.column!r} was read as text: "
            f"it holds {example!r}. {hint}"
        )

    def _convert_value(self, value: Value, cells: pd.Series[Any]) -> Any:
        text = to_id(value).strip().casefold()
        kind = cells.dtype.kind
        if isinstance(value, bool):
            text = str(value).lower()
        if kind not in "biuf":
            return text
        try:
            return FLAGS[text] if text in FLAGS else float(text)
        except ValueError:
            expected = "true or false" if kind == "b" else "numbers"
            raise TastemapError(
                f"The column {self.column!r} holds {expected}, and {value!r} is not of that kind."
            ) from None


def parse_conditions(where: Where) -> tuple[Condition, ...]:
    """Parse a conjunction. Several `column=value` texts for one column accept any of the values."""
    if isinstance(where, Mapping):
        return tuple(chain.from_iterable(_parse_column(str(name), where[name]) for name in where))
    comparisons: list[Condition] = []
    equalities: dict[str, list[Value]] = {}
    for text in to_list(where):
        if not (match := TEXT_FORM.fullmatch(str(text))):
            raise TastemapError(f"{text!r} is not a condition, such as in_stock=true or price<20.")
        column = match[1].strip()
        value = match[3].strip() or None
        if match[2]:
            comparisons += _parse_column(column, {match[2]: value})
        else:
            equalities.setdefault(column, []).append(value)
    return *comparisons, *parse_conditions(equalities)


def _parse_column(column: str, criteria: object) -> Iterator[Condition]:
    operands = criteria if isinstance(criteria, Mapping) else {"=": criteria}
    for name, operand in operands.items():
        values = (None,) if operand is None else tuple(map(_to_value, to_list(operand)))
        symbol = resolve_name("operator", str(name), OPERATORS)
        if symbol in ORDERINGS and (len(values) != 1 or values[0] is None):
            raise TastemapError(f"`{column} {symbol}` needs one value to compare with.")
        yield Condition(column, symbol, values)


def _to_value(value: object) -> Value:
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, Value) else str(value)
