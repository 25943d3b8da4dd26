import os
import subprocess
import sys

import pytest
from sklearn.decomposition import NMF
from sklearn.pipeline import make_pipeline

import tastemap
from tastemap.plugins.fingerprint import compute_fingerprint

CELL = """
from functools import cache, cached_property
import numpy as np
from tastemap.methods.base import Method
from tastemap.methods.settings import Settings

WEIGHTS, UNUSED = np.arange(3), 1

@cache
def helper(x, power=2):
    return x ** power + WEIGHTS[1] + (x in {"a", "b", "c"})

class Tuned(Settings):
    pull: float = 0.5

class Base(Method):
    Settings, floor = Tuned, 7

    @cached_property
    def cached(self):
        return [helper(one) for one in range(4)]

class Mine(Base):
    def rank(self, queries):
        return self.cached  # a comment

class Other(Base):
    def rank(self, queries):
        return 11
"""


def hash_source(source):
    cell = {"__name__": "__main__"}
    exec(source, cell)
    return compute_fingerprint(cell["Mine"]).hash


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("return self.cached", "return -self.cached"),
        ("power=2", "power=3"),
        ("arange(3)", "arange(4)"),
        ("range(4)", "range(5)"),
        ("0.5", "0.6"),
        ("Tuned, 7", "Tuned, 8"),
        ('"c"', '"d"'),
    ],
)
def test_editing_reachable_code_changes_the_hash(old, new):
    assert hash_source(CELL.replace(old, new)) != hash_source(CELL)


@pytest.mark.parametrize(
    ("old", "new"), [("a comment", "more\n\n"), ("11", "12"), ("), 1", "), 2")]
)
def test_editing_comments_or_unreachable_code_keeps_the_hash(old, new):
    assert old in CELL
    assert hash_source(CELL.replace(old, new)) == hash_source(CELL)


def test_the_hash_covers_imported_user_modules(tmp_path, monkeypatch, reset_plugins):
    monkeypatch.syspath_prepend(tmp_path)
    module_import = "import mine\n" + CELL.replace("self.cached ", "mine.f()")
    function_import = CELL.replace("return self.cached", "from mine import f; return f()")
    hashes = set()
    for text in "def f(): return 1", "def f(): return 2":
        reset_plugins()
        (tmp_path / "mine.py").write_text(text)
        hashes |= {hash_source(function_import), hash_source(module_import)}
    assert len(hashes) == 4


def test_a_transformer_is_hashed_by_its_parameters():
    pipelines = [make_pipeline(NMF(size)) for size in (2, 2, 3)]
    first, same, other = (
        compute_fingerprint(tastemap.from_transformer(pipeline)).hash for pipeline in pipelines
    )
    assert first == same != other


@pytest.mark.slow
def test_the_hash_is_the_same_in_another_process_and_after_use():
    script = f"{CELL}\nfrom {compute_fingerprint.__module__} import *\nMine.Settings()\n"
    script += "print(compute_fingerprint(Mine).hash)"
    env = os.environ | {"PYTHONHASHSEED": "5"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True).split() == [
        hash_source(CELL)
    ]


def test_the_hash_covers_the_mask_of_a_masked_array():
    sources = (
        CELL.replace("np.arange(3)", f"(np.ma.masked, np.ma.array([1, 2], mask={mask}))")
        for mask in ([0, 1], [1, 0])
    )
    assert len(set(map(hash_source, sources))) == 2
