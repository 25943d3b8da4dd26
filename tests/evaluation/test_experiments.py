from collections import Counter

import numpy as np
import pytest

from tastemap.evaluation.experiments import (
    METRICS,
    Experiment,
    Outcomes,
    analyze_experiment,
    compute_split_p_value,
)

EVEN = {"a": 0.5, "b": 0.5}


def simulate_nights(seed, shares, user_count, night_count=28, lift=0.0):
    """Yield each night's analysis. Users differ in activity and return; orders are lognormal.

    `lift` raises arm b's probabilities of a click and of a purchase.
    """
    rng = np.random.default_rng(seed)
    is_b = rng.random(user_count) < shares["b"]
    activity = rng.lognormal(0, 1, user_count)
    propensity = rng.beta(1, 9, user_count) * np.where(is_b, 1 + lift, 1)
    user = np.repeat(np.arange(user_count), 1 + rng.poisson(2 * activity))
    night = rng.integers(night_count, size=len(user))
    is_clicked = rng.random(len(user)) < propensity[user]
    is_bought = is_clicked & (rng.random(len(user)) < 0.3)
    columns = np.ones(len(user)), is_clicked, is_bought, is_bought * rng.lognormal(3, 1, len(user))
    totals = np.zeros((4, user_count))
    for tonight in range(night_count):
        rows = np.flatnonzero(night == tonight)
        totals += [np.bincount(user[rows], column[rows], user_count) for column in columns]
        totals[2] = totals[2] > 0
        outcomes = {
            arm: Outcomes(*totals.compress((totals[0] > 0) & (is_b == (arm == "b")), axis=1))
            for arm in shares
        }
        yield analyze_experiment(shares, outcomes)


def find_wins(nights):
    return {(row["arm"], row["metric"]) for rows in nights for row in rows if row["is_winner"]}


def make_outcomes(user_count, converted_count=0):
    converted = (np.arange(user_count) < converted_count).astype(float)
    return Outcomes(np.ones(user_count), converted, converted, 10 * converted)


@pytest.mark.slow
@pytest.mark.parametrize("shares", [EVEN, {"a": 0.9, "b": 0.1}])
def test_equal_arms_rarely_get_a_winner_on_any_night(shares):
    wins = [find_wins(simulate_nights(seed, shares, 10_000)) for seed in range(40)]
    assert np.mean(list(map(bool, wins))) <= 0.05


@pytest.mark.slow
def test_a_planted_lift_of_ten_percent_is_found():
    wins = [find_wins(simulate_nights(seed, EVEN, 60_000, 14, lift=0.1)) for seed in range(10)]
    assert sum(("b", "click_rate") in run for run in wins) >= 9
    assert not any(arm == "a" for run in wins for arm, _ in run)


def test_the_interval_matches_the_published_formula():
    outcomes = {"a": make_outcomes(10_000, 2_000), "b": make_outcomes(10_000, 2_000)}
    row = analyze_experiment(EVEN, outcomes)[0]
    n, rho_squared = 10_000, 8.2e-4
    logarithm = np.log(np.sqrt(n * rho_squared + 1) / 0.05)
    radius = 0.4 * np.sqrt(2 * (n * rho_squared + 1) / (n**2 * rho_squared) * logarithm)
    assert (row["low"], row["high"]) == pytest.approx((0.2 - radius, 0.2 + radius), abs=1e-5)


def test_the_user_is_the_unit_of_variance():
    few = make_outcomes(1_000, 200)
    many = few._replace(lists=50 * few.lists, clicked_lists=50 * few.clicked_lists)
    first, second = analyze_experiment(EVEN, {"a": few, "b": many})[:2]
    assert first["high"] == pytest.approx(second["high"])


def test_an_uneven_split_is_flagged_and_has_no_winner():
    outcomes = {"a": make_outcomes(10_000, 1_000), "b": make_outcomes(9_000, 3_000)}
    rows = analyze_experiment(EVEN, outcomes)
    assert all(row["uneven_split"] for row in rows)
    assert not find_wins([rows])
    matching_shares = {"a": 10 / 19, "b": 9 / 19}
    assert find_wins([analyze_experiment(matching_shares, outcomes)]) == {("b", m) for m in METRICS}


def test_a_fair_split_is_not_flagged_after_any_user():
    counts = np.cumsum(np.random.default_rng(0).random(20_000) < 0.5)
    p_values = [compute_split_p_value([b, n - b], [0.5, 0.5]) for n, b in enumerate(counts, 1)]
    assert min(p_values) > 0.001


def test_an_arm_without_users_has_null_results():
    rows = analyze_experiment(EVEN, {"a": make_outcomes(3, 1), "b": make_outcomes(0)})
    assert {(row["value"], row["low"]) for row in rows if row["arm"] == "b"} == {(None, None)}


def test_assignment_is_a_fixed_function_of_the_name_and_the_id():
    # SHA-256 of "trial:ann" and so on, as `sha256sum` gives it, against one half.
    experiment = Experiment.from_weights("trial", {"b": 1, "a": 1})
    assert [experiment.assign_arm(user) for user in ("ann", "bob", "cy", "di")] == [
        "b",
        "a",
        "b",
        "b",
    ]


def test_assignment_follows_the_shares_independently_in_each_experiment():
    first = Experiment.from_weights("first", {"a": 9, "b": 1})
    second = Experiment.from_weights("second", EVEN)
    counts = Counter(first.assign_arm(str(n)) + second.assign_arm(str(n)) for n in range(20_000))
    expected = {"aa": 9_000, "ab": 9_000, "ba": 1_000, "bb": 1_000}
    assert counts == pytest.approx(expected, rel=0.1)
