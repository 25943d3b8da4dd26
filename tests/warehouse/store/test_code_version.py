import pytest

from tastemap.warehouse.store import artifacts
from tastemap.warehouse.store.artifacts import CacheKey, Slot, Step
from tastemap.warehouse.store.code_version import hash_source_files


@pytest.mark.parametrize(
    ("name", "is_source"),
    [("a.py", True), ("sql/b.sql", True), ("templates/c.css", True), ("__pycache__/a.pyc", False)],
)
def test_hash_covers_source_files_only(tmp_path, name, is_source):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("old")
    old_hash = hash_source_files([tmp_path])
    path.write_text("new")
    assert (hash_source_files([tmp_path]) != old_hash) == is_source


def test_code_change_invalidates_cache_keys(monkeypatch):
    old_digest = CacheKey(Slot(Step.SOURCE)).digest
    monkeypatch.setattr(artifacts, "get_code_version", lambda: "next")
    assert CacheKey(Slot(Step.SOURCE)).digest != old_digest


def test_leaderboard_marks_scores_of_other_code(store, monkeypatch):
    store.publish_score(2.0, method="svd")
    assert store.query_column("SELECT outdated FROM leaderboard") == [False, False]
    monkeypatch.setattr(artifacts, "get_code_version", lambda: "next")
    store.publish_score(2.0, method="svd")
    assert store.query_column("SELECT method FROM leaderboard WHERE outdated") == ["bias"]
