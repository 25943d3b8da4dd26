from datetime import datetime

import pytest

from tastemap.warehouse.store.artifacts import CacheKey, Result
from tastemap.warehouse.store.history import LISTS, History, VersionRow, measure_list_change
from tastemap.warehouse.store.manifest import Manifest


def build_history(triggers, previous_numbers=None):
    previous_numbers = previous_numbers or range(len(triggers))
    rows = [
        VersionRow(number, datetime(2024, 1, number), trigger, "", previous or None)
        for number, (trigger, previous) in enumerate(
            zip(triggers, previous_numbers, strict=True), 1
        )
    ]
    return History({row.model_version: row for row in rows}, [])


@pytest.mark.parametrize(
    ("triggers", "keep_count", "expected"),
    [
        (["study"] * 5, 3, [3, 4]),
        (["study"] * 5, 1, []),
        (["study", "study", "inbox", "inbox", "inbox", "inbox"], 3, [1, 2, 4, 5]),
        (["erasure", "study"], 3, []),
    ],
)
def test_select_kept(triggers, keep_count, expected):
    assert build_history(triggers).select_kept(len(triggers), keep_count) == expected


def test_rolled_back_versions_expire_before_ancestors():
    history = build_history(["study"] * 4, previous_numbers=[0, 1, 2, 1])
    assert history.list_ancestors(4) == [1]
    assert history.select_kept(4, 2) == [1]


def test_list_change_counts_only_users_of_both_versions(store):
    def store_lists(lists):
        rows = [{"user_id": user, "item_id": item} for user in lists for item in lists[user]]
        provenance = {"run_id": "", "seed": 0, "settings": {}, "input_hash": ""}
        cache_key, result = CacheKey(LISTS, variant=str(lists)), Result({"recommendations": rows})
        return Manifest(store.home, "films").put(cache_key, result, provenance)

    old = store_lists({"ann": "ab", "bob": "ab", "gone": "ab", None: "ab"})
    new = store_lists({"ann": "ba", "bob": "ac", "new": "xy", None: "xy"})
    assert measure_list_change(old, new) == 0.25
    assert measure_list_change(old, old) == 0
    assert measure_list_change(None, new) is None
