"""Lists from Gowalla's clicks. Each method has a process of its own, for its peak memory."""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import tastemap
from benchmarks import gowalla
from benchmarks.measure import Cost, measure_command
from benchmarks.rows import Bench, format_comparison, format_cost, format_row

METHODS = "popular", "item_knn", "ials", "ease", "graph_filter"
PEERS = {"ials": "implicit", "ease": "sansa"}


def measure_click_methods(bench: Bench) -> Iterator[str]:
    for method in METHODS:
        cost = measure_subprocess(sys.executable, "benchmarks.lists", bench.data, method)
        yield format_row(
            f"`{method}` on Gowalla: fit and all lists", format_cost(cost), note=format_scores(cost)
        )
        if peer := PEERS.get(method):
            peer_cost = measure_subprocess(bench.peers, "benchmarks.list_peers", bench.data, peer)
            yield format_comparison(
                "the same", cost, peer, peer_cost, f"the peer has {format_scores(peer_cost)}"
            )
            fit, peer_fit = (Cost(total.result["fit_seconds"], 0) for total in (cost, peer_cost))
            yield format_comparison("the fit alone", fit, peer, peer_fit)


def measure_subprocess(python: object, module: str, data: Path, name: str) -> Cost:
    process = measure_command([python, "-m", module, data, name])
    return replace(Cost(**json.loads(process.result.splitlines()[-1])), peak=process.peak)


def format_scores(cost: Cost) -> str:
    return "recall@20 {recall:.4f}, nDCG@20 {ndcg:.4f}".format(**cost.result)


if __name__ == "__main__":
    cost = gowalla.evaluate_recommender(
        Path(sys.argv[1]),
        lambda train: tastemap.fit(sys.argv[2], train),
        lambda model: model.recommend_all(gowalla.N),
    )
    print(json.dumps(vars(cost)))
