"""The notes that a run prints under its leaderboard."""

import pytest

from tastemap.warehouse.store import artifacts

pytestmark = pytest.mark.slow


def test_means_state_their_fold_and_user_counts(shell, tmp_path):
    # After their first two ratings only user 0 likes anything, and is held out in one fold.
    rows = [
        f"{user},{item},{[1, 5][item] if item < 2 else 2 + item % 2 if user else 5},{10**9 + item}"
        for user in range(10)
        for item in range(12)
        if item < 2 or (user + item) % 5
    ]
    (tmp_path / "few.csv").write_text("\n".join(["user,item,rating,timestamp", *rows]))
    shell.home.mkdir()
    (shell.home / "tastemap.toml").write_text(
        '[datasets.few]\nsource = "../few.csv"\nsplit = "users"\nreveal = 2\nfolds = 2\n'
    )
    stdout = shell("run", "--name", "few", "--methods", "bias").stdout
    assert "rmse, mae: mean of 2 folds, over the held-out ratings of 10 users." in stdout
    assert "ndcg@10: from 1 of 2 folds" in stdout
    assert shell.sql("select folds, users, ndcg_folds, ndcg_users from leaderboard") == [
        {"folds": 2, "users": 10, "ndcg_folds": 1, "ndcg_users": 1}
    ]
    assert ">1 user<" in (shell.home / "report.html").read_text("utf-8")


def test_scores_from_earlier_code_are_marked(shell, source, monkeypatch):
    options = "--genres", "none", "--folds", 1, "--backtest-windows", 0
    assert "earlier version" not in shell("run", source, "--methods", "bias", *options).stdout
    monkeypatch.setattr(artifacts, "get_code_version", lambda: "next")
    stdout = shell("run", source, "--methods", "item_mean").stdout
    assert f"code: bias. `tastemap run --name films --home {shell.home}`" in stdout
    page = (shell.home / "report.html").read_text("utf-8")
    assert "earlier version of the code: bias." in page
