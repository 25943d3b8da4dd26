"""The data that is sent once to each worker, and split into genres and folds on demand."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache, partial
from typing import Any

from tastemap.errors import CannotFit
from tastemap.evaluation.scoring import GenreFold
from tastemap.evaluation.splits import Fold, SplitSettings, Splitter
from tastemap.ratings.submatrix import Thresholds, build_submatrix
from tastemap.ratings.table import Ratings

MAX_CACHED_RATINGS = 2_000_000
"""Up to this many ratings, every submatrix and its graph stay cached between tasks."""


@dataclass(frozen=True, eq=False)
class Folds:
    splitter: Splitter
    thresholds: Thresholds

    def __getstate__(self) -> dict[str, Any]:
        return {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}

    def __len__(self) -> int:
        return len(self.ratings)

    @property
    def ratings(self) -> Ratings:
        return self.splitter.ratings

    @property
    def protocol(self) -> SplitSettings:
        return self.splitter.protocol

    @cached_property
    def get_submatrix(self) -> Callable[[str], Ratings]:
        """A genre's submatrix of all ratings."""
        cut = partial(build_submatrix, self.ratings, thresholds=self.thresholds)
        return lru_cache(64 if len(self) <= MAX_CACHED_RATINGS else 1)(cut)

    @cached_property
    def get_full_fold(self) -> Callable[[int], Fold]:
        return lru_cache(5 if 5 * len(self) <= MAX_CACHED_RATINGS else 1)(self.splitter.build_fold)

    @cached_property
    def get_genre_fold(self) -> Callable[[str, int], GenreFold]:
        """A genre's part of a fold. Only the latest is kept, so order tasks by genre and fold."""
        get_fold = self.get_full_fold
        thresholds = self.thresholds
        seed = self.protocol.seed
        return lru_cache(1)(
            lambda genre, n: GenreFold.from_fold(get_fold(n), genre, thresholds, seed)
        )

    def clear_cache(self) -> None:
        """Free the cached folds, each of which is as large as the data set."""
        for name in ("get_full_fold", "get_genre_fold"):
            vars(self).pop(name, None)


def try_task[D, T, R](function: Callable[[D, T], R], data: D, task: T) -> R | CannotFit:
    """Return `CannotFit` instead of raising it, so that the other tasks continue."""
    try:
        return function(data, task)
    except CannotFit as error:
        return error.with_traceback(None)
