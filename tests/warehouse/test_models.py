import json

import pandas as pd
import pytest

import tastemap
from tastemap.ratings.synthetic import generate

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]
PAIR = ["user_id", "item_id"]


def test_lists_leave_out_what_was_rated_in_the_test_file(shell, tmp_path):
    ratings = generate(n_users=60, n_items=40, n_ratings=1200).to_frame()
    train, test = tmp_path / "train.csv", tmp_path / "test.csv"
    ratings[ratings.index % 4 > 0].to_csv(train, index=False)
    for held_out in ratings[::8], ratings[::4]:  # a changed test file changes the lists
        held_out.to_csv(test, index=False)
        shell("run", train, "--test", test, "--methods", "svd", "--genres", "none")
    stored = pd.DataFrame(shell.sql("FROM recommendations ORDER BY user_id, rank"))
    assert stored.merge(ratings, on=PAIR).empty

    model, fitted = tastemap.open_model(home=shell.home), tastemap.fit("svd", train)
    assert model.predict(ratings).tolist() == fitted.predict(ratings).tolist()
    user = fitted.recommend_all().merge(held_out, on=PAIR)["user_id"][0]
    expected = stored["item_id"][stored["user_id"] == user].tolist()
    cli_rows = json.loads(shell("recommend", "--user", user, "--format", "json").stdout)
    assert [row["item_id"] for row in cli_rows] == expected

    new_ratings = pd.DataFrame({"user_id": "ann", "item_id": ["1", "2"], "rating": [5, 1]})
    model.update(new_ratings).save(tmp_path / "model.npz")
    assert tastemap.load(tmp_path / "model.npz").recommend_all().merge(ratings, on=PAIR).empty
