"""Guest sessions are training data, and never count as users."""

from dataclasses import replace

import pytest

import tastemap
from tastemap.errors import TastemapError
from tastemap.evaluation.segments import WindowData, build_new_user_fold
from tastemap.evaluation.splits import SplitSettings, Splitter
from tastemap.evaluation.studies.timeline import Timeline, Waves
from tastemap.evaluation.tasks import EmbeddingResult
from tastemap.evaluation.windows import Window
from tastemap.persistence import archive
from tastemap.ratings.fees import remove_bulk_guests
from tests.events import DAY, get_weights, make_log, make_shop_rows


@pytest.fixture(scope="module")
def shop():
    return make_log(make_shop_rows(user_count=40, guest_count=20))


def test_each_guest_session_is_one_row_that_is_not_counted_as_a_user(shop):
    assert (shop.user_count, shop.guest_count) == (40, 20)
    assert (shop.user_counts[shop.guests] == 4).all()
    assert "40 users and 20 guest sessions" in repr(shop)


def test_sessions_stay_with_their_events():
    first = make_log([("bo", "mug", 1, 1, "b"), ("ann", "tea", 1, 2), (None, "mug", 1, 3, "a")])
    merged = first.merge(make_log([(None, "tea", 1, 4, "a"), ("al", "tea", 1, 5, "c")]))
    frame = merged.sort_ids().to_events().to_frame().sort_values("time")
    assert frame["session_id"].fillna("").tolist() == ["b", "", "a", "a", "c"]
    assert merged.guest_count == 1


@pytest.mark.parametrize(
    "protocol",
    [SplitSettings(), SplitSettings(split="users", reveal=2), SplitSettings(split="time")],
)
def test_guests_are_trained_on_and_never_tested(shop, protocol):
    fold = Splitter(shop, protocol).build_fold(1)
    assert len(fold.test)
    assert fold.test.guest_count == 0
    assert fold.train.guest_count >= (10 if protocol.split == "time" else 20)


def test_guests_do_not_change_which_pairs_are_held_out(shop):
    with_guests, without_guests = (
        get_weights(Splitter(ratings, SplitSettings()).build_fold(1).test)
        for ratings in (shop, shop.without_guests())
    )
    assert with_guests == without_guests


def test_a_guest_is_neither_a_returning_nor_a_new_user():
    spanning = [(None, item, 1, day * DAY, "long") for item, day in (("a", 34), ("b", 36))]
    late = [(None, item, 1, day * DAY, "late") for item, day in (("a", 40), ("b", 41))]
    shop = make_log([*make_shop_rows(), *spanning, *late])
    window = Window(35 * DAY, 70 * DAY)
    returning = window.build_returning_fold(shop)
    new = build_new_user_fold(WindowData(shop, window, reveal=1, seed=0))
    assert returning.train.guest_count > 0
    assert (returning.test.guest_count, new.test.guest_count, new.revealed.guest_count) == (0, 0, 0)


def test_guests_arrive_with_waves_but_are_not_their_newcomers(shop):
    timeline = Timeline(shop, Waves(waves=2), seed=0)
    assert [timeline.count_new_users(wave) for wave in range(3)] == [20, 10, 10]
    assert timeline.get_ratings_through(0).guest_count < 20
    assert timeline.get_ratings_through(2).guest_count == 20


def test_a_log_of_guests_alone_is_refused_with_advice():
    guests = make_log(make_shop_rows(user_count=0))
    with pytest.raises(TastemapError, match=r"No row has a user id.*user_column"):
        Splitter(guests, SplitSettings()).check_protocol()


def test_erasure_removes_a_users_sessions_and_their_rows_before_signing_in():
    log = make_log(
        [(None, "mug", 1, 1, "secret"), ("ann", "tea", 1, 2, "secret"), (None, "mug", 1, 3, "s2")]
    )
    erased = log.without_users(["ann"])
    assert list(erased.users) == ["(guest) s2"]
    assert b"secret" not in archive.dumps(erased)


def test_a_bulk_guest_session_is_left_out_but_a_users_large_order_is_not():
    sizes = [("ann", "a", 60), (None, "batch", 51), (None, "visit", 50)]
    rows = [(user, f"{item}", 1, 1, order) for user, order, size in sizes for item in range(size)]
    remaining, row_count = remove_bulk_guests(make_log(rows))
    assert (list(remaining.users), row_count) == (["(guest) visit", "ann"], 51)


@pytest.mark.parametrize("name", ["cosine", "pca"])
def test_stored_coordinates_and_neighbours_omit_guests(shop, name):
    result = EmbeddingResult.from_method(tastemap.fit(name, shop).method, None, None)
    assert result.users == list(shop.without_guests().users)
    assert len(result.coordinates) == len(result.neighbors) == result.neighbors.max() + 1 == 40


def test_a_model_offers_no_guest_as_a_known_or_similar_user(shop):
    model = tastemap.fit("pca", shop)
    user_ids = set(shop.without_guests().users)
    assert set(model.recommend_all()["user_id"]) == set(model.embedding.index) == user_ids
    assert set(model.similar_users("u000", 100)["user_id"]) == user_ids - {"u000"}
    with pytest.raises(TastemapError, match="Unknown user"):
        model.recommend(shop.users.ids[shop.guests][0])


def test_stored_lists_belong_to_their_users(shop):
    model = tastemap.fit("ease", shop)
    stored = replace(model, precomputed=model.recommender.precompute_lists(10))
    assert stored.recommend_all().equals(model.recommend_all())
    assert stored.recommend("u007")["item_id"].equals(model.recommend("u007")["item_id"])
