"""`recommend_users` on Online Retail, against the customers with the most rows."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import tastemap
from benchmarks.protocols import read_purchases
from benchmarks.rows import Bench, format_row

WINDOW = pd.Timedelta(days=14)
ITEM_COUNT = 100
AUDIENCE_SIZE = 100
COLUMNS = {
    "CustomerID": "user_id",
    "StockCode": "item_id",
    "Description": "title",
    "Quantity": "quantity",
    "InvoiceDate": "rated_at",
    "InvoiceNo": "order_id",
}


def measure_audiences(bench: Bench) -> Iterator[str]:
    train, test = split_orders(bench.data)
    items = list_target_items(train)
    active_users = train.user_id.value_counts().index
    owners = train.groupby("item_id").user_id.unique()
    baseline = count_buyers(
        {item: active_users[~active_users.isin(owners[item])] for item in items}, test
    )
    model = tastemap.fit("atlas", tastemap.read_ratings(train, detect_fees=False))
    audiences = {item: model.recommend_users(item, AUDIENCE_SIZE).user_id for item in items}
    buyer_count = count_buyers(audiences, test)
    yield format_row(
        f"`atlas` on Online Retail: buyers in {ITEM_COUNT} audiences",
        str(buyer_count),
        note=f"{buyer_count / baseline:.2f}x the {baseline} of the most active customers",
    )


def split_orders(data: Path, window_index: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows before and in a window. Window 0 is the last, and 1 is for validation."""
    rows = read_purchases(data)[list(COLUMNS)].rename(columns=COLUMNS)
    end = rows.rated_at.max() - window_index * WINDOW
    rows = rows[rows.rated_at <= end]
    is_test = rows.rated_at > end - WINDOW
    return rows[~is_test], rows[is_test]


def list_target_items(train: pd.DataFrame) -> list[str]:
    """Return the items with the most rows in the last window of `train`."""
    recent = train[train.rated_at > train.rated_at.max() - WINDOW]
    return recent.item_id.value_counts().index[:ITEM_COUNT].tolist()


def count_buyers(audiences: dict, test: pd.DataFrame) -> int:
    purchases = set(zip(test.user_id, test.item_id, strict=True))
    return sum(
        (user, item) in purchases
        for item, users in audiences.items()
        for user in users[:AUDIENCE_SIZE]
    )
