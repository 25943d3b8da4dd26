"""Gowalla's published split, on which lists from clicks are compared. Peers import this too."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import protocols
from benchmarks.measure import Cost, measure_call

N = 20


def read_split(data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Training and test pairs. Users and items are numbered from 0."""
    return tuple(pd.read_csv(Path(data, "gowalla", f"{part}.csv.gz")) for part in ("train", "test"))


def compute_recall(lists: pd.DataFrame, test: pd.DataFrame) -> float:
    """The mean fraction of a user's test items that are in their list."""
    hits = lists[["user_id", "item_id"]].astype(int).merge(test).groupby("user_id").size()
    return float((hits / test.groupby("user_id").size()).fillna(0).mean())


def evaluate_recommender(data: Path, fit: Callable, recommend: Callable) -> Cost:
    """The cost of `recommend(fit(train))`, which gives every user's list, with its scores."""
    train, test = read_split(data)
    small = train[(train.user_id < 4500) & (train.item_id < 4500)]
    recommend(fit(small.apply(lambda ids: pd.factorize(ids)[0])))  # to import and compile
    fit_cost = measure_call(lambda: fit(train), repeats=1, warm=False)
    list_cost = measure_call(lambda: recommend(fit_cost.result), repeats=1, warm=False)
    scores = {
        "recall": compute_recall(list_cost.result, test),
        "ndcg": protocols.compute_ndcg(list_cost.result, test.assign(rating=np.inf), N),
        "fit_seconds": fit_cost.seconds,
    }
    return Cost(fit_cost.seconds + list_cost.seconds, 0, scores)
