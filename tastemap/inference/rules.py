"""Business rules: which items a list may hold, and how varied it is."""

from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from tastemap._utils.arrays import Bools
from tastemap.errors import TastemapError, resolve_name
from tastemap.inference.conditions import Condition, Where, parse_conditions
from tastemap.inference.item_lookup import ItemLookup, to_list
from tastemap.ratings.ids import to_id


class FilterResult(NamedTuple):
    mask: Bools | None
    """A mask over the items, or None if all pass."""
    unknown: list[str]
    """The names in `only` or `exclude` that match no item."""


@dataclass(frozen=True)
class Rules:
    genres: tuple[str, ...] = ()
    """An item needs any one of them."""
    exclude: tuple[str, ...] = ()
    only: tuple[str, ...] | None = None
    where: tuple[Condition, ...] = ()
    diversity: float | None = None
    """None uses the data set's value."""

    @classmethod
    def from_arguments(
        cls,
        genre: object = None,
        exclude: object = None,
        only: object = None,
        where: Where = None,
        diversity: float | None = None,
    ) -> Rules:
        """Parse user arguments. `genre`, `exclude` and `only` each take one name or several."""
        if diversity is not None and not (isinstance(diversity, Real) and 0 <= diversity <= 1):
            raise TastemapError(f"diversity must be a number from 0 to 1, not {diversity!r}.")
        return cls(
            _to_names(genre),
            _to_names(exclude),
            None if only is None else _to_names(only),
            () if where is None else parse_conditions(where),
            diversity,
        )

    def filter_items(self, items: ItemLookup) -> FilterResult:
        if not (self.genres or self.exclude or self.where) and self.only is None:
            return FilterResult(None, [])
        mask = np.ones(len(items.vocabulary), dtype=bool)
        if self.genres:
            mask &= _match_genres(items, self.genres)
        for condition in self.where:
            mask &= _match_condition(items, condition)
        excluded_rows, unknown = items.match_names(self.exclude)
        mask[excluded_rows] = False
        if self.only is not None:
            only_rows, unknown_in_only = items.match_names(self.only)
            mask &= np.bincount(only_rows, minlength=len(mask)) > 0
            unknown += unknown_in_only
        return FilterResult(mask, unknown)


def _to_names(names: object) -> tuple[str, ...]:
    return tuple(map(to_id, to_list(names)))


def _match_genres(items: ItemLookup, names: tuple[str, ...]) -> Bools:
    mask = np.zeros(len(items.vocabulary), dtype=bool)
    for name in names:
        mask[items.genres[resolve_name("genre", name, items.genres)]] = True
    return mask


def _match_condition(items: ItemLookup, condition: Condition) -> Bools:
    if condition.column.casefold() in ("genre", "genres") and condition.operator in ("=", "!="):
        has_genre = _match_genres(items, _to_names(condition.values))
        return has_genre if condition.operator == "=" else ~has_genre
    return condition.match_cells(items.get_column(condition.column))
