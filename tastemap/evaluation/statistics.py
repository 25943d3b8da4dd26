"""Confidence intervals and paired tests. Users are resampled, as their ratings are dependent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from tastemap._utils.arrays import Floats

ALPHA = 0.05
RELATIVE_TOLERANCE = 1e-6
"""Methods compute in float32, so a smaller relative difference is rounding error."""
SUMS = {
    "rmse": ("squared_error", "ratings"),
    "mae": ("absolute_error", "ratings"),
    "ndcg@10": ("ndcg", "lists"),
}
"""The per-user numerator and denominator columns of each metric."""


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    def __neg__(self) -> Interval:
        return Interval(-self.value, -self.high, -self.low)


def compute_max_interval(intervals: Sequence[Interval]) -> Interval:
    """Return an interval for the maximum of several quantities, from simultaneous intervals."""
    return Interval(*np.max(intervals, axis=0).tolist())


def compute_min_interval(intervals: Sequence[Interval]) -> Interval:
    return Interval(*np.min(intervals, axis=0).tolist())


class Estimate(NamedTuple):
    value: float
    standard_error: float
    users: int

    @classmethod
    def from_user_sums(cls, statistic: Callable[..., Floats], *sums: Floats) -> Estimate:
        """Estimate a function of totals, given each user's contribution to each total."""
        value, deviations = compute_jackknife(statistic, *sums)
        return cls(float(value), float(np.linalg.norm(deviations)), len(deviations))

    def to_interval(self, alpha: float) -> Interval:
        margin = float(compute_half_width(self.standard_error, self.users - 1, alpha))
        return Interval(self.value, self.value - margin, self.value + margin)

    def subtract_estimate(self, other: Estimate) -> Estimate:
        """Return the difference from an independent estimate."""
        error = float(np.hypot(self.standard_error, other.standard_error))
        return Estimate(self.value - other.value, error, min(self.users, other.users))


def compute_jackknife(statistic: Callable[..., Floats], *sums: Floats) -> tuple[Floats, Floats]:
    """The statistic of the totals over the first axis, and its leave-one-user-out deviations.

    The deviations are scaled so that their products sum to the covariance.
    """
    totals = [user_sums.sum(axis=0) for user_sums in sums]
    size = len(sums[0])
    with np.errstate(divide="ignore", invalid="ignore"):
        leave_one_out = statistic(
            *(total - user_sums for total, user_sums in zip(totals, sums, strict=True))
        )
        deviations = (leave_one_out - leave_one_out.sum(axis=0) / size) * np.sqrt(
            1 - 1 / max(size, 1)
        )
        return statistic(*totals), deviations


def compute_half_width(error: Floats | float, dof: float, alpha: Floats | float) -> Floats:
    """Return the half-width of a two-sided t interval; infinite if there are too few users."""
    margin = -stdtrit(dof, alpha / 2) * error
    return np.where(np.isnan(margin), np.inf, margin)


def apply_holm_correction(p_values: Floats) -> tuple[Floats, Floats]:
    """Return Holm's adjusted p-values, and the level at which each hypothesis is tested.

    Hypotheses after the first accepted one share its level, so a p-value is under its level
    exactly when the adjusted one is under `ALPHA`.
    """
    order = np.argsort(p_values, kind="stable")
    remaining_counts = np.arange(len(order), 0, -1)
    adjusted = np.minimum(np.maximum.accumulate(p_values[order] * remaining_counts), 1)
    levels = ALPHA / np.maximum(remaining_counts, np.count_nonzero(adjusted >= ALPHA))
    inverse_order = np.argsort(order)
    return adjusted[inverse_order], levels[inverse_order]


@dataclass(frozen=True)
class PairedScores:
    """Several methods' values of one metric, with their covariance over users."""

    metric: str
    names: list[str]
    values: Floats
    covariance: Floats
    users: int
    dof: float
    """Degrees of freedom: Kish's effective number of users, less one."""

    @classmethod
    def from_user_rows(cls, by_user: pd.DataFrame, metric: str, by: str = "method") -> PairedScores:
        """Aggregate rows of per-user sums. A candidate that lacks the metric is omitted."""
        rows = by_user.reindex(columns=["user_id", by, *SUMS[metric]])
        total, count = rows[list(SUMS[metric])].to_numpy(float, na_value=np.nan).T
        has_metric = (count > 0) & ~np.isnan(total)
        user, users = pd.factorize(rows["user_id"][has_metric])
        column, names = pd.factorize(rows[by][has_metric])
        shape = (len(users), len(names))
        cell = user * len(names) + column
        totals, counts = (
            np.bincount(cell, values_by_row[has_metric], np.prod(shape)).reshape(shape)
            for values_by_row in (total, count)
        )
        power = 0.5 if metric == "rmse" else 1
        values, deviations = compute_jackknife(
            lambda t, c: (t.clip(0) / c) ** power, totals, counts
        )
        effective = counts.sum(axis=0) ** 2 / (counts**2).sum(axis=0)
        dof = float(effective.min(initial=len(users))) - 1
        return cls(metric, list(names), values, deviations.T @ deviations, len(users), dof)

    def __getitem__(self, name: str) -> float:
        return float(self.values[self.names.index(name)])

    @property
    def sign(self) -> int:
        """1 if more is better, else -1."""
        return 1 if self.metric == "ndcg@10" else -1

    def filter_scored(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in self.names]

    def find_best(self, names: Sequence[str]) -> str:
        return max(names, key=lambda name: self.sign * self[name])

    def find_worst(self, names: Sequence[str]) -> str:
        return min(names, key=lambda name: self.sign * self[name])

    @property
    def errors(self) -> Floats:
        """The standard error of each pair's difference."""
        variances = np.diag(self.covariance)
        paired = variances[:, None] + variances - 2 * self.covariance
        return np.asarray(np.sqrt(paired.clip(0) + (RELATIVE_TOLERANCE * self.values.max()) ** 2))

    @property
    def p_values(self) -> Floats:
        """Each pair's uncorrected p-value for a difference of zero; 1 where it is undefined."""
        with np.errstate(invalid="ignore"):
            t = np.abs(self.values[:, None] - self.values) / self.errors
        return np.asarray(np.nan_to_num(2 * stdtr(self.dof, -t), nan=1))

    @cached_property
    def corrected(self) -> tuple[Floats, Floats]:
        """Holm's p-value and level for each pair, over all pairs, as any method might win."""
        size = len(self.names)
        pairs = np.triu_indices(size, 1)
        p_values = np.ones((size, size))
        levels = np.full((size, size), ALPHA)
        p_values[pairs], levels[pairs] = apply_holm_correction(self.p_values[pairs])
        p_values[pairs[::-1]] = p_values[pairs]
        levels[pairs[::-1]] = levels[pairs]
        return p_values, levels

    def is_better(self, method: str, other: str) -> bool:
        """Return whether `method` is significantly better than `other`, after Holm's correction."""
        p_value = self.corrected[0][self.names.index(method), self.names.index(other)]
        return bool(p_value < ALPHA and self.sign * (self[method] - self[other]) > 0)

    def estimate_lead(
        self, methods: Sequence[str], rivals: Sequence[str], alpha: float
    ) -> Interval:
        """Return an interval for the gain of the best of `methods` over the best of `rivals`.

        The bounds come from Bonferroni intervals for every pair across the two groups, so they
        hold although the best of each is not known in advance.
        """
        rows, columns = ([self.names.index(name) for name in side] for side in (methods, rivals))
        gains = self.sign * (self.values[rows, None] - self.values[columns])
        margin = compute_half_width(
            self.errors[np.ix_(rows, columns)], self.dof, alpha / gains.size
        )
        return Interval(
            float(gains.min(axis=1).max()),
            float((gains - margin).max(axis=0).min()),
            float((gains + margin).min(axis=1).max()),
        )
