"""Paired comparisons with the best method, and the baselines that a winner must beat."""

from typing import Any

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Floats
from tastemap.evaluation.folds import Folds
from tastemap.evaluation.metrics import NDCG, sum_errors_by_user
from tastemap.evaluation.statistics import ALPHA, PairedScores, compute_half_width
from tastemap.methods.registry import is_servable
from tastemap.plugins.fitting import fit_method
from tastemap.ratings.submatrix import ALL
from tastemap.ratings.table import Ratings

MEAN = "(mean)"
BIAS = "(bias)"
POPULAR = "(popular)"


def compare_methods(by_user: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows of `comparisons` for one genre's rows of `user_metrics`."""
    scored = (PairedScores.from_user_rows(by_user, metric) for metric in ("rmse", NDCG))
    return [row for scores in scored if scores.names for row in _compare_with_best(scores)]


def _compare_with_best(scores: PairedScores) -> list[dict[str, Any]]:
    """A method that cannot be served is compared, but is neither the best nor tied with it."""
    eligible = [name for name in scores.names if is_servable(name)]
    winner = scores.find_best(eligible or scores.names)
    best = scores.names.index(winner)
    p_values, levels = scores.corrected
    margins = compute_half_width(np.sqrt(np.diag(scores.covariance)), scores.dof, ALPHA)
    paired_margins = compute_half_width(scores.errors, scores.dof, levels)
    np.fill_diagonal(paired_margins, 0)
    maximum = 1 if scores.metric == NDCG else np.inf
    rows = []
    for index, (method, value) in enumerate(zip(scores.names, scores.values, strict=True)):
        difference = value - scores.values[best]
        row = {
            "method": method,
            "metric": scores.metric,
            "value": value,
            "users": scores.users,
            "best_method": winner if eligible else None,
            "difference": difference,
            "p_value": p_values[best, index],
            "tied_with_best": method in eligible and bool(p_values[best, index] >= ALPHA),
        }
        intervals = [
            ("ci", value, margins[index], 0),
            ("difference", difference, paired_margins[best, index], -maximum),
        ]
        if scores.metric == NDCG and "popular" in scores.names:
            popular_index = scores.names.index("popular")
            row["gain"] = value - scores["popular"]
            intervals.append(("gain", row["gain"], paired_margins[popular_index, index], -maximum))
        for name, center, margin, minimum in intervals:
            if np.isfinite(margin):
                row[f"{name}_low"] = max(center - margin, minimum)
                row[f"{name}_high"] = min(center + margin, maximum)
        rows.append(row)
    return rows


def evaluate_baselines(folds: Folds, fold_number: int) -> pd.DataFrame:
    """Return one fold's rows of `baseline_user_metrics`."""
    fold = folds.get_genre_fold(ALL, fold_number)
    seed = folds.protocol.seed
    scores = {
        POPULAR: fold.evaluator.evaluate_method(fit_method("popular", fold.train, seed, {})).by_user
    }
    frames = [_build_user_rows(fold.evaluator.test, scores)]
    if evaluator := fold.evaluator.rated:
        test = evaluator.test
        bias = fit_method("bias", evaluator.train, seed, {})
        scores = {
            MEAN: sum_errors_by_user(test, np.full(len(test), bias.biases.mean)),
            BIAS: sum_errors_by_user(
                test, np.asarray(evaluator.evaluate_method(bias, lists=False).predicted)
            ),
        }
        frames.append(_build_user_rows(test, scores))
    return pd.concat(frames).assign(fold=fold_number)


def _build_user_rows(test: Ratings, scores: dict[str, dict[str, Floats]]) -> pd.DataFrame:
    return pd.concat(
        pd.DataFrame({"method": name, "user_id": test.users.ids} | by_user)
        for name, by_user in scores.items()
    )
