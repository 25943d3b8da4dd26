"""The splits and scores on which tastemap and its peers are compared.

tastemap itself is not imported, so that a peer's own environment can run this. `data` is a
directory that holds ml-100k/ and ml-1m/ as GroupLens publishes them. Frames have the columns
user_id and item_id (integers), rating, and rated_at (seconds since 1970).
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import Cost, measure_call

COLUMNS = ["user_id", "item_id", "rating", "rated_at"]
FOLDS = (1, 2, 3, 4, 5)
SPLITS = ("100K", "1M")
SCALE = (1, 5)
RELEVANT_FROM = 4


def read_100k_fold(data: Path, fold: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Training and test ratings of one of the published folds, u1 to u5."""
    return _read_100k(data, f"u{fold}.base"), _read_100k(data, f"u{fold}.test")


def split_1m(data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Training and test ratings: a random tenth of the rows, in file order, is held out."""
    path = Path(data, "ml-1m", "ratings.dat")
    ratings = pd.read_csv(path, sep=":", header=None, usecols=[0, 2, 4, 6])
    ratings.columns = COLUMNS
    test_mask = np.random.default_rng(0).random(len(ratings)) < 0.1
    return ratings[~test_mask], ratings[test_mask]


def read_folds(data: Path, split: str) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    """The training and test ratings of `100K` (u1 to u5), `u1` or `1M`."""
    if split == "1M":
        return [split_1m(data)]
    return [read_100k_fold(data, fold) for fold in {"100K": FOLDS, "u1": FOLDS[:1]}[split]]


def read_new_user_history(data: Path) -> pd.DataFrame:
    """The first newcomer's first 20 ratings of items that the training ratings have."""
    train, *new_user_ratings = split_new_users(data)
    rated = pd.concat(new_user_ratings).query("user_id == 5")
    return rated[rated.item_id.isin(train.item_id)].head(20)


def split_new_users(
    data: Path, reveal_count: int = 10
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Training ratings, the newcomers' first ratings, and the rest of theirs, from 100K.

    A newcomer is a user whose id divides by 5. Ratings given in the same second go by item id.
    """
    ratings = _read_100k(data, "u.data")
    new = ratings.user_id % 5 == 0
    new_user_ratings = ratings[new].sort_values(["user_id", "rated_at", "item_id"])
    first = new_user_ratings.groupby("user_id").cumcount() < reveal_count
    return ratings[~new], new_user_ratings[first], new_user_ratings[~first]


def compute_rmse(predicted: np.ndarray, test: pd.DataFrame) -> float:
    """Over every test rating, with predictions clipped to the scale."""
    errors = np.clip(np.asarray(predicted), *SCALE) - test.rating.to_numpy()
    return float(np.sqrt(np.mean(errors**2)))


def measure_rating_error(predict_ratings: Callable, data: Path, split: str, warm_rows: int) -> Cost:
    """Total time and mean RMSE of `predictions(train, test)`, after a small call to warm up."""
    pairs = read_folds(data, split)
    predict_ratings(pairs[0][0][:warm_rows], pairs[0][1][:10])
    cost = measure_call(lambda: [predict_ratings(*pair) for pair in pairs], repeats=1, warm=False)
    errors = [
        compute_rmse(predicted, test)
        for predicted, (_, test) in zip(cost.result, pairs, strict=True)
    ]
    return Cost(cost.seconds, cost.peak, float(np.mean(errors)))


def compute_ndcg(lists: pd.DataFrame, test: pd.DataFrame, n: int = 10) -> float:
    """Mean nDCG@n of lists with user_id, item_id and a rank from 1.

    Users with no relevant test rating are left out; one with no list scores zero.
    """
    relevant = test.loc[test.rating >= RELEVANT_FROM, ["user_id", "item_id"]]
    discounts = 1 / np.log2(np.arange(n) + 2)
    top_n = lists.loc[lists["rank"] <= n, ["user_id", "item_id", "rank"]].astype(int)
    hits = top_n.merge(relevant)
    gained = pd.Series(discounts[hits["rank"] - 1]).groupby(hits.user_id).sum()
    counts = relevant.groupby("user_id").size()
    ideal = np.cumsum(discounts)[np.minimum(counts, n) - 1]
    return float((gained.reindex(counts.index, fill_value=0) / ideal).mean())


def _read_100k(data: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(Path(data, "ml-100k", name), sep="\t", names=COLUMNS)


def read_purchases(data: Path) -> pd.DataFrame:
    """Return Online Retail's rows that have a customer and a positive quantity."""
    rows = pd.read_csv(
        data / "online-retail" / "online_retail.csv.gz",
        dtype={"CustomerID": str, "InvoiceNo": str},
        parse_dates=["InvoiceDate"],
    )
    return rows[rows.CustomerID.notna() & (rows.Quantity > 0)]
