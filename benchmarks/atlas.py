"""Atlas's accuracy by the protocols, through the public API."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import tastemap
from benchmarks import protocols
from tastemap.errors import TastemapWarning

ITEMS = {"100k": "ml-100k/u.item", "1m": "ml-1m/movies.dat"}
COMPARED = ("bias", "als", "atlas_linear", "atlas")


def fit_timeless(method: str, train: pd.DataFrame, items: Path | None):
    """Timeless, since the protocols hold out random ratings and not the future."""
    return tastemap.fit(method, replace(tastemap.read_ratings(train, items=items), timeless=True))


def score_model(model, test: pd.DataFrame) -> dict[str, float]:
    """RMSE, nDCG@10 and, for atlas, the fraction of ratings inside the 90% intervals."""
    pairs = test.drop(columns="rating")
    # A few test items have no training rating. They count, with the model's stated fallback.
    with warnings.catch_warnings(action="ignore", category=TastemapWarning):
        return {
            "rmse": protocols.compute_rmse(model.predict(pairs), test),
            "ndcg@10": protocols.compute_ndcg(model.recommend_all(n=10), test),
            **_measure_coverage(model, test),
        }


def score_100k_folds(data: Path) -> pd.DataFrame:
    """The scores, with a row for each of u1 to u5."""
    rows = {}
    for fold in protocols.FOLDS:
        train, test = protocols.read_100k_fold(data, fold)
        rows[f"u{fold}"] = score_model(fit_timeless("atlas", train, data / ITEMS["100k"]), test)
    return pd.DataFrame.from_dict(rows, orient="index")


def measure_new_user_rmse(data: Path) -> float:
    """Each new user is folded in from their first ten ratings, with no refit."""
    train, revealed, test = protocols.split_new_users(data)
    model = fit_timeless("atlas", train, data / ITEMS["100k"])
    histories = dict(list(revealed.groupby("user_id")))
    with warnings.catch_warnings(action="ignore", category=TastemapWarning):
        predicted = [
            model.predict_new(histories[user], user_test.item_id)
            for user, user_test in test.groupby("user_id")
        ]
    return protocols.compute_rmse(np.concatenate(predicted), test)


def score_random_split(source: Path) -> pd.DataFrame:
    """RMSE and the intervals' coverage on any ratings, with a random fifth held out."""
    ratings = tastemap.read_ratings(source).sort_ids()
    test_mask = np.random.default_rng(0).random(len(ratings)) < 0.2
    train = ratings.take(~test_mask)
    test = ratings.to_frame()[test_mask]
    rows = {}
    for method in COMPARED:
        model = tastemap.fit(method, train)
        with warnings.catch_warnings(action="ignore", category=TastemapWarning):
            error = float(np.sqrt(np.mean((model.predict(test) - test.rating) ** 2)))
            rows[method] = {"rmse": error} | _measure_coverage(model, test)
    return pd.DataFrame.from_dict(rows, orient="index")


def _measure_coverage(model, test: pd.DataFrame) -> dict[str, float]:
    if not model.name.startswith("atlas"):
        return {}
    bounds = model.predict_interval(test.drop(columns="rating"))
    return {"coverage": float(test.rating.between(bounds.low, bounds.high).mean())}
