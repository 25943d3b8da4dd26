"""The report's summary, on results with a known order."""

import json
import tomllib
from shlex import split
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tastemap.evaluation.comparisons import compare_methods
from tastemap.report import answers, gains
from tastemap.report.messages import describe_skipped_methods, format_instructions


def make_leaderboard(**errors):
    noise = np.random.default_rng(0).normal(0, 0.05, 200)
    users = {"user_id": range(200), "ratings": 1}
    by_user = pd.concat(
        pd.DataFrame(users | {"method": name, "squared_error": error**2 + np.roll(noise, index)})
        for index, (name, error) in enumerate(errors.items())
    )
    return pd.DataFrame(compare_methods(by_user)).sort_values("value")


def describe_best_predictor(**errors):
    return str(
        answers.answer_best_predictor(
            SimpleNamespace(dataset="my films", leaderboard=make_leaderboard(**errors))
        )
    )


def test_the_best_for_ratings_comes_with_its_users_and_the_next():
    assert describe_best_predictor(als=0.9, svd=1.0, bias=1.2) == (
        "als. Its error (RMSE) is 0.900, over 200 users. Next is svd, at 1.000."
    )
    assert describe_best_predictor(als=0.9, svd=0.9001, bias=1.2).startswith("als, in a tie.")
    assert "--name 'my films' --methods default" in describe_best_predictor(als=1)


@pytest.mark.parametrize("ineligible", ["atlas_time", "shuffled"])
def test_controls_and_methods_that_use_test_times_never_win(ineligible):
    rows = make_leaderboard(als=0.9, svd=1.0, **{ineligible: 0.5})
    assert set(rows["best_method"]) == set(rows["method"][rows["tied_with_best"]]) == {"als"}
    assert describe_best_predictor(als=0.9, svd=1.0, **{ineligible: 0.5}).startswith("als. ")
    assert f"{ineligible} reaches 0.50" in describe_best_predictor(als=0.9, **{ineligible: 0.5})
    assert describe_best_predictor(**{ineligible: 0.5}).startswith(
        f"Only {ineligible} was scored. Its error (RMSE) is 0.50"
    )


def test_manifold_verdict_names_its_methods_and_any_counterexample():
    findings = pd.DataFrame(
        [("nonlinear_beats_linear", "contradicted", "isomap", "pca", "It trails.")],
        columns=["claim", "verdict", "method", "rival", "summary"],
    )
    rows = make_leaderboard(local_pca=0.8, pca=0.9, isomap=0.95)
    results = SimpleNamespace(dataset="films", rated=True, leaderboard=rows, findings=findings)
    results.backtest = rows.assign(segment="new")
    lists, ratings = map(str, answers.answer_manifold_claims(results))
    assert lists.startswith("Not tested.")
    assert ratings.startswith("No. isomap (nonlinear) has an error of 0.950 and pca (linear) 0.900")
    assert "local_pca (nonlinear) reaches 0.800" in ratings


def make_list_scores(user_count, **means):
    """A gap of 0.02 over 30 users may be chance, and one of 0.1 over 200 is clear."""
    noise = np.random.default_rng(0).normal(0, 0.1, (len(means), user_count))
    users = {"user_id": range(user_count), "lists": 1}
    by_user = pd.concat(
        pd.DataFrame(users | {"method": name, "ndcg": mean + deviations - deviations.mean()})
        for (name, mean), deviations in zip(means.items(), noise, strict=True)
    )
    return pd.DataFrame(compare_methods(by_user)).sort_values("value", ascending=False)


@pytest.fixture
def overview():
    """The folds favour atlas and isomap, but the backtest does not confirm either."""
    returning = make_list_scores(30, atlas=0.32, popular=0.3, isomap=0.31, pca=0.29)
    new = make_list_scores(200, atlas=0.3, popular=0.4, isomap=0.2, pca=0.25)
    finding = {"claim": "nonlinear_lists_beat_linear", "verdict": "supported", "summary": ""}
    return SimpleNamespace(
        dataset="films",
        rated=False,
        served_method="atlas",
        served=pd.DataFrame({"chosen_by": ["folds"]}),
        leaderboard=make_list_scores(200, atlas=0.5, popular=0.2, isomap=0.4, pca=0.3),
        backtest=pd.concat([returning.assign(segment="returning"), new.assign(segment="new")]),
        findings=pd.DataFrame([finding | {"method": "isomap", "rival": "pca"}]),
    )


def test_each_group_of_users_has_its_own_gain_and_verdict(overview):
    assert [(gain.users, gain.value, gain.verdict) for gain in gains.list_gains(overview)] == [
        ("30 returning users", pytest.approx(0.02), "may be chance"),
        ("200 new users", pytest.approx(-0.1), "clearly worse"),
        ("200 users on the folds", pytest.approx(0.3), "clearly better"),
    ]


def test_a_win_on_the_folds_leads_only_without_a_backtest(overview):
    assert gains.describe_gains(overview) == [
        "Going forward, its lists are clearly worse than `popular`'s for new users.",
        "Its gap to `popular` may be chance for returning users.",
    ]
    overview.backtest = overview.backtest.iloc[:0]
    assert gains.describe_gains(overview) == [
        "Its lists are clearly better than `popular`'s for 200 users on the folds."
    ]


def test_popular_has_no_gain_over_itself(overview):
    overview.served_method = "popular"
    assert gains.describe_gains(overview) == []


def test_manifold_verdict_gives_every_segment_and_names_a_reversal(overview):
    (answer,) = map(str, answers.answer_manifold_claims(overview))
    assert answer.startswith("Yes on the folds, but the order reverses for 200 new users.")
    assert "0.310 and 0.290 for 30 returning users; 0.200 and 0.250 for 200 new users." in answer


def test_manifold_scope_says_what_was_compared(overview):
    scope = answers.describe_manifold_scope(overview)
    assert "one nearest-neighbour recommender" in scope
    assert "It does not judge `atlas`" in scope
    overview.findings["rival"] = "svd"
    assert "differ in more than" in answers.describe_manifold_scope(overview)


def test_dropped_rows_and_items_are_counted_and_titles_stay_text():
    reading = {
        "entries_read": 2000,
        "dropped": {"returns": 1200, "fees": 30, "empty": 0},
        "ignored": {"POST": "`Postage`"},
    }
    answer = answers.answer_dropped_rows(SimpleNamespace(about={"reading": json.dumps(reading)}))
    assert str(answer) == (
        "1,230 of 2,000 rows, and 1 item. Rows: 1,200 of returns or cancellations; 30 of fees. "
        "Items: `Postage`."
    )


def test_a_genre_is_called_skipped_only_for_the_methods_that_were():
    rows = [(genre, "umap", "Not installed.") for genre in ("(all)", "Comedy", "Drama")]
    assert list(describe_skipped_methods(rows)) == ["Skipped umap: Not installed."]
    rows += [(genre, "lle", "Too few users.") for genre in ("Drama", "War")]
    assert list(describe_skipped_methods(rows))[1].startswith("Skipped lle in Drama, War.")


def test_instructions_repeat_the_settings_without_directories():
    settings = {"source": "/data/my films.csv", "methods": ["als", "svd"], "seed": 3}
    toml, command = format_instructions("a b", settings)
    assert not toml
    assert split(command)[2:] == [
        "my films.csv",
        "--name",
        "a b",
        "--methods",
        "als,svd",
        "--seed",
        "3",
    ]
    toml, command = format_instructions("a b", settings | {"min_users": 5})
    table = tomllib.loads(toml)["datasets"]["a b"]
    assert table == settings | {"source": "my films.csv", "min_users": 5}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("/home/me/logs/day=*/part-*.csv", "day=*/part-*.csv"),
        ("sqlite:////home/me/site.db", "sqlite:///site.db"),
        ("postgresql://me:secret@db/shop", "postgresql://me@db/shop"),
    ],
)
def test_a_glob_or_a_database_is_named_so_that_the_command_runs(source, expected):
    _, command = format_instructions("shop", {"source": source, "table": "orders"})
    assert split(command)[2:] == [expected, "--name", "shop", "--table", "orders"]
    assert (
        "/home"
        not in format_instructions("shop", {"source": source, "only": "/home/me/stock.csv"})[0]
    )
