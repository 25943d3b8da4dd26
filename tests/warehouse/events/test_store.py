"""The same behaviour in SQLite and in PostgreSQL."""

import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tastemap.errors import TastemapError
from tastemap.warehouse.config.settings import DatasetSettings
from tastemap.warehouse.events import store as store_module
from tastemap.warehouse.events.database import StoreError
from tastemap.warehouse.events.store import EVENTS, PASSWORD_VARIABLE, Event, EventStore
from tastemap.warehouse.home import Home


def make_event(event_id, user_id="ann"):
    fields = None, None, "view", 2, 1.0, 1.0, None, 19.99, 1772446500.123456, time.time()
    return Event(str(event_id), user_id, 'it\'s "%s?" \N{TEAPOT}', *fields)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def url(request, monkeypatch):
    if request.param == "sqlite":
        return None
    database = request.getfixturevalue("postgres")
    monkeypatch.setenv(PASSWORD_VARIABLE, database.password)
    return database.url


@pytest.fixture
def store(tmp_path, url):
    store = EventStore(Home(tmp_path), "shop", url)
    with closing(store.database):
        yield store


def test_an_event_is_read_as_it_was_written(store):
    event = make_event("007")
    assert store.add_events([event, event, make_event(2, "bob")]) == 2
    assert store.read_recent_events("ann", 0) == [event]


def test_overlapping_concurrent_batches_accept_each_event_once(store):
    events = list(map(make_event, range(200)))
    store.add_events([])

    def add_events(batch):
        with closing(store.database):
            return store.add_events(batch)

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(add_events, [events, events[::-1]] * 4)) == 200


def test_an_event_applies_until_the_model_has_its_batch(store):
    store.add_events([make_event(1)])
    (batch,) = store.open_batches(0)
    store.add_events([make_event(2)])
    store.close_batches([batch])
    assert [event.event_id for event in store.read_recent_events("ann", batch - 1)] == ["1", "2"]
    assert [event.event_id for event in store.read_recent_events("ann", batch)] == ["2"]


def test_only_imported_events_expire(store, monkeypatch):
    monkeypatch.setattr(store_module, "RETENTION_SECONDS", -1)
    monkeypatch.setattr(store_module, "BATCH_ROWS", 2)
    store.add_events(list(map(make_event, range(3))))
    first, second = store.open_batches(0)
    store.add_events([make_event("waiting")])
    store.close_batches([first])
    assert store.list_open_batches() == [second]
    assert len(store.read_recent_events("ann", 0)) == 2


def test_erasure_and_deletion_leave_other_users_and_data_sets(store, url):
    other = EventStore(store.home, "other", url)
    with closing(other.database):
        other.add_events([make_event(1)])
        store.add_events([make_event(1), make_event(2, "bob")])
        store.erase_users(["ann"])
        assert store.list_user_ids() == ["bob"]
        store.delete_dataset()
        assert (store.count_waiting_rows(EVENTS), other.list_user_ids()) == (0, ["ann"])


@pytest.mark.slow
@pytest.mark.parametrize("url", ["postgres"], indirect=True)
class TestPostgres:
    def test_a_copy_of_the_home_cannot_import(self, store, url, tmp_path):
        store.open_batches(0)
        copy = EventStore(Home(tmp_path / "copy"), "shop", url)
        with closing(copy.database), pytest.raises(StoreError, match="imports the events"):
            copy.open_batches(0)

    def test_a_closed_connection_is_reopened(self, store, postgres):
        ((pid,),) = store.database.execute("SELECT pg_backend_pid()")
        postgres.execute(f"SELECT pg_terminate_backend({pid}, 5000)")
        assert store.add_events([make_event(1)]) == 1

    def test_an_error_names_the_variable_and_not_the_password(self, url, tmp_path, monkeypatch):
        monkeypatch.setenv(PASSWORD_VARIABLE, "mistyped-secret")
        with pytest.raises(StoreError, match=PASSWORD_VARIABLE) as caught:
            EventStore(Home(tmp_path), "shop", url).add_events([])
        assert "mistyped-secret" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"event_store": "postgresql://shop:hunter2@db/shop"}, "contains a password"),
        ({"event_store": "mysql://shop:hunter2@db/shop"}, "must be a URL such as postgresql"),
        ({"experiment": {"name": "trial", "arms": {"atlas": 1}}}, "2 to 10 different methods"),
        ({"experiment": {"name": "trial", "arms": {"atlas": 1, "ease": 0}}}, "greater than 0"),
        ({"experiment": {"arms": {"atlas": 1, "ease": 1}}}, "name"),
    ],
)
def test_invalid_settings_are_refused_without_their_secret(settings, message):
    with pytest.raises(TastemapError, match=message) as caught:
        DatasetSettings.parse({"source": "demo"} | settings, "shop")
    assert "hunter2" not in str(caught.value)
