"""The served method's gain over `popular`, for each group of users that was scored."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from tastemap._utils.formatting import format_count
from tastemap.evaluation.backtests import BASELINES
from tastemap.evaluation.claims.verdicts import join_names
from tastemap.evaluation.segments import SEGMENTS
from tastemap.report.results import Overview, filter_rows, to_records
from tastemap.report.style import LIST_METRIC

BETTER = "clearly better"
CHANCE = "may be chance"
WORSE = "clearly worse"
VERDICT_TEMPLATES = {
    WORSE: "its lists are clearly worse than `popular`'s for {}",
    BETTER: "its lists are clearly better than `popular`'s for {}",
    CHANCE: "its gap to `popular` may be chance for {}",
}
"""In the order of the sentences."""


@dataclass(frozen=True)
class Gain:
    users: str
    """The group of users, with their number."""
    group: str | None
    """The name of the backtest segment's users, or None on the folds."""
    scores: dict[str, float]
    """The nDCG of the served method, and then of the baselines that were scored."""
    value: float | None
    low: float | None
    high: float | None

    @property
    def verdict(self) -> str | None:
        """None if `popular` is served, or no gain over it is stored."""
        if self.value is None:
            return None
        if self.low is None or self.high is None or self.low <= 0 <= self.high:
            return CHANCE
        return BETTER if self.low > 0 else WORSE

    @property
    def interval(self) -> str:
        if self.low is None:
            return "too few users for an interval"
        return f"{self.low:+.3f} to {self.high:+.3f}"

    def __str__(self) -> str:
        return (
            f"Gain in nDCG@10 for {self.users}: {self.value:+.3f} ({self.interval}), "
            f"{self.verdict}."
        )


def list_gains(results: Overview) -> list[Gain]:
    """List each backtest segment, and the folds if they chose the method or are the only test."""
    method = results.served_method
    gains = []
    for name, segment in SEGMENTS.items():
        rows = filter_rows(results.backtest, segment=name)
        for row in to_records(filter_rows(rows, method=method)):
            group = segment.users_template.format("users")
            gains.append(_build_gain(row, rows, segment.format_users(row["users"]), group))
    if not gains or "folds" in set(results.served["chosen_by"]):
        rows = filter_rows(results.leaderboard, metric=LIST_METRIC)
        for row in to_records(filter_rows(rows, method=method)):
            users = f"{format_count(row['users'], 'user')} on the folds"
            gains.append(_build_gain(row, rows, users, None))
    return gains


def describe_gains(results: Overview) -> list[str]:
    """Return a sentence for each verdict. Those of the folds count only without a backtest."""
    gains = list_gains(results)
    backtest_gains = [gain for gain in gains if gain.group]
    sentences: list[str] = []
    for verdict, template in VERDICT_TEMPLATES.items():
        groups = [
            gain.group or gain.users for gain in backtest_gains or gains if gain.verdict == verdict
        ]
        if groups:
            text = template.format(join_names(groups))
            if backtest_gains and not sentences:
                text = f"going forward, {text}"
            sentences.append(f"{text[0].upper()}{text[1:]}.")
    return sentences


def _build_gain(row: dict[str, Any], rows: pd.DataFrame, users: str, group: str | None) -> Gain:
    values = dict(zip(rows["method"], rows["value"], strict=True))
    scores = {name: values[name] for name in (row["method"], *BASELINES) if name in values}
    value = None if row["method"] == "popular" else row["gain"]
    return Gain(users, group, scores, value, row["gain_low"], row["gain_high"])
