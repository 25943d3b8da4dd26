import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tastemap.evaluation.comparisons import compare_methods
from tastemap.evaluation.statistics import ALPHA, Estimate, PairedScores, apply_holm_correction


def test_with_one_rating_each_it_is_the_paired_t_test():
    a, b = np.random.default_rng(0).uniform(0, 2, (2, 30))
    rows = pd.DataFrame(
        {"method": ["a"] * 30 + ["b"] * 30, "user_id": [*range(30)] * 2, "ratings": 1}
    )
    scores, expected = (
        PairedScores.from_user_rows(rows.assign(absolute_error=[*a, *b]), "mae"),
        stats.ttest_rel(b, a),
    )
    assert scores.p_values[0, 1] == pytest.approx(expected.pvalue)
    assert scores.estimate_lead(["a"], ["b"], 0.05)[1:] == pytest.approx(
        expected.confidence_interval()
    )
    assert Estimate.from_user_sums(np.divide, a, np.ones(30)).standard_error == pytest.approx(
        stats.sem(a)
    )


def test_the_error_of_an_rmse_difference_matches_a_bootstrap_of_users(make_error_rows):
    rows = make_error_rows({"a": 1, "b": 1.05}, method_noise=0.5)
    squares = rows["squared_error"].to_numpy().reshape(2, -1)
    resamples = np.random.default_rng(1).integers(400, size=(2000, 400))
    rmse = np.sqrt(
        squares[:, resamples].sum(axis=2) / rows["ratings"].to_numpy()[resamples].sum(axis=1)
    )
    assert PairedScores.from_user_rows(rows, "rmse").errors[0, 1] == pytest.approx(
        np.std(rmse[0] - rmse[1]), 0.06
    )


def test_holm_correction_on_a_worked_example():
    adjusted, levels = apply_holm_correction(np.array([0.04, 0.005, 0.03, 0.01]))
    assert adjusted == pytest.approx([0.06, 0.02, 0.06, 0.03])
    assert levels == pytest.approx(ALPHA / np.array([2, 4, 2, 3]))


@pytest.mark.slow
def test_false_positive_rate_is_controlled_when_the_best_is_selected(make_error_rows):
    names, false_differences, false_wins, naive_wins = list("abcdefgh"), 0, 0, 0
    for seed in range(120):
        rows = make_error_rows(dict.fromkeys(names, 1), users=60, seed=seed, method_noise=0.5)
        false_differences += not all(row["tied_with_best"] for row in compare_methods(rows))
        scores = PairedScores.from_user_rows(rows, "rmse")
        false_wins += scores.estimate_lead(names[1:], ["a"], 0.05).low > 0
        naive_wins += scores.estimate_lead([scores.find_best(names[1:])], ["a"], 0.05).low > 0
    assert false_differences <= 9
    assert false_wins <= 6 < naive_wins


def test_intervals_and_corrected_p_values_agree(make_error_rows):
    rows = compare_methods(make_error_rows({f"m{n}": 1 + 0.0006 * n for n in range(12)}))
    assert 1 < sum(row["tied_with_best"] for row in rows) < 12
    for row in rows:
        assert row["tied_with_best"] == (row["difference_low"] <= 0) == (row["p_value"] >= ALPHA)
        assert row["ci_low"] < row["value"] < row["ci_high"]


def make_list_rows(**ndcg_by_method):
    return pd.concat(
        pd.DataFrame({"method": method, "user_id": range(len(ndcg)), "lists": 1, "ndcg": ndcg})
        for method, ndcg in ndcg_by_method.items()
    )


def test_gain_over_popular_has_the_paired_t_interval():
    ease, popular = np.random.default_rng(0).uniform(0, 1, (2, 30))
    row, _ = compare_methods(make_list_rows(ease=ease, popular=popular))
    assert row["gain"] == pytest.approx(ease.mean() - popular.mean())
    expected = stats.ttest_rel(ease, popular).confidence_interval()
    assert (row["gain_low"], row["gain_high"]) == pytest.approx(expected)


def test_intervals_stay_in_the_range_of_ndcg():
    row, _ = compare_methods(make_list_rows(ease=[0, 0.9], popular=[0.5, 0]))
    assert (row["ci_low"], row["ci_high"], row["gain_low"], row["gain_high"]) == (0, 1, -1, 1)


def test_rounding_is_no_difference(make_error_rows):
    original = make_error_rows({"pca": 1})
    twin = original.assign(method="mds", squared_error=original["squared_error"] * (1 + 1e-8))
    assert all(row["tied_with_best"] for row in compare_methods(pd.concat([original, twin])))


def test_a_method_that_only_ranks_is_compared_by_its_lists(make_error_rows):
    rows = make_error_rows({"svd": 1, "ease": np.nan}, lists=2)
    rows["ndcg"] = np.where(rows["method"] == "ease", 0.9, 0.4)
    rows_by_key = {(row["method"], row["metric"]): row for row in compare_methods(rows)}
    assert set(rows_by_key) == {("svd", "rmse"), ("svd", "ndcg@10"), ("ease", "ndcg@10")}
    assert rows_by_key["svd", "ndcg@10"]["best_method"] == "ease"
    assert rows_by_key["svd", "ndcg@10"]["difference"] == pytest.approx(-0.25)


def test_one_user_gives_a_tie_and_no_interval(make_error_rows):
    for row in compare_methods(make_error_rows({"a": 1, "b": 2}, users=1)):
        assert row["tied_with_best"]
        assert "ci_low" not in row
