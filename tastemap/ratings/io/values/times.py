"""Times as seconds since 1970 in UTC. Arrow, pandas and dateutil parse the written dates."""

import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import get_args

import dateutil.parser
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from tastemap._utils.arrays import Floats
from tastemap._utils.option_names import format_option
from tastemap.ratings.io.options import DateOrder
from tastemap.ratings.io.values.cells import (
    Arrow,
    Column,
    InvalidValue,
    is_missing,
    quote_value,
    raise_if_any,
    to_texts,
)

_UNITS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SPREADSHEET_EPOCH_DAY = 25_569
_YEARS = 1, 1980, 1995, 2100, 10_000
_YEAR_START = {year: np.datetime64(f"{year:04}", "s").astype(float) for year in _YEARS}
_NUMBER = re.compile(r"-?\d+([.,]\d*)?([eE]\+?\d+)?", re.ASCII)
_GROUPED_NUMBER = re.compile(r"\d{1,3}([,. \u202f]\d{3}){2,}", re.ASCII)
# Libraries choose the order of day and month for each value. Here one order holds for the column.
_YEAR_LAST = re.compile(r"(?<![\d:/.-])(\d\d?)([-/. ]) ?(\d\d?)(?:\2|,) ?(\d{4}|\d\d)(?![\d:])")
_ISO_DATE = re.compile(r"(19|20)\d\d-\d\d-\d\d")
_ZONE_HOURS = {"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "EST": -5, "EDT": -4}
_ZONE_HOURS |= {"CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONE_OFFSETS = {name: 3600 * hours for name, hours in _ZONE_HOURS.items()}


@lru_cache(maxsize=4096)
def is_date(text: str) -> bool:
    """Whether `text` is a written date with at least a month and a plausible year."""
    if not np.isnan(_parse_epoch(text)):
        return False
    if _YEAR_LAST.match(text) or _ISO_DATE.match(text):  # also if invalid, so that it is reported
        return True
    seconds, has_day = _parse_date(text)
    return -2.3e9 < seconds < _YEAR_START[2100] and (has_day or len(text) >= 7)


def is_time(text: str) -> bool:
    """Whether `text` is a date, or a number that is too large for a rating or a small id."""
    return _parse_epoch(text) >= 1e7 or is_date(text)


def parse_times(array: Arrow, date_order: DateOrder | None = None) -> Floats:
    """Return each row's time, or NaN. A time without a zone is UTC."""
    try:
        if (seconds := _cast_times(array)) is not None:
            return seconds
    except InvalidValue as error:
        (text,) = to_texts(array.slice(error.index, 1))
        raise InvalidValue(error.index, f"{quote_value(text)} {error.problem}") from None
    return Column.from_arrow(array).parse(partial(_parse_texts, date_order=date_order))


def parse_times_of_day(texts: list[str]) -> Floats:
    """Return the seconds since midnight, with 0 for a missing value."""
    dated = ["1970-01-01 " + ("" if is_missing(text) else text) for text in texts]
    seconds = _parse_with_format(dated, "mixed")
    raise_if_any(np.isnan(seconds), "is not a time of day, such as 18:30.")
    return seconds


def has_date_order(text: str) -> bool:
    return bool(_YEAR_LAST.search(text))


def find_date_orders(texts: list[str]) -> dict[DateOrder, int]:
    """Return each order that a day above 12 proves, with the index of its first such date."""
    orders: dict[DateOrder, int] = {}
    for index, match in enumerate(map(_YEAR_LAST.search, texts)):
        if match and max(int(match[1]), int(match[3])) > 12:
            orders.setdefault("day-first" if int(match[1]) > 12 else "month-first", index)
    return orders


def _raise_if_invalid(invalid_mask: object) -> None:
    option = format_option("time_column", "none")
    raise_if_any(invalid_mask, f"is not a date or time. Correct it, or ignore times: {option}.")


def _cast_times(array: Arrow) -> Floats | None:
    """Convert typed times, numbers and ISO 8601 with Arrow. Return None for other text."""
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("s"))
    if pa.types.is_timestamp(array.type):
        seconds = _to_floats(array.cast(pa.int64())) / _UNITS_PER_SECOND[array.type.unit]
        _raise_if_invalid((seconds < _YEAR_START[1]) | (seconds >= _YEAR_START[10_000]))
        return np.asarray(seconds)
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        return _convert_numbers(_to_floats(array))
    if array.type in (pa.string(), pa.large_string()):
        if pc.any(is_blank := pc.equal(array, "")).as_py():
            array = pc.if_else(is_blank, None, array)
        for dtype in pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC"):
            with suppress(pa.ArrowInvalid):
                array[:100].cast(dtype)  # a cast of the whole column fails slowly
                return _cast_times(array.cast(dtype))
    return None


def _to_floats(array: Arrow) -> Floats:
    return np.asarray(array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _parse_epoch(text: str) -> float:
    if _GROUPED_NUMBER.fullmatch(text):
        return float(re.sub(r"\D", "", text))
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else np.nan


def _convert_numbers(numbers: Floats) -> Floats:
    """Infer the unit from the median, and require every number to fit that unit."""
    if not (positive := numbers[numbers > 0]).size:
        return numbers
    median = np.quantile(positive[:: len(positive) // 10_000 + 1], 0.5, method="higher")
    if len(positive) < len(numbers) and positive.min() >= 1900:
        numbers = np.where((numbers == 0) | (numbers == -1), np.nan, numbers)  # no time
    # DDMMYYYY and MMDDYYYY are indistinguishable, and lose their leading zeros.
    if 1_011_900 <= median <= 31_122_099 and (abs(positive % 10_000 - 2000) <= 100).all():
        raise_if_any(numbers > 0, "needs separators, or the year first.")
    for length, pattern in (4, "%Y"), (8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S"):
        if 1900 <= median / 10 ** (length - 4) < 2100 and (length > 4 or positive.min() > 1800):
            codes, distinct = pd.factorize(numbers, use_na_sentinel=False)
            texts = [f"{number:.0f}" for number in distinct]
            texts = [text if len(text) == length else "" for text in texts]
            seconds = _parse_with_format(texts, pattern)[codes]
            invalid_mask = np.isnan(seconds) & ~np.isnan(numbers)
            if 2 * invalid_mask.sum() <= len(positive):  # otherwise they are epochs
                _raise_if_invalid(invalid_mask)
                return np.asarray(seconds)
    invalid_days = (numbers < 20_000) | (numbers >= 80_000)  # spreadsheet days, 1954 to 2119
    if 20_000 <= median < 80_000 and invalid_days.sum() <= 1 + len(positive) // 10:
        _raise_if_invalid(invalid_days)
        return np.asarray(np.round((numbers - _SPREADSHEET_EPOCH_DAY) * 86_400))
    if positive.max() >= 1e11:  # milliseconds, microseconds or nanoseconds
        numbers = numbers / 1e3 ** np.searchsorted([1e11, 1e14, 1e17], abs(numbers), side="right")
    # Among recent epochs, one from the 1970s is truncated.
    first_year, last_year = (1980, 2100) if median >= _YEAR_START[1995] else (1, 10_000)
    _raise_if_invalid((numbers < _YEAR_START[first_year]) | (numbers >= _YEAR_START[last_year]))
    return numbers


def _parse_texts(texts: list[str], date_order: DateOrder | None) -> Floats:
    numbers = np.array(list(map(_parse_epoch, texts)), dtype=float)
    seconds = _convert_numbers(numbers.copy())
    is_absent = [is_missing(text) or text.startswith("0000-00-00") for text in texts]
    is_written = np.isnan(numbers) & ~np.array(is_absent, dtype=bool)
    if not is_written.any():
        return seconds
    to_year_first = partial(_put_year_first, date_order or _require_date_order(texts))
    dates = [_YEAR_LAST.sub(to_year_first, texts[i][:80], 1) for i in np.flatnonzero(is_written)]
    seconds[is_written] = _parse_dates(dates)
    _raise_if_invalid(is_written & np.isnan(seconds))
    # Among written dates, 0 is no time and a small number is a truncated date.
    is_small = (numbers < 20_000) | (~is_written & (seconds < _YEAR_START[1980]))
    _raise_if_invalid(is_small & (numbers != 0))
    seconds[numbers == 0] = np.nan
    return seconds


def _require_date_order(texts: list[str]) -> DateOrder:
    orders = find_date_orders(texts)
    if len(orders) > 1:
        conflict = f"{texts[orders['day-first']]!r} has the day first"
        problem = f"has the month first, but {conflict}. Write all dates one way."
        raise InvalidValue(orders["month-first"], problem)
    for index, match in enumerate(() if orders else map(_YEAR_LAST.search, texts)):
        if match and int(match[1]) != int(match[3]):
            advice = " or ".join(format_option("date_order", o) for o in get_args(DateOrder))
            raise InvalidValue(index, f"may have the day or the month first. Give {advice}.")
    return next(iter(orders), "day-first")


def _put_year_first(date_order: DateOrder, match: re.Match[str]) -> str:
    year = match[4]
    if len(year) == 2:
        year = ("19" if year > "68" else "20") + year
    month, day = match.group(3, 1) if date_order == "day-first" else match.group(1, 3)
    return f"{year}-{month:0>2}-{day:0>2}" if int(month) <= 12 else "invalid"


def _parse_dates(texts: list[str]) -> Floats:
    """Parse in bulk with the format of the first date, and the remaining dates one by one."""
    seconds = np.full(len(texts), np.nan)
    with warnings.catch_warnings(action="ignore"), suppress(ValueError, OverflowError):
        pattern = guess_datetime_format(texts[0]) or ""
        if "%d" in pattern and "%Y" in pattern and not re.search("%d.%m|GMT|UTC|%Z", pattern):
            seconds = _parse_with_format(texts, pattern)
    has_day = ~np.isnan(seconds)
    for index in np.flatnonzero(~has_day):
        seconds[index], has_day[index] = _parse_date(texts[index])
    # Among full dates, a month without a day is a truncated date.
    return np.where(has_day | ~has_day.any(), seconds, np.nan)


def _parse_date(text: str) -> tuple[float, bool]:
    """Return the time, or NaN if it has no year or month, and whether it has a day."""
    # JavaScript writes "GMT+0100 (zone name)", whose sign dateutil would invert as POSIX does.
    text = re.sub(r"(GMT|UTC)(?=[-+]\d)| \([\w ]+\)$", "", text[:80])
    defaults = datetime(1904, 1, 1, tzinfo=UTC), datetime(1908, 3, 2, tzinfo=UTC)
    parse = partial(dateutil.parser.parse, text, tzinfos=_ZONE_OFFSETS | {"UTC": 0})
    try:
        with warnings.catch_warnings(action="error"):  # an unknown zone is only a warning
            first, second = (parse(default=default) for default in defaults)
        if (first.year, first.month) == (second.year, second.month) and first.year > 1000:
            return first.replace(tzinfo=first.tzinfo or UTC).timestamp(), first.day == second.day
    except ValueError, ArithmeticError, Warning:
        pass
    return np.nan, False


def _parse_with_format(texts: list[str], pattern: str) -> Floats:
    with warnings.catch_warnings(action="ignore"):
        timestamps = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True)
    return _to_floats(pa.array(timestamps.as_unit("us")).cast(pa.int64())) / 1e6
