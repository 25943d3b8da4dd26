"""A source past `sample_rows` is studied on a sample, and every user is served."""

import shutil

import pandas as pd
import pytest

import tastemap
from tastemap.errors import TastemapWarning
from tastemap.ratings.partitioning import Partitioning
from tastemap.ratings.synthetic import generate
from tastemap.ratings.synthetic_clicks import generate_clicks

pytestmark = pytest.mark.slow

OPTIONS = "--genres", "none", "--folds", "1", "--backtest-windows", "0", "--sample-rows", "1500"


@pytest.fixture(scope="module")
def frame():
    log = generate_clicks(200, 500, 6_000).to_events().to_frame()
    return log[["user_id", "item_id", "time"]].rename(columns={"time": "timestamp"})


@pytest.fixture(scope="module")
def original(create_shell, configure, frame):
    shell = create_shell()
    frame.to_csv(shell.home / "shop.csv", index=False)
    shell.output = shell(
        "run", shell.home / "shop.csv", "--methods", "atlas,popular", *OPTIONS
    ).output
    configure(shell, "shop", inbox_settle_seconds=0)
    return shell


@pytest.fixture
def shop(original, create_shell):
    return create_shell(shutil.copytree(original.home, create_shell().home / "copy"))


@pytest.fixture(scope="module")
def other_user(frame):
    """A user outside the sample."""
    users = frame.user_id.unique()
    return users[Partitioning.from_row_count(6_001, 1_500).assign_users(users) == 2][0]


def get_stored_list(shell, user):
    return shell.query_column(
        f"SELECT item_id FROM recommendations WHERE user_id = '{user}' ORDER BY rank"
    )


def test_the_run_and_the_report_say_that_they_sampled(original):
    assert "compared on a sample of 22.9% of the users" in original.output
    assert "compared on a sample of" in (original.home / "report.html").read_text()


def test_the_tables_cover_every_user_and_item(original, frame):
    (counts,) = original.sql(
        "SELECT users, items, events, (SELECT sum(events) FROM ratings) AS table_events, "
        "(SELECT count(*) FROM items) AS table_items, sample_users, "
        "(SELECT count(DISTINCT user_id) FROM recommendations WHERE rank = 10) AS lists, "
        "(SELECT count(*) FROM item_embeddings) AS vectors FROM datasets"
    )
    assert counts["users"] == counts["lists"] == frame.user_id.nunique()
    assert counts["items"] == counts["table_items"] == counts["vectors"] == frame.item_id.nunique()
    assert counts["events"] == counts["table_events"] == len(frame)
    assert 0 < counts["sample_users"] < counts["users"] / 2


@pytest.mark.parametrize("method", [None, "atlas", "popular"])
def test_a_user_outside_the_sample_is_served(original, frame, other_user, method):
    model = tastemap.open_model(method=method, home=original.home)
    history = set(frame.item_id[frame.user_id == other_user])
    items = model.recommend(other_user, n=100).item_id.tolist()
    assert len(items) == 100
    assert not history & set(items)
    assert items[0] not in set(model.recommend(other_user, history=items[:1]).item_id)
    if method is None:
        assert items[:10] == get_stored_list(original, other_user)


def test_bulk_calls_reach_every_partition(original, frame, other_user):
    model = tastemap.open_model(home=original.home)
    for n in 10, 30:
        assert set(model.recommend_all(n).user_id) == set(frame.user_id)
    item = frame.item_id.iloc[0]
    expected = set(frame.user_id) - set(frame.user_id[frame.item_id == item])
    assert set(model.recommend_users(item, 1_000).user_id) == expected
    assert len(model.similar_users(other_user)) == 10


def test_an_update_keeps_the_history_of_a_user_outside_the_sample(original, frame, other_user):
    model = tastemap.open_model(home=original.home)
    item = model.recommend(other_user).item_id[0]
    updated = model.update(pd.DataFrame({"user_id": [other_user], "item_id": [item]}))
    lists = updated.recommend_all(1_000)
    expected = set(frame.item_id) - {item, *frame.item_id[frame.user_id == other_user]}
    assert sorted(lists.item_id[lists.user_id == other_user]) == sorted(expected)


def test_saving_warns_of_the_omitted_users(original, tmp_path):
    with pytest.warns(TastemapWarning, match="users outside its sample"):
        tastemap.open_model(home=original.home).save(tmp_path / "shop.model")
    assert len(tastemap.load(tmp_path / "shop.model").recommend()) == 10


def test_the_inbox_reaches_a_user_outside_the_sample_once(shop, frame, other_user):
    item = get_stored_list(shop, other_user)[0]
    rows = frame[frame.user_id == other_user][:1]
    rows = pd.concat([rows, rows.assign(item_id=item), rows.assign(user_id="newcomer")])
    rows.to_csv(shop.home / "inbox/shop/today.csv", index=False)
    shop("inbox")
    assert shop.query_column("SELECT events FROM datasets") == [len(frame) + 2]
    assert item not in get_stored_list(shop, other_user)
    model = tastemap.open_model(home=shop.home)
    for user in other_user, "newcomer", frame.user_id.iloc[-1]:
        assert model.recommend(user).item_id.tolist() == get_stored_list(shop, user)
        assert len(get_stored_list(shop, user)) == 10


def test_erasure_reaches_every_partition(shop, other_user):
    opened = tastemap.open_model(home=shop.home)
    shop("forget", "shop", "--user", other_user)
    assert not shop.sql(f"FROM ratings WHERE user_id = '{other_user}'")
    assert not get_stored_list(shop, other_user)
    with pytest.raises(tastemap.TastemapError, match="Unknown user"):
        tastemap.open_model(home=shop.home).recommend(other_user)
    assert len(opened.recommend_all()) > 1_900  # its files are deleted, and still mapped


def test_the_gate_compares_samples_of_different_sizes(shop, frame):
    assert "sample of 16.2%" in shop("run", "--sample-rows", "1000").output
    frame.sample(frac=0.6, random_state=0).to_csv(shop.home / "shop.csv", index=False)
    assert "pairs of user and item" in shop.run_expecting_error("run")


def test_ratings_are_predicted_outside_the_sample(shell, without_report):
    frame = generate(n_users=150, n_items=60, n_ratings=4_000).to_frame()
    frame.to_csv(shell.home.with_name("films.csv"), index=False)
    with without_report():
        shell("run", shell.home.with_name("films.csv"), "--methods", "bias", *OPTIONS)
    errors = frame.rating - tastemap.open_model(home=shell.home).predict(frame)
    assert errors.groupby(frame.user_id).mean().abs().mean() < 0.15
