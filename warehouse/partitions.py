"""Reading the histories and lists of the users outside the sample, from mapped files."""

from functools import lru_cache
from threading import Lock

from tastemap.inference.model import Model
from tastemap.inference.precomputed import Precomputed
from tastemap.inference.users import OtherPartitions, UserPartition
from tastemap.persistence import archive
from tastemap.persistence.npz import MappedFile
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.table import Ratings
from tastemap.warehouse.models import EXTENDED_FIT, HISTORIES_FILE, ITEMS_FILE, LISTS_FILE
from tastemap.warehouse.store.artifacts import Artifact
from tastemap.warehouse.store.inputs import SOURCE, get_partitioning
from tastemap.warehouse.store.manifest import Manifest

MAX_OPEN_PARTITIONS = 256
"""Only the ids of an open partition are held in memory."""


def open_other_partitions(
    manifest: Manifest, model: Model, lists: Artifact | None
) -> OtherPartitions | None:
    """Every file is mapped now, so that it stays readable if a later run deletes it."""
    if (extended_fit := manifest.artifacts.get(EXTENDED_FIT)) is None:
        return None
    partitioning = get_partitioning(manifest.artifacts[SOURCE])
    files = {
        index: (
            MappedFile(extended_fit.get_path(HISTORIES_FILE, index)),
            MappedFile(lists.get_path(LISTS_FILE, index)) if lists else None,
        )
        for index in range(1, partitioning.partition_count)
    }
    items = model.ratings.items
    if model.method.population is None:  # not the served method, so it has only the sample's items
        items = archive.load(extended_fit.directory / ITEMS_FILE, Vocabulary)
    catalogue = model.ratings.catalogue
    lock = Lock()

    @lru_cache(MAX_OPEN_PARTITIONS)
    def load_partition(index: int) -> UserPartition:
        histories_file, lists_file = files[index]
        with lock:
            ratings = archive.load(histories_file, Ratings, items).with_catalogue(catalogue)
            stored_lists = archive.load(lists_file, Precomputed) if lists_file else None
        return UserPartition(ratings, stored_lists)

    return OtherPartitions(partitioning, extended_fit.summary["users"], load_partition)
