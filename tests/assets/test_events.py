"""Recorded events and impressions on their way from the event store into a data set."""

import shutil
import time

import numpy as np
import pandas as pd
import pytest

from tastemap.assets import events as event_import
from tastemap.assets.context.study import Study
from tastemap.warehouse.events.parsing import EventParser
from tastemap.warehouse.events.store import EVENTS, IMPRESSIONS, EventStore, Impression
from tastemap.warehouse.home import Home
from tastemap.warehouse.inbox.storage import load_schema, load_source_ratings

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]
ARMS = '{"popular": 0.5, "ease": 0.5}'


class Recordings:
    """A studied log of orders, whose event store is written as a server would write it."""

    def __init__(self, shell, url=None):
        self.shell = shell
        self.home = Home(shell.home)
        self.store = EventStore(self.home, "shop", url)

    @property
    def study(self):
        return Study.load_published(self.home, "shop")

    def post_event(self, event_id, user_id, item_id="item-1", **fields):
        study = self.study
        ratings = load_source_ratings(study.manifest)
        parser = EventParser(ratings, study.settings, load_schema(study.manifest))
        event = {"event_id": event_id, "user_id": user_id, "item_id": item_id, **fields}
        return self.store.add_events(parser.parse_batch([event]))

    def log_impression(self, request_id, user_id, arm="popular", days_ago=0, experiment="trial"):
        shown_at = time.time() - days_ago * 86_400
        fields = user_id, arm, "v1", experiment, ARMS, arm, 1, ["item-1", "item-2"]
        self.store.add_impressions([Impression(request_id, shown_at, "recommend", *fields)])

    def get_weight(self, user_id):
        query = f"select coalesce(sum(weight), 0) from ratings where user_id = '{user_id}'"
        return self.shell.query_column(query)[0]

    def extend_source(self, *lines):
        with (self.home.path / "orders.csv").open("a") as file:
            file.writelines(f"{line}\n" for line in lines)
        self.shell("run", "--name", "shop")


@pytest.fixture(scope="module")
def template(create_shell, no_report):
    shell = create_shell()
    rng = np.random.default_rng(0)
    orders = {
        "user_id": [f"user-{index}" for index in rng.integers(40, size=400)],
        "item_id": [f"item-{index}" for index in rng.integers(30, size=400)],
        "ordered_at": pd.to_datetime(1.7e9 + rng.integers(9e6, size=400), unit="s"),
    }
    pd.DataFrame(orders).to_csv(shell.home / "orders.csv", index=False)
    options = "--methods", "popular", "--folds", 1, "--genres", "none"
    shell("run", shell.home / "orders.csv", "--name", "shop", *options)
    return shell.home


@pytest.fixture
def shop(template, shell):
    shutil.copytree(template, shell.home, ignore=shutil.ignore_patterns("dagster"))
    return Recordings(shell)


def test_an_event_that_later_reaches_the_source_counts_once(shop):
    shop.post_event("timed", "ann", rated_at="2023-12-01T10:00:00Z")
    shop.post_event("untimed", "bob")
    shop.shell("inbox")
    shop.post_event("imported-after-the-source", "cy")
    shop.post_event("timed-and-imported-after-the-source", "dee", rated_at="2023-12-01T10:00:00Z")
    now = pd.Timestamp.now("UTC").tz_localize(None).floor("s") - pd.Timedelta(hours=5)
    times = {"ann": "2023-12-01 10:00:02", "bob": now, "cy": now, "dee": "2023-12-01 05:00:00"}
    shop.extend_source(*(f"{user},item-1,{time}" for user, time in times.items()))
    shop.post_event("second-purchase", "bob")
    shop.shell("inbox")
    assert [shop.get_weight(user) for user in times] == [1, 2, 1, 1]


def test_a_kill_before_the_batch_is_closed_imports_nothing_twice(shop, monkeypatch):
    shop.post_event("first", "ann")
    shop.log_impression("request", "ann")
    with monkeypatch.context() as patch:
        patch.setattr(event_import, "close_batches", lambda study: None)
        shop.shell("inbox")
    shop.post_event("second", "ann")
    shop.store.open_batches(0)  # as after a kill before the commit
    shop.shell("inbox")
    assert shop.get_weight("ann") == 2
    assert shop.shell.query_column("select count(*) from impressions") == [1]
    assert not shop.store.has_unimported_rows()
    assert shop.post_event("first", "ann") == 0


def test_the_sensor_imports_at_most_once_per_interval(shop):
    assert not event_import.is_import_due(shop.study)
    shop.log_impression("first", "ann")
    assert event_import.is_import_due(shop.study)
    shop.shell("inbox")
    shop.log_impression("second", "ann")
    assert not event_import.is_import_due(shop.study)
    assert shop.study.manifest.version.number == 1  # impressions alone make no version


def test_experiment_results_have_known_values_and_outlive_their_impressions(shop):
    shop.post_event("before-the-first-list", "ann", revenue=100.0)
    shop.log_impression("old", "ann", days_ago=20, experiment="earlier")
    for request_id, user_id, arm in ("a1", "ann", "popular"), ("a2", "ann", "popular"):
        shop.log_impression(request_id, user_id, arm)
    shop.log_impression("b1", "bob", "popular")
    shop.log_impression("c1", "cy", "ease")
    shop.post_event("click", "ann", event="click", request_id="a1")
    shop.post_event("purchase", "ann", request_id="a1", revenue=30.0, count=3.0)
    shop.post_event("refund", "ann", event="refund", revenue=10.0)
    shop.post_event("skip", "cy", event="skip", request_id="c1")
    shop.shell("inbox")
    with shop.home.settings.open("a") as file:
        file.write("keep_impression_days = 10\n")
    shop.log_impression("c2", "cy", "ease")
    shop.shell("inbox")

    rows = shop.shell.sql(
        "select experiment, arm, users, lists, click_rate, conversion, revenue, winner "
        "from experiment_results where users > 0"
    )
    assert [tuple(row.values()) for row in rows] == [
        ("trial", "popular", 2, 3, pytest.approx(1 / 3), 0.5, 20, False),
        ("trial", "ease", 1, 2, 0, 0, 0, False),
        ("earlier", "popular", 1, 1, 0, 0, 0, False),
    ]
    assert "old" not in shop.shell.query_column("select request_id from impressions")


def test_erasure_reaches_the_store_and_the_logs(shop):
    for user_id in "erased-person", "ann":
        shop.post_event(f"imported-{len(user_id)}", user_id)
        shop.log_impression(f"imported-{len(user_id)}", user_id)
    shop.shell("inbox")
    shop.post_event("waiting", "erased-person")
    shop.log_impression("waiting", "only-shown-person")
    shop.shell("forget", "shop", "--user", "erased-person", "--user", "only-shown-person")
    shop.post_event("from-a-late-server", "erased-person")
    shop.shell("inbox")
    for table in "impressions", "recorded_events":
        assert shop.shell.query_column(f"select user_id from {table}") == ["ann"]
    assert shop.shell.query_column("select sum(users) from experiment_results") == [1]
    files = [path for path in shop.home.path.rglob("*") if path.is_file()]
    assert [path for path in files if b"-person" in path.read_bytes()] == []


def test_forgetting_a_data_set_keeps_its_unimported_events(shop):
    shop.post_event("waiting", "ann")
    shop.log_impression("waiting", "ann")
    shop.shell("forget", "shop")
    (backup,) = shop.home.kept.glob("*.csv")
    assert pd.read_csv(backup)["user_id"].tolist() == ["ann"]
    assert [shop.store.count_waiting_rows(table) for table in (EVENTS, IMPRESSIONS)] == [0, 0]


def test_an_unreachable_store_fails_the_command_after_the_local_rows(shop, tmp_path):
    shop.post_event("embedded", "ann")
    with shop.home.settings.open("a") as file:
        file.write(f'event_store = "postgresql://shop@/shop?host={tmp_path}"\n')
    shop.shell("inbox")
    assert shop.get_weight("ann") == 1
    assert "Cannot use the event store" in shop.shell.run_expecting_error("inbox")
