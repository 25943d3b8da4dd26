"""Real servers on loopback: several workers, a shared PostgreSQL store, nginx, and a load test."""

import itertools
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path

import httpx2
import psutil
import pytest

from tastemap.warehouse.events.store import PASSWORD_VARIABLE, EventStore
from tastemap.warehouse.home import Home

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("recording"),
    pytest.mark.usefixtures("no_report"),
]
GUIDE = (Path(__file__).parents[2] / "docs" / "serving.md").read_text("utf-8")
TIMEOUT_SECONDS = 300
TOKEN = "a-token-for-this-test"
MAX_BATCHES = 3_000
START = datetime(2024, 3, 1)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {TIMEOUT_SECONDS} s"
        time.sleep(0.05)
    return result


def get_workers(client):
    return psutil.Process(client.process.pid).children()


def get_item_ids(client, user):
    reply = client.get("recommend", params={"user": user}).raise_for_status().json()
    return [item["item_id"] for item in reply["items"]]


def post_event(client, user, item_id):
    event = {"event_id": f"{user}/{item_id}", "user_id": user, "item_id": item_id}
    return client.post("events", json={"events": [event]}).raise_for_status().json()


@pytest.fixture(scope="module")
def copy_home(purchase_home, tmp_path_factory, create_shell):
    def create_copy(settings=""):
        home = shutil.copytree(purchase_home, tmp_path_factory.mktemp("copy") / "home")
        with (home / "tastemap.toml").open("a") as file:
            file.write(settings)
        return create_shell(home)

    return create_copy


@pytest.fixture(scope="module")
def server(copy_home, start_server):
    shell = copy_home()
    with start_server(shell, "--record", "--workers", 2, TASTEMAP_TOKEN=TOKEN) as client:
        client.headers.update({"Authorization": f"Bearer {TOKEN}", "Connection": "close"})
        client.home = Home(shell.home)
        wait_until(lambda: len(get_workers(client)) == 2)
        yield client


def test_every_worker_applies_an_event_and_counts_in_the_metrics(server):
    def count_lists():
        pattern = r'tastemap_requests_total{route="/recommend",status="200"} (\S+)'
        return float(re.search(pattern, server.get("/metrics").text)[1])

    initial_count = count_lists()
    item_id = get_item_ids(server, "user-1")[0]
    post_event(server, "user-1", item_id)
    for index, paused in enumerate(get_workers(server)):
        paused.suspend()  # so that the other worker answers
        try:
            assert item_id not in get_item_ids(server, "user-1")
            assert count_lists() == initial_count + 2 + index
        finally:
            paused.resume()


def test_workers_share_most_of_their_memory(server):
    for worker in get_workers(server):
        memory = worker.memory_full_info()
        assert memory.uss < memory.rss / 3


def test_nginx_serves_everything_under_a_path_prefix(server, tmp_path, browser):
    program = shutil.which("nginx", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if program is None:
        pytest.skip("nginx is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (location,) = re.findall(r"^```nginx\n(.*?)^```", GUIDE, re.M | re.S)
    location = location.replace("127.0.0.1:8000", f"127.0.0.1:{server.base_url.port}")
    modules = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    temp_paths = "".join(f"{module}_temp_path {module};" for module in modules)
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ access_log off; {temp_paths} server {{ listen 127.0.0.1:{port}; {location} }} }}"
    )
    base_url = f"http://127.0.0.1:{port}/recs/"
    with ExitStack() as stack:
        command = [program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
        stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        wait_until((tmp_path / "nginx.pid").exists)
        proxy = stack.enter_context(httpx2.Client(base_url=base_url, timeout=60, trust_env=False))
        assert proxy.get("recommend").status_code == 401
        proxy.headers["Authorization"] = f"Bearer {TOKEN}"
        item_id = get_item_ids(proxy, "user-2")[0]
        assert post_event(proxy, "user-2", item_id)["accepted"] == 1
        assert item_id not in get_item_ids(proxy, "user-2")
        assert "tastemap_events_total" in proxy.get("metrics").text
        openapi = proxy.get("openapi.json")
        assert openapi.url.join(openapi.json()["servers"][0]["url"]) == base_url

        page = browser.new_page(extra_http_headers={"Authorization": f"Bearer {TOKEN}"})
        statuses = {}
        page.on("response", lambda response: statuses.update({response.url: response.status}))
        with page.expect_response(
            re.compile("/recs/console/recommend"), timeout=TIMEOUT_SECONDS * 1000
        ):
            page.goto(base_url)
        assert all(url.startswith(base_url) and status == 200 for url, status in statuses.items())


def test_a_reload_replaces_the_workers_and_fails_no_request(server):
    old_workers = set(get_workers(server))
    with server.home.settings.open("a") as file:
        file.write('exclude = ["item-3"]\n')

    def has_switched():
        # Over a persistent connection, which its worker must close without an error.
        reply = server.get("/recommend?n=100", headers={"Connection": "keep-alive"})
        return "item-3" not in [
            item["item_id"] for item in reply.raise_for_status().json()["items"]
        ]

    wait_until(has_switched)
    wait_until(lambda: old_workers.isdisjoint(get_workers(server)))
    assert len(get_workers(server)) == 2


def test_two_servers_share_a_postgres_store(copy_home, start_server, postgres, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, postgres.password)
    shells = [copy_home(f'event_store = "{postgres.url}"\n') for _ in range(2)]
    with (
        start_server(shells[0], "--record") as first,
        start_server(shells[1], "--record") as second,
    ):
        item_id = get_item_ids(second, "user-1")[0]
        assert post_event(first, "user-1", item_id)["accepted"] == 1
        assert item_id not in get_item_ids(second, "user-1")
        assert post_event(second, "user-1", item_id)["duplicate"] == 1
        shells[0]("inbox")
        assert item_id not in get_item_ids(second, "user-1")  # whose model lacks the event
    query = f"select weight from ratings where user_id = 'user-1' and item_id = '{item_id}'"
    assert shells[0].query_column(query) == [1]
    ((waiting_count,),) = postgres.execute("select count(*) from tastemap_impressions")
    assert shells[0].query_column("select count(*) from impressions") == [3 - waiting_count]
    files = [path for shell in shells for path in shell.home.rglob("*") if path.is_file()]
    assert not any(b"s3cret" in path.read_bytes() for path in files)
    assert not Home(shells[0].home).events.exists()


class Load:
    """Senders that retry each batch until it is acknowledged, and then check the user's list."""

    def __init__(self):
        self.address = None
        self.acknowledged = []
        self.stop = threading.Event()
        self._numbers = itertools.count()

    def send_batches(self):
        with httpx2.Client(timeout=60, trust_env=False) as client:
            while not self.stop.wait(0.4) and (number := next(self._numbers)) < MAX_BATCHES:
                user = f"load-{number % 100}"
                events = [
                    {
                        "event_id": f"{number}-{index}",
                        "user_id": user,
                        "item_id": f"item-{(number + index) % 30}",
                        "rated_at": str(START + timedelta(seconds=number)) if index % 2 else None,
                    }
                    for index in range(4)
                ]
                self._retry_request(client, "POST", "/events", json={"events": events})
                self.acknowledged += events
                reply = self._retry_request(
                    client, "GET", "/recommend", params={"user": user, "n": 30}
                )
                listed_ids = {item["item_id"] for item in reply["items"]}
                assert listed_ids.isdisjoint(event["item_id"] for event in events)
                if number % 3 == 0:
                    reply = self._retry_request(client, "POST", "/events", json={"events": events})
                    assert reply["accepted"] == 0

    def wait_for_progress(self):
        count = len(self.acknowledged)
        wait_until(lambda: len(self.acknowledged) > count + 8 or self.stop.is_set())

    def _retry_request(self, client, method, path, **arguments):
        def try_request():
            try:
                response = client.request(method, self.address.join(path), **arguments)
            except httpx2.TransportError:
                return None
            return response.raise_for_status().json()

        return wait_until(try_request)


def test_kills_a_rerun_and_a_rollback_lose_no_event_and_count_none_twice(copy_home, start_server):
    shell = copy_home("refit_growth = 1000\nrefit_drift = 1000\nkeep_versions = 10\n")
    store = EventStore(Home(shell.home), "shop")
    load = Load()
    with ExitStack() as stack:
        client = stack.enter_context(start_server(shell, "--record", "--workers", 2))
        load.address = client.base_url
        pool = stack.enter_context(ThreadPoolExecutor(2))
        stack.callback(load.stop.set)
        senders = [pool.submit(load.send_batches) for _ in range(2)]
        for sender in senders:
            sender.add_done_callback(lambda _: load.stop.set())

        load.wait_for_progress()
        killed_worker = get_workers(client)[0]
        killed_worker.kill()
        wait_until(lambda: len(set(get_workers(client)) - {killed_worker}) == 2)
        with shell.start_process("inbox") as inbox:
            wait_until(store.list_open_batches)
            inbox.kill()
        shell("inbox")

        for process in psutil.Process(client.process.pid), *get_workers(client):
            process.kill()
        client = stack.enter_context(start_server(shell, "--record", "--workers", 2))
        load.address = client.base_url
        load.wait_for_progress()

        # The next export has the events with a time: some imported already, and some not yet.
        with (shell.home / "orders.csv").open("a") as file:
            for event in filter(lambda event: event["rated_at"], list(load.acknowledged)):
                file.write("{user_id},{item_id},{rated_at}\n".format(**event))
        shell("run", "--name", "shop")
        shell("inbox")
        shell("rollback", "shop", "--to", 2)
        load.wait_for_progress()
        load.stop.set()
        for sender in senders:
            sender.result()
        workers = get_workers(client)
        client.process.kill()
        wait_until(lambda: not any(map(is_serving, workers)))

    shell("inbox")
    expected = Counter((event["user_id"], event["item_id"]) for event in load.acknowledged)
    rows = shell.sql("select user_id, item_id, weight from ratings where user_id like 'load-%'")
    assert {(row["user_id"], row["item_id"]): row["weight"] for row in rows} == expected
    event_ids = shell.query_column("select event_id from recorded_events")
    assert sorted(event_ids) == sorted(event["event_id"] for event in load.acknowledged)


def is_serving(worker):
    try:
        return worker.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
