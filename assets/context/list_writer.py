"""Writing the lists of every partition into an artifact."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tastemap._utils.arrays import Ints
from tastemap._utils.progress import log_stage
from tastemap.assets.context.list_tables import LIST_COLUMNS, build_anonymous_rows
from tastemap.assets.context.list_tasks import ListTask, PartitionLists, SharedModel, make_lists
from tastemap.assets.context.study import SerialCompute, Study
from tastemap.inference.model import Model
from tastemap.inference.precomputed import Precomputed
from tastemap.persistence import archive
from tastemap.persistence.npz import MappedFile
from tastemap.ratings.table import Ratings
from tastemap.warehouse.models import HISTORIES_FILE, LISTS_FILE
from tastemap.warehouse.store.artifacts import Artifact, Draft
from tastemap.warehouse.store.inputs import (
    SOURCE,
    get_partitioning,
)

EXTRA_ENTRY_COUNT = 10
"""Entries precomputed beyond `top_n`, so that a request's filters seldom leave too few."""
TABLE_FILE = "recommendations.parquet"


@dataclass(frozen=True)
class ListWriter:
    study: Study
    model: Model
    extended_fit: Artifact | None
    draft: Draft
    previous: Artifact | None
    """If given, its lists are kept for all but `changed_users`."""
    changed_users: list[str]

    def write_partitions(self) -> tuple[Ints, int]:
        """Return the number of lists that have each item, and of lists that are not empty."""
        study = self.study
        n = study.settings.top_n
        partition_count = get_partitioning(study.manifest.artifacts[SOURCE]).partition_count
        tasks = [self._create_task(index, n) for index in range(partition_count)]
        # A plugin's model cannot be loaded where its code has not been registered.
        is_local = partition_count == 1 or self.model.name in study.plugins.references
        compute = SerialCompute() if is_local else study.compute
        list_counts = np.zeros(len(self.model.method.rankable_items), np.int64)
        listed_count = 0
        with log_stage("Making the lists", partition_count) as stage:
            for index, result in stage.track(
                compute.map(make_lists, SharedModel(self.model), tasks)
            ):
                lists = self._write_partition(index, tasks[index].rows, result)
                items = lists.item[lists.get_top_entries(n)[2]]
                list_counts += np.bincount(items, minlength=len(list_counts))
                listed_count += int(np.count_nonzero(np.diff(lists.indptr)))
        return list_counts, listed_count

    def _create_task(self, index: int, n: int) -> ListTask:
        ratings = self.model.ratings
        path = None
        if self.extended_fit and index:
            path = self.extended_fit.get_path(HISTORIES_FILE, index)
        rows = None
        if self.previous:
            if path:
                ratings = archive.load(MappedFile(path), Ratings, ratings.items)
            rows = np.setdiff1d(ratings.users.get_rows(self.changed_users), -1)
        return ListTask(path, rows, n, n + EXTRA_ENTRY_COUNT)

    def _write_partition(
        self, index: int, rows: Ints | None, result: PartitionLists
    ) -> Precomputed:
        lists = result.lists
        tables = [result.table]
        if self.previous and rows is not None:
            stored = archive.load(self.previous.get_path(LISTS_FILE, index), Precomputed)
            lists = stored.replace_users(rows, lists)
            tables.insert(0, self._read_kept_rows(self.previous, index))
        if not index:
            tables.append(build_anonymous_rows(self.model.recommender, self.study.settings.top_n))
        table = pa.concat_tables(tables)
        table = table.append_column("method", pa.repeat(self.model.name, len(table)))
        self.draft.write_table("recommendations", table, index)
        self.draft.write_file(LISTS_FILE, archive.dumps(lists), index)
        return lists

    def _read_kept_rows(self, previous: Artifact, index: int) -> Any:
        path = previous.get_path(TABLE_FILE, index)
        if not path.exists():
            return LIST_COLUMNS.empty_table()
        with pq.ParquetFile(path) as file:
            table = file.read(LIST_COLUMNS.names).cast(LIST_COLUMNS)
        renewed_users = pa.array([*self.changed_users, None], pa.string())
        return table.filter(pc.invert(pc.is_in(table["user_id"], renewed_users)))
