"""Claims that rest on the sweeps."""

from itertools import permutations

import numpy as np
import pandas as pd

from tastemap.evaluation.claims.evidence import Evidence
from tastemap.evaluation.claims.verdicts import (
    LEVEL,
    MARGIN,
    SUPPORTED,
    Finding,
    Side,
    check_signal,
    compare_controlled,
    format_interval,
    format_metric,
    join_names,
)
from tastemap.evaluation.statistics import Interval, PairedScores, compute_max_interval
from tastemap.evaluation.studies.sweeps import AS_GIVEN, ORDER

MANIFOLD_METHODS = "isomap", "lle"
SETTING_LABELS = {"n_components": "dimensions", "n_neighbors": "neighbours"}
FEW_DIMENSIONS = 4


def evaluate_order_matters(evidence: Evidence) -> Finding:
    swept = _require_sweeps(evidence, MANIFOLD_METHODS, ORDER)
    changes = [
        (scores, level) for scores in swept.values() for level in scores.names if level != AS_GIVEN
    ]
    leads = [
        scores.estimate_lead([AS_GIVEN], [level], LEVEL / len(changes)) for scores, level in changes
    ]
    change = compute_max_interval([*leads, *(-lead for lead in leads)])
    change = change._replace(low=max(change.low, 0))
    margin = MARGIN * min(scores[AS_GIVEN] for scores in swept.values())
    metric = format_metric(evidence.accuracy)
    methods = join_names([method for method, _ in swept])
    summary = (
        f"permuting rows and columns moves the {metric} of {methods} "
        f"by at most {format_interval(change, 'z.5f')}, where {margin:.4f} would matter"
    )
    finding = Finding(change, f"change in {metric}", summary, changes[0][0].users, margin)
    return _require_signal_for_support(finding, evidence)


def evaluate_sensitive_to_settings(evidence: Evidence) -> Finding:
    swept = _require_sweeps(evidence, MANIFOLD_METHODS, *SETTING_LABELS)
    spreads = {key: _measure_spread(scores, LEVEL / len(swept)) for key, scores in swept.items()}
    method, setting = max(spreads, key=lambda key: spreads[key].value)
    scores = swept[method, setting]
    spread = compute_max_interval(list(spreads.values()))
    best = scores.find_best(scores.names)
    worst = scores.find_worst(scores.names)
    metric = format_metric(scores)
    margin = MARGIN * scores[best]
    summary = (
        f"the widest swing in {metric} is {method}'s, from {scores[best]:.4f} with {best} "
        f"{SETTING_LABELS[setting]} to {scores[worst]:.4f} with {worst}, "
        f"or {format_interval(spread)}, where {margin:.4f} would matter"
    )
    linear = evidence.select_rows("sweep_user_metrics", method="pca", setting="n_components")
    if len(linear):
        swing = np.ptp(PairedScores.from_user_rows(linear, evidence.get_metric(), "level").values)
        summary += f" and pca swings by {swing:.4f}"
    finding = Finding(spread, f"change in {metric}", summary, scores.users, margin)
    return _require_signal_for_support(finding, evidence)


def evaluate_lle_needs_few_dimensions(evidence: Evidence) -> Finding:
    levels = _require_sweeps(evidence, ("lle",), "n_components")["lle", "n_components"].names
    low_levels = [level for level in levels if int(level) <= FEW_DIMENSIONS]
    high_levels = [level for level in levels if level not in low_levels]
    if not high_levels:
        raise evidence.build_not_run(
            "enough users and items for more dimensions", "", [], "run", "--full"
        )
    rows = evidence.select_rows("sweep_user_metrics", method="lle", setting="n_components")
    baselines = evidence.select_baselines(
        int(evidence.select_rows("sweeps", method="lle")["folds"].max())
    )
    scores = PairedScores.from_user_rows(
        pd.concat([rows.assign(method=rows["level"]), baselines]), evidence.get_metric()
    )
    return compare_controlled(
        scores,
        Side(low_levels, f"the best with up to {FEW_DIMENSIONS} dimensions, lle with {{}}"),
        Side(high_levels, "the best with more, lle with {}"),
    )


def _require_sweeps(
    evidence: Evidence, methods: tuple[str, ...], *settings: str
) -> dict[tuple[str, str], PairedScores]:
    """Return the scores of the levels of each (method, setting) sweep."""
    scores = {
        (method, setting): PairedScores.from_user_rows(rows, evidence.get_metric(), "level")
        for method in methods
        for setting in settings
        if len(rows := evidence.select_rows("sweep_user_metrics", method=method, setting=setting))
        if rows["level"].nunique() > 1
    }
    if not scores:
        requirement = f"the sweeps of {' or '.join(methods)}, on more than a handful of users"
        requirement = requirement if len(evidence.select_rows("sweeps")) else "the sweeps"
        raise evidence.build_not_run(requirement, "sweeps", methods, "run", "--full")
    return scores


def _measure_spread(scores: PairedScores, alpha: float) -> Interval:
    """Return an interval for the difference between the best and the worst level."""
    pairs = list(permutations(scores.names, 2))
    spread = compute_max_interval(
        [scores.estimate_lead([level], [other], 2 * alpha / len(pairs)) for level, other in pairs]
    )
    return spread._replace(low=max(spread.low, 0))


def _require_signal_for_support(finding: Finding, evidence: Evidence) -> Finding:
    """If the data is noise, a change in the score does not support a claim."""
    return check_signal(finding, evidence) if finding.verdict == SUPPORTED else finding
