"""Ratings and counts as people write them: 4.5, 4,5, 4/5, 4 stars, ★★★★, 4 - Good."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from tastemap._utils.arrays import Floats
from tastemap._utils.option_names import format_option
from tastemap.ratings.io.options import DecimalMark
from tastemap.ratings.io.values.cells import InvalidValue, is_missing

_NUMBER = re.compile(
    r"(?P<sign>[-+]?) ?(?P<digits>\d[\d.,]*|[.,]\d+)(?P<exponent>e[-+]?\d+)?"
    r" ?(?P<unit>%|(/|out of|of) ?\d+)? ?(stars?|points?|pts|★|(?<= )[-=] [^\d]+)?",
    re.ASCII,
)
_INTEGER = re.compile(r"(-?\d+)?")
_DECIMAL = re.compile(r"(-?\d+(\.\d+)?)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WORDS = {"true": "1", "false": "0", "½": "0.5"}


def _match_number(text: str) -> re.Match[str] | None:
    text = text[:80].casefold().replace("\ufe0f", "")
    text = _WORDS.get(text, text)
    if not text.isascii():
        if not text.strip("★⭐☆½"):
            text = str(text.count("★") + text.count("⭐") + text.count("½") / 2)
        text = unicodedata.normalize("NFKC", re.sub(r"(?<=\d) ?½", ".5", text))
        text = re.sub("[\N{MINUS SIGN}\N{EN DASH}]", "-", text)
    text = re.sub(r"(?<=\d) (?=\d{3}\b)", "", text)  # 1 200
    if text.endswith((")", "-")):  # accounting notation for negative numbers
        text = re.sub(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", text)
    return _NUMBER.fullmatch(text)


def parse_number(text: str, decimal: DecimalMark | None = None) -> float:
    """Return the number, or NaN. `decimal` resolves 1,250 and 1.250; the default is a point."""
    if text.isdecimal():
        return float(text)
    if not (match := _match_number(text)):
        return np.nan
    digits = match["digits"]
    grouped = _GROUPED.fullmatch(digits)
    mark = "," if decimal == "comma" else "."
    is_fraction = match["exponent"] or (mark in digits and _AMBIGUOUS.fullmatch(digits))
    if grouped and not is_fraction:
        digits = digits.replace(grouped[1], "")
    try:
        return float(match["sign"] + digits.replace(",", ".") + (match["exponent"] or ""))
    except ValueError:
        return np.nan


def is_number(text: str) -> bool:
    return not np.isnan(parse_number(text))


def extract_numbers(texts: list[str]) -> Floats:
    numbers = np.array([parse_number(text) for text in texts], dtype=float)
    return np.asarray(numbers[~np.isnan(numbers)])


def find_decimal_marks(texts: Iterable[str]) -> set[DecimalMark]:
    """Return the marks that the unambiguous numbers among `texts` use."""
    marks: set[DecimalMark] = set()
    for text in texts:
        match = None if text.isdecimal() else _match_number(text)
        if match and not _AMBIGUOUS.fullmatch(match["digits"]):
            last_mark = match["digits"].rstrip("0123456789")[-1:]
            if last_mark and match["digits"].count(last_mark) == 1:
                marks.add("point" if last_mark == "." else "comma")
    return marks


def parse_numbers(texts: list[str], decimal: DecimalMark | None, is_count: bool = False) -> Floats:
    """Parse a column's values, with NaN for missing ones. Only in counts may 1.250 be 1250."""
    simple_pattern = _INTEGER if is_count or decimal == "comma" else _DECIMAL
    if all(map(simple_pattern.fullmatch, texts)):
        return np.array([float(text or "nan") + 0.0 for text in texts])  # -0 becomes 0
    matches = {index: match for index, text in enumerate(texts) if (match := _match_number(text))}
    if decimal is None:
        marks = find_decimal_marks(texts)
        for index, match in matches.items():
            if _AMBIGUOUS.fullmatch(match["digits"]) and not match["exponent"]:
                decimal = "point" if "." in match["digits"] else "comma"
                if marks != {decimal} and (decimal == "comma" or marks or is_count):
                    advice = " or ".join(format_option("decimal", m) for m in ("comma", "point"))
                    raise InvalidValue(index, f"may have decimals or thousands. Give {advice}.")
    numbers = np.array([parse_number(text, decimal) for text in texts], dtype=float)
    for index in np.flatnonzero(~np.isfinite(numbers)).tolist():
        if not is_missing(texts[index].strip()):
            raise InvalidValue(index, "is not a number. Correct it, or leave it empty.")
    denominators = {
        re.sub(r"\D", "", match["unit"]) or "100": index
        for index, match in matches.items()
        if match["unit"]
    }
    if len(denominators) > 1:
        first, second, *_ = denominators.values()
        raise InvalidValue(second, f"is not on the scale of {texts[first]!r}. Use one scale.")
    return np.asarray(numbers + 0.0)
