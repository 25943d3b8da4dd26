"""Deleting a data set, or erasing some of its users."""

import logging
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tastemap._utils.formatting import format_count
from tastemap.assets.context.study import Study
from tastemap.assets.erasure import check_users_exist
from tastemap.assets.events import discard_recordings
from tastemap.errors import TastemapError, make_unknown_name_error
from tastemap.pipelines.graph import list_published_datasets
from tastemap.pipelines.runner import Runner
from tastemap.pipelines.runtime.erasure import delete_run_history, finish_erasure, lock_dataset
from tastemap.warehouse.config.settings import HomeSettings, write_dataset
from tastemap.warehouse.erasure.users import add_erased_users, clear_pending_users
from tastemap.warehouse.home import Home, to_directory_name
from tastemap.warehouse.inbox.backup import back_up_inbox
from tastemap.warehouse.inbox.files import get_inbox_directory
from tastemap.warehouse.inbox.storage import load_current_ratings
from tastemap.warehouse.publishing.build import sync_warehouse
from tastemap.warehouse.store.files import remove_path
from tastemap.warehouse.store.locks import get_publishing_lock, hold_dataset_lock, is_dataset_locked
from tastemap.warehouse.store.manifest import Manifest, list_datasets

logger = logging.getLogger(__name__)


def forget_dataset(home: Home, name: str) -> None:
    """Delete a data set's results, settings and runs. If interrupted, it can be repeated."""
    directory = home.store / to_directory_name(name)
    names = {*list_datasets(home), *HomeSettings.from_home(home).names}
    if name not in names and not directory.exists():
        raise make_unknown_name_error("data set", name, sorted(names))
    with hold_dataset_lock(home, name):
        # A damaged data set can be forgotten too.
        with suppress(TastemapError, OSError):
            finish_erasure(home, name)
        with suppress(TastemapError, FileNotFoundError):
            if message := back_up_inbox(Manifest(home, name)):
                logger.warning(message)
        discard_recordings(home, name)
        # The results go first, which frees space on a full disk.
        with get_publishing_lock(home):
            remove_path(directory)
            sync_warehouse(home, erase=True)
        write_dataset(home, name, None)
        delete_run_history(home, name)
        clear_pending_users(home, name)
        _refresh_statuses(home)
        with suppress(OSError):  # any files in it are the user's
            get_inbox_directory(home, name).rmdir()
    if home.get_dataframe_directory(name).exists():
        logger.warning("The copy of its DataFrame stays in %s.", home.get_dataframe_directory(name))


def erase_users(home: Home, name: str, user_ids: Sequence[str]) -> list[str]:
    """Erase all `user_ids`, or none if one is unknown. The caller must then refit.

    Returns a description of each user's data, such as "3 ratings".
    """
    with lock_dataset(home, name):
        study = Study.load_published(home, name)
        ratings = load_current_ratings(study.manifest, user_ids)
        check_users_exist(study, user_ids, ratings)
        user_indices = ratings.users.get_rows(user_ids)
        if np.isin(ratings.without_guests().users.ids, list(user_ids)).all():
            raise TastemapError(
                f"{name!r} would have no users left, so no user was erased. To remove the whole "
                "data set, leave out --user."
            )
        add_erased_users(home, name, user_ids)
        finish_erasure(home, name)
        _refresh_statuses(home)
    noun = "rating" if ratings.feedback == "ratings" else "clicked item"
    return [format_count(int((ratings.user == index).sum()), noun) for index in user_indices]


def _refresh_statuses(home: Home) -> None:
    """Report the stored assets to Dagster again, after their history was wiped."""
    for name in list_published_datasets(home):
        if not is_dataset_locked(home, name):  # a run in progress reports its own data set
            Runner(home).run_job("refresh_status", name)
