"""Rating error and ranking quality, kept per user for paired comparisons."""

import re
from numbers import Integral
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field, field_validator

from tastemap._utils.arrays import Bools, Floats, Ints
from tastemap._utils.options import Options
from tastemap.ratings.table import Ratings

DEFAULT_CUTOFF = 10
NDCG = f"ndcg@{DEFAULT_CUTOFF}"
POPULAR_FRACTION = 0.01
"""The fraction of the items that count as popular, with a minimum of `DEFAULT_CUTOFF` items."""


class ScoreSettings(Options):
    """The additional results that the folds and the backtest record."""

    cutoffs: tuple[Annotated[int, Field(ge=1, le=1000)], ...] = Field(
        (DEFAULT_CUTOFF,), description="The lengths at which lists are scored; 10 is always one."
    )
    store_held_out: bool = Field(
        False, description="Store each held-out rating, prediction and list."
    )

    @field_validator("cutoffs", mode="before")
    @classmethod
    def _parse_cutoffs(cls, value: Any) -> Any:
        return re.findall(r"[^\s,;]+", str(value)) if isinstance(value, str | Integral) else value

    @field_validator("cutoffs")
    @classmethod
    def _include_default_cutoff(cls, value: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted({DEFAULT_CUTOFF, *value}))

    @property
    def scores_variant(self) -> str:
        """A cache key component. Scores under another variant stay valid until replaced."""
        return str(self.dump_non_defaults(ScoreSettings) or "")


DEFAULT_SCORES = ScoreSettings.model_construct()


def get_main_metric(feedback: str, error: str = "rmse") -> str:
    """Return the metric that decides a study: `error` for ratings, and nDCG for clicks."""
    return NDCG if feedback == "clicks" else error


def sum_errors_by_user(test: Ratings, predicted: Floats) -> dict[str, Floats]:
    """Return each test user's rating count, and sums of squared and absolute errors."""
    error = predicted - test.value
    size = len(test.users)
    return {
        "ratings": test.user_counts,
        "squared_error": np.bincount(test.user, error**2, size),
        "absolute_error": np.bincount(test.user, np.abs(error), size),
    }


def compute_error_metrics(
    errors: dict[str, Floats] | pd.DataFrame, span: float
) -> dict[str, float]:
    count = errors["ratings"].sum()
    mae = float(errors["absolute_error"].sum() / count)
    rmse = float(np.sqrt(errors["squared_error"].sum() / count))
    return {"rmse": rmse, "mae": mae, "nmae": mae / (span or 1)}


def sum_folds_by_user(folds: list[tuple[list[str], dict[str, Floats]]]) -> dict[str, Any]:
    """Sum the folds' columns by user id. A column that a fold lacks counts as zero."""
    codes, ids = pd.factorize(np.array([id_ for users, _ in folds for id_ in users], dtype=object))
    columns = {
        name: np.concatenate([fold.get(name, np.zeros(len(users))) for users, fold in folds])
        for name in dict.fromkeys(name for _, fold in folds for name in fold)
    }
    return {"user_id": ids} | {name: np.bincount(codes, values) for name, values in columns.items()}


def compute_ndcg(hits: Bools, relevant_counts: Ints, cutoff: int = DEFAULT_CUTOFF) -> Floats:
    """Return each list's nDCG, from its hit mask and its user's count of relevant items."""
    discounts = 1 / np.log2(np.arange(cutoff) + 2)
    hits = hits[:, :cutoff]
    gain = np.cumsum(hits * discounts[: hits.shape[1]], axis=1)[:, -1]
    return np.asarray(gain / np.cumsum(discounts)[np.minimum(relevant_counts, cutoff) - 1])


def compute_list_metrics(
    hits: Bools, relevant_counts: Ints, cutoff: int = DEFAULT_CUTOFF
) -> dict[str, float]:
    hits = hits[:, :cutoff]
    hit_counts = hits.sum(axis=1)
    return {
        f"ndcg@{cutoff}": float(compute_ndcg(hits, relevant_counts, cutoff).mean()),
        f"precision@{cutoff}": float(hit_counts.mean() / cutoff),
        f"recall@{cutoff}": float((hit_counts / relevant_counts).mean()),
        f"mrr@{cutoff}": float(((hit_counts > 0) / (hits.argmax(axis=1) + 1)).mean()),
        f"hit_rate@{cutoff}": float((hit_counts > 0).mean()),
    }


def compute_exposure_metrics(items: Ints, popularity: Ints) -> dict[str, float]:
    """Measure the concentration of lists (-1 is an empty slot), given training counts."""
    exposure_counts = np.bincount(items[items >= 0], minlength=len(popularity))
    popular = np.argsort(-popularity, kind="stable")[
        : max(round(POPULAR_FRACTION * len(exposure_counts)), DEFAULT_CUTOFF)
    ]
    return {
        "catalogue_coverage": np.count_nonzero(exposure_counts) / len(exposure_counts),
        "popular_share": float(exposure_counts[popular].sum() / max(int(exposure_counts.sum()), 1)),
    }
