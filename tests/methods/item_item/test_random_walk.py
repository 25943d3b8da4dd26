import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.methods.item_item.random_walk import count_transitions


def read_visits(visits, gap_seconds=60):
    """Build a log from one string of single-letter items per user."""
    rows = [
        (user, item, 1.7e9 + gap_seconds * position)
        for user, visit in enumerate(visits)
        for position, item in enumerate(visit)
    ]
    return tastemap.read_ratings(pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]))


@pytest.mark.parametrize(("gap_seconds", "weight"), [(60, 1), (3_600, 0.3)])
def test_transitions_sum_inverse_distances(gap_seconds, weight):
    counts = count_transitions(read_visits(["abc", "ab", "ca"], gap_seconds)).toarray()
    expected = np.array([[0, 2, 0.5], [0, 0, 1], [1, 0, 0]])
    np.testing.assert_allclose(counts, weight * expected, rtol=1e-6)


def test_scores_equal_the_dense_formula():
    rng = np.random.default_rng(0)
    log = read_visits(["".join(rng.permutation(list("abcdefgh"))[:4]) for _ in range(40)])
    counts = count_transitions(log).toarray()
    step = counts + 0.6 * counts.T
    step /= step.sum(axis=1, keepdims=True) + 2
    expected = np.array([0.5, 1]) @ (step + 0.5 * step @ step)[:2]
    actual = tastemap.fit("random_walk", log).recommend(history=["a", "b"]).set_index("item_id")
    np.testing.assert_allclose(actual.score[list("cdefgh")], expected[2:], atol=1e-4)


@pytest.mark.parametrize("method", ["random_walk", "atlas"])
def test_a_planted_chain_is_followed_from_the_latest_item(method):
    model = tastemap.fit(method, read_visits(["abc", "xyz"] * 30))
    assert model.recommend(history=["b"]).item_id[0] == "c"
    assert model.recommend(history=["y", "b"]).item_id[0] == "c"
    assert model.recommend(history=["b", "y"]).item_id[0] == "z"
