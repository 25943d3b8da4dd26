"""Through the Python interface."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import tastemap
from benchmarks import atlas, manifold, protocols
from benchmarks.measure import Cost, measure_call
from benchmarks.rows import Bench, format_comparison, format_row
from tastemap.errors import TastemapWarning
from tastemap.ratings.synthetic import generate

OTHER_SETS = (
    "ml-latest-small", "movietweetings-100k", "jester", "douban/books.tsv", "douban/music.tsv",
)  # fmt: skip


def measure_manifolds(bench: Bench) -> Iterator[str]:
    large = manifold.build_user_rows(tastemap.read_ratings(bench.data / "ml-1m"))
    small = tastemap.read_ratings(bench.data / "ml-100k")
    genre = manifold.build_genre_rows(small, small.genre_items["Sci-Fi"])
    roll = manifold.sample_roll()
    for work, build_pair, repeats in [
        ("Isomap, 6,040 users of 1M", lambda: manifold.build_isomap_pair(large), 1),
        ("LLE, the same", lambda: manifold.build_lle_pair(large), 1),
        ("Isomap, Swiss roll of 5,000", lambda: manifold.build_isomap_pair(roll, 12, 2), 1),
        ("LLE, the same", lambda: manifold.build_lle_pair(roll, 12, 2), 5),
        (
            f"Isomap, {genre.shape[0]} users of one genre",
            lambda: manifold.build_isomap_pair(genre),
            9,
        ),
        ("LLE, the same", lambda: manifold.build_lle_pair(genre), 9),
        ("Isomap, folding in one new user of 1M", lambda: manifold.build_transform_pair(large), 21),
    ]:
        pair = build_pair()
        cost = measure_call(pair.run_tastemap, max(repeats, 3))
        peer_cost = measure_call(pair.run_peer, repeats, warm=repeats > 1)
        agreement = (
            "same result" if pair.agree(cost.result, peer_cost.result) else "**results differ**"
        )
        yield format_comparison(work, cost, "scikit-learn", peer_cost, agreement)


def measure_rating_error(bench: Bench, method: str, split: str, items: str | None = None) -> Cost:
    """From data frames to predictions: total time and mean RMSE over the split's folds."""

    def predict_ratings(train, test):
        model = atlas.fit_timeless(method, train, items and bench.data / items)
        with warnings.catch_warnings(action="ignore", category=TastemapWarning):
            return model.predict(test.drop(columns="rating"))

    return protocols.measure_rating_error(predict_ratings, bench.data, split, warm_rows=5000)


def measure_recommenders(bench: Bench) -> Iterator[str]:
    for method, peer, name in [
        ("pearson", "knn", "Surprise KNNWithMeans"),
        ("als", "als", "LensKit ALS"),
    ]:
        for split in protocols.SPLITS:
            cost = measure_rating_error(bench, method, split)
            peer_cost = bench.run_peer(peer, split)
            note = f"RMSE {cost.result:.3f} against {peer_cost.result:.3f}"
            yield format_comparison(
                f"`{method}`, fit and predict, {split}", cost, name, peer_cost, note
            )


def measure_atlas_ratings(bench: Bench) -> Iterator[str]:
    for split in protocols.SPLITS:
        cost = measure_rating_error(bench, "atlas", split, atlas.ITEMS[split.lower()])
        peer_cost = bench.run_peer("myfm", split)
        yield format_row(
            f"`atlas`, RMSE, {split}", f"{cost.result:.4f}", "myFM", f"{peer_cost.result:.4f}"
        )
        without_items = measure_rating_error(bench, "atlas", split).result
        yield format_row("the same without titles or genres", f"{without_items:.4f}")
        yield format_comparison(f"`atlas`, fit and predict, {split}", cost, "myFM", peer_cost)
    timed = measure_rating_error(bench, "atlas_time", "u1", atlas.ITEMS["100k"])
    yield format_row("`atlas_time`, RMSE, 100K u1", f"{timed.result:.4f}")

    folds = atlas.score_100k_folds(bench.data).mean()
    ease = bench.run_peer("ease").result
    yield format_row(
        "`atlas`, nDCG@10, 100K", f"{folds['ndcg@10']:.4f}", "LensKit EASE", f"{ease:.4f}"
    )
    yield format_row("`atlas`, inside the 90% interval, 100K", f"{folds.coverage:.1%}")

    rmse = atlas.measure_new_user_rmse(bench.data)
    peer_rmse = bench.run_peer("newcomers").result
    work = "`atlas`, RMSE, new users with 10 ratings"
    yield format_row(work, f"{rmse:.4f}", "LensKit ALS", f"{peer_rmse:.4f}")


def measure_atlas_on_other_sets(bench: Bench) -> Iterator[str]:
    for name in OTHER_SETS:
        results = atlas.score_random_split(bench.data / name)
        rmse = results.rmse.map("{:.4f}".format)
        note = f"`bias` {rmse['bias']}, `atlas_linear` {rmse['atlas_linear']}"
        note += f"; {results.coverage['atlas']:.1%} inside the 90% interval"
        yield format_row(
            f"`atlas`, RMSE, {name}", rmse["atlas"], "our `als`", rmse["als"], note=note
        )


def measure_updates(bench: Bench) -> Iterator[str]:
    ratings = tastemap.read_ratings(bench.data / "ml-1m")
    is_new = np.isin(ratings.user, np.random.default_rng(0).permutation(len(ratings.users))[:50])
    base = ratings.take(~is_new)
    arrivals = ratings.take(is_new)
    for method in ("svd_zha_simon", "svd_foldin", "local_pca"):
        model = tastemap.fit(method, base)
        cost = measure_call(lambda model=model: model.update(arrivals), repeats=15)
        # A copy, so that the refit does not use their cache.
        refit = measure_call(
            lambda method=method: tastemap.fit(method, replace(ratings)), repeats=5
        )
        yield format_comparison(
            f"`{method}`, absorbing 50 users into 1M", cost, "our own refit", refit
        )
    for name in ("100k", "1m"):
        ratings = tastemap.read_ratings(bench.data / f"ml-{name}")
        for count in (1, 50):
            new_users = np.random.default_rng(0).permutation(len(ratings.users))[:count]
            is_new = np.isin(ratings.user, new_users)
            model = tastemap.fit("isomap", ratings.take(~is_new), incremental=True)
            cost = measure_call(partial(model.update, ratings.take(is_new)), repeats=9)
            refit = measure_call(
                lambda all_ratings=ratings: tastemap.fit("isomap", replace(all_ratings)), repeats=9
            )
            work = f"incremental Isomap, absorbing {count} into {name.upper()}"
            yield format_comparison(work, cost, "our own refit", refit)


def measure_reading(bench: Bench) -> Iterator[str]:
    def read_with_pandas(path):
        frame = pd.read_csv(path)
        return pd.factorize(frame.user_id), pd.factorize(frame.item_id), frame.rating

    frame = generate(70_000, 10_000, 10_000_000).to_frame()
    frame["rated_at"] = frame.rated_at.astype("int64") // 10**6
    for order, rows in (("by user", frame), ("by time", frame.sort_values("rated_at"))):
        path = bench.scratch / "ratings.csv"
        rows.to_csv(path, index=False)
        cost = measure_call(partial(tastemap.read_ratings, path))
        peer_cost = measure_call(partial(read_with_pandas, path))
        yield format_comparison(
            f"reading 10 million ratings from CSV, {order}", cost, "pandas", peer_cost
        )
