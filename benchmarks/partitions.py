"""Sources past the memory limit: the cost of the partitioned path, and what it loses."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tastemap
from benchmarks import atlas_lists
from benchmarks.commands import write_clicks
from benchmarks.measure import Cost
from benchmarks.rows import Bench, format_comparison, format_cost, format_row
from tastemap.inference.extension import extend_method
from tastemap.ratings.partitioning import Partitioning
from tastemap.ratings.synthetic_clicks import generate_clicks
from tastemap.ratings.table import Ratings

ITEM_COUNT = 33_000
EVENTS_PER_USER = 100
SCORED_USERS = 10_000
ATLAS_ONLY = "methods = 'popular'\nrecommend_with = 'atlas'\nfolds = 1\nbacktest_windows = 0\n"
COUNTS_QUERY = "select (select count(*) from skipped), count(distinct user_id) from recommendations"


def measure_limited_run(bench: Bench, name: str, source: Path, gigabytes: float) -> Iterator[str]:
    limit = os.environ | {"TASTEMAP_MEMORY_GB": str(gigabytes)}
    cost = bench.run_tastemap(name, "run", source, "--methods", "popular,ials,atlas", env=limit)
    counts = bench.run_tastemap(name, "sql", COUNTS_QUERY, "--format", "csv").result.split()[-1]
    served = bench.run_tastemap(name, "sql", "select method from served", "--format", "csv")
    note = "{} methods skipped; lists for {} users".format(*counts.split(","))
    note += f" by {served.result.split()[-1]}"
    yield format_row(f"{name}, within {gigabytes} GB", format_cost(cost), note=note)
    request = bench.run_tastemap(name, "recommend", "--user", 7, repeats=3)
    yield format_row("`tastemap recommend --user`", format_cost(request))


def measure_twenty_million(bench: Bench) -> Iterator[str]:
    yield from measure_limited_run(bench, "20 million clicks", _get_log(bench, 200_000), 3)


def measure_hundred_million(bench: Bench) -> Iterator[str]:
    path = bench.scratch / "clicks.parquet"
    write_clicks(path, 1_000_000, 100_000, 100_000_000)
    # The limit is that of a machine with 16 GB.
    yield from measure_limited_run(bench, "100 million clicks", path, 12.8)


def measure_memory_growth(bench: Bench) -> Iterator[str]:
    """Both sources are past `sample_rows`, so their samples have one size."""
    small, large = (
        _run_atlas(bench, f"users-{user_count}", _get_log(bench, user_count), 500_000)
        for user_count in (10_000, 100_000)
    )
    ratio = f"{large.peak / small.peak:.2f} times the memory"
    yield format_row("100,000 users", format_cost(large), "10,000 users", format_cost(small), ratio)


def measure_dask_lists(bench: Bench) -> Iterator[str]:
    """Times the stage that makes the lists. A change of `top_n` makes it run again."""
    from distributed import LocalCluster

    _run_atlas(bench, "lists", _get_log(bench, 60_000), 500_000)
    settings = bench.scratch / "lists/tastemap.toml"
    text = settings.read_text()
    costs = []
    for worker_count, top_n in (2, 9), (1, 11):
        settings.write_text(f"{text}\ntop_n = {top_n}\n")
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=worker_count, **options) as cluster:
            run = bench.run_tastemap("lists", "run", "--scheduler", cluster.scheduler_address)
        costs.append(Cost(float(re.search(r"Making the lists +([\d.]+) s", run.log)[1]), 0))
    yield format_comparison("60,000 lists on two Dask workers", costs[0], "one worker", costs[1])


def measure_accuracy(bench: Bench) -> Iterator[str]:
    """The synthetic log holds out its last 5% of time, and is sampled as in `twenty-million`."""
    log = generate_clicks(60_000, ITEM_COUNT // 3, 60_000 * EVENTS_PER_USER)
    cutoff = np.quantile(log.events.time, 0.95)
    gowalla = bench.data / "gowalla"
    cases = {
        "MovieLens 1M": (
            *atlas_lists.split_randomly(tastemap.read_ratings(bench.data / "ml-1m"))[0],
            0.25,
        ),
        "Gowalla": (
            *atlas_lists.read_split(gowalla / "train.csv.gz", gowalla / "test.csv.gz"),
            0.25,
        ),
        "6 million clicks": (log.take_until(cutoff), log.take_after(cutoff), 0.136),
    }
    for name, (train, test, fraction) in cases.items():
        sample_ndcg, full_ndcg = (compute_ndcg(train, test, value) for value in (fraction, 1))
        work = f"nDCG@10, {name}, on {fraction:.0%} of the users"
        yield format_row(
            work,
            f"{sample_ndcg:.4f}",
            "a whole fit",
            f"{full_ndcg:.4f}",
            f"{sample_ndcg / full_ndcg - 1:+.1%}",
        )


def compute_ndcg(train: Ratings, test: Ratings, fraction: float) -> float:
    """Fit `atlas` on that fraction of the users, and score a sample of all users."""
    partitioning = Partitioning(fraction, 1 if fraction == 1 else 8)
    indices = partitioning.assign_users(train.users)[train.user]
    sample, *other_partitions = (
        train.take(indices == index) for index in range(partitioning.partition_count)
    )
    method = extend_method(
        atlas_lists.fit_default("atlas", sample), other_partitions, max(len(other_partitions), 1)
    )
    test = test.take(
        (np.random.default_rng(0).permutation(len(test.users)) < SCORED_USERS)[test.user]
    )
    rows = train.users.get_rows(test.users)
    queries = method.fold_in_users(train.take_users(rows[rows >= 0]))
    return float(atlas_lists.compute_user_ndcg(method, test, queries).mean())


def _get_log(bench: Bench, user_count: int) -> Path:
    path = bench.scratch / f"clicks-{user_count}.parquet"
    if not path.exists():
        write_clicks(path, user_count, ITEM_COUNT, user_count * EVENTS_PER_USER)
    return path


def _run_atlas(bench: Bench, home: str, source: Path, sample_rows: int) -> Cost:
    (bench.scratch / home).mkdir()
    (bench.scratch / home / "tastemap.toml").write_text(
        f"[datasets.clicks]\nsource = '{source}'\nsample_rows = {sample_rows}\n{ATLAS_ONLY}"
    )
    return bench.run_tastemap(home, "run")
