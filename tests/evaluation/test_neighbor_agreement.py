import numpy as np
import pytest

from tastemap.evaluation.neighbor_agreement import (
    MIN_CORATED,
    estimate_correlations,
    measure_agreement,
    summarize_overlap,
)
from tastemap.plugins.fitting import fit_method
from tastemap.ratings.submatrix import ALL
from tastemap.ratings.synthetic import generate


def compute_residuals(ratings, biases, user_biases):
    """Return the residuals by user id, then item id."""
    residuals = {}
    for row in ratings.to_frame().itertuples():
        if row.user_id in user_biases and row.item_id in biases:
            residual = row.rating - biases[row.item_id] - user_biases[row.user_id]
            residuals.setdefault(row.user_id, {})[row.item_id] = residual
    return residuals


@pytest.mark.parametrize("split", ["random", "users", "time"])
@pytest.mark.parametrize("name", ["cosine", "svd"])
def test_agreement_is_the_correlation_worked_out_pair_by_pair(split, name, make_folds):
    fold = make_folds(generate(90, 60, 1800), split=split).get_genre_fold(ALL, 1)
    train, revealed = fold.train, fold.evaluator.revealed
    method = fit_method(name, train, 0, {})
    estimates = estimate_correlations([measure_agreement(fold, method)])

    queries = method.training_queries if revealed is None else method.fold_in_users(revealed)
    items = dict(zip(train.items, method.biases.mean + method.biases.item, strict=True))
    train_residuals, histories, test_residuals = (
        compute_residuals(
            ratings, items, dict(zip(by.users, method.biases.compute_user_biases(by), strict=True))
        )
        for ratings, by in [
            (train, train),
            (queries.ratings,) * 2,
            (fold.evaluator.test, queries.ratings),
        ]
    )
    neighbors = train.users.ids[method.find_nearest_users(queries, 20)[0]]
    x, y, shared = np.array(
        [
            (
                residual,
                train_residuals[other][item],
                len(histories[user].keys() & train_residuals[other].keys()),
            )
            for user, neighbor_ids in zip(queries.ratings.users, neighbors, strict=True)
            for other in neighbor_ids
            for item, residual in test_residuals.get(user, {}).items()
            if item in train_residuals[other]
        ]
    ).T
    for metric, mask in (
        ("heldout_agreement", shared >= 0),
        ("heldout_agreement_few", shared < MIN_CORATED),
    ):
        expected = x[mask] @ y[mask] / np.linalg.norm(x[mask]) / np.linalg.norm(y[mask])
        assert estimates[metric].value == pytest.approx(expected, abs=1e-6)


def test_overlap_by_hand():
    estimates = summarize_overlap(np.array([[0, 4], [5, 11]]))
    assert {name: row.value for name, row in estimates.items()} == {
        "share_no_corated": 0.25,
        "share_few_corated": 0.5,
        "mean_corated": 5,
    }
