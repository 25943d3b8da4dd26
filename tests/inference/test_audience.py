"""`Model.recommend_users`."""

from dataclasses import replace

import pytest

import tastemap
from tastemap.errors import TastemapWarning
from tastemap.inference import audience
from tastemap.inference.rules import Rules
from tastemap.ratings.catalogue import Catalogue
from tests.events import DAY, make_log

TEA_ITEMS = [f"tea{number}" for number in range(6)]
TOOL_ITEMS = [f"tool{number}" for number in range(6)]


@pytest.fixture(scope="module")
def log():
    """Four users lack tea0: one recent and one lapsed tea buyer, a tool buyer, and a guest."""
    histories = [(f"t{day}", TEA_ITEMS, day) for day in range(0, 101, 5)]
    histories += [(f"w{day}", TOOL_ITEMS + ["tea0"] * (day == 0), day) for day in range(0, 50, 5)]
    histories += [("recent", TEA_ITEMS[1:4], 100), ("lapsed", TEA_ITEMS[1:4], 0)]
    histories += [("tools", TOOL_ITEMS[:3], 100), (None, TEA_ITEMS[1:], 100)]
    return make_log(
        (user, item, 1, day * DAY, f"order {user}")
        for user, items, day in histories
        for item in items
    )


@pytest.mark.parametrize("name", ["atlas", "ease", "svd"])
def test_scores_rise_with_both_affinity_and_recent_activity(log, name):
    result = tastemap.fit(name, log).recommend_users("tea0", n=50)
    scores = result.set_index("user_id").score
    assert scores.is_monotonic_decreasing
    assert scores["recent"] > max(scores["lapsed"], scores["tools"])


def test_where_users_churn_a_recent_user_outranks_a_heavier_lapsed_one():
    """User u takes a new item on each of the days u to u + 9, and user 0 five times as many."""
    rows = [
        (f"{user}", f"{day}", 1, day * DAY) for user in range(100) for day in range(user, user + 10)
    ]
    rows += [("0", f"extra{index}", 1, index // 4 * DAY) for index in range(40)]
    model = tastemap.fit("popular", make_log([*rows, ("owner", "target", 1, 0)]))
    assert "0" not in set(model.recommend_users("target", n=20).user_id)


def test_owners_and_guests_are_omitted(log):
    users = tastemap.fit("popular", log).recommend_users("tea0", n=100).user_id
    assert set(users) == {"recent", "lapsed", "tools"} | {f"w{day}" for day in range(5, 50, 5)}


def test_repeats_includes_owners_but_no_guest(log):
    users = tastemap.fit("popular", log).recommend_users("tea1", n=100, repeats=True).user_id
    assert len(users) == log.user_count
    assert "t100" in set(users)


def test_a_user_who_disliked_the_item_is_omitted_despite_repeats():
    model = tastemap.fit("popular", "demo:2000", repeats=True)
    frame = model.ratings.to_frame()
    dislike = frame[frame.rating == 1].iloc[0]
    assert dislike.user_id not in set(model.recommend_users(dislike.item_id, n=1_000).user_id)


def test_only_a_shortlist_is_scored_and_it_favors_users_of_related_items(log, monkeypatch):
    model = tastemap.fit("ease", log)
    expected = model.recommend_users("tea0", n=50).set_index("user_id").score
    monkeypatch.setattr(audience, "MAX_CANDIDATE_COUNT", 2)
    users, scores = audience.rank_users(
        model.recommender.users, model.recommender.items.resolve_row("tea0"), 1, False, None
    )
    assert len(users) == 2
    assert users[0] == "recent"
    assert scores[0] == pytest.approx(expected["recent"])


def test_an_item_that_nobody_has_had_gets_an_audience_from_its_title(log):
    titles = {item: f"Green tea {item}" for item in [*TEA_ITEMS, "new"]}
    model = tastemap.fit("atlas", log.with_catalogue(Catalogue(titles)))
    assert len(model.recommend_users("new", n=5)) == 5


def test_an_item_that_the_rules_exclude_has_no_audience(log):
    model = replace(tastemap.fit("popular", log), rules=Rules(exclude=("tea0",)))
    with pytest.warns(TastemapWarning, match="rules exclude item 'tea0'"):
        assert model.recommend_users("tea0").empty
