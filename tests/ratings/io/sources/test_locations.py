"""Names, downloads and fingerprints."""

import hashlib
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tastemap import TastemapError, read_ratings
from tastemap.ratings.io import reading as reading_module
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.reading import read, read_hashed
from tastemap.ratings.io.sources.locations import (
    compute_fingerprint,
    derive_dataset_name,
    is_builtin_source,
)
from tastemap.ratings.io.sources.public import PUBLIC_DATASETS, PublicDataset


@pytest.fixture
def mirrored_archive(tmp_path, monkeypatch):
    """`movielens-100k` as a tiny archive that only a local mirror has."""
    archive = tmp_path / "ml.zip"
    with zipfile.ZipFile(archive, "w") as zip_file:
        zip_file.writestr("ml/u.data", "1\t2\t3\t881250949\n")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    checksum = "sha256:" + hashlib.sha256(archive.read_bytes()).hexdigest()
    host = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setitem(
        PUBLIC_DATASETS, "movielens-100k", PublicDataset("ml.zip", checksum, (f"{host}/down", host))
    )
    monkeypatch.setenv("TASTEMAP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield archive
    server.shutdown()
    server.server_close()


def test_public_dataset_is_downloaded_once(mirrored_archive, capsys):
    assert len(read_ratings("movielens-100k")) == 1
    assert "100%" in capsys.readouterr().err
    mirrored_archive.unlink()
    assert len(read_ratings("movielens-100k")) == 1


def test_failed_download_names_the_cache_path(mirrored_archive, tmp_path):
    content = mirrored_archive.read_bytes()
    mirrored_archive.write_bytes(b"something else")
    with pytest.raises(TastemapError, match="checksum"):
        read_ratings("movielens-100k")
    mirrored_archive.unlink()
    with pytest.raises(TastemapError, match=r"save it as .*cache.ml\.zip"):
        read_ratings("movielens-100k")
    (tmp_path / "cache/ml.zip").write_bytes(content)
    assert len(read_ratings("movielens-100k")) == 1


def test_builtin_sources_are_recognized():
    assert [is_builtin_source(s) for s in ("demo", "demo:5k", "jester", "./demo")] == [True] * 3 + [
        False
    ]


def test_default_name_is_the_stem():
    sources = "a/ml-100k/", "ml-100k.zip", "books.csv.gz", "u1.base", "demo:1_000"
    assert list(map(derive_dataset_name, sources)) == [
        "ml-100k",
        "ml-100k",
        "books",
        "u1.base",
        "demo-1000",
    ]


def test_mistyped_builtin_name_lists_the_valid_ones():
    with pytest.raises(TastemapError, match="does not exist, and is not one of demo, movielens"):
        read_ratings("movielens-100")


def test_fingerprint_covers_only_the_files_that_are_read(write_file, tmp_path):
    write_file("1,1,4\n")
    write_file("1,Up\n", "movies.csv")
    write_file("1,1,2\n", "tags.csv")
    initial = compute_fingerprint(tmp_path)
    tags = ReadOptions(table="tags")
    initial_tags = compute_fingerprint(tmp_path, None, tags)
    write_file("changed", "tags.csv")
    assert compute_fingerprint(tmp_path) == initial
    assert compute_fingerprint(tmp_path, None, tags) != initial_tags
    write_file("1,Heat\n", "movies.csv")
    assert compute_fingerprint(tmp_path) != initial
    assert compute_fingerprint("demo") != compute_fingerprint("demo:1000")


@pytest.mark.slow
def test_sources_and_options_import_no_heavy_library():
    code = (
        "import sys, tastemap.ratings.io.sources.locations\n"
        "print({'numpy', 'pooch', 'duckdb', 'sqlalchemy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_file_modified_during_the_read_is_refused(write_file, monkeypatch):
    content = "user,item,rating\na,x,4\nb,x,2\n"
    path = write_file(content)
    options = ReadOptions()
    assert read_hashed(path, None, options).fingerprint == compute_fingerprint(path)

    def read_during_export(*arguments):
        write_file(content[:23])
        truncated = read(*arguments)
        write_file(content)
        return truncated

    monkeypatch.setattr(reading_module, "read", read_during_export)
    with pytest.raises(TastemapError, match="changed while it was read"):
        read_hashed(path, None, options)
