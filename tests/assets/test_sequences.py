"""The documented command that scores a file of sequences by leave-last-out."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]

PAGE = Path(__file__).parents[2] / "docs" / "evaluation.md"


def test_documented_command_scores_each_users_last_item(create_shell, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    sequences = {f"u{user}": rng.permutation(30)[: 5 + user % 4] for user in range(80)}
    lines = [" ".join(map(str, [user, *items])) for user, items in sequences.items()]
    (tmp_path / "beauty.txt").write_text("\n".join([*lines, "too_short 1 2 3 4"]))
    monkeypatch.chdir(tmp_path)
    (command,) = re.findall(r"^tastemap (run beauty.txt.*?)^```", PAGE.read_text(), re.M | re.S)
    shell = create_shell()

    arguments = shlex.split(command.replace("\\\n", ""))
    output = shell(*arguments, "--methods", "popular", "--store-held-out").stdout

    assert "scored on each user's last item" in output
    held_out = {row["user_id"]: row["item_id"] for row in shell.sql("from held_out_pairs")}
    assert held_out == {user: str(items[-1]) for user, items in sequences.items()}
    (fold,) = shell.sql("from folds")
    assert fold["train"] == sum(len(items) - 2 for items in sequences.values())
    assert not any(
        int(row["item_id"]) in sequences[row["user_id"]][:-1]
        for row in shell.sql("from held_out_lists")
    )
