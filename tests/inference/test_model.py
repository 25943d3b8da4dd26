"""A model as users call it."""

import numpy as np
import pandas as pd
import pytest

import tastemap
from helpers import make_ratings_frame
from tastemap.errors import TastemapError, TastemapWarning
from tastemap.ratings.synthetic import generate

RATINGS = generate(n_users=70, n_items=90, n_ratings=1500, seed=2)


def test_a_user_who_has_rated_everything_gets_a_reason_and_the_others_are_served():
    model = tastemap.fit("cosine", make_ratings_frame([(1, "x", 5), (1, "y", 2), (2, "x", 4)]))
    with pytest.warns(TastemapWarning, match="already rated"):
        assert model.recommend(1).empty
    assert model.recommend_all()[["user_id", "item_id"]].to_numpy().tolist() == [["2", "y"]]


def test_unknown_names_come_with_close_matches():
    model = tastemap.fit("bias", RATINGS)
    title = RATINGS.catalogue.get_title(RATINGS.items.ids[0])
    with pytest.raises(TastemapError, match=r"Unknown genre 'Dramma'\. Close matches: 'Drama'"):
        model.recommend(RATINGS.users.ids[0], genre="Dramma")
    with pytest.raises(TastemapError, match=f"Unknown item .*{title}"):
        model.similar_items(title + "x")
    with pytest.raises(TastemapError, match="Unknown user"):
        model.recommend("nobody")
    with pytest.raises(TastemapError, match="rating 10 is off the scale of 1 to 5"):
        model.recommend(history={title: 10})


def test_arguments_of_the_wrong_kind_get_a_message_and_one_id_is_one_id():
    model = tastemap.fit("bias", "demo:2000")
    for wrong in {"history": "mine.csv"}, {"user": 7, "n": "3"}, {"user": 7, "where": 3}:
        with pytest.raises(TastemapError):
            model.recommend(**wrong)
    with pytest.raises(TastemapError, match="seed"):
        tastemap.fit("bias", "demo:2000", seed=-1)
    assert len(model.predict_new({"1": 5}, "12")) == 1
    assert "12" not in set(model.recommend(7, n=999, exclude=np.int64(12))["item_id"])


def test_a_stray_rating_is_refused_by_an_update_and_in_a_history():
    model = tastemap.fit("cosine", RATINGS)
    item = RATINGS.items.ids[0]
    with pytest.raises(TastemapError, match=r"row 1: .*50 .*1 to 5"):
        model.update(make_ratings_frame([("new", item, 50)]))
    for invalid in 50, np.nan:
        with pytest.raises(TastemapError, match=f"for '{item}'"):
            model.recommend(history={item: invalid})


@pytest.mark.parametrize("n", [1, 10, 40, 500])
def test_scores_that_underflow_give_a_list_by_popularity(n, monkeypatch):
    model = tastemap.fit("bias", RATINGS)
    user = RATINGS.users.ids[0]
    monkeypatch.setattr(
        model.method, "rank", lambda queries: np.zeros((len(queries), len(RATINGS.items)))
    )
    frame = RATINGS.to_frame()
    likes = (frame.rating >= 4).groupby(frame.item_id).sum()
    expected = likes.drop(frame.item_id[frame.user_id == user]).nlargest(n).tolist()
    all_lists = model.recommend_all(n)
    for result in model.recommend(user, n=n), all_lists[all_lists.user_id == user]:
        assert likes[result.item_id].tolist() == expected


def test_a_list_is_an_ordinary_frame_of_its_own():
    model = tastemap.fit("als", RATINGS)
    user = RATINGS.users.ids[0]
    result = model.recommend(user)
    expected = result.copy()

    assert result.title.dtype.name == pd.Series(["text"]).dtype.name
    result.loc[0, "title"] = "changed"
    result.columns.name = "changed"
    pd.testing.assert_frame_equal(model.recommend(user), expected)


def test_predict_reads_a_frame_as_fit_does():
    frame = RATINGS.to_frame()
    model = tastemap.fit("atlas_time", frame)
    days = frame.assign(rated_at=frame.rated_at.dt.floor("D"))
    expected = model.predict(days)
    for spelling in (
        {"user_id": days.user_id + ".0", "item_id": days.item_id + ".0"},
        {"rated_at": days.rated_at.astype("datetime64[ms]").astype("int64")},
        {"rated_at": days.rated_at.dt.to_period("D")},
    ):
        np.testing.assert_array_equal(model.predict(days.assign(**spelling)), expected)
    history = days[days.user_id == days.user_id[0]]
    respelt = history.assign(item_id=history.item_id + ".0")
    pd.testing.assert_frame_equal(
        model.recommend(history=respelt), model.recommend(history=history)
    )


def test_a_pair_with_a_missing_id_gets_the_fallback():
    model = tastemap.fit("bias", RATINGS)
    pairs = pd.DataFrame({"user_id": [None, RATINGS.users.ids[-1]], "item_id": "1"})
    with pytest.warns(TastemapWarning, match="1 of the predictions"):
        anonymous, identified = model.predict(pairs)
    assert anonymous != identified
    assert model.predict_new({}, []).shape == (0,)
