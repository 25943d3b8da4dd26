"""Kill runs, rollbacks and exports at random moments, beside a second writer and a reader.

    python benchmarks/kills.py [--kills 200] [--seed 0] [--signal KILL|INT] [--export-url URL]

Two writers keep rerunning two data sets with one of two seeds, and rolling the first back, so they
meet on the same data set and on different ones. After every kill the reader opens the warehouse.
Each data set there must equal, in every table, a clean run with one of the seeds, its lists must
name the published version, and a user's own table must be intact. At the end, one more run of each
must equal a clean run, every kept version must be complete, and no other file may remain.

Runs and rollbacks export their lists, and `tastemap export` rewrites them, in a SQLite file or the
empty database at --export-url. After every kill, each exported table must hold the complete rows of
one version. At the end, that must be the published version.

Commands are forked from this process after its imports, and a kill comes at a random fraction of a
command's CPU time, so kills are spread over the work however busy the machine is.
"""

import argparse
import gc
import multiprocessing
import os
import random
import signal
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import psutil

import tastemap
from tastemap.cli import main
from tastemap.pipelines.runtime.instance import open_instance
from tastemap.ratings.io.sources.connections import EXPORT_REGISTRY, open_connection
from tastemap.report import rendering
from tastemap.warehouse.engine import attach, connect
from tastemap.warehouse.home import Home
from tastemap.warehouse.query import open_warehouse
from tastemap.warehouse.store.manifest import Manifest

STUDY_ARGUMENTS = "demo:2000 --methods bias --genres none --folds 2"
DATASETS = "a", "b"
SEEDS = 0, 1
FORK = multiprocessing.get_context("fork")
COLUMNS_QUERY = """
SELECT table_name, list(column_name) FROM duckdb_columns() JOIN duckdb_tables() USING (table_name)
WHERE table_name NOT IN ('mine', 'model_versions', 'metric_history') GROUP BY ALL ORDER BY ALL
"""
WRONG_VERSION_QUERY = """
SELECT dataset FROM (
    SELECT dataset, model_version FROM recommendations
    UNION SELECT dataset, model_version FROM similar_items
    EXCEPT SELECT dataset, model_version FROM model_versions WHERE status = 'published'
)
"""
LIST_ROWS_QUERY = """
SELECT 'recommendations' AS table_name, dataset, model_version, user_id AS id, item_id
FROM recommendations
UNION ALL SELECT 'similar_items', dataset, model_version, item_id, similar_id FROM similar_items
"""
EXPORTED_ROWS_QUERY = f"""
SELECT table_name, dataset, entry.model_version, lists.model_version, id, item_id
FROM {EXPORT_REGISTRY} entry LEFT JOIN ({LIST_ROWS_QUERY}) lists USING (table_name, dataset)
"""
DATASET_OPTION_PATTERN = r"--(name|dataset) \w"
"""Messages in the tables name their data set."""
IGNORED_SUFFIXES = "dataset", "run_id", "created_at", "seconds", "model_version"
IGNORED_COLUMNS = {"provenance": ("settings", "seed"), "served": ("previous_method", "reason")}
"""They describe earlier runs: the one that computed a reused result, and the previous choice."""
ROLLBACK_CONFLICTS = "is already published", "is not kept"
"""The other writer may publish between the choice of a version and the rollback."""


@dataclass
class Writer:
    process: multiprocessing.Process
    command: str
    kill_at_seconds: float
    cpu_seconds: float = 0


def hash_tables(database: duckdb.DuckDBPyConnection) -> dict[str, frozenset]:
    """Return a hash of each data set's rows in every table, without timings."""
    queries = []
    for table, columns in database.execute(COLUMNS_QUERY).fetchall():
        ignored = IGNORED_SUFFIXES + IGNORED_COLUMNS.get(table, ())
        row = ", ".join(f'"{name}"' for name in columns if not name.endswith(ignored))
        text = f"regexp_replace(row({row})::VARCHAR, '{DATASET_OPTION_PATTERN}', '', 'g')"
        condition = "WHERE metric NOT LIKE '%seconds%'" if "metric" in columns else ""
        queries.append(
            f"(SELECT dataset, '{table}', sum(hash({text})) FROM {table} {condition} GROUP BY 1)"
        )
    rows = database.execute(" UNION ALL ".join(queries)).fetchall()
    return {name: frozenset(row[1:] for row in rows if row[0] == name) for name, _, _ in rows}


def read_published_lists(home: Home) -> dict[tuple[str, str], Counter]:
    """Count the rows of each table and data set, as (version, version, id, item id)."""
    with open_warehouse(home) as database:
        rows = database.execute(LIST_ROWS_QUERY).fetchall()
    return group_list_rows((*row[:3], *row[2:]) for row in rows)


def read_exported_lists(url: str) -> dict[tuple[str, str], Counter]:
    """As `read_published_lists`; the first version is the one that the registry names."""
    # Only a writable connection can roll back the journal that a kill leaves in SQLite.
    with open_connection(url, is_writable=True) as connection:
        return group_list_rows(connection.exec_driver_sql(EXPORTED_ROWS_QUERY))


def group_list_rows(rows) -> dict[tuple[str, str], Counter]:
    groups = defaultdict(Counter)
    for table, dataset, *values in rows:
        groups[table, dataset][*values] += 1
    return groups


def check_exported_lists(url: str, clean_lists: list[dict]) -> list[str]:
    def drop_versions(rows: Counter) -> Counter:
        return Counter(row[2:] for row in rows.elements())

    exported_lists = read_exported_lists(url)
    faults = [f"{key} is not exported" for key in clean_lists[0].keys() - exported_lists.keys()]
    for (table, dataset), rows in exported_lists.items():
        expected = [drop_versions(lists[table, DATASETS[0]]) for lists in clean_lists]
        if drop_versions(rows) not in expected or any(row[0] != row[1] for row in rows):
            faults.append(f"the exported {table} of {dataset} are torn")
    return faults


def build_run_arguments(dataset: str, seed: int, export_url: str) -> list[str]:
    options = "--name", dataset, "--seed", str(seed), "--export-url", export_url
    return ["run", *STUDY_ARGUMENTS.split(), *options]


def build_export_arguments(export_url: str) -> list[str]:
    return ["export", "recommendations", export_url, "--dataset", DATASETS[0]]


def run_command(home: Home, arguments: list[str], log_path: Path) -> None:
    with log_path.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    main([*arguments, "--home", str(home.path)])


def run_to_completion(home: Home, arguments: list[str]) -> tuple[dict, float, list[str]]:
    """Return the table hashes after the command, its CPU time, and the modules that it imported."""
    log_path = home.path.with_name("completed.log")
    try:
        run_command(home, arguments, log_path)
    except SystemExit as error:
        if error.code:
            raise RuntimeError(log_path.read_text()) from None
    seconds = time.process_time()
    with open_warehouse(home) as database:
        return hash_tables(database), seconds, list(sys.modules)


def call_in_fork(function, *arguments):
    """DuckDB's threads do not survive a fork, so this process never uses DuckDB itself."""
    with ProcessPoolExecutor(1, FORK) as pool:
        return pool.submit(function, *arguments).result()


def add_user_table(home: Home) -> None:
    with connect() as database:
        attach(database, home.warehouse, "warehouse")
        database.execute("CREATE TABLE warehouse.mine AS SELECT 42")


def run_reader(
    home: Home, clean_hashes: list[frozenset], export_url: str, clean_lists: list[dict], pipe
) -> None:
    """Reply to each kill with a list of faults. One read in four is tastemap's, the rest direct."""
    previous_names: set[str] = set()
    while kill_number := pipe.recv():
        is_direct = kill_number % 4 != 0
        with connect() if is_direct else open_warehouse(home) as database:
            if is_direct:
                attach(database, home.warehouse, "warehouse", "READ_ONLY")
                database.execute("USE warehouse")
            hashes = hash_tables(database)
            wrong_versions = database.execute(WRONG_VERSION_QUERY).fetchall()
            user_rows = database.execute("FROM mine").fetchall()
        faults = [f"{name} is torn" for name in hashes if hashes[name] not in clean_hashes]
        faults += [f"{name} has vanished" for name in previous_names - set(hashes)]
        faults += [f"the lists of {name} name another version" for (name,) in wrong_versions]
        if user_rows != [(42,)]:
            faults.append("the user's table has changed")
        pipe.send(faults + check_exported_lists(export_url, clean_lists))
        previous_names = set(hashes)


def check_final_state(home: Home, export_url: str) -> list[str]:
    artifacts = []
    for manifest in Manifest.load_all(home):
        artifacts += manifest.artifacts.values()
        for number in manifest.version.kept_numbers:
            artifacts += manifest.read_kept_version(number)[1].values()
    paths = [*home.path.rglob(".draft-*"), *home.path.rglob("*.wal"), *home.kept.glob("*")]
    stored_directories = {file.parent for file in home.store.rglob("artifact.json")}
    paths += stored_directories - {artifact.directory for artifact in artifacts}
    faults = [f"{path} is left" for path in paths]
    faults += [
        f"{artifact.directory} is incomplete" for artifact in artifacts if not artifact.is_complete
    ]
    if read_exported_lists(export_url) != read_published_lists(home):
        faults.append("the exported lists are not the published ones")
    with open_instance(home) as instance:
        runs = instance.get_runs()
    return faults + [f"a run is left {run.status}" for run in runs if not run.is_finished]


def start_writer(
    home: Home,
    export_url: str,
    command: str,
    cpu_seconds: float,
    log_path: Path,
    rng: random.Random,
) -> Writer:
    if command == "run":
        arguments = build_run_arguments(rng.choice(DATASETS), rng.choice(SEEDS), export_url)
    elif command == "export":
        arguments = build_export_arguments(export_url)
    else:
        number = rng.choice(Manifest(home, DATASETS[0]).version.kept_numbers)
        arguments = ["rollback", DATASETS[0], "--to", str(number)]
    log_path.write_text("")
    process = FORK.Process(target=run_command, args=(home, arguments, log_path))
    process.start()
    return Writer(process, command, rng.uniform(0.02, 1.1) * cpu_seconds)


def kill_writers(
    home: Home,
    export_url: str,
    kill_count: int,
    cpu_seconds: dict,
    signal_number: int,
    rng: random.Random,
    reader,
) -> tuple[list[str], Counter]:
    """Return the faults, and a count of the stages in which the commands ended."""
    log_paths = [home.path.with_name(f"writer{number}.log") for number in (1, 2)]
    commands = cycle(["rollback", "export", "run", "run"])
    writers: dict[Path, Writer] = {}
    faults: list[str] = []
    outcomes: Counter = Counter()
    sent_count = checked_count = 0
    while checked_count < kill_count or writers:
        for log_path in log_paths:
            if log_path not in writers and sent_count < kill_count:
                command = next(commands)
                writers[log_path] = start_writer(
                    home, export_url, command, cpu_seconds[command], log_path, rng
                )
        for log_path, writer in list(writers.items()):
            process = writer.process
            if not process.is_alive():
                del writers[log_path]
                outcomes[f"{writer.command}, not killed"] += 1
                # Reruns are shorter than clean runs.
                cpu_seconds[writer.command] = (cpu_seconds[writer.command] + writer.cpu_seconds) / 2
                log = log_path.read_text()
                if process.exitcode and not any(text in log for text in ROLLBACK_CONFLICTS):
                    faults.append(f"a {writer.command} failed: {log}")
                continue
            writer.cpu_seconds = sum(psutil.Process(process.pid).cpu_times()[:2])
            if sent_count < kill_count and writer.cpu_seconds >= writer.kill_at_seconds:
                os.kill(process.pid, signal_number)
                process.join()
                del writers[log_path]
                outcomes[f"{writer.command}, killed{describe_last_stage(log_path)}"] += 1
                sent_count += 1
                reader.send(sent_count)
                if "Traceback" in log_path.read_text():
                    faults.append(log_path.read_text())
        if reader.poll(0.01):
            faults += reader.recv()
            checked_count += 1
            if checked_count % 10 == 0:
                print(f"{checked_count} so far, {len(faults)} faults", *faults[-1:], flush=True)
    return faults, outcomes


def describe_last_stage(log_path: Path) -> str:
    lines = [line for line in log_path.read_text().splitlines() if line.endswith(" s")]
    return f" after {lines[-1].rsplit(None, 2)[0].strip()}" if lines else ""


def warm_up(directory: Path) -> None:
    """Load the compiled kernels and Dagster's migrations once, and not in every run."""
    model = tastemap.fit("bias", "demo:2000")
    model.recommend_all()
    model.similar_users(next(iter(model.ratings.users)))
    open_instance(Home.resolve(directory / "warm")).dispose()
    rendering.render_preview = lambda *_: b"picture"  # drawing is slow, and writes no file


def run_trial(
    directory: Path, kill_count: int, seed: int, signal_number: int, export_url: str
) -> list[str]:
    warm_up(directory)
    clean_homes = [Home.resolve(directory / f"home{study_seed}") for study_seed in SEEDS]
    clean_hashes = []
    clean_lists = []
    for clean_home, study_seed in zip(clean_homes, SEEDS, strict=True):
        clean_url = f"sqlite:///{directory / f'clean{study_seed}.db'}"
        arguments = build_run_arguments(DATASETS[0], study_seed, clean_url)
        hashes, run_seconds, modules = call_in_fork(run_to_completion, clean_home, arguments)
        clean_hashes.append(hashes[DATASETS[0]])
        clean_lists.append(call_in_fork(read_published_lists, clean_home))
        for name in modules:
            with suppress(ImportError):
                import_module(name)
        gc.freeze()  # or each run's first collection would copy all of this process's memory
    assert clean_hashes[0] != clean_hashes[1]

    home = clean_homes[0]
    call_in_fork(add_user_table, home)
    call_in_fork(run_to_completion, home, build_run_arguments(DATASETS[0], SEEDS[1], export_url))
    _, rollback_seconds, _ = call_in_fork(run_to_completion, home, ["rollback", DATASETS[0]])
    _, export_seconds, _ = call_in_fork(run_to_completion, home, build_export_arguments(export_url))
    cpu_seconds = {"run": run_seconds, "rollback": rollback_seconds, "export": export_seconds}
    durations = (f"{command} {seconds:.1f} s" for command, seconds in cpu_seconds.items())
    print(f"CPU time: {', '.join(durations)}.", flush=True)

    reader, child_pipe = FORK.Pipe()
    reader_arguments = home, clean_hashes, export_url, clean_lists, child_pipe
    FORK.Process(target=run_reader, args=reader_arguments, daemon=True).start()
    child_pipe.close()
    rng = random.Random(seed)
    faults, outcomes = kill_writers(
        home, export_url, kill_count, cpu_seconds, signal_number, rng, reader
    )
    reader.send(None)
    for name, study_seed in zip(DATASETS, SEEDS, strict=True):
        arguments = build_run_arguments(name, study_seed, export_url)
        hashes, _, _ = call_in_fork(run_to_completion, home, arguments)
        if differences := hashes[name] ^ clean_hashes[study_seed]:
            faults.append(f"{name} differs from a clean run in {dict(differences).keys()}")
    for outcome, count in outcomes.most_common():
        print(f"{count:5} {outcome}")
    return faults + call_in_fork(check_final_state, home, export_url)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--signal", choices=["KILL", "INT"], default="KILL")
    parser.add_argument("--export-url")
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` ignores SIGINT
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # and importing Dagster copies that to SIGTERM
    with TemporaryDirectory() as temp_directory:
        kill_signal = signal.Signals[f"SIG{options.signal}"]
        url = options.export_url or f"sqlite:///{temp_directory}/shop.db"
        all_faults = run_trial(Path(temp_directory), options.kills, options.seed, kill_signal, url)
    print(*all_faults, f"{options.kills} kills, {len(all_faults)} faults", sep="\n")
    sys.exit(bool(all_faults))
