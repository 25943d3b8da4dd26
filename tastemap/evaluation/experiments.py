"""A/B tests: assignment of users to arms, and statistics that may be read at any time."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tastemap._utils.arrays import Floats

METRICS = "click_rate", "conversion", "revenue_per_user"
ALPHA = 0.05
SPLIT_ALPHA = 0.001
MIN_USERS = 100
"""No winner is named while an arm has fewer users, since the intervals are asymptotic."""
MIXTURE_PRECISION = 8.2 / 10_000
"""Rho squared of the normal mixture. It makes the intervals tightest at about 10,000 users."""
SPLIT_CONCENTRATION = 100
"""The Dirichlet prior's concentration about the configured shares."""


@dataclass(frozen=True)
class Experiment:
    name: str
    shares: Mapping[str, float]
    """Each arm's fraction of the users. The first arm is the control."""

    @classmethod
    def from_weights(cls, name: str, weights: Mapping[str, float]) -> Experiment:
        total = sum(weights.values())
        return cls(name, {arm: weight / total for arm, weight in weights.items()})

    @cached_property
    def arms_json(self) -> str:
        return json.dumps({arm: float(f"{share:.6g}") for arm, share in self.shares.items()})

    def assign_arm(self, user_id: str) -> str:
        """Return the user's arm, which depends only on the id, the name and the shares."""
        digest = hashlib.sha256(f"{self.name}:{user_id}".encode()).digest()
        position = int.from_bytes(digest[:8]) / 2**64
        for arm in sorted(self.shares):
            position -= self.shares[arm]
            if position < 0:
                break
        return arm


class Outcomes(NamedTuple):
    """One arm's totals, with an element for each user who was shown a list."""

    lists: Floats
    clicked_lists: Floats
    converted: Floats
    revenue: Floats


class Estimate(NamedTuple):
    value: float
    variance: float
    """The variance of one user's contribution to `value`."""
    user_count: int


def analyze_experiment(
    shares: Mapping[str, float], outcomes: Mapping[str, Outcomes]
) -> list[dict[str, Any]]:
    """Return a row of the table `experiment_metrics` for each arm and metric.

    Differences share `ALPHA` among all metrics and pairs of arms, so that it bounds the
    probability of ever naming any winner among equal arms.
    """
    user_counts = {arm: len(outcomes[arm].lists) for arm in shares}
    split_p_value = compute_split_p_value(list(user_counts.values()), list(shares.values()))
    is_uneven = split_p_value < SPLIT_ALPHA
    is_decidable = not is_uneven and min(user_counts.values()) >= MIN_USERS
    pair_alpha = ALPHA / (len(METRICS) * math.comb(len(shares), 2))
    control = next(iter(shares))
    rows = []
    for metric in METRICS:
        estimates = {arm: _estimate_metric(outcomes[arm], metric) for arm in shares}
        bounds = (-np.inf, np.inf) if metric == "revenue_per_user" else (0, 1)
        max_difference = bounds[1] - bounds[0]
        for arm, estimate in estimates.items():
            radius = _compute_radius(ALPHA, estimate)
            differences = {
                other: _compare_estimates(estimate, estimates[other], pair_alpha)
                for other in shares
                if other != arm
            }
            difference, difference_low, difference_high = np.clip(
                differences.get(control, [np.nan] * 3), -max_difference, max_difference
            ).tolist()
            row = {
                "arm": arm,
                "is_control": arm == control,
                "share": shares[arm],
                "users": user_counts[arm],
                "lists": int(outcomes[arm].lists.sum()),
                "metric": metric,
                "value": estimate.value,
                "low": float(np.clip(estimate.value - radius, *bounds)),
                "high": float(np.clip(estimate.value + radius, *bounds)),
                "difference": difference,
                "difference_low": difference_low,
                "difference_high": difference_high,
                "is_winner": is_decidable and all(low > 0 for _, low, _ in differences.values()),
                "split_p_value": split_p_value,
                "uneven_split": is_uneven,
            }
            rows.append({name: None if value != value else value for name, value in row.items()})
    return rows


def compute_split_p_value(user_counts: list[int], shares: list[float]) -> float:
    """Return an always-valid p-value for the hypothesis that users are split by `shares`.

    It is the inverse Bayes factor of a Dirichlet-multinomial mixture (Lindon and Malek, 2022).
    """
    log_factor = math.lgamma(SPLIT_CONCENTRATION)
    log_factor -= math.lgamma(SPLIT_CONCENTRATION + sum(user_counts))
    for user_count, share in zip(user_counts, shares, strict=True):
        prior = SPLIT_CONCENTRATION * share
        log_factor += math.lgamma(prior + user_count) - math.lgamma(prior)
        log_factor -= user_count * math.log(share)
    return math.exp(-max(log_factor, 0))


def _estimate_metric(outcomes: Outcomes, metric: str) -> Estimate:
    """Estimate a ratio of sums. The delta method keeps the user as the unit of variance."""
    user_count = len(outcomes.lists)
    if not user_count:
        return Estimate(np.nan, np.nan, 0)
    ones = np.ones(user_count)
    numerators, denominators = {
        "click_rate": (outcomes.clicked_lists, outcomes.lists),
        "conversion": (outcomes.converted, ones),
        "revenue_per_user": (outcomes.revenue, ones),
    }[metric]
    value = float(numerators.sum() / denominators.sum())
    squares = np.square((numerators - value * denominators) / denominators.mean()).sum()
    if metric != "revenue_per_user":  # a pseudo-user at each bound, so that 0 is not certain
        squares += value**2 + (1 - value) ** 2
    return Estimate(value, float(squares / max(user_count - 1, 1)), user_count)


def _compare_estimates(first: Estimate, second: Estimate, alpha: float) -> tuple[float, ...]:
    """Return the difference and its interval.

    A small arm that has seen no large order underestimates its variance, so the pooled variance
    is a floor.
    """
    difference = first.value - second.value
    if np.isnan(difference):
        return np.nan, np.nan, np.nan
    pair = first, second
    pooled = np.average([e.variance for e in pair], weights=[e.user_count for e in pair])
    radius = _compute_radius(alpha, *(e._replace(variance=max(e.variance, pooled)) for e in pair))
    return difference, difference - radius, difference + radius


def _compute_radius(alpha: float, *estimates: Estimate) -> float:
    """Return the radius of the asymptotic confidence sequence of Waudby-Smith et al. (2024).

    With x = user count * `MIXTURE_PRECISION`, it is sqrt((1 + 1/x) * log((1 + x) / alpha^2))
    standard errors. It is NaN if no value has varied yet.
    """
    if not any(estimate.variance > 0 for estimate in estimates):
        return np.nan
    variance = sum(estimate.variance / estimate.user_count for estimate in estimates)
    information = MIXTURE_PRECISION * sum(estimate.user_count for estimate in estimates)
    return math.sqrt(variance * (1 + 1 / information) * math.log((1 + information) / alpha**2))
