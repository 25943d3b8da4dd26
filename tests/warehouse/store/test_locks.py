from pathlib import Path

import pytest

from tastemap.warehouse.home import Home
from tastemap.warehouse.store import locks


@pytest.fixture(params=["posix", "windows"])
def home(request, tmp_path, monkeypatch):
    """As on Windows, a test fails if the file of a lock that is held is removed."""
    if request.param == "windows":
        unlink = Path.unlink

        def unlink_if_unlocked(path, **options):
            assert path.suffix != ".lock" or not locks.FileLock(path, is_singleton=True).is_locked
            unlink(path, **options)

        monkeypatch.setattr(locks, "IS_WINDOWS", True)
        monkeypatch.setattr(Path, "unlink", unlink_if_unlocked)
    return Home.resolve(tmp_path / "home")


def test_temporary_lock_file_exists_until_outermost_release(home):
    with locks.hold_temporary_lock(home, "run"):
        with locks.hold_temporary_lock(home, "run"):
            pass
        assert [file.name for file in home.locks.iterdir()] == ["run.lock"]
    assert not list(home.locks.iterdir())


def test_a_data_set_that_stored_nothing_leaves_no_home(home):
    with locks.hold_dataset_lock(home, "films"):
        assert home.locks.exists()
    assert not home.path.exists()
