"""`tastemap serve` on Gowalla under wrk, on loopback, beside implicit's ALS."""

import json
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import gowalla
from benchmarks.rows import Bench, format_row

SECONDS = 5
CONNECTIONS = 8
KNOWN_USER = "a known user"
BATCH_SIZE = 100
BATCH_COUNT = 8_000
"""More than a server takes in `SECONDS`, so that no event is a duplicate."""


class Load(NamedTuple):
    rate: float
    p99: float
    """Milliseconds."""
    failed: float

    def __str__(self) -> str:
        failures = f", **{self.failed:.0f} failed**" if self.failed else ""
        return f"{self.rate:,.0f} a second, p99 {self.p99:.1f} ms{failures}"


def measure_serving(bench: Bench) -> Iterator[str]:
    train = gowalla.read_split(bench.data)[0]
    home = bench.scratch / "serving"
    home.mkdir()
    items = pd.DataFrame({"item_id": np.unique(train.item_id)})
    items = items.assign(
        title="Place " + items.item_id.astype(str), in_stock=items.index % 100 == 0
    )
    items.to_csv(home / "items.csv", index=False)
    # The smallest study that serves atlas, whose lists are the most expensive.
    (home / "tastemap.toml").write_text(
        f"[datasets.gowalla]\nsource = '{bench.data / 'gowalla' / 'train.csv.gz'}'\n"
        "items = 'items.csv'\nmethods = 'popular'\nrecommend_with = 'atlas'\nfolds = 1\n"
    )
    bench.run_tastemap("serving", "run")

    scripts = _write_requests(train, home)
    server = [sys.executable, "-m", "tastemap", "--home", home, "serve", "--port", 0]
    loads = _measure_server(server, scripts)
    batches = _build_batches(train)
    events = home / "events.txt"
    events.write_text("\n".join(f"/events\t{json.dumps({'events': batch})}" for batch in batches))
    # The events come last, since a user who has some gets a computed list.
    recording_scripts = {KNOWN_USER: scripts[KNOWN_USER], "events": events}
    recording = _measure_server([*server, "--record"], recording_scripts)
    yield _format_event_row(recording["events"], _measure_inserts(batches, home))
    for factors in 64, 256:
        peer = [bench.peers, "-m", "benchmarks.serving_peer", bench.data, factors]
        for work, peer_load in _measure_server(peer, scripts).items():
            gain = loads[work].rate / peer_load.rate
            cells = str(loads[work]), f"implicit's ALS, {factors} factors", str(peer_load)
            yield format_row(f"`tastemap serve` on Gowalla: {work}", *cells, f"{gain:.1f}x")
            if work == KNOWN_USER:
                gain = recording[work].rate / peer_load.rate
                label = f"`tastemap serve --record` on Gowalla: {work}"
                yield format_row(label, str(recording[work]), *cells[1:], f"{gain:.1f}x")


def _build_batches(train: pd.DataFrame) -> list[list[dict[str, object]]]:
    rows = train[["user_id", "item_id"]].sample(
        BATCH_COUNT * BATCH_SIZE, replace=True, random_state=0
    )
    events = rows.assign(event_id=np.arange(len(rows))).astype(str).to_dict("records")
    return [events[start : start + BATCH_SIZE] for start in range(0, len(events), BATCH_SIZE)]


def _measure_inserts(batches: list[list[dict[str, object]]], directory: Path) -> float:
    """Return the events a second of bare SQLite, with the same durability and no checks."""
    with closing(sqlite3.connect(directory / "bare.sqlite")) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "CREATE TABLE events (event_id TEXT PRIMARY KEY, user_id TEXT, item_id TEXT);"
        )
        statement = "INSERT OR IGNORE INTO events VALUES (:event_id, :user_id, :item_id)"
        start = time.perf_counter()
        for batch in batches:
            with database:
                database.executemany(statement, batch)
        return len(batches) * BATCH_SIZE / (time.perf_counter() - start)


def _format_event_row(load: Load, insert_rate: float) -> str:
    events = load._replace(rate=load.rate * BATCH_SIZE)
    return format_row(
        f"`POST /events`: events acknowledged, in batches of {BATCH_SIZE}",
        str(events),
        "bare SQLite inserts",
        f"{insert_rate:,.0f} a second",
        f"{events.rate / insert_rate:.2f}x",
        "the inserts have no HTTP, no validation and no index by user",
    )


def _write_requests(train: pd.DataFrame, directory: Path) -> dict[str, Path]:
    """A file of requests for each kind of work. No user comes twice until all have come."""
    histories = train.groupby("user_id").item_id.agg(list).sample(frac=1, random_state=0)
    visits = (json.dumps({"history": items[:20]}) for items in histories if len(items) >= 20)
    requests = {
        KNOWN_USER: (f"/recommend?user={user}\t" for user in histories.index),
        "a history of 20 items": (f"/recommend\t{visit}" for visit in visits),
        "a filter that leaves 1%": (
            f"/recommend?user={user}&where=in_stock%3Dtrue\t" for user in histories.index
        ),
    }
    files = {work: directory / f"requests-{number}.txt" for number, work in enumerate(requests)}
    for work, lines in requests.items():
        files[work].write_text("\n".join(lines))
    return files


def _measure_server(server: list[object], scripts: dict[str, Path]) -> dict[str, Load]:
    with subprocess.Popen(list(map(str, server)), stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().split()[-1]
            _run_wrk(address, scripts[KNOWN_USER], 1)
            return {work: _run_wrk(address, file, SECONDS) for work, file in scripts.items()}
        finally:
            process.terminate()


def _run_wrk(address: str, requests: Path, seconds: int) -> Load:
    script = Path(__file__).with_name("requests.lua")
    arguments = (
        "wrk",
        "-t1",
        f"-c{CONNECTIONS}",
        f"-d{seconds}s",
        "-s",
        script,
        address,
        "--",
        requests,
    )
    output = subprocess.check_output(list(map(str, arguments)), text=True)
    return Load(*map(float, output.splitlines()[-1].split()))
