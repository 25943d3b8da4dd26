"""Print the benchmarks as a Markdown table. Close other programs first."""

import argparse
import os
import platform
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks import (
    atlas_lists,
    audiences,
    commands,
    diversity,
    gate,
    large,
    library,
    lists,
    new_items,
    next_items,
    partitions,
    search,
    serving,
)
from benchmarks.rows import HEADER, Bench
from tastemap._utils.parallel import get_thread_count

GROUPS = {
    "manifolds": library.measure_manifolds,
    "recommenders": library.measure_recommenders,
    "clicks": lists.measure_click_methods,
    "atlas": library.measure_atlas_ratings,
    "atlas-lists": atlas_lists.measure_accuracy,
    "atlas-newcomers": atlas_lists.measure_new_users,
    "atlas-similar": atlas_lists.measure_similar_items,
    "atlas-speed": atlas_lists.measure_speed,
    "atlas-elsewhere": library.measure_atlas_on_other_sets,
    "next-items": next_items.measure_next_items,
    "new-items": new_items.measure_accuracy,
    "new-item-maps": new_items.measure_maps,
    "new-item-cost": new_items.measure_cost,
    "audiences": audiences.measure_audiences,
    "diversity": diversity.measure_diversity,
    "serving": serving.measure_serving,
    "search-accuracy": search.measure_accuracy,
    "search-speed": search.measure_latency,
    "gate": gate.measure_false_alarms,
    "updates": library.measure_updates,
    "reading": library.measure_reading,
    "study": commands.measure_study,
    "sets": commands.measure_public_sets,
    "scale": commands.measure_scale,
    "twenty-million": partitions.measure_twenty_million,
    "hundred-million": partitions.measure_hundred_million,
    "partition-memory": partitions.measure_memory_growth,
    "partition-accuracy": partitions.measure_accuracy,
    "neighbors": large.measure_neighbors,
    "landmarks": large.measure_landmarks,
    # These come last, since LocalCluster sets OMP_NUM_THREADS=1 in this process.
    "partition-dask": partitions.measure_dask_lists,
    "dask": commands.measure_dask,
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("groups", nargs="*", help=f"any of: {', '.join(GROUPS)}; by default all")
parser.add_argument("--peers", type=Path, required=True, help="a Python that has the peers")
arguments = parser.parse_args()
if unknown_groups := set(arguments.groups) - set(GROUPS):
    parser.error(f"unknown groups: {', '.join(unknown_groups)}")
if not (data := os.environ.get("TASTEMAP_TEST_DATA")):
    parser.error("set TASTEMAP_TEST_DATA to the directory of public rating sets")

memory = psutil.virtual_memory().total / 1e9
print(
    f"{get_thread_count()} cores, {memory:.0f} GB, {platform.machine()}, "
    f"Python {platform.python_version()}"
)
print(f"\n{HEADER}")
with TemporaryDirectory(prefix="tastemap-bench-") as scratch:
    bench = Bench(Path(data).resolve(), arguments.peers, Path(scratch))
    for group in arguments.groups or GROUPS:
        for row in GROUPS[group](bench):
            print(row, flush=True)
