"""Selection of the served method: the best by nDCG, with deterministic tie-breaking."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tastemap.evaluation.statistics import PairedScores
from tastemap.evaluation.windows import MIN_BACKTEST_USERS, RETURNING, SESSION
from tastemap.methods.registry import is_servable

TIE_BREAK_ORDER = (
    "atlas", "ease", "graph_filter", "item_knn", "ials", "trending", "cosine", "pearson", "isomap",
    "als", "iterative_pca", "svd", "local_pca", "popular", "eigentaste", "lle", "pca",
)  # fmt: skip
"""The tie-break order, by nDCG on public data sets (docs/backtests.md); then by name."""

Basis = Literal["backtest", "folds", "setting"]


@dataclass(frozen=True)
class Choice:
    method: str
    basis: Basis
    tied: tuple[str, ...] = ()
    """The other candidates that are not significantly worse than the best."""
    previous: str | None = None
    """The method that was being served."""
    users: int = 0
    """The number of users in the comparison."""
    rivals: int = 0
    segment: str = RETURNING
    """The backtest segment that was consulted."""


def select_deciding_segment(scores_by_segment: Mapping[str, PairedScores]) -> str:
    """Return `returning`, unless it has too few users and `session` has enough."""
    is_session = (
        scores_by_segment[RETURNING].users < MIN_BACKTEST_USERS <= scores_by_segment[SESSION].users
    )
    return SESSION if is_session else RETURNING


def choose_method(
    fitted_methods: Sequence[str],
    folds: PairedScores,
    backtest: PairedScores,
    previous: str | None = None,
    segment: str = RETURNING,
) -> Choice:
    """Select one of `fitted_methods`, by nDCG in the backtest or else on the folds.

    `backtest` has the scores of `segment`. The `previous` method stays unless another is
    significantly better.
    """
    candidates = [name for name in fitted_methods if is_servable(name)] or list(fitted_methods)
    previous = previous if previous in candidates else None
    backtested = backtest.filter_scored([previous] if previous else candidates)
    use_backtest = bool(backtested) and backtest.users >= MIN_BACKTEST_USERS
    scores = backtest if use_backtest else folds

    tied = candidates = scores.filter_scored(candidates) or candidates
    if scores.filter_scored(candidates):
        best = scores.find_best(candidates)
        tied = [name for name in candidates if not scores.is_better(best, name)]
    if previous in tied:
        eligible = [previous]
    elif previous in candidates:
        eligible = [name for name in tied if scores.is_better(name, previous)]
    else:
        eligible = tied
    method = min(eligible, key=_get_tie_break_key)
    other_tied = tuple(sorted(set(tied) - {method}, key=_get_tie_break_key))
    basis: Basis = "backtest" if use_backtest else "folds"
    return Choice(method, basis, other_tied, previous, scores.users, len(candidates) - 1, segment)


def _get_tie_break_key(method: str) -> tuple[int, str]:
    return (*TIE_BREAK_ORDER, method).index(method), method
