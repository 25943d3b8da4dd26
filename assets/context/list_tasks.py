"""The task that makes one partition's lists, and the model that each worker receives once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tastemap._utils.arrays import Ints
from tastemap.assets.context.list_tables import build_recommendation_rows
from tastemap.inference.model import Model
from tastemap.inference.precomputed import Precomputed
from tastemap.persistence import archive
from tastemap.ratings.table import Ratings


@dataclass(frozen=True)
class SharedModel:
    model: Model

    def __len__(self) -> int:
        return len(self.model.ratings)

    def __reduce__(self) -> tuple[Any, ...]:
        """The archive omits the caches, which hold locks and are larger than the model."""
        return _load_shared_model, (archive.dumps(self.model),)


def _load_shared_model(content: bytes) -> SharedModel:
    return SharedModel(archive.load(content, Model))


@dataclass(frozen=True)
class ListTask:
    histories: Path | bytes | None
    """The partition's archive, or None for the training users."""
    rows: Ints | None
    """The users whose lists are made. None stands for all."""
    n: int
    depth: int

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers share no disk, so the file is read when the task is sent."""
        histories = self.histories
        content = histories.read_bytes() if isinstance(histories, Path) else histories
        return ListTask, (content, self.rows, self.n, self.depth)


class PartitionLists(NamedTuple):
    lists: Precomputed
    table: Any
    """The rows of `recommendations`, in Arrow."""


def make_lists(shared: SharedModel, task: ListTask) -> PartitionLists:
    model = shared.model
    ratings = model.ratings
    if task.histories is not None:
        histories = archive.load(task.histories, Ratings, ratings.items)
        ratings = histories.with_catalogue(ratings.catalogue)
    lists = model.recommender.precompute_lists(task.depth, ratings, task.rows)
    table = build_recommendation_rows(model.recommender, ratings.users, lists, task.n)
    return PartitionLists(lists, table)
