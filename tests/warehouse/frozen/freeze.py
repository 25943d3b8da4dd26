"""Freeze a small home and a saved model of each method, made from synthetic ratings.

Run this once for each format version, before its release. A released archive is never remade.
"""

import json
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import duckdb

import tastemap
from tastemap.cli import main
from tastemap.methods.registry import METHODS, list_default_methods
from tastemap.ratings.io.sources.files import File
from tastemap.ratings.synthetic import generate
from tastemap.ratings.synthetic_clicks import generate_clicks
from tastemap.warehouse.home import FORMAT, Home
from tastemap.warehouse.publishing.build import sync_warehouse
from tastemap.warehouse.serving import open_model
from tastemap.warehouse.store.artifacts import Slot, Step
from tastemap.warehouse.store.files import remove_path
from tastemap.warehouse.store.manifest import Manifest

STUDY = "run demo:2000 --name frozen --methods bias,svd,isomap --genres none --folds 2"
PARTITIONED_STUDY = "--methods atlas --folds 1 --backtest-windows 0 --sample-rows 1000"


def record_predictions(model):
    """Return the outputs that a later release must reproduce."""
    pairs = model.ratings.to_frame()[["user_id", "item_id"]][::97]
    user, items = pairs["user_id"].iloc[0], list(pairs["item_id"].unique())
    history = {items[0]: 5, items[1]: 1, items[2]: 4}
    expected = {"user": user, "scores": model.recommend(user=user, n=5)["score"].tolist()}
    if model.method.predicts_ratings:
        expected |= {"pairs": pairs.to_dict("list"), "predicted": model.predict(pairs).tolist()}
        expected |= {"history": history, "items": items}
        expected |= {"predicted_new": model.predict_new(history, items).tolist()}
    return expected


def freeze_home(home):
    main([*STUDY.split(), "--home", str(home.path)], standalone_mode=False)
    with home.settings.open("a") as settings:
        settings.write("inbox_settle_seconds = 0\n")
    (home.path / "inbox/frozen/new.csv").write_text("user,item,rating\nnew,1,5\nnew,2,2\n")
    main(["inbox", "--home", str(home.path)], standalone_mode=False)
    remove_large_files(home, "frozen")
    with duckdb.connect(home.warehouse) as database:
        database.execute("CREATE TABLE mine AS SELECT 42 AS answer")
        tables = {}
        for (name,) in database.sql("SELECT table_name FROM duckdb_tables()").fetchall():
            # `outdated` describes the code that opens the home, not what is stored.
            rows = database.table(name).select("COLUMNS(lambda name: name != 'outdated')")
            tables[name] = {"columns": rows.columns, "rows": sorted(map(repr, rows.fetchall()))}
    return {"tables": tables, "served": record_predictions(open_model(home=home.path))}


def freeze_partitioned_home(home):
    """Return the lists of some users, in and outside the sample."""
    log = generate_clicks(n_users=120, n_items=200, n_events=3_000).to_events().to_frame()
    home.path.mkdir()
    source = home.path / "clicks.csv"
    log[["user_id", "item_id", "time"]].to_csv(source, index=False)
    with patch.object(File, "__str__", lambda file: file.path.name):  # messages hold no local path
        main(
            ["run", str(source), *PARTITIONED_STUDY.split(), "--home", str(home.path)],
            standalone_mode=False,
        )
    remove_large_files(home, "clicks")
    home.warehouse.unlink()
    model = open_model(home=home.path)
    return {
        user: model.recommend(user, n=30)["item_id"].tolist() for user in log.user_id.unique()[:12]
    }


def remove_large_files(home, dataset):
    manifest = Manifest(home, dataset)
    for step in (Step.REPORT, Step.PLOTS):  # the page holds Vega's own code
        if artifact := manifest.artifacts.pop(Slot(step), None):
            remove_path(artifact.directory)
    manifest.commit()
    sync_warehouse(home)
    for path in (home.dagster, home.locks, home.path / "reports"):
        remove_path(path)


def freeze_models(directory):
    directory.mkdir()
    ratings, models = generate(n_users=50, n_items=30, n_ratings=700), {}
    clicks = generate_clicks(n_users=50, n_items=30, n_events=700)
    fits = {name: tastemap.fit(name, ratings) for name in METHODS}
    fits["ease-blocks"] = tastemap.fit("ease", ratings, max_size=20)
    for name in list_default_methods("clicks"):
        fits[f"{name}-clicks"] = tastemap.fit(name, clicks, repeats=True)
    for name, model in fits.items():
        model.save(directory / f"{name}.npz")
        models[name] = record_predictions(model)
    return models


def strip_metadata(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    target = Path(__file__).with_name(f"format-{FORMAT}.tar.xz")
    with TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        expected = freeze_home(Home.resolve(directory / "home"))
        expected["partitioned"] = freeze_partitioned_home(Home.resolve(directory / "partitioned"))
        expected["models"] = freeze_models(directory / "models")
        (directory / "expected.json").write_text(json.dumps(expected))
        for file in filter(Path.is_file, directory.rglob("*")):
            for local_path in (directory, Path(tastemap.__file__).parent):
                assert bytes(local_path) not in file.read_bytes(), f"{file} names {local_path}"
        with tarfile.open(target, "w:xz") as archive:
            archive.add(directory, ".", filter=strip_metadata)
    print(f"{target}: {target.stat().st_size:,} bytes")
