"""Atlas's lists: their accuracy on ratings, on clicks and forward in time, and their cost.

`python -m benchmarks.atlas_lists DATA` prints the ablation.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

import tastemap
from benchmarks import atlas, protocols
from benchmarks.lists import format_scores, measure_subprocess
from benchmarks.measure import measure_call
from benchmarks.rows import Bench, format_comparison, format_row
from tastemap.evaluation.metrics import compute_ndcg
from tastemap.evaluation.studies.timeline import Timeline, Waves
from tastemap.evaluation.studies.update_strategies import UPDATE_STRATEGIES
from tastemap.inference.top_k import find_nearest_items, find_top_items
from tastemap.methods.atlas.lists.features import FEATURES
from tastemap.methods.atlas.lists.model import ListModel
from tastemap.methods.base import Method, Queries
from tastemap.methods.linalg.item_svd import get_item_vectors
from tastemap.plugins.fitting import fit_method
from tastemap.ratings.table import Ratings

Splits = list[tuple[Ratings, Ratings]]

WINDOW = 14 * 86_400
SIGNALS = (
    ("manifold",), ("links",), ("sequence",), ("nearest users",), ("content",),
    ("predicted rating",), ("item",), ("recency",), ("trend",), ("habits",), ("interval",),
    ("ease", "graph filter"),
)  # fmt: skip


def split_forward(ratings: Ratings) -> Splits:
    """Three windows of 14 days, the last of which ends at the last event."""
    cutoffs = np.nanmax(ratings.events.time) - WINDOW * np.arange(3, 0, -1)
    return [
        (ratings.take_until(cutoff), ratings.take_after(cutoff, cutoff + WINDOW))
        for cutoff in cutoffs
    ]


def split_randomly(ratings: Ratings) -> Splits:
    test_mask = np.random.default_rng(0).random(len(ratings)) < 0.2
    return [
        (replace(ratings.take(~test_mask).resolve_scale(), timeless=True), ratings.take(test_mask))
    ]


def read_split(train: Path, test: Path, **options) -> tuple[Ratings, Ratings]:
    ratings = replace(tastemap.read_ratings(train, **options), timeless=True)
    return ratings, tastemap.read_ratings(test)


def load_splits(data: Path) -> dict[str, Splits]:
    tweets = tastemap.read_ratings(data / "movietweetings-100k", liked_from=8)
    retail = tastemap.read_ratings(protocols.read_purchases(data), detect_fees=False)
    directory = data / "ml-100k"
    return {
        "MovieTweetings, forward": split_forward(tweets),
        "Online Retail, forward": split_forward(retail),
        "the same, with repeats": split_forward(replace(retail, repeats=True)),
        "MovieLens 100K": [
            read_split(
                directory / f"u{fold}.base", directory / f"u{fold}.test", items=directory / "u.item"
            )
            for fold in protocols.FOLDS
        ],
        "MovieLens 1M": split_randomly(tastemap.read_ratings(data / "ml-1m")),
        "Douban's books": split_randomly(tastemap.read_ratings(data / "douban" / "books.tsv")),
    }


def compute_user_ndcg(method: Method, test: Ratings, queries: Queries | None = None) -> np.ndarray:
    """nDCG@10 of each user with a history and a liked test item that a list may hold."""
    queries = method.training_queries if queries is None else queries
    train = queries.ratings
    test = test.take(test.liked & (train.repeats | (train.find_pairs(test) < 0)))
    rows = train.users.get_rows(test.users)
    scored_users = np.flatnonzero(rows >= 0)
    items, _ = find_top_items(method, queries.take(rows[scored_users]), 10)
    hits = (
        test.get_pair_indices(
            scored_users[:, None], np.append(test.items.get_rows(train.items), -1)[items]
        )
        >= 0
    )
    return compute_ndcg(hits, test.user_counts[scored_users])


def average_ndcg(results: list[np.ndarray], splits: Splits) -> float:
    """Windows pool their users, and folds are averaged."""
    if splits[0][0].timeless:
        return float(np.mean([fold.mean() for fold in results]))
    return float(np.concatenate(results).mean())


def fit_default(name: str, train: Ratings) -> Method:
    return fit_method(name, train.sort_ids(), 0, {})


def measure_ndcg(name: str, splits: Splits) -> float:
    return average_ndcg(
        [compute_user_ndcg(fit_default(name, train), test) for train, test in splits], splits
    )


def measure_accuracy(bench: Bench) -> Iterator[str]:
    for name, splits in load_splits(bench.data).items():
        ndcg, ease_ndcg = (measure_ndcg(method, splits) for method in ("atlas", "ease"))
        note = "" if splits[0][0].timeless else f"`trending` {measure_ndcg('trending', splits):.4f}"
        gain = f"{ndcg / ease_ndcg - 1:+.1%}"
        yield format_row(
            f"nDCG@10, {name}", f"{ndcg:.4f}", "our `ease`", f"{ease_ndcg:.4f}", gain, note
        )


def measure_new_users(bench: Bench) -> Iterator[str]:
    """In the waves of MovieLens 100K, from each newcomer's first ten ratings."""
    timeline = Timeline(tastemap.read_ratings(bench.data / "ml-100k").sort_ids(), Waves(), 0)
    results = {}
    for name, strategy in UPDATE_STRATEGIES.items():
        waves = []
        method = fit_method(strategy.method, timeline.get_ratings_through(0), 0, strategy.fixed)
        for wave in range(1, timeline.plan.waves + 1):
            waves.append(timeline.get_evaluator(wave).evaluate_method(method).by_user)
            method = method.with_new_ratings(timeline.get_batch(wave))
        results[name] = sum(w["ndcg"].sum() for w in waves) / sum(w["lists"].sum() for w in waves)
    ndcg = results.pop("atlas")
    rival = max(results, key=results.get)
    cells = (
        f"{ndcg:.4f}",
        f"our `{rival}`",
        f"{results[rival]:.4f}",
        f"{ndcg / results[rival] - 1:+.1%}",
    )
    yield format_row(
        "nDCG@10, newcomers in the waves of 100K", *cells, f"the best of {len(results)} others"
    )


def measure_speed(bench: Bench) -> Iterator[str]:
    cost = measure_subprocess(sys.executable, "benchmarks.lists", bench.data, "atlas")
    peer_cost = measure_subprocess(bench.peers, "benchmarks.list_peers", bench.data, "implicit")
    note = format_scores(cost)
    yield format_comparison(
        "`atlas` on Gowalla: fit and all lists", cost, "implicit ALS", peer_cost, note
    )

    train = protocols.split_new_users(bench.data)[0]
    model = atlas.fit_timeless("atlas", train, bench.data / atlas.ITEMS["100k"])
    history = protocols.read_new_user_history(bench.data).set_index("item_id").rating.to_dict()
    latency = measure_call(lambda: model.recommend(history=history, n=10), repeats=500)
    peer_cost = bench.run_peer("newcomers")
    yield format_comparison(
        "`atlas`, top-10 for a new user with 20 ratings", latency, "LensKit ALS", peer_cost
    )
    user, visit = model.ratings.users.ids[0], list(history)[:2]
    latency = measure_call(lambda: model.recommend(user, visit, n=10), repeats=500)
    yield format_comparison(
        "the same for a known user with a visit", latency, "LensKit ALS", peer_cost
    )


def run_ablation(splits: Splits) -> dict[str, float]:
    """nDCG@10 as the ranker is trained again without each signal. Retrieval is unchanged."""
    results = defaultdict(list)
    for train, test in splits:
        method = fit_default("atlas", train)
        results["nothing"].append(compute_user_ndcg(method, test))
        lists = method.lists
        data = method.build_examples(method.lists)
        varying = data.window.features[::20].std(axis=(0, 2), dtype=float) > 1e-3
        present = {feature.signal for feature in compress(FEATURES, varying)}
        for signals in filter(present.intersection, SIGNALS):
            method.lists = lists.train_rankers(method.ratings, data, 0, ablated_signals=signals)
            results[" and ".join(signals)].append(compute_user_ndcg(method, test))
        method.lists = ListModel.from_ratings(method.ratings, lists.activity.forward)
        results["learning"].append(compute_user_ndcg(method, test))
    return {name: average_ndcg(parts, splits) for name, parts in results.items()}


def measure_similar_items(bench: Bench) -> Iterator[str]:
    """Measure the fraction of an item's held-out fans who liked each of its ten neighbours."""
    for name in ("ml-latest-small", "movietweetings-100k", "online-retail/online_retail.csv.gz"):
        ratings = tastemap.read_ratings(bench.data / name).sort_ids()
        test_mask = (np.random.default_rng(1).random(len(ratings.users)) < 0.2)[ratings.user]
        method = fit_default("atlas", ratings.take(~test_mask))
        test = ratings.take(test_mask & ratings.liked).reindex_items(method.ratings.items)
        seed_items = np.random.default_rng(1).permutation(np.flatnonzero(test.item_counts))[:1000]
        likes = test.matrix(np.ones(len(test)))
        sphere = get_item_vectors(method.ratings)
        fractions = (likes.T[seed_items] @ likes).toarray() / test.item_counts[seed_items, None]
        cosines = sphere[seed_items] @ sphere.T
        cosines[np.arange(len(seed_items)), seed_items] = -np.inf
        rated = np.arange(len(method.rankable_items)) < len(sphere)
        lists = find_nearest_items(method, seed_items, 10, rated)[0], np.argsort(-cosines)[:, :10]
        atlas_fraction, cosine_fraction = (
            np.take_along_axis(fractions, items, 1).mean() for items in lists
        )
        rare = ((method.ratings.item_counts[items] < 3).mean() for items in lists)
        note = "{:.0%} and {:.0%} of the neighbours have under 3 users".format(*rare)
        yield format_row(
            f"similar items, {name}",
            f"{atlas_fraction:.3f}",
            "SVD cosine",
            f"{cosine_fraction:.3f}",
            note=note,
        )


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    sets = load_splits(directory)
    del sets["MovieLens 1M"], sets["Douban's books"]
    train, test = read_split(directory / "gowalla/train.csv.gz", directory / "gowalla/test.csv.gz")
    sets["Gowalla, every fourth user"] = [(train, test.take(test.user % 4 == 0))]
    print(
        pd.DataFrame({name: run_ablation(splits) for name, splits in sets.items()})
        .round(4)
        .to_string()
    )
