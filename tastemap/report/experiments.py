"""The report's section on A/B tests."""

from typing import Any

import pandas as pd

from tastemap.evaluation.experiments import MIN_USERS
from tastemap.report.results import to_records

METRIC_LABELS = {
    "click_rate": ("click rate", ".1%"),
    "conversion": ("conversion", ".1%"),
    "revenue_per_user": ("revenue per user", ",.2f"),
}
"""Each metric's name in a sentence, and its number format."""


def summarize_experiments(metrics: pd.DataFrame) -> list[dict[str, Any]]:
    """Return each experiment in `experiment_metrics`, with its verdict and its rows by arm."""
    experiments = []
    for _, frame in metrics.groupby(["experiment", "arms"], sort=False):
        rows = to_records(frame)
        arms: dict[str, dict[str, Any]] = {}
        for row in rows:
            arms.setdefault(row["arm"], dict(row))[row["metric"]] = row
        details = {"arms": list(arms.values()), "metrics": METRIC_LABELS}
        experiments.append(rows[0] | details | {"verdict": _describe_verdict(frame)})
    return experiments


def _describe_verdict(frame: pd.DataFrame) -> str:
    if frame["uneven_split"].any():
        return (
            "The split is uneven: the arms' users do not match their shares, so no winner is "
            "named. Check that no arm's requests fail or are cached."
        )
    sentences = [
        f"`{arm}` wins in {' and '.join(METRIC_LABELS[name][0] for name in wins['metric'])}."
        for arm, wins in frame[frame["is_winner"]].groupby("arm")
    ]
    if frame["users"].min() < MIN_USERS:
        return f"No winner yet: each arm needs at least {MIN_USERS} users."
    return " ".join(sentences) or "No winner yet: the differences could be chance."
