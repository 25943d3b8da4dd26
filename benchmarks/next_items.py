"""What comes next: the next item of a sequence, the next click, and the rest of a cart.

`python -m benchmarks.next_items DATA METHOD [PROTOCOL...]` prints one method's rows.
"""

import sys
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import tastemap
from benchmarks.measure import Cost, measure_call
from benchmarks.protocols import read_purchases
from benchmarks.rows import Bench, format_cost, format_row
from tastemap.errors import TastemapWarning
from tastemap.evaluation.scoring import Evaluator
from tastemap.evaluation.splits import Fold, SplitSettings, Splitter
from tastemap.evaluation.tasks import warm_up_method
from tastemap.ratings.table import Ratings

METHODS = "popular", "item_knn", "random_walk", "atlas"
SEQUENCE_QUERY = """
select cells[1] as user_id, unnest(cells[2:]) as item_id,
    date '2000-01-01' - to_hours(unnest(range(len(cells) - 2, -1, -1))) as rated_at
from (select string_split(trim(line), ' ') as cells from lines.{name})
"""
CART_SIZE = 3
MIN_INVOICE_ITEMS = 6


def measure_fit(method: str, train: Ratings) -> Cost:
    warm_up_method(method)
    return measure_call(lambda: tastemap.fit(method, train), repeats=1, warm=False)


def score_fold(method: str, fold: Fold) -> tuple[dict[str, float], str]:
    """Return the list metrics, and a note with the number of lists and the cost of the fit."""
    fit = measure_fit(method, fold.train)
    evaluator = Evaluator.from_fold(fold, seed=0)
    scores = evaluator.evaluate_method(fit.result.method, cutoffs=(10, 20))
    return scores.metrics, f"{evaluator.scored_user_count:,} lists; fit {format_cost(fit)}"


def measure_next_item(name: str, data: Path, method: str) -> tuple[str, str]:
    """Leave-last-out. An event's hour is its position from the end of its sequence."""
    path = data / "sequences" / f"{name}.txt"
    ratings = tastemap.read_ratings(path, query=SEQUENCE_QUERY.format(name=name))
    fold = Splitter(ratings, SplitSettings(split="leave-last-out")).build_fold(1)
    metrics, note = score_fold(method, fold)
    return f"nDCG@10 {metrics['ndcg@10']:.4f}", note


def measure_next_click(data: Path, method: str) -> tuple[str, str]:
    """The target is a visitor's last new item of the last three days, if any event precedes it."""
    events = pd.read_csv(data / "retailrocket" / "events.csv.gz")
    clicks = pd.DataFrame(
        {
            "user_id": events.visitorid,
            "item_id": events.itemid,
            "rated_at": pd.to_datetime(events.timestamp, unit="ms"),
        }
    ).sort_values("rated_at", kind="stable", ignore_index=True)
    is_test = clicks.rated_at > clicks.rated_at.max() - pd.Timedelta(days=3)
    is_target = is_test & clicks.duplicated("user_id") & ~clicks.duplicated(["user_id", "item_id"])
    targets = clicks[is_target].drop_duplicates("user_id", keep="last")
    target_rows = clicks.user_id.map(pd.Series(targets.index, targets.user_id))
    train, test, histories = (
        tastemap.read_ratings(frame, detect_fees=False)
        for frame in (clicks[~is_test], targets, clicks[clicks.index < target_rows])
    )
    fold = Fold(train, test, histories, in_session=True, scores_all_users=True)
    metrics, note = score_fold(method, fold)
    return f"hit rate@20 {metrics['hit_rate@20']:.4f}, MRR@20 {metrics['mrr@20']:.4f}", note


def measure_cart(data: Path, method: str) -> tuple[str, str]:
    """Complete each known customer's invoices of the last 14 days from their first products."""
    lines = read_purchases(data)
    is_test = lines.InvoiceDate > lines.InvoiceDate.max() - pd.Timedelta(days=14)
    fit = measure_fit(method, tastemap.read_ratings(lines[~is_test], detect_fees=False))
    later = lines[is_test & lines.CustomerID.isin(lines.CustomerID[~is_test])]
    invoices = later.groupby(["CustomerID", "InvoiceNo"]).StockCode.unique()
    precisions = []
    for (customer, _), items in invoices.items():
        if len(items) >= MIN_INVOICE_ITEMS:
            with warnings.catch_warnings(action="ignore", category=TastemapWarning):  # new items
                top_items = fit.result.recommend(customer, cart=list(items[:CART_SIZE]), n=10)
            precisions.append(top_items.item_id.isin(items[CART_SIZE:]).sum() / 10)
    note = f"{len(precisions):,} lists; fit {format_cost(fit)}"
    return f"precision@10 {np.mean(precisions):.4f}", note


PROTOCOLS = {
    "beauty": ("the next item on Beauty", partial(measure_next_item, "beauty")),
    "lastfm": ("the next item on Last.fm", partial(measure_next_item, "lastfm")),
    "retailrocket": ("the next click on RetailRocket", measure_next_click),
    "cart": ("the rest of a cart on Online Retail", measure_cart),
}


def measure_method(data: Path, method: str, protocols: Iterable[str]) -> Iterator[str]:
    for protocol in protocols:
        title, measure_protocol = PROTOCOLS[protocol]
        scores, note = measure_protocol(data, method)
        yield format_row(f"`{method}`: {title}", scores, note=note)


def measure_next_items(bench: Bench) -> Iterator[str]:
    for method in METHODS:
        yield from measure_method(bench.data, method, PROTOCOLS)


if __name__ == "__main__":
    directory, method_name, *protocol_names = sys.argv[1:]
    for row in measure_method(Path(directory), method_name, protocol_names or PROTOCOLS):
        print(row, flush=True)
