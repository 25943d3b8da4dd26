"""Lookup of items by title, tolerant of case, accents, punctuation, articles and years."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from tastemap.ratings.catalogue import Catalogue

ARTICLES = "the|an?|l['\u2019]|l[aeo]s?|el|il|i|der|die|das|de[nt]?|het|un[ae]?|eine?|os?|as"
_TRAILING_ARTICLE = re.compile(rf"^([^:]+), ({ARTICLES})\s*(?=$|:)", re.IGNORECASE)
_BRACKETS = re.compile(r"(?<=\S)\s*[(\[]([^()\[\]]*)[)\]]$")
_YEAR = re.compile(r"(?:TV )?((?:18|19|20)\d\d)(?:/[IVX]+|[-\u2013] ?\d*)?")
MAX_TITLE_LENGTH = 300


class Title(NamedTuple):
    """The normalized parts of a title."""

    main: str
    qualifiers: frozenset[str]
    """The text in brackets: an alternative title, a series or an edition."""
    head: str
    """`main` without its subtitle."""
    year: int | None


def parse_title(text: str) -> Title:
    text = text[:MAX_TITLE_LENGTH].strip()
    qualifiers = set()
    year = None
    while bracket := _BRACKETS.search(text):
        if year is None and (year_match := _YEAR.fullmatch(bracket[1])):
            year = int(year_match[1])
        else:
            qualifiers.add(_normalize_title(re.sub(r"(?i)^a\.?k\.?a\.? ", "", bracket[1])))
        text = text[: bracket.start()]
    head = re.split(r": | - ", text)[0]
    return Title(_normalize_title(text), frozenset(qualifiers), _normalize_title(head), year)


def _normalize_title(title: str) -> str:
    """Move a trailing article to the front, and normalize the text."""
    return normalize_text(_TRAILING_ARTICLE.sub(r"\2 \1", title))


def normalize_text(text: str) -> str:
    """Remove case, accents and punctuation. A text without any word keeps its punctuation."""
    text = unicodedata.normalize("NFKD", text).casefold()
    text = re.sub("[\u0300-\u036f]", "", text).replace("&", " and ")
    return " ".join(re.findall(r"\w+", re.sub(r"(?<!\bl)['\u2019]", "", text))) or text


def _make_key(normalized_title: str) -> str:
    """Remove spaces and a leading article, so that `The Spider Man` matches `Spiderman`."""
    return re.sub(r"^(the|an?) | ", "", normalized_title)


class TitleIndex:
    """An item with no title is indexed by its id. Ties are listed in the order of `ids`."""

    def __init__(self, catalogue: Catalogue, ids: Iterable[str]) -> None:
        self._titles = {id_: catalogue.get_title(id_) for id_ in ids}
        columns = {name.casefold(): cells for name, cells in catalogue.columns.items()}
        self._years = columns.get("year") or columns.get("release_year") or {}

    def match(self, text: str, year: int | None = None) -> list[str]:
        """Return the ids of the items with this title. More than one means it is ambiguous."""
        exact_ids = self._ids_by_title.get(text.strip().casefold(), [])
        if exact_ids and year is None:
            return exact_ids
        query = parse_title(text)
        year = query.year or year
        titles = self.parsed_titles
        # Qualifiers that differ on both sides distinguish items, as sizes or editions do.
        key_ids = [
            id_
            for id_ in self._find_ids("main", query.main)
            if not (query.qualifiers and titles[id_].qualifiers)
            or query.qualifiers & titles[id_].qualifiers
        ]
        main_ids = [id_ for id_ in key_ids if titles[id_].main == query.main]
        alternative_ids = self._find_ids("qualifier", query.main) + [
            id_
            for qualifier in sorted(query.qualifiers)
            for id_ in self._find_ids("main", qualifier)
        ]
        tiers = [exact_ids, main_ids, key_ids, alternative_ids]
        if year is None:
            return next(filter(None, tiers), [])
        # Release years differ by one between sites, but an inexact title needs the exact year.
        head_ids = self._find_ids("head", query.main) + self._find_ids("main", query.head)
        attempts = (
            ({year}, tiers),
            ({year - 1, year + 1}, [exact_ids, main_ids, alternative_ids]),
            ({year}, [head_ids]),
            ({None}, tiers),
        )
        for years, candidate_lists in attempts:
            for ids in candidate_lists:
                if matches := [id_ for id_ in dict.fromkeys(ids) if titles[id_].year in years]:
                    return matches
        return []

    def resolve(self, texts: Sequence[str], years: Sequence[int | None] = ()) -> list[list[str]]:
        """Return the ids that each text may mean. An id wins, unless most texts are titles.

        So among titles `300` is the film, and among ids it is item 300.
        """
        id_matches = [[text] if text in self._titles else [] for text in texts]
        if all(id_matches):
            return id_matches
        title_matches = map(self.match, texts, years or [None] * len(texts), strict=True)
        matches = list(zip(id_matches, title_matches, strict=True))
        title_count = sum(bool(by_title) for by_id, by_title in matches if not by_id)
        if 2 * title_count >= len(texts):
            return [by_title or by_id for by_id, by_title in matches]
        return [by_id or by_title for by_id, by_title in matches]

    @cached_property
    def _ids_by_title(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for id_, title in self._titles.items():
            index.setdefault(title.casefold(), []).append(id_)
        return index

    @cached_property
    def parsed_titles(self) -> dict[str, Title]:
        titles = {id_: parse_title(title) for id_, title in self._titles.items()}
        for id_, year in self._years.items():
            if id_ in titles and titles[id_].year is None and _YEAR.fullmatch(str(year)):
                titles[id_] = titles[id_]._replace(year=int(str(year)[:4]))
        return titles

    @cached_property
    def _ids_by_part(self) -> dict[tuple[str, str], list[str]]:
        index: dict[tuple[str, str], list[str]] = {}
        for id_, title in self.parsed_titles.items():
            qualifiers = [("qualifier", qualifier) for qualifier in title.qualifiers]
            for part, text in ("main", title.main), ("head", title.head), *qualifiers:
                index.setdefault((part, _make_key(text)), []).append(id_)
        return index

    def _find_ids(self, part: str, text: str) -> list[str]:
        return self._ids_by_part.get((part, _make_key(text)), [])
