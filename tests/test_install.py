"""The package as users get it: built, and installed away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The sources in a repository of their own, without symlinks, as Windows checks them out."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("tastemap", "assets", "pipelines", "warehouse"):
        skipped = shutil.ignore_patterns("__pycache__", "assets", "pipelines", "warehouse")
        shutil.copytree(ROOT / name, folder / name, ignore=skipped)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


def install(what, target):
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"
    run(*pip, "--target", target, what)
    return os.environ | {"PYTHONPATH": str(target)}


def test_the_wheel_holds_every_file_and_runs_from_any_directory(checkout, tmp_path):
    sources = {
        path.relative_to(checkout).as_posix().removeprefix("tastemap/")
        for name in ("tastemap", "assets", "pipelines", "warehouse")
        for path in (checkout / name).rglob("*")
        if path.is_file()
    }
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, checkout)
    (wheel,) = tmp_path.glob("*.whl")
    packed = [name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name]
    assert set(packed) == {f"tastemap/{name}" for name in sources}

    env = install(wheel, tmp_path / "site")
    where = "import tastemap.warehouse as w; print(w.__file__)"
    assert run(sys.executable, "-c", where, env=env, cwd=tmp_path).startswith(str(tmp_path))
    words = "run", "--methods", "bias", "--genres", "none", "--folds", 2
    assert "synthetic" in run(tmp_path / "site/bin/tastemap", *words, env=env, cwd=tmp_path)
    assert (tmp_path / "tastemap-results/warehouse.duckdb").exists()

    page = (ROOT / "docs/own-methods.md").read_text("utf-8")
    (tmp_path / "paper.py").write_text("".join(re.findall(r"```python\n(.*?)```", page, re.S)))
    shown = run(sys.executable, "paper.py", env=env, cwd=tmp_path).split()
    assert {"nmf", "also_liked", "isomap", "atlas", "ndcg@10", "ndcg@50"} < set(shown)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_it_installs_from_a_git_url(checkout, tmp_path):
    git = "git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.org"
    run(*git, "init")
    run(*git, "add", "tastemap", "assets", "pipelines", "warehouse", "pyproject.toml", "README.md")
    run(*git, "commit", "--no-gpg-sign", "-m", "Sources")
    env = install(f"git+{checkout.as_uri()}", tmp_path / "site")
    assert (tmp_path / "site/tastemap/warehouse/sql/1-study.sql").exists()
    assert "isomap" in run(tmp_path / "site/bin/tastemap", "methods", env=env, cwd=tmp_path)
