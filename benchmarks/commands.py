"""Through the command line, Dagster and SQL, as whole processes."""

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import measure_command
from benchmarks.rows import Bench, format_comparison, format_cost, format_row
from tastemap.ratings.synthetic import generate
from tastemap.ratings.synthetic_clicks import generate_clicks

ONE_SPLIT = "--genres", "none", "--folds", 1


def measure_study(bench: Bench) -> Iterator[str]:
    source = bench.data / "ml-100k"
    # Numba compiles on first use and keeps the result, so a new user starts with an empty cache.
    empty_cache = {"env": os.environ | {"NUMBA_CACHE_DIR": str(bench.scratch / "kernels")}}
    cold = bench.run_tastemap("cold", "run", source, **empty_cache)
    first, rerun = (bench.run_tastemap("warm", "run", source, **empty_cache) for _ in range(2))
    peer = "Surprise SVD++, 5 folds", bench.run_peer("svd++", "100K")
    yield format_comparison("the default `tastemap run` on 100K", first, *peer)
    yield format_comparison("the same, first ever run: kernels not yet compiled", cold, *peer)
    yield format_comparison("the same run again, unchanged", rerun, "the first run", first)

    dagster = (
        "`import dagster`",
        measure_command([sys.executable, "-c", "import dagster"], repeats=9),
    )
    for work, arguments in [
        ("`tastemap sql`", ["sql", "from leaderboard"]),
        ("`tastemap recommend --user`", ["recommend", "--user", 196]),
        ("`tastemap similar --item`", ["similar", "--item", 50]),
    ]:
        yield format_comparison(
            work, bench.run_tastemap("warm", *arguments, repeats=9, **empty_cache), *dagster
        )
    wave = bench.run_tastemap("warm", "arrive", "--waves", 1, **empty_cache)
    yield format_row("`tastemap arrive`, one wave", format_cost(wave))
    inbox = bench.scratch / "warm/inbox/ml-100k/one.csv"
    inbox.write_text("user,item,rating\n196,50,5\n")
    time.sleep(10)  # inbox_settle_seconds
    yield format_row(
        "`tastemap inbox`, a file of one row",
        format_cost(bench.run_tastemap("warm", "inbox", **empty_cache)),
    )
    # The other home has no inbox file, after which `align` would recompute the whole study.
    yield format_row(
        "`tastemap align`", format_cost(bench.run_tastemap("cold", "align", source, **empty_cache))
    )


def measure_dask(bench: Bench) -> Iterator[str]:
    from distributed import LocalCluster

    def run_on_workers(workers: int):
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=workers, **options) as cluster:
            arguments = bench.data / "ml-100k", "--scheduler", cluster.scheduler_address
            return bench.run_tastemap(f"dask{workers}", "run", *arguments)

    yield format_comparison(
        "the default run on 100K, two Dask workers",
        run_on_workers(2),
        "one worker",
        run_on_workers(1),
    )


def measure_public_sets(bench: Bench) -> Iterator[str]:
    for name in ("jester", "movietweetings-100k"):
        cost = bench.run_tastemap(name, "run", bench.data / name)
        yield format_row(f"the default run on {name}", format_cost(cost))


def measure_scale(bench: Bench) -> Iterator[str]:
    def run_study(users: int, items: int, ratings: int):
        name = f"{users}x{items}"
        path = bench.scratch / f"{name}.parquet"
        generate(users, items, ratings).to_frame().to_parquet(path)
        cost = bench.run_tastemap(name, "run", path, *ONE_SPLIT)
        skipped = bench.run_tastemap(name, "sql", "select method from skipped", "--format", "csv")
        return cost, " ".join(f"**skipped {name}**" for name in skipped.result.split()[1:])

    small, skipped = run_study(7_000, 10_000, 1_000_000)
    yield format_row("1 million ratings, 7,000 by 10,000", format_cost(small), note=skipped)
    large, skipped = run_study(70_000, 10_000, 10_000_000)
    yield format_row("10 million ratings, 70,000 by 10,000", format_cost(large), note=skipped)
    wide, skipped = run_study(10_000, 100_000, 1_500_000)
    yield format_row("1.5 million ratings, 10,000 by 100,000", format_cost(wide), note=skipped)


def write_clicks(path: Path, users: int, items: int, events: int) -> None:
    """In order of time, as a real log is."""
    log = generate_clicks(users, items, events)
    order = np.argsort(log.events.time)
    pair = log.events.pair[order]
    columns = {
        "user_id": log.users.ids.astype(np.int32)[log.user[pair]],
        "item_id": log.items.ids.astype(np.int32)[log.item[pair]],
        "timestamp": log.events.time[order].astype("datetime64[s]"),
    }
    pd.DataFrame(columns).to_parquet(path)
