"""The choice of the served method, and its explanation, on scores with a known order."""

import numpy as np
import pandas as pd
import pytest

from tastemap.evaluation.choice import TIE_BREAK_ORDER, choose_method, select_deciding_segment
from tastemap.evaluation.explanations import (
    describe_backtest,
    describe_disagreement,
    explain_choice,
)
from tastemap.evaluation.statistics import PairedScores
from tastemap.evaluation.windows import DAY, Window
from tastemap.methods.registry import is_servable

NO_SCORES = PairedScores.from_user_rows(pd.DataFrame(), "ndcg@10")


def make_scores(users=400, **means):
    """Build scores with exactly these means. A gap of 0.01 is a tie, and one of 0.05 is clear."""
    noise = np.random.default_rng(0).normal(0, 0.1, (len(means), users))
    rows = [
        pd.DataFrame(
            {"method": name, "user_id": range(users), "lists": 1, "ndcg": mean + deviations}
        )
        for (name, mean), deviations in zip(
            means.items(), (noise.T - noise.mean(axis=1)).T, strict=True
        )
    ]
    return PairedScores.from_user_rows(pd.concat(rows), "ndcg@10")


def test_the_backtest_chooses_where_it_has_enough_users():
    folds = make_scores(atlas=0.5, trending=0.3)
    choice = choose_method(folds.names, folds, backtest := make_scores(atlas=0.3, trending=0.5))
    assert (choice.method, choice.basis, choice.users) == ("trending", "backtest", 400)
    assert "clearly better than the other methods' in the backtest (400 users)" in explain_choice(
        choice
    )
    assert describe_disagreement(choice, folds, backtest) == (
        "The folds and the backtest disagree. On the folds, atlas scores 0.500 and trending 0.300 "
        "(400 users). Going forward, atlas scores 0.300 and trending 0.500 (400 returning users)."
    )
    for small_backtest in NO_SCORES, make_scores(28, atlas=0.3, trending=0.5):
        choice = choose_method(folds.names, folds, small_backtest)
        assert (choice.method, choice.basis) == ("atlas", "folds")


@pytest.mark.parametrize(
    ("returning_users", "session_users", "expected"),
    [(100, 400, "returning"), (99, 100, "session"), (99, 99, "returning")],
)
def test_sessions_decide_only_without_enough_returning_users(
    returning_users, session_users, expected
):
    scores = {
        "returning": make_scores(returning_users, ease=0.3),
        "session": make_scores(session_users, ease=0.3),
    }
    assert select_deciding_segment(scores) == expected


@pytest.mark.parametrize("lead", [-0.01, 0.01])
def test_first_tie_follows_the_tie_break_order(lead):
    folds = make_scores(lle=0.4 + lead, ease=0.4, atlas=0.3)
    choice = choose_method(folds.names, folds, folds)
    assert (choice.method, choice.tied) == ("ease", ("lle",))
    assert explain_choice(choice).startswith(
        "ease and lle tie for the best lists in the backtest (400 "
    )
    assert describe_disagreement(choice, folds, folds) is None


def test_the_served_method_stays_until_another_is_shown_to_be_better():
    close, clear = make_scores(atlas=0.41, svd=0.4), make_scores(atlas=0.45, svd=0.4)
    retained, replaced = (
        choose_method(scores.names, scores, scores, "svd") for scores in (close, clear)
    )
    assert (retained.method, replaced.method) == ("svd", "atlas")
    assert "svd was being served" in explain_choice(retained)
    assert explain_choice(replaced).startswith("atlas replaces svd")


def test_a_successor_must_itself_beat_the_served_method():
    scores = make_scores(ease=0.426, atlas=0.413, svd=0.4)
    assert choose_method(scores.names, scores, scores).method == "atlas"
    assert choose_method(scores.names, scores, scores, "svd").method == "ease"


def test_only_fitted_and_servable_methods_are_chosen():
    scores = make_scores(shuffled=0.9, atlas_time=0.8, trending=0.7, svd=0.3)
    assert choose_method(["shuffled", "atlas_time", "svd"], scores, scores, "ease").method == "svd"
    assert choose_method(["atlas_time"], scores, NO_SCORES).method == "atlas_time"
    unscored = choose_method(["svd", "ease"], NO_SCORES, NO_SCORES)
    assert (
        explain_choice(unscored)
        == "No list could be judged, and ease has the best record on other data."
    )


def test_tie_break_order_lists_servable_methods():
    assert all(map(is_servable, TIE_BREAK_ORDER))


def test_backtest_description_compares_with_baselines():
    returning = make_scores(atlas=0.4, popular=0.2, trending=0.5)
    new = make_scores(200, atlas=0.3, popular=0.3)
    scores = {"returning": returning, "new": new, "session": NO_SCORES}
    assert describe_backtest("atlas", [Window(0, 14 * DAY)], scores) == (
        "It was tested forward in time on 1 window of 14 days, up to 1970-01-15. For 400 returning "
        "users its nDCG@10 was 0.400, clearly above popular (0.200) and clearly below trending "
        "(0.500). For 200 new users its nDCG@10 was 0.300, not clearly different from popular "
        "(0.300)."
    )
